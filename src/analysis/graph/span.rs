//! Ties the ends of the span to records, so that a replay can tell where they move.

use super::Record;
use super::lookup::is_ordered;
use crate::trace::{Id, Interval, Ns, RangeKind, Scope, ThreadId, Trace};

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
pub struct Moment {
    pub record: Record,
    pub offset: Ns,
}

/// One interval of the span: from its start to the latest of its ends.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub start: Moment,
    /// In the order of the recording.
    pub ends: Vec<Moment>,
}

pub fn marks(trace: &Trace, scope: &Scope, requests: &[(ThreadId, Interval)]) -> Vec<Mark> {
    let ranges = trace.ranges.iter().take_while(|_| scope.filter.range.is_some());
    let chosen = ranges.filter(|range| {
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

pub fn end_of(trace: &Trace, marks: &[Mark], origin: Ns, record: Record) -> Ns {
    match record {
        Record::Op(op) => trace.ops[op].end,
        Record::Call(call) => trace.calls[call].end,
        Record::Mark(place) => marks[place as usize].time,
        Record::Origin => origin,
    }
}

/// A stretch ends when its range does and the work that ended in it has ended too, so that no fix
/// gains by leaving work unfinished.
pub fn stretches(trace: &Trace, scope: &Scope, marks: &[Mark], origin: Ns) -> Vec<Stretch> {
    let end = |record| end_of(trace, marks, origin, record);
    let anchored = |(time, last): (Interval, Vec<(Record, Ns)>)| {
        let first = marks.partition_point(|mark| mark.time < time.start);
        let later = (first as u32..).map(Record::Mark).zip(&marks[first..]);
        let inside = later.take_while(|(_, mark)| mark.time <= time.end);
        let inside = inside.filter(|(_, mark)| mark.request.is_none());
        let opening = inside.clone().find(|(_, mark)| mark.time == time.start).map(|it| it.0);
        let closing = Vec::from_iter(inside.filter(|(_, mark)| mark.is_end).map(|it| it.0));
        let record = opening.or_else(|| call_before(trace, time.start)).unwrap_or(Record::Origin);
        let start = Moment { record, offset: time.start - end(record) };
        let is_closed = closing.iter().any(|&mark| end(mark) == time.end);
        let counts = |&record: &Record| {
            !is_closed || (matches!(record, Record::Op(_)) && end(record) <= time.end)
        };
        let records = Vec::from_iter(last.into_iter().map(|it| it.0).filter(counts).chain(closing));
        let latest = records.iter().map(|&record| end(record)).max().unwrap_or(time.start);
        let tail = (time.end - latest).max(0);
        let moment = |record| Moment { record, offset: tail.min(time.end - end(record)) };
        let mut ends = Vec::from_iter(records.into_iter().map(moment));
        if ends.is_empty() {
            ends.push(Moment { offset: start.offset + time.duration(), ..start });
        }
        ends.sort_by_key(|it| (end(it.record) + it.offset, it.offset));
        Stretch { start, ends }
    };
    scope.span.iter().zip(last_steps(trace, scope)).map(anchored).collect()
}

fn call_before(trace: &Trace, time: Ns) -> Option<Record> {
    let begun = trace.calls.entries_in(0..trace.calls.partition_point(|call| call.start < time));
    begun.rev().find(|(_, call)| !call.is_nested && call.end <= time).map(|it| Record::Call(it.0))
}

/// For each stretch, every stream's last operation and every thread's last wait in it, with its end.
fn last_steps(trace: &Trace, scope: &Scope) -> Vec<Vec<(Record, Ns)>> {
    let stretches = scope.span.intervals();
    let mut steps = vec![Vec::<(Record, Ns)>::new(); stretches.len()];
    let mut slots = vec![None::<(usize, usize)>; trace.streams.len() + trace.threads.len()];
    let mut note = |lane: usize, record: Record, time: Interval| {
        let Some(stretch) = stretches.partition_point(|it| it.start < time.end).checked_sub(1)
        else {
            return;
        };
        let (steps, end) = (&mut steps[stretch], stretches[stretch].end);
        match slots[lane] {
            _ if time.start > end => {}
            Some((at, slot)) if at == stretch && time.end <= end => {
                if time.end >= steps[slot].1 {
                    steps[slot] = (record, time.end);
                }
            }
            _ => {
                slots[lane] = Some((stretch, steps.len()));
                steps.push((record, time.end));
            }
        }
    };
    for (id, op) in trace.ops.entries() {
        if is_ordered(trace, op) && scope.contains_process(trace.context_of(op.stream).process) {
            note(op.stream.index(), Record::Op(id), op.interval());
        }
    }
    for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
        let kind = trace.apis[call.api].kind;
        if (kind.awaits_work() || call.is_open)
            && scope.contains_process(trace.threads[call.thread].process)
        {
            note(trace.streams.len() + call.thread.index(), Record::Call(id), call.interval());
        }
    }
    steps
}
