//! Reads off a replay how long the run and its steps take.

use crate::analysis::attribution::piece::TracePieces;
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::case::Case;
use crate::analysis::graph::{Dependency, Graph, NodeId, Plan, RecordAnchor, RecordId, is_ordered};
use crate::analysis::replay::{Floor, ObservedWork, Schedule};
use crate::analysis::rounds::Boundary;
use crate::plumbing::quantile::quantile;
use crate::trace::{CallId, Id, Interval, IntervalSet, Ns, OpId, ThreadId};

/// What a replay gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplayedTimes {
    pub span_ns: Ns,
    /// All steps together; the p99 of requests; the span less its start-up where there is no loop.
    pub steady_ns: Ns,
}

/// The place of a time among a replay's readings.
type ProbeId = usize;

/// Knows which times to read off the replay of each piece, and what they add up to.
pub struct Probes {
    /// For each piece, the records whose ends are read.
    by_piece: Vec<Vec<(ProbeId, RecordId)>>,
    /// What each probe shows in the recording. That stands for a piece that is not replayed.
    recorded: Vec<Ns>,
    /// The start and the ends of each stretch of the span, with their offsets.
    intervals: Vec<Vec<(ProbeId, Ns)>>,
    /// The ends of the steady state, as each stream's last operation before them: a fix may change
    /// which stream finishes a step.
    ends: Option<[Vec<ProbeId>; 2]>,
    /// Without a loop: the call with which start-up ends, if there is any. Its start is read.
    first_call: Option<(ProbeId, CallId)>,
    /// The start and the end of each request, and its last operation, without which it is not answered.
    requests: Vec<[ProbeId; 3]>,
    /// Of the span and of the steps.
    floors: [Option<Floor>; 2],
    devices: usize,
}

/// What the replay of the pieces so far has shown.
pub struct Readings {
    times: Vec<Ns>,
    /// For each floor and GPU.
    busy_ns: [Vec<Ns>; 2],
}

/// A piece's part in each floor.
pub type FloorLoads = [Option<ObservedWork>; 2];

impl Probes {
    pub fn new(pieces: &TracePieces) -> Self {
        let whole @ Background { trace, scope, rounds, shared, .. } = &*pieces.whole;
        let (mut by_piece, mut recorded) =
            (vec![Vec::new(); pieces.cuts.pieces().len()], Vec::new());
        let mut probe = |record: RecordId| {
            by_piece[pieces.owner(record)].push((recorded.len(), record));
            recorded.push(shared.end(record) - shared.origin);
            recorded.len() - 1
        };
        let intervals = Vec::from_iter(shared.intervals.iter().map(|stretch| {
            let moments = [&stretch.start].into_iter().chain(&stretch.ends);
            moments.map(|&RecordAnchor { record, offset }| (probe(record), offset)).collect()
        }));
        let ends = rounds.steps.as_ref().map(|steps| {
            let (first, last) = (steps.bounds[0], steps.bounds[steps.count()]);
            [finishers(whole, first, Ns::MIN), finishers(whole, last, first.time)]
                .map(|ops| ops.into_iter().map(|op| probe(RecordId::Op(op))).collect())
        });
        let served = rounds.requests.iter().flat_map(|it| &it.all).zip(&shared.requests);
        let requests = Vec::from_iter(served.map(|(request, &[start, end])| {
            let [start, end] = [start, end].map(&mut probe);
            [start, end, last_op(whole, request).map_or(end, |op| probe(RecordId::Op(op)))]
        }));
        let first_call = first_call(whole).map(|call| {
            recorded.push(trace.calls[call].start - shared.origin);
            (recorded.len() - 1, call)
        });
        let of_span = Floor::new(trace, (*scope).clone());
        let needs_floor = ends.is_some() && of_span.is_some();
        let of_steps =
            if needs_floor { Floor::new(trace, scope.within(rounds.steady)) } else { None };
        let (floors, devices) = ([of_span, of_steps], trace.devices.len());
        Self { by_piece, recorded, intervals, ends, first_call, requests, floors, devices }
    }

    /// Those before any piece is replayed.
    pub fn readings(&self) -> Readings {
        Readings { times: self.recorded.clone(), busy_ns: [(); 2].map(|()| vec![0; self.devices]) }
    }

    /// When the record ends that the span's start is tied to.
    pub fn start(&self, readings: &Readings) -> Ns {
        self.intervals.first().map_or(0, |moments| readings.times[moments[0].0])
    }

    pub fn loads(&self, graph: &Graph) -> FloorLoads {
        self.floors.each_ref().map(|floor| Some(floor.as_ref()?.load(graph)))
    }

    pub fn read(
        &self,
        graph: &Graph,
        loads: &FloorLoads,
        plan: &Plan,
        schedule: &Schedule,
        readings: &mut Readings,
    ) {
        for &(probe, record) in &self.by_piece[graph.contents.index] {
            readings.times[probe] = schedule.end(graph.node_of(record).expect("it is its own"));
        }
        if let Some((probe, call)) = self.first_call
            && let Some(node) = graph.node_of(RecordId::Call(call)).filter(|&node| graph.owns(node))
        {
            let node = first_half(graph, node);
            readings.times[probe] = schedule.end(node) - plan.duration(node);
        }
        for (load, busy_ns) in loads.iter().zip(&mut readings.busy_ns) {
            load.iter().for_each(|load| load.add_to(busy_ns, plan, schedule));
        }
    }

    /// A fix that only moves work out of the steps gains nothing, so the time outside them is held
    /// to that of `unfixed`, the replay with nothing fixed.
    pub fn times(
        &self,
        Readings { times, busy_ns }: &Readings,
        unfixed: Option<ReplayedTimes>,
    ) -> ReplayedTimes {
        let span = IntervalSet::from_iter(self.intervals.iter().map(|moments| {
            let at = |&(probe, offset): &(ProbeId, Ns)| times[probe] + offset;
            Interval::new(at(&moments[0]), moments.iter().map(at).fold(Ns::MIN, Ns::max))
        }));
        let floor =
            |at: usize| self.floors[at].as_ref().map_or(0, |floor| floor.under(&busy_ns[at]));
        let span_ns = span.length().max(floor(0));
        let steady_ns = match (&self.ends, self.first_call) {
            (Some(ends), _) => {
                let [start, end] =
                    ends.each_ref().map(|probes| probes.iter().map(|&probe| times[probe]).max());
                let steps = Interval::new(
                    start.unwrap_or(span.hull().start),
                    end.unwrap_or(span.hull().end),
                );
                let least = unfixed
                    .map_or(0, |unfixed| span.length() - (unfixed.span_ns - unfixed.steady_ns));
                span.length_within(steps).max(least).max(floor(1))
            }
            (None, Some((probe, _))) => span.length() - span.length_before(times[probe]),
            (None, None) => span_ns,
        };
        ReplayedTimes { span_ns, steady_ns: p99(&self.requests, times).unwrap_or(steady_ns) }
    }

    /// The time that one piece takes by itself, or the p99 of its requests.
    pub fn piece_ns(&self, case: &Case, schedule: &Schedule, readings: &Readings) -> Ns {
        let (graph, shared) = (&case.graph, &case.whole.shared);
        let is_own =
            |probe: &ProbeId| graph.contents.own.contains(&(self.recorded[*probe] + shared.origin));
        let requests = Vec::from_iter(
            self.requests.iter().copied().filter(|probes| probes[..2].iter().all(is_own)),
        );
        p99(&requests, &readings.times).unwrap_or_else(|| {
            let ops = graph.trace.ops.ids().map(|op| graph.op_node(op));
            let (own, others): (Vec<_>, Vec<_>) = ops.partition(|&node| graph.owns(node));
            let earlier = others.into_iter().filter(|&node| graph.is_earlier(node));
            let start = earlier.map(|node| schedule.end(node)).max().unwrap_or(0);
            own.into_iter().map(|node| schedule.end(node) - start).max().unwrap_or(0)
        })
    }
}

fn p99(requests: &[[ProbeId; 3]], times: &[Ns]) -> Option<Ns> {
    quantile(requests.iter().map(|&[start, end, op]| times[end].max(times[op]) - times[start]), 99)
}

/// Each stream's last operation of those that end between `since` and the boundary.
fn finishers(
    Background { trace, scope, .. }: &Background,
    bound: Boundary,
    since: Ns,
) -> Vec<OpId> {
    if bound.op.is_none() {
        return Vec::new();
    }
    let mut last = vec![None; trace.streams.len()];
    let begun = trace.ops.entries().take_while(|(_, op)| op.start <= bound.time);
    for (id, op) in begun.filter(|(_, op)| (since..=bound.time).contains(&op.end)) {
        if is_ordered(trace, op) && scope.contains_stream(op.stream) {
            last[op.stream.index()] = Some(id);
        }
    }
    last.into_iter().flatten().chain(bound.op).collect()
}

/// The steady state's first call, where nothing repeats and something comes before it.
fn first_call(Background { trace, scope, rounds, .. }: &Background) -> Option<CallId> {
    if rounds.repeats() || rounds.steady.start <= scope.span.hull().start {
        return None;
    }
    let first = trace.calls.len() - trace.calls_from(rounds.steady.start).len();
    let mut later = trace.calls.entries_in(first..trace.calls.len());
    later.find(|&(id, call)| !call.is_nested && scope.contains_call(trace, id)).map(|(id, _)| id)
}

/// The node with which a call begins.
fn first_half(graph: &Graph, call: NodeId) -> NodeId {
    let half = graph.edges(call).find(|(_, edge)| edge.kind == Dependency::SameCall);
    half.map_or(call, |(_, edge)| edge.from)
}

fn last_op(whole: &Background, &(thread, time): &(ThreadId, Interval)) -> Option<OpId> {
    let trace = whole.trace;
    let [first, end] =
        [time.start, time.end].map(|at| trace.calls.partition_point(|call| call.start < at));
    let own = trace.calls.entries_in(first..end).rev().filter(|(_, call)| call.thread == thread);
    own.filter_map(|(id, _)| whole.shared.submitted(id)).find(|&op| trace.ops[op].end <= time.end)
}
