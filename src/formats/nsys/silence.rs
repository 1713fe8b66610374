//! Finds a run that hung. nsys has no record of a call that never returned, so all that shows is a
//! program that falls silent in the middle of something, until the profiler is stopped.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::tables::*;
use crate::plumbing::sqlite::NULL;
use crate::trace::*;

/// A healthy capture that is stopped in mid-run has records until milliseconds before its end.
const SILENCE: Ns = SECOND;

/// Expects calls, operations and nsys's warnings to have been read.
pub fn mark(export: &NsysExport, builder: &mut Builder) -> Result<()> {
    let trace = &mut builder.trace;
    if trace.quality.count(Counter::Unflushed) == 0 {
        return Ok(());
    }
    let mut stopped = None;
    export.scan("ANALYSIS_DETAILS", ["duration"], |[time]| stopped = stopped.max(Some(time)))?;
    let stopped = stopped.filter(|&time| Interval::new(0, time).is_possible());
    let Some(stopped) = stopped else { return Ok(()) };

    let mut processes = FxHashMap::<u32, LastActivity>::default();
    for op in trace.ops.iter() {
        let pid = trace.pid_of(op.stream);
        let process = processes.entry(pid).or_default();
        process.last_record = process.last_record.max(op.end);
    }
    for call in trace.calls.iter() {
        let pid = trace.processes[trace.threads[call.thread].process].pid;
        let (process, kind) = (processes.entry(pid).or_default(), trace.apis[call.api].kind);
        process.last_record = process.last_record.max(call.end);
        if kind.awaits_work() {
            process.last_wait = process.last_wait.max(call.start);
        } else if kind.submits() || matches!(kind, CallKind::WaitValue | CallKind::HostFunction) {
            process.last_submission = process.last_submission.max(call.start);
        }
    }
    export.scan(NVTX, ["end", "eventType", "globalTid"], |[end, kind, global]| {
        let is_open = [PUSH_POP, START_END].contains(&kind) && (end == NULL || end >= stopped);
        processes.entry(pid_of(global)).and_modify(|process| process.has_open_range |= is_open);
    })?;
    for process in processes.values() {
        let silence = Interval::new(process.last_record, stopped);
        if silence.duration() >= SILENCE
            && (process.has_open_range || process.last_submission > process.last_wait)
        {
            trace.quality.add(Counter::FellSilent, 1);
            trace.blind.push(silence);
        }
    }
    Ok(())
}

#[derive(Default)]
struct LastActivity {
    last_record: Ns,
    last_submission: Ns,
    last_wait: Ns,
    has_open_range: bool,
}
