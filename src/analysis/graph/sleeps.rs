//! Waits for the GPU that are no CUDA call: a thread sleeps until a callback wakes it, as JAX's
//! does in `float(loss)` and CUDA.jl's in `synchronize()`. Samples show them, or else the thread's
//! own host function does, which the builder finds.

use std::ops::Range;

use super::lookup::Lookup;

use crate::analysis::libraries::names::{FileName, Meaning};
use crate::plumbing::ratio::Ratio;
use crate::trace::{
    Call, CallKind, Direction, Interval, MICROSECOND, Ns, OpId, Recorder, Sample, StackId,
    ThreadId, ThreadState, Trace,
};

/// How far the end of a sample may be from the thread's waking, with the callback's own delay.
pub const SLACK: Ns = 2500 * MICROSECOND;
/// A thread that sleeps on the GPU has work queued there for at least this share of its sleep.
const LEAST_BUSY: Ratio = Ratio::new(1, 3);

#[derive(Clone, Copy, Debug)]
pub struct Sleep {
    pub thread: ThreadId,
    pub stack: Option<StackId>,
    /// As it was sampled, or else until it was woken.
    pub interval: Interval,
    pub woken: Ns,
    pub(super) awaited: OpId,
}

/// A time in which samples show the user's code asleep, perhaps until the GPU has done something.
#[derive(Clone, Copy, Debug)]
pub struct SampledWait {
    thread: ThreadId,
    stack: StackId,
    interval: Interval,
}

pub fn sampled_waits(trace: &Trace) -> Vec<SampledWait> {
    let has_callbacks = trace.apis.iter().any(|api| api.kind == CallKind::HostFunction);
    // Each of its samples is a whole wait, and has only the function that waits.
    let is_xla = trace.origin.recorder == Recorder::Xla;
    let continues = |a: &Sample, b: &Sample| {
        let line = |sample: &Sample| trace.stacks[sample.stack?].user_frame();
        !is_xla
            && (a.thread, a.state) == (b.thread, b.state)
            && b.start - a.end < SLACK
            && line(a) == line(b)
    };
    let runs = trace.samples.chunk_by(continues).filter(|run| run[0].state == ThreadState::Waiting);
    let waits = runs.filter_map(|run| {
        let stack = run[run.len() / 2].stack?;
        let frames = &trace.stacks[stack].frames;
        let is_possible = match frames.first().filter(|frame| frame.is_python) {
            // Python's own waits are for another thread, which waits in its own way.
            Some(frame) => !FileName::PythonWait.is_in(&trace.texts[frame.file?]),
            None => has_callbacks,
        };
        if !is_possible || !is_xla && trace.stacks[stack].user_frame().is_none() {
            return None;
        }
        let interval = run[0].interval().hull(run.last()?.interval());
        Some(SampledWait { thread: run[0].thread, stack, interval })
    });
    waits.collect()
}

/// Of the waits that end in this time, those that GPU work seems to have ended, by the time of
/// waking.
pub fn candidates(
    trace: &Trace,
    lookup: &Lookup,
    waits: &[SampledWait],
    time: &Range<Ns>,
) -> Vec<Sleep> {
    let waits = waits.iter().filter(|wait| time.contains(&wait.interval.end));
    let mut sleeps = Vec::from_iter(waits.filter_map(|&wait| sleep(trace, lookup, wait)));
    sleeps.sort_by_key(|sleep| sleep.woken);
    sleeps
}

fn sleep(
    trace: &Trace,
    lookup: &Lookup,
    SampledWait { thread, stack, interval }: SampledWait,
) -> Option<Sleep> {
    let (process, middle) = (trace.threads[thread].process, interval.start.midpoint(interval.end));
    let calls_from = |time: Ns| {
        let later = trace.calls_from(time).iter();
        later.take_while(|call| call.start < interval.end + SLACK)
    };
    let resumed = calls_from(middle).find(|call| call.thread == thread).map(|call| call.start);
    let window = Interval::new(interval.start, resumed.unwrap_or(interval.end + SLACK));
    let is_going =
        |op, direction| trace.transfer(op).is_some_and(|copy| copy.direction == direction);
    let submitted = |op: OpId| trace.ops[op].call.map_or(Ns::MIN, |call| trace.calls[call].end);
    let ended = lookup.ended_in(process, window).filter(|&op| {
        let is_download = is_going(op, Direction::DeviceToHost);
        is_download || !is_going(op, Direction::HostToDevice) && submitted(op) < interval.end
    });
    let ended = Vec::from_iter(ended);
    let end = trace.ops[*ended.first()?].end;
    // While another thread launches, as in a backward pass, the sleep is for that thread.
    let downloads = ended.iter().take_while(|&&op| is_going(op, Direction::DeviceToHost));
    let queued = ended.get(downloads.clone().count()).map_or(0, |&last| {
        Interval::new(interval.start.max(submitted(last)), trace.ops[last].end).duration()
    });
    let busy = queued + downloads.map(|&op| trace.ops[op].duration()).sum::<Ns>();
    if !LEAST_BUSY.is_reached(busy, interval.duration()) || interval.end - end > SLACK {
        return None;
    }
    let is_submission = |call: &&Call| {
        trace.apis[call.api].kind.submits() && trace.threads[call.thread].process == process
    };
    let next = calls_from(end).find(is_submission).map_or(window.end, |call| call.start);
    let woken = interval.end.min(next).min(window.end).max(end);
    Some(Sleep { thread, stack: Some(stack), interval, woken, awaited: ended[0] })
}
