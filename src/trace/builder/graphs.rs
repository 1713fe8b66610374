//! Finds the launches of a graph that have lost some of their records.
//!
//! Having fewer records than another launch proves nothing, since nodes can be switched off and few
//! traces say which graph was launched. So the GPU must also seem idle, with work queued or a thread
//! waiting for it, for about as long as the missing nodes take.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::plumbing::ratio::Ratio;
use crate::trace::*;

/// Starting an operation or waking a thread can take this long with no record missing.
const LATENCY: Ns = 25 * MICROSECOND;
/// Missing nodes that take less time than this cannot be told from such latencies.
const LEAST_MISSING: Ns = 100 * MICROSECOND;
/// The GPU must seem idle for this much of their time; other work may have run beside the rest.
const SEEMS_IDLE: Ratio = Ratio::HALF;

/// Which graph a call launched, as one of its records says.
#[derive(Clone, Copy, PartialEq)]
pub struct GraphId {
    pub stream: StreamId,
    pub correlation: u32,
    pub number: u32,
}

struct GraphRun {
    call: CallId,
    process: ProcessId,
    graph: Option<u32>,
    /// By start.
    ops: Vec<OpId>,
    running: IntervalSet,
    works: OnceCell<FxHashSet<WorkId>>,
}

/// What makes launches those of one graph: its number, or without one a piece of work in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum GraphKey {
    Graph(u32),
    Work(WorkId),
}

/// When a process had an operation running, and when it expected one although none ran.
struct GpuTimes {
    busy: IntervalSet,
    stuck: IntervalSet,
}

/// Expects sorted and linked operations.
pub fn mark_lost_nodes(trace: &mut Trace, ids: &[GraphId]) {
    // cuwhy's own recordings know when records were dropped, and say so themselves.
    if trace.origin.recorder == Recorder::Cuwhy {
        return;
    }
    let launches = launches(trace, ids);
    let mut fullest = FxHashMap::<_, &GraphRun>::default();
    for launch in &launches {
        for key in launch.keys(trace) {
            let known = fullest.entry((launch.process, key)).or_insert(launch);
            if launch.ops.len() > known.ops.len() {
                *known = launch;
            }
        }
    }
    let (gpu_times, mut blind, mut lost) = (OnceCell::new(), Vec::new(), 0);
    for launch in &launches {
        let Some(key) = launch.keys(trace).next() else { continue };
        let whole = fullest[&(launch.process, key)];
        let missing = whole.running.length() - launch.running.length();
        if missing < LEAST_MISSING || !launch.is_part_of(whole, trace) {
            continue;
        }
        let times = &gpu_times.get_or_init(|| GpuTimes::all(trace))[launch.process];
        let (recorded, launched) = (launch.running.hull(), trace.calls[launch.call].end);
        // With the gaps between its nodes, what is missing may have taken this long.
        let most = whole.running.hull().duration() - launch.running.length();
        let reach = Interval::new(launched.max(recorded.start - most), recorded.end + most);
        if SEEMS_IDLE.is_exceeded(times.stuck.length_within(reach), missing) {
            blind.extend(times.holes(reach));
            lost += whole.ops.len() - launch.ops.len();
        }
    }
    trace.quality.add(Counter::GraphNodesLost, lost as u64);
    trace.blind.extend(blind);
}

fn launches(trace: &Trace, ids: &[GraphId]) -> Vec<GraphRun> {
    // The nodes of a child graph have its number, which is higher.
    let mut numbers = FxHashMap::default();
    for id in ids {
        let call = (trace.context_of(id.stream).process, id.correlation);
        let number = numbers.entry(call).or_insert(id.number);
        *number = id.number.min(*number);
    }
    let mut by_call = BTreeMap::<CallId, Vec<OpId>>::new();
    for (id, op) in trace.ops.entries() {
        if let Some(call) = op.call.filter(|&call| trace.api(call).kind == CallKind::GraphLaunch) {
            by_call.entry(call).or_default().push(id);
        }
    }
    let launch = |(call, ops): (CallId, Vec<OpId>)| {
        let process = trace.process_of(call);
        let graph = numbers.get(&(process, trace.ops[ops[0]].correlation)).copied();
        let running = IntervalSet::from_sorted(ops.iter().map(|&op| trace.ops[op].interval()));
        GraphRun { call, process, graph, ops, running, works: OnceCell::new() }
    };
    by_call.into_iter().map(launch).filter(|launch| !launch.running.is_empty()).collect()
}

impl GraphRun {
    fn keys(&self, trace: &Trace) -> impl Iterator<Item = GraphKey> {
        let ops = if self.graph.is_some() { &[][..] } else { &self.ops };
        let works = ops.iter().map(|&op| GraphKey::Work(trace.ops[op].work));
        self.graph.map(GraphKey::Graph).into_iter().chain(works)
    }

    /// Whether its records could be some of the other's, where that always runs the same nodes.
    fn is_part_of(&self, whole: &Self, trace: &Trace) -> bool {
        let works = whole.works.get_or_init(|| {
            // The body of a conditional node names no call, and runs any number of times.
            let unconditional = whole.ops.iter().map(|&op| &trace.ops[op]);
            match unconditional.clone().all(|op| op.correlation != 0) {
                true => unconditional.map(|op| op.work).collect(),
                false => FxHashSet::default(),
            }
        });
        self.ops.len() < whole.ops.len()
            && self.ops.iter().all(|&op| works.contains(&trace.ops[op].work))
    }
}

impl GpuTimes {
    fn all(trace: &Trace) -> IdVec<ProcessId, Self> {
        let mut busy = vec![IntervalSet::default(); trace.processes.len()];
        let mut expected = vec![Vec::new(); trace.processes.len()];
        for op in trace.ops.iter() {
            let process = trace.context_of(op.stream).process.index();
            busy[process].push(op.interval());
            if let Some(call) = op.call {
                expected[process].push(Interval::new(trace.calls[call].end, op.start));
            }
        }
        for (id, call) in trace.calls.entries() {
            let kind = trace.api(id).kind;
            // A copy to pageable memory waits for its stream too, Async or not.
            if kind.awaits_work() || kind.is_query() || kind == CallKind::CopyAsync {
                expected[trace.process_of(id).index()].push(call.interval());
            }
        }
        let times = |(busy, expected): (IntervalSet, Vec<Interval>)| {
            let stuck = IntervalSet::from_iter(expected).subtract(&busy);
            let stuck =
                IntervalSet::from_sorted(stuck.iter().filter(|gap| gap.duration() > LATENCY));
            Self { busy, stuck }
        };
        busy.into_iter().zip(expected).map(times).collect()
    }

    /// Each gap between records, for as long as something was stuck in it.
    fn holes(&self, window: Interval) -> Vec<Interval> {
        let gaps = IntervalSet::from_sorted(self.busy.within(window)).complement(window);
        let hole =
            |gap: Interval| Some(Interval::new(gap.start, self.stuck.within(gap).last()?.end));
        gaps.iter().filter_map(hole).collect()
    }
}
