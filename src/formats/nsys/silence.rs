//! Finds a run that hung. nsys has no record of a call that never returned, so all that shows is a
//! program that falls silent in the middle of something, until the profiler is stopped.

use anyhow::Result;

use super::*;

/// A healthy capture that is stopped in mid-run has records until milliseconds before its end.
const SILENCE: Ns = SECOND;

/// Expects calls, operations and nsys's warnings to have been read.
pub fn mark(source: &Source, builder: &mut Builder) -> Result<()> {
    const PUSH_POP: i64 = 59;
    const START_END: i64 = 60;
    let trace = &mut builder.trace;
    if trace.quality.count(Counter::Unflushed) == 0 {
        return Ok(());
    }
    let mut stopped = None;
    source.scan("ANALYSIS_DETAILS", ["duration"], |[time]| stopped = stopped.max(Some(time)))?;
    let stopped = stopped.filter(|&time| Interval::new(0, time).is_possible());
    let Some(stopped) = stopped else { return Ok(()) };

    let mut lives = FxHashMap::<u32, Life>::default();
    for op in trace.ops.iter() {
        let pid = trace.pid_of(op.stream);
        let life = lives.entry(pid).or_default();
        life.last_record = life.last_record.max(op.end);
    }
    for call in trace.calls.iter() {
        let pid = trace.processes[trace.threads[call.thread].process].pid;
        let (life, kind) = (lives.entry(pid).or_default(), trace.apis[call.api].kind);
        life.last_record = life.last_record.max(call.end);
        if kind.awaits_work() {
            life.last_wait = life.last_wait.max(call.start);
        } else if kind.submits() || matches!(kind, CallKind::WaitValue | CallKind::HostFunction) {
            life.last_submission = life.last_submission.max(call.start);
        }
    }
    source.scan(NVTX, ["end", "eventType", "globalTid"], |[end, kind, global]| {
        let is_open = [PUSH_POP, START_END].contains(&kind) && (end == NULL || end >= stopped);
        lives.entry(pid_of(global)).and_modify(|life| life.has_open_range |= is_open);
    })?;
    for life in lives.values() {
        let silence = Interval::new(life.last_record, stopped);
        if silence.duration() >= SILENCE
            && (life.has_open_range || life.last_submission > life.last_wait)
        {
            trace.quality.add(Counter::FellSilent, 1);
            trace.blind.push(silence);
        }
    }
    Ok(())
}

#[derive(Default)]
struct Life {
    last_record: Ns,
    last_submission: Ns,
    last_wait: Ns,
    has_open_range: bool,
}
