//! Ties the ends of the span to records, so that a replay can tell where they move.

use super::lookup::is_ordered;
use crate::trace::{CallId, Id, Interval, Ns, Op, OpId, RangeKind, Scope, ThreadId, Trace};

/// A node by the name that it has in every piece. The ids are the whole trace's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecordId {
    Op(OpId),
    Call(CallId),
    /// By its place among the whole trace's marks.
    Mark(u32),
    Origin,
}

/// A thread enters or leaves the chosen range, or a request.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub time: Ns,
    pub thread: ThreadId,
    pub is_end: bool,
    pub request: Option<usize>,
}

/// A time, given as a distance from a record's end.
#[derive(Clone, Copy, Debug)]
pub struct RecordAnchor {
    pub record: RecordId,
    pub offset: Ns,
}

/// One interval of the span: from its start to the latest of its ends.
#[derive(Clone, Debug)]
pub struct SpanInterval {
    pub start: RecordAnchor,
    /// In the order of the recording.
    pub ends: Vec<RecordAnchor>,
}

pub fn marks(trace: &Trace, scope: &Scope, requests: &[(ThreadId, Interval)]) -> Vec<Mark> {
    let ranges = if scope.filter.range.is_some() { &trace.ranges[..] } else { &[] };
    let chosen = ranges.iter().filter(|range| {
        range.kind == RangeKind::Annotation
            && range.end > range.start
            && scope.filter.chooses_range(&trace.texts[range.name])
            && scope.contains_process(trace.threads[range.thread].process)
    });
    let chosen = chosen.map(|range| ((range.thread, Interval::new(range.start, range.end)), None));
    let all = chosen.chain(requests.iter().copied().zip((0..).map(Some)));
    let mut marks = Vec::from_iter(all.flat_map(|((thread, time), request)| {
        let mark = |time, is_end| Mark { time, thread, is_end, request };
        [mark(time.start, false), mark(time.end, true)]
    }));
    // A request ends before the next begins at the same time.
    marks.sort_by_key(|mark| (mark.time, mark.is_end == mark.request.is_none()));
    marks
}

pub fn end_of(trace: &Trace, marks: &[Mark], origin: Ns, record: RecordId) -> Ns {
    match record {
        RecordId::Op(op) => trace.ops[op].end,
        RecordId::Call(call) => trace.calls[call].end,
        RecordId::Mark(place) => marks[place as usize].time,
        RecordId::Origin => origin,
    }
}

/// An interval ends when its range does and the work that ended in it has ended too, so that no fix
/// gains by leaving work unfinished.
pub fn intervals(trace: &Trace, scope: &Scope, marks: &[Mark], origin: Ns) -> Vec<SpanInterval> {
    let end = |record| end_of(trace, marks, origin, record);
    let anchored = |(time, last): (Interval, Vec<(RecordId, Ns)>)| {
        let first = marks.partition_point(|mark| mark.time < time.start);
        let later = (first as u32..).map(RecordId::Mark).zip(&marks[first..]);
        let inside = later.take_while(|(_, mark)| mark.time <= time.end);
        let inside = inside.filter(|(_, mark)| mark.request.is_none());
        let opening = inside.clone().find(|(_, mark)| mark.time == time.start).map(|(id, _)| id);
        let closing = Vec::from_iter(inside.filter(|(_, mark)| mark.is_end).map(|(id, _)| id));
        let record = opening.or_else(|| call_before(trace, time.start)).unwrap_or(RecordId::Origin);
        let start = RecordAnchor { record, offset: time.start - end(record) };
        let is_closed = closing.iter().any(|&mark| end(mark) == time.end);
        let counts = |&record: &RecordId| {
            !is_closed || (matches!(record, RecordId::Op(_)) && end(record) <= time.end)
        };
        let records = Vec::from_iter(
            last.into_iter().map(|(record, _)| record).filter(counts).chain(closing),
        );
        let latest = records.iter().map(|&record| end(record)).max().unwrap_or(time.start);
        let tail = (time.end - latest).max(0);
        let anchor = |record| RecordAnchor { record, offset: tail.min(time.end - end(record)) };
        let mut ends = Vec::from_iter(records.into_iter().map(anchor));
        if ends.is_empty() {
            ends.push(RecordAnchor { offset: start.offset + time.duration(), ..start });
        }
        ends.sort_by_key(|anchor| (end(anchor.record) + anchor.offset, anchor.offset));
        SpanInterval { start, ends }
    };
    scope.span.iter().zip(last_records(trace, scope)).map(anchored).collect()
}

fn call_before(trace: &Trace, time: Ns) -> Option<RecordId> {
    let begun = trace.calls.entries_in(0..trace.calls.partition_point(|call| call.start < time));
    begun
        .rev()
        .find(|(_, call)| !call.is_nested && call.end <= time)
        .map(|(id, _)| RecordId::Call(id))
}

/// For each interval, every stream's last operation and every thread's last wait in it, with its
/// end.
fn last_records(trace: &Trace, scope: &Scope) -> Vec<Vec<(RecordId, Ns)>> {
    let intervals = scope.span.intervals();
    let mut records = vec![Vec::<(RecordId, Ns)>::new(); intervals.len()];
    let mut slots = vec![None::<(usize, usize)>; trace.streams.len() + trace.threads.len()];
    let mut note = |lane: usize, record: RecordId, time: Interval| {
        let Some(interval) =
            intervals.partition_point(|interval| interval.start < time.end).checked_sub(1)
        else {
            return;
        };
        let (records, end) = (&mut records[interval], intervals[interval].end);
        match slots[lane] {
            _ if time.start > end => {}
            Some((at, slot)) if at == interval && time.end <= end => {
                if time.end >= records[slot].1 {
                    records[slot] = (record, time.end);
                }
            }
            _ => {
                slots[lane] = Some((interval, records.len()));
                records.push((record, time.end));
            }
        }
    };
    for (id, op) in trace.ops.entries() {
        if is_ordered(trace, op) && scope.contains_process(trace.context_of(op.stream).process) {
            note(op.stream.index(), RecordId::Op(id), op.interval());
        }
    }
    for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
        let kind = trace.apis[call.api].kind;
        if (kind.awaits_work() || call.is_open)
            && scope.contains_process(trace.threads[call.thread].process)
        {
            note(trace.streams.len() + call.thread.index(), RecordId::Call(id), call.interval());
        }
    }
    records
}

/// A span may end with a wait that begins after the last operation has ended: the program checks
/// its results and frees its buffers, and then stops a timer. No GPU work waits for any of that.
#[derive(Clone, Debug)]
pub struct Teardown {
    /// The wait that ends the span.
    pub wait: CallId,
    /// The last operation of each stream, and of all.
    pub ops: Vec<OpId>,
    pub last_op: OpId,
}

pub fn teardown(trace: &Trace, scope: &Scope, intervals: &[SpanInterval]) -> Option<Teardown> {
    let ends = &intervals.last()?.ends;
    let RecordId::Call(wait) = ends.last()?.record else { return None };
    let is_outstanding = |op: &Op| {
        op.end >= trace.calls[wait].start
            && is_ordered(trace, op)
            && scope.contains_process(trace.context_of(op.stream).process)
    };
    if trace.calls[wait].is_open || trace.ops.iter().rev().any(is_outstanding) {
        return None;
    }
    let op = |record| if let RecordId::Op(op) = record { Some(op) } else { None };
    let ops = Vec::from_iter(ends.iter().filter_map(|end| op(end.record)));
    let last_op = ops.iter().copied().max_by_key(|&op| trace.ops[op].end)?;
    Some(Teardown { wait, ops, last_op })
}
