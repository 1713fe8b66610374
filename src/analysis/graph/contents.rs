//! The records that a piece's graph is built from: its own, a margin on either side, and the
//! few records from further back that its own may depend on.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{RecordId, SharedFacts};
use crate::trace::{CallId, CallKind, Id, IdVec, Interval, Ns, OpId, Rows, Trace, Work};

/// The operations that ran just before and after a piece's own are this part of a margin.
const OPS_DIVISOR: usize = 4;

pub struct Contents {
    /// Its place among the pieces.
    pub index: usize,
    /// It owns what was submitted in this time.
    pub own: Range<Ns>,
    /// It has every call that began in this time.
    pub(super) known: Range<Ns>,
    /// Before this it has only some of the records.
    pub complete_from: Ns,
    /// Its own records, or the pauses between them, have a part in the span.
    pub touches_span: bool,
    pub calls: Rows<CallId>,
    pub ops: Rows<OpId>,
    /// Places among the whole trace's marks, in order.
    pub(super) marks: Vec<u32>,
}

impl Contents {
    pub(super) fn whole(SharedFacts { trace, marks, .. }: &SharedFacts) -> Self {
        Self {
            index: 0,
            own: Ns::MIN..Ns::MAX,
            known: Ns::MIN..Ns::MAX,
            complete_from: Ns::MIN,
            touches_span: true,
            calls: Rows::new(0..trace.calls.len(), []),
            ops: Rows::new(0..trace.ops.len(), []),
            marks: (0..marks.len() as u32).collect(),
        }
    }

    /// Those of its records that earlier pieces own.
    pub fn history(&self, shared: &SharedFacts) -> Vec<RecordId> {
        if self.index == 0 {
            return Vec::new();
        }
        let is_earlier = |record: &RecordId| shared.submitted_at(*record) < self.own.start;
        let calls = self.calls.iter().map(RecordId::Call).take_while(is_earlier);
        let marks = self.marks.iter().copied().map(RecordId::Mark).take_while(is_earlier);
        let ops = self.ops.iter().map(RecordId::Op).filter(is_earlier);
        calls.chain(marks).chain(ops).collect()
    }
}

/// A place in the order in which the host submitted things.
#[derive(Clone, Copy)]
pub(super) struct CutPoint {
    pub time: Ns,
    /// How many calls and operations come before it, and how many of those are operations.
    pub records: usize,
    pub ops: usize,
    /// When the last of them ends.
    pub drained: Ns,
}

impl CutPoint {
    pub const FIRST: Self = Self { time: Ns::MIN, records: 0, ops: 0, drained: Ns::MIN };

    pub fn in_flight_ns(self) -> Ns {
        self.drained.saturating_sub(self.time).max(0)
    }
}

/// Where a piece's own records begin and end, and where its margins do.
pub(super) struct Bounds {
    pub own: [CutPoint; 2],
    pub known: [CutPoint; 2],
    pub margin: usize,
}

/// The consecutive records of a piece.
struct PieceRanges {
    known: Range<Ns>,
    calls: Range<usize>,
    ops: Range<usize>,
}

/// The bounds are in order.
pub(super) fn gather(shared: &SharedFacts, bounds: &[Bounds]) -> Vec<Arc<Contents>> {
    let trace = shared.trace;
    let ranges = Vec::from_iter(bounds.iter().map(|Bounds { own, known, margin }| {
        let [first, end] = known.map(|at| trace.calls.partition_point(|call| call.start < at.time));
        // The GPU runs operations in about the order of their calls, however much later.
        let around = margin / OPS_DIVISOR;
        let ops = known[0].ops.min(own[0].ops.saturating_sub(around))
            ..known[1].ops.max(own[1].ops + around).min(trace.ops.len());
        PieceRanges { known: known[0].time..known[1].time, calls: first..end, ops }
    }));
    let (calls, (ops, marks)) = rayon::join(
        || other_calls(shared, &ranges),
        || (other_ops(trace, &ranges), marks(shared, &ranges)),
    );
    let others = calls.into_iter().zip(ops).zip(marks);
    let pieces = bounds.iter().zip(ranges).zip(others).enumerate();
    let contents = pieces.map(|(index, ((bounds, ranges), ((calls, mut ops), marks)))| {
        ops.extend(calls.iter().filter_map(|&call| shared.submitted(call)));
        let first_op = if ranges.ops.start > 0 { trace.ops.get(ranges.ops.start) } else { None };
        let ops = Rows::new(ranges.ops, ops);
        let calls = calls.into_iter().chain(ops.iter().filter_map(|op| trace.ops[op].call));
        let [from, to] = bounds.own;
        let hull = shared.scope.span.hull();
        let reach = [from.time, to.time.max(to.drained)]
            .map(|time| time.clamp(hull.start - 1, hull.end + 1));
        let reach = Interval::new(reach[0] - 1, reach[1] + 1);
        Arc::new(Contents {
            index,
            own: from.time..to.time,
            complete_from: first_op
                .map_or(ranges.known.start, |op| op.start.max(ranges.known.start)),
            known: ranges.known,
            touches_span: shared.scope.span.touches(reach),
            calls: Rows::new(ranges.calls, calls),
            ops,
            marks,
        })
    });
    contents.collect()
}

/// For each piece, the last earlier call of each thread that lives on. Likewise of each event that
/// is used again, with the call that had last given its stream work.
fn other_calls(shared: &SharedFacts, pieces: &[PieceRanges]) -> Vec<Vec<CallId>> {
    let trace = shared.trace;
    let mut lives_until = IdVec::from(vec![Ns::MIN; trace.threads.len()]);
    let mut last_use = IdVec::from(vec![0_u32; trace.events.len()]);
    for (id, call) in trace.calls.entries() {
        lives_until[call.thread] = call.end.max(lives_until[call.thread]);
        if let Some(event) = call.event {
            last_use[event] = id.index() as u32;
        }
    }
    for mark in &shared.marks {
        lives_until[mark.thread] = mark.time.max(lives_until[mark.thread]);
    }
    let mut threads = IdVec::from(vec![None; trace.threads.len()]);
    let mut streams = IdVec::from(vec![None; trace.streams.len()]);
    let (mut events, mut seen) = (FxHashMap::default(), 0);
    let of_piece = |piece: &PieceRanges| {
        let passed = std::mem::replace(&mut seen, piece.calls.start)..piece.calls.start;
        for (id, call) in trace.calls.entries_in(passed).filter(|(_, call)| !call.is_nested) {
            threads[call.thread] = Some(id);
            let is_record = trace.apis[call.api].kind == CallKind::EventRecord;
            if is_record && let Some(event) = call.event {
                events.insert(event, [Some(id), call.stream.and_then(|stream| streams[stream])]);
            } else if let (Some(stream), Some(_)) = (call.stream, shared.submitted(id)) {
                streams[stream] = Some(id);
            }
        }
        events.retain(|&event, _| last_use[event] as usize >= piece.calls.start);
        let living = threads.entries().filter(|&(id, _)| lives_until[id] >= piece.known.start);
        living.map(|(_, call)| call).chain(events.values().flatten()).flatten().copied().collect()
    };
    pieces.iter().map(of_piece).collect()
}

/// For each piece, the operations outside its range that its calls submitted, and the one before
/// each of its operations in their stream. Also those that may still be running, and each kernel's
/// first launch, without which a later one would pass for the one that loads it.
fn other_ops(trace: &Trace, pieces: &[PieceRanges]) -> Vec<Vec<OpId>> {
    let mut others = vec![Vec::new(); pieces.len()];
    let mut tails = IdVec::from(vec![None::<OpId>; trace.streams.len()]);
    // By context and name, the first launch and the last.
    let mut kernels = FxHashMap::<_, [OpId; 2]>::default();
    let (mut begun, mut ended, mut callers) = (0, 0, 0..0);
    for (id, op) in trace.ops.entries() {
        while let Some(piece) = pieces.get(begun).filter(|piece| piece.ops.start <= id.index()) {
            let tails = tails.iter().flatten();
            others[begun].extend(tails.filter(|&&tail| trace.ops[tail].end >= piece.known.start));
            begun += 1;
        }
        ended += pieces[ended..].iter().take_while(|piece| piece.ops.end <= id.index()).count();
        let previous = tails[op.stream].replace(id);
        for at in ended..begun {
            others[at].extend(previous.filter(|previous| previous.index() < pieces[at].ops.start));
        }
        callers = pieces_at(pieces, trace.submitted_at(id), callers);
        for at in callers.clone().filter(|at| !(ended..begun).contains(at)) {
            others[at].extend([id].into_iter().chain(previous));
        }
        if let Work::Kernel(kernel) = &trace.works[op.work] {
            kernels.entry((trace.streams[op.stream].context, kernel.name)).or_insert([id; 2])[1] =
                id;
        }
    }
    for &[first, last] in kernels.values() {
        let from = pieces.partition_point(|piece| piece.ops.start <= first.index());
        let until = pieces.partition_point(|piece| piece.ops.start <= last.index());
        others[from..until].iter_mut().for_each(|others| others.push(first));
    }
    others
}

/// The pieces that have every call of this time. Mostly they are the same as the time before.
fn pieces_at(pieces: &[PieceRanges], time: Ns, guess: Range<usize>) -> Range<usize> {
    let boundary = |guess: usize, is_before: &dyn Fn(&PieceRanges) -> bool| {
        let holds = pieces[..guess].last().is_none_or(is_before)
            && !pieces.get(guess).is_some_and(is_before);
        if holds { guess } else { pieces.partition_point(is_before) }
    };
    let first = boundary(guess.start, &|piece| piece.known.end <= time);
    first..boundary(guess.end, &|piece| piece.known.start <= time)
}

/// For each piece, the marks among its calls, and each thread's last one before them.
fn marks(shared: &SharedFacts, pieces: &[PieceRanges]) -> Vec<Vec<u32>> {
    let (mut latest, mut seen) = (IdVec::from(vec![None; shared.trace.threads.len()]), 0);
    let before = |time: Ns| shared.marks.partition_point(|mark| mark.time < time) as u32;
    let of_piece = |piece: &PieceRanges| {
        let (first, end) = (before(piece.known.start), before(piece.known.end));
        for place in std::mem::replace(&mut seen, first)..first {
            latest[shared.marks[place as usize].thread] = Some(place);
        }
        let mut marks = Vec::from_iter(latest.iter().flatten().copied().chain(first..end));
        marks.sort_unstable();
        marks
    };
    pieces.iter().map(of_piece).collect()
}
