//! Counts the records that do not fit together, and marks the time that they leave unknown.

use rustc_hash::FxHashMap;

use crate::trace::*;

/// The end of the trace's last record.
fn last_time(trace: &Trace) -> Option<Ns> {
    let ends = trace.calls.iter().map(|call| call.end).chain(trace.ops.iter().map(|op| op.end));
    ends.chain(trace.ranges.iter().map(|range| range.end)).max()
}

/// In a file that was cut short, nothing is known of the GPU after its last record. Threads are
/// written one after another, so the same holds after the last call of one that went on working.
pub fn blind_after_cut(trace: &mut Trace) {
    let mut last_calls = vec![None; trace.threads.len()];
    trace.calls.iter().for_each(|call| last_calls[call.thread.index()] = Some(call.end));
    let went_on = |range: &Range| last_calls[range.thread.index()].filter(|&end| end < range.start);
    let last_op = trace.ops.iter().map(|op| op.end).max();
    let known = last_op.map(|end| trace.ranges.iter().filter_map(went_on).fold(end, Ns::min));
    if let Some((known, last)) = known.zip(last_time(trace)) {
        trace.blind.push(Interval::new(known, last));
    }
}

/// Adds operations that lack a duration as instants, at their start if that is known, else at the
/// earliest time that their launch and their stream allow. What follows each is blind, for as long
/// as the same work ever took, or else until the stream's next operation.
pub fn place_untimed(trace: &mut Trace, untimed: Vec<Op>) {
    let mut by_stream = vec![Vec::new(); trace.streams.len()];
    let mut longest = FxHashMap::default();
    for op in trace.ops.iter() {
        by_stream[op.stream.index()].push((op.call, op.interval()));
        let longest = longest.entry(op.work).or_insert(0);
        *longest = op.duration().max(*longest);
    }
    let last = last_time(trace);
    for op in untimed {
        let stream = &by_stream[op.stream.index()];
        let (start, next) = match op.call {
            _ if op.start != 0 => {
                (op.start, stream.partition_point(|(_, time)| time.start <= op.start))
            }
            Some(call) => {
                let next = stream.partition_point(|(other, _)| *other <= op.call);
                let launch = trace.calls[call].start;
                (stream[..next].last().map_or(launch, |(_, time)| time.end.max(launch)), next)
            }
            None => continue,
        };
        let limit = stream.get(next).map(|(_, time)| time.start).or(last).unwrap_or(start);
        let end = longest.get(&op.work).map_or(limit, |longest| limit.min(start + longest));
        trace.blind.push(Interval::new(start, end));
        trace.ops.push(Op { start, end: start, ..op });
    }
}

/// Gives calls the stream of their first operation, and counts what is left without a partner.
pub fn match_calls_with_ops(trace: &mut Trace) {
    let mut has_op = vec![false; trace.calls.len()];
    let (mut unlaunched, mut early) = (0, 0);
    for op in trace.ops.iter() {
        if trace.streams[op.stream].kind == StreamKind::Migrations {
            continue;
        }
        let Some(id) = op.call else {
            unlaunched += 1;
            continue;
        };
        let call = &mut trace.calls[id];
        call.stream = call.stream.or(Some(op.stream));
        early += u64::from(op.start < call.start);
        has_op[id.index()] = true;
    }
    trace.quality.add(Counter::OpWithoutLaunch, unlaunched);
    trace.quality.add(Counter::StartsBeforeLaunch, early);
    if trace.origin.recorder != Recorder::Cuwhy {
        mark_captured(trace, &has_op);
    }
    if trace.ops.is_empty() {
        return;
    }
    let lost =
        trace.calls.entries().filter(|(id, call)| !has_op[id.index()] && is_launch(trace, call));
    let lost = Vec::from_iter(lost.map(|(id, _)| id));
    trace.quality.add(Counter::LaunchWithoutOp, lost.len() as u64);
    // cuwhy's own recordings know better why a record is missing, and say so themselves.
    if !lost.is_empty() && trace.origin.recorder != Recorder::Cuwhy {
        blind_after_launches(trace, &lost);
    }
}

/// The missing work may have run at any time until work that was submitted later began.
fn blind_after_launches(trace: &mut Trace, lost: &[CallId]) {
    let mut limits = vec![last_time(trace).unwrap_or(0); lost.len()];
    for op in trace.ops.iter() {
        let earlier = lost.partition_point(|&call| Some(call) < op.call);
        if let Some(limit) = limits[..earlier].last_mut() {
            *limit = op.start.min(*limit);
        }
    }
    let mut limit = Ns::MAX;
    for (&call, own_limit) in lost.iter().zip(limits).rev() {
        limit = limit.min(own_limit);
        trace.blind.push(Interval::new(trace.calls[call].end, limit));
    }
}

/// Copies and memsets are left out: one of no bytes, or within the host, has no GPU record.
fn is_launch(trace: &Trace, call: &Call) -> bool {
    matches!(trace.apis[call.api].kind, CallKind::Launch | CallKind::GraphLaunch)
        && !(call.is_nested || call.is_captured || call.is_open)
        && call.arguments.is_none_or(|id| trace.arguments[id].status.is_none())
}

/// Sources without arguments do not say which streams were being captured. While a capture is
/// open in a process, stream work that left no GPU record went into it; other threads can join in.
fn mark_captured(trace: &mut Trace, has_op: &[bool]) {
    use CallKind::*;
    let mut open_in_process = vec![0_u32; trace.processes.len()];
    let mut is_capturing = vec![false; trace.threads.len()];
    for (call, &has_op) in trace.calls.iter_mut().zip(has_op).filter(|(call, _)| !call.is_nested) {
        let open = &mut open_in_process[trace.threads[call.thread].process.index()];
        let is_capturing = &mut is_capturing[call.thread.index()];
        match trace.apis[call.api].kind {
            BeginCapture => (*open, *is_capturing) = (*open + 1, true),
            EndCapture => (*open, *is_capturing) = (open.saturating_sub(1), false),
            _ if *open == 0 || has_op => {}
            Launch | GraphLaunch | CopyAsync | MemsetAsync => {
                call.is_captured = true;
                *is_capturing = true;
            }
            EventRecord | StreamWaitEvent | HostFunction | AllocateAsync | FreeAsync
            | WaitValue | WriteValue => call.is_captured |= *is_capturing,
            _ => {}
        }
        if *open == 0 {
            *is_capturing = false;
        }
    }
}

/// An event that was never recorded is common and harmless. Records go missing only in bulk: when
/// the source leaves out which event each record call named.
pub fn count_unpaired_waits(trace: &mut Trace) {
    let is_of = |call: &&Call, kinds: &[CallKind]| {
        kinds.contains(&trace.apis[call.api].kind) && !call.is_captured && !call.is_nested
    };
    let records = trace.calls.iter().filter(|call| is_of(call, &[CallKind::EventRecord]));
    if records.clone().all(|call| call.event.is_some()) {
        return;
    }
    let mut is_recorded = vec![false; trace.events.len()];
    records.filter_map(|call| call.event).for_each(|event| is_recorded[event.index()] = true);
    let waits = trace
        .calls
        .iter()
        .filter(|call| is_of(call, &[CallKind::StreamWaitEvent, CallKind::EventSync]));
    let unpaired =
        waits.filter(|call| call.event.is_none_or(|event| !is_recorded[event.index()])).count();
    trace.quality.add(Counter::WaitWithoutRecord, unpaired as u64);
}

pub fn merge_blind(trace: &mut Trace) {
    trace.blind.retain(|stretch| stretch.end > stretch.start);
    trace.blind.sort_unstable();
    trace.blind.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}
