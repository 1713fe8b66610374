//! A recording that starts in mid-run may find the GPU busy with work that it never sees.

use super::repair::last_time;
use crate::plumbing::ratio::Ratio;
use crate::trace::*;

/// Starting CUDA takes fewer calls than this.
const FIRST_CALLS: u32 = 1000;
/// No launch or wake-up takes this long.
const LEAST: Ns = 200 * MICROSECOND;
/// A shorter delay changes no figure, and is not worth a warning.
const NOTICEABLE: Ratio = Ratio::percent(1);

/// Until a process's first wait has returned, such work may be ahead in any of its streams. It shows
/// as a GPU that seems idle before a stream's first operation, or before that wait's end.
pub fn mark(trace: &mut Trace) {
    let Some((first, last)) = trace.calls.first().zip(last_time(trace)) else { return };
    let length = last - first.start;
    let is_long = |delay: Ns| delay > LEAST && NOTICEABLE.is_exceeded(delay, length);
    let mut is_late = vec![None; trace.processes.len()];
    let mut first_waits = vec![None::<Interval>; trace.processes.len()];
    for call in trace.calls.iter().filter(|call| !call.is_nested && !call.is_open) {
        let process = trace.threads[call.thread].process.index();
        let starts_late =
            trace.origin.recorder == Recorder::Kineto || call.correlation > FIRST_CALLS;
        is_late[process].get_or_insert(starts_late);
        if trace.apis[call.api].kind.is_wait() {
            first_waits[process].get_or_insert(call.interval());
        }
    }
    let mut is_begun = vec![false; trace.streams.len()];
    let (mut busy_until, mut found) = (vec![Ns::MIN; trace.processes.len()], Vec::new());
    for op in trace.ops.iter() {
        let process = trace.context_of(op.stream).process.index();
        if first_waits[process].is_some_and(|wait| wait.end < op.start) {
            continue;
        }
        let is_first = !std::mem::replace(&mut is_begun[op.stream.index()], true);
        if is_first && let Some(call) = op.call {
            found.push((
                process,
                Interval::new(trace.calls[call].end.max(busy_until[process]), op.start),
            ));
        }
        busy_until[process] = busy_until[process].max(op.end);
    }
    let unexplained = |(process, wait): (usize, &Option<Interval>)| {
        wait.map(|wait| (process, Interval::new(wait.start.max(busy_until[process]), wait.end)))
    };
    found.extend(first_waits.iter().enumerate().filter_map(unexplained));
    found.retain(|&(process, time)| is_late[process] == Some(true) && is_long(time.duration()));
    trace.quality.add(Counter::Backlog, found.len() as u64);
    trace.blind.extend(found.into_iter().map(|(_, time)| time));
}
