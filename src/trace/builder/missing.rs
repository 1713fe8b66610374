//! Counts GPU records against the calls that should have made them, whatever the format.

use super::UNNAMED_CALL;
use super::repair::last_time;
use crate::trace::*;

/// Gives calls the stream of their first operation, and counts what is left without a partner.
/// Returns the calls whose work has no record, in order.
pub fn match_calls_with_ops(trace: &mut Trace, has_downloads_within_host: bool) -> Vec<CallId> {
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
    if let Some((unnamed, _)) = trace.apis.entries().find(|(_, api)| api.name == UNNAMED_CALL) {
        let calls = trace.calls.iter().filter(|call| call.api == unnamed).count();
        trace.quality.add(Counter::UnnamedCalls, calls as u64);
    }
    if trace.origin.recorder != Recorder::Cuwhy {
        mark_captured(trace, &has_op);
    }
    if trace.ops.is_empty() {
        return Vec::new();
    }
    let is_launch = |call: &Call| {
        matches!(trace.apis[call.api].kind, CallKind::Launch | CallKind::GraphLaunch)
            && has_submitted(trace, call)
    };
    let lost = trace.calls.entries().filter(|(id, call)| !has_op[id.index()] && is_launch(call));
    let mut lost = Vec::from_iter(lost.map(|(id, _)| id));
    trace.quality.add(Counter::LaunchWithoutOp, lost.len() as u64);
    // cuwhy's own recordings know better why a record is missing, and say so themselves.
    if trace.origin.recorder == Recorder::Cuwhy {
        return Vec::new();
    }
    for kinds in [[CallKind::Copy, CallKind::CopyAsync], [CallKind::Memset, CallKind::MemsetAsync]]
    {
        let transfers = lost_transfers(trace, kinds, &has_op, has_downloads_within_host);
        trace.quality.add(Counter::CopyWithoutOp, transfers.len() as u64);
        lost.extend(transfers);
    }
    lost.sort_unstable();
    lost
}

fn has_submitted(trace: &Trace, call: &Call) -> bool {
    !(call.is_nested || call.is_captured || call.is_open)
        && call.arguments.is_none_or(|id| trace.arguments[id].status.is_none())
}

/// A copy or memset of no bytes rightly has no record, nor has a copy within the host, and the
/// formats do not say which those are. The first kind returns at once. The second is rare, so
/// records count as lost where such calls are many or take a noticeable time.
fn lost_transfers(
    trace: &Trace,
    kinds: [CallKind; 2],
    has_op: &[bool],
    has_downloads_within_host: bool,
) -> Vec<CallId> {
    /// The least time that submitting takes under a profiler, on a fast and on a slow host.
    const EMPTY_CALL: [Ns; 2] = [2 * MICROSECOND, 5 * MICROSECOND];
    const MANY_OF_A_KIND: f64 = 0.05;
    const OF_WORKING_TIME: f64 = 0.01;
    let (mut recorded, mut unrecorded) = (Vec::new(), Vec::new());
    // Programs start CUDA with an empty call, which then takes long.
    let mut has_started = vec![false; trace.processes.len()];
    for (id, call) in trace.calls.entries().filter(|(_, call)| has_submitted(trace, call)) {
        let kind = trace.apis[call.api].kind;
        let has_started = &mut has_started[trace.process_of(id).index()];
        if kinds.contains(&kind) && has_op[id.index()] {
            recorded.push(call.duration());
        } else if kinds.contains(&kind) && *has_started {
            unrecorded.push(id);
        }
        *has_started |= kind.submits() || kind == CallKind::Allocate;
    }
    if unrecorded.is_empty() {
        return unrecorded;
    }
    let (all, middle) = (recorded.len() + unrecorded.len(), recorded.len() / 2);
    let usual = if recorded.is_empty() { 0 } else { *recorded.select_nth_unstable(middle).1 };
    let instant = (usual / 2).clamp(EMPTY_CALL[0], EMPTY_CALL[1]);
    let skips_downloads = has_downloads_within_host && !recorded.is_empty();
    unrecorded.retain(|&id| {
        trace.calls[id].duration() > instant
            && !(skips_downloads && trace.api(id).name.contains("DtoH"))
    });
    // Against the GPU's work, since start-up can dwarf both.
    let held: f64 = unrecorded.iter().map(|&id| trace.calls[id].duration() as f64).sum();
    let work: f64 = trace.ops.iter().map(|op| op.duration() as f64).sum();
    let is_loss =
        unrecorded.len() as f64 > MANY_OF_A_KIND * all as f64 || held > OF_WORKING_TIME * work;
    if is_loss { unrecorded } else { Vec::new() }
}

/// The missing work may have run at any time until work that its process submitted later began.
pub fn blind_until_later_work(trace: &mut Trace, lost: &[CallId]) {
    if lost.is_empty() {
        return;
    }
    let Some(last) = last_time(trace) else { return };
    let mut by_process = vec![Vec::new(); trace.processes.len()];
    lost.iter().for_each(|&call| by_process[trace.process_of(call).index()].push((call, last)));
    for (call, start) in trace.ops.iter().filter_map(|op| Some((op.call?, op.start))) {
        let lost = &mut by_process[trace.process_of(call).index()];
        let earlier = lost.partition_point(|&(other, _)| other < call);
        if let Some((_, limit)) = lost[..earlier].last_mut() {
            *limit = start.min(*limit);
        }
    }
    for lost in by_process {
        let mut limit = Ns::MAX;
        for (id, own_limit) in lost.into_iter().rev() {
            limit = limit.min(own_limit);
            let call = &trace.calls[id];
            trace.blind.push(match trace.apis[call.api].kind {
                CallKind::Launch | CallKind::GraphLaunch => Interval::new(call.end, limit),
                _ => Interval::new(call.start, limit.max(call.end)),
            });
        }
    }
}

/// Work of unknown length may also be what its process waits for next, in whatever stream later
/// work ran.
pub fn blind_in_next_waits(trace: &mut Trace, mut unknown: Vec<CallId>) {
    unknown.sort_unstable();
    unknown.dedup();
    let Some(first) = unknown.first().map(|call| call.index()) else { return };
    let mut unknown = unknown.into_iter().peekable();
    let mut is_pending = vec![false; trace.processes.len()];
    for (id, call) in trace.calls.entries().skip(first) {
        let is_pending = &mut is_pending[trace.threads[call.thread].process.index()];
        if unknown.next_if_eq(&id).is_some() {
            *is_pending = true;
        } else if trace.apis[call.api].kind.is_wait() && std::mem::take(is_pending) {
            trace.blind.push(call.interval());
        }
    }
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
