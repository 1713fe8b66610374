//! Waits for the GPU that are no CUDA call: a thread sleeps until a callback wakes it, as JAX's
//! does in `float(loss)` and CUDA.jl's in `synchronize()`. Samples show them, or else the thread's
//! own host function does.

use std::ops::Range;

use super::build::Builder;
use super::lookup::Lookup;
use super::{Dependency, Edge, Node, NodeId};
use crate::analysis::libraries::names::{FileName, Meaning};
use crate::analysis::rulebook::Machine;
use crate::trace::{
    CallKind, Direction, Interval, MICROSECOND, Ns, OpId, Recorder, Sample, StackId, ThreadId,
    ThreadState, Trace,
};

/// How far the end of a sample may be from the thread's waking, with the callback's own delay.
const SLACK: Ns = 2500 * MICROSECOND;

#[derive(Clone, Copy, Debug)]
pub struct Sleep {
    pub thread: ThreadId,
    pub stack: Option<StackId>,
    /// As it was sampled, or else until it was woken.
    pub interval: Interval,
    pub woken: Ns,
    awaited: OpId,
}

/// A time in which samples show the user's code asleep, perhaps until the GPU has done something.
#[derive(Clone, Copy, Debug)]
pub struct Nap {
    thread: ThreadId,
    stack: StackId,
    interval: Interval,
}

pub fn naps(trace: &Trace) -> Vec<Nap> {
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
    let naps = runs.filter_map(|run| {
        let stack = run[run.len() / 2].stack?;
        let frames = &trace.stacks[stack].frames;
        let is_possible = match frames.first().filter(|frame| frame.is_python) {
            Some(frame) => !FileName::PythonWait.is_in(&trace.texts[frame.file?]),
            None => has_callbacks,
        };
        (is_possible && (is_xla || trace.stacks[stack].user_frame().is_some())).then_some(())?;
        let interval = run[0].interval().hull(run.last()?.interval());
        Some(Nap { thread: run[0].thread, stack, interval })
    });
    naps.collect()
}

/// Of the naps that end in this time, those that the end of GPU work seems to have ended, by when.
pub fn candidates(trace: &Trace, lookup: &Lookup, naps: &[Nap], time: &Range<Ns>) -> Vec<Sleep> {
    let naps = naps.iter().filter(|nap| time.contains(&nap.interval.end));
    let mut sleeps = Vec::from_iter(naps.filter_map(|&nap| sleep(trace, lookup, nap)));
    sleeps.sort_by_key(|sleep| sleep.woken);
    sleeps
}

/// Those wait for another thread, which waits in its own way.
/// Whether a sleep ends so soon after some work did that the work may have ended it.
fn wakes_with(work_end: Ns, sleep: Interval) -> bool {
    sleep.end - work_end <= SLACK.max(sleep.duration() / 10)
}

fn sleep(trace: &Trace, lookup: &Lookup, Nap { thread, stack, interval }: Nap) -> Option<Sleep> {
    let (process, middle) = (trace.threads[thread].process, interval.start.midpoint(interval.end));
    let calls_from = |time: Ns| {
        let later = trace.calls_from(time).iter();
        later.take_while(|call| call.start < interval.end + SLACK)
    };
    let resumed = calls_from(middle).find(|call| call.thread == thread).map(|call| call.start);
    let window = Interval::new(interval.start, resumed.unwrap_or(interval.end + SLACK));
    let is_going = |op, direction| trace.transfer(op).is_some_and(|it| it.direction == direction);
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
    if 3 * busy < interval.duration() || !wakes_with(end, interval) {
        return None;
    }
    let is_submission = |call: &&crate::trace::Call| {
        trace.apis[call.api].kind.submits() && trace.threads[call.thread].process == process
    };
    let next = calls_from(end).find(is_submission).map_or(window.end, |call| call.start);
    let woken = interval.end.min(next).min(window.end).max(end);
    Some(Sleep { thread, stack: Some(stack), interval, woken, awaited: ended[0] })
}

impl Builder<'_> {
    pub fn add_sleep(&mut self, sleep: Sleep) {
        let Sleep { thread, interval, woken, awaited, .. } = sleep;
        let last = self.threads[thread].last.unwrap_or(self.origin);
        let awaited_node = self.graph.op_node(awaited);
        let context = self.trace.streams[self.trace.ops[awaited].stream].context;
        let is_drained = self.contexts[context].drained.is_some_and(|time| time <= woken);
        let is_in_call = self.graph.end(last) > interval.start.midpoint(interval.end);
        if !is_drained || is_in_call || self.graph.end(last) > self.graph.end(awaited_node) {
            return;
        }
        self.connect_sleep(sleep, last, awaited_node);
    }

    /// A thread that has put a host function behind some work, and is next seen at `resumed`, just
    /// after that work has ended, has slept until the function woke it.
    pub fn add_callback_sleep(&mut self, thread: ThreadId, resumed: Ns) {
        let state = &self.threads[thread];
        let Some(((call, work), last)) = state.callback.zip(state.last) else { return };
        let (pause, ended) = (Interval::new(self.graph.end(last), resumed), self.graph.end(work));
        let (waited, lag) = (ended - pause.start, resumed - ended);
        let is_sleep = (0..waited).contains(&lag)
            && waited > Machine::ROUND_TRIP
            && wakes_with(ended, pause)
            && !self.is_awake(thread, pause, lag);
        let Some(awaited) = self.graph.last_op(work).filter(|_| is_sleep) else { return };
        let woken = resumed.min(ended + Machine::ROUND_TRIP);
        let (stack, interval) = (self.trace.calls[call].stack, Interval::new(pause.start, woken));
        self.connect_sleep(Sleep { thread, stack, interval, woken, awaited }, last, work);
    }

    /// `last` is the thread's step before the sleep.
    fn connect_sleep(&mut self, sleep: Sleep, last: NodeId, awaited: NodeId) {
        let Sleep { thread, interval, woken, .. } = sleep;
        let node = self.graph.add_node(Node::Sleep(self.graph.sleeps.len() as u32), woken);
        let awake = Interval::new(self.graph.end(last), interval.start).duration();
        self.graph.connect(node, Edge::recorded(last, Dependency::Pause), Some(awake));
        self.graph.hold(node, Edge::inferred(awaited, Dependency::HostWait));
        self.graph.close(node);
        self.graph.sleeps.push(sleep);
        self.leave(node, thread, true);
    }
}

impl super::Graph<'_> {
    pub fn sleep(&self, node: NodeId) -> Option<&Sleep> {
        if let Node::Sleep(index) = self.node(node) {
            self.sleeps.get(index as usize)
        } else {
            None
        }
    }

    pub fn sleeps_on_gpu(&self, thread: ThreadId, time: Ns) -> bool {
        let later = &self.sleeps[self.sleeps.partition_point(|it| it.woken + SLACK < time)..];
        let covers = |it: &Sleep| (it.interval.start..it.interval.end).contains(&time);
        later.iter().take(super::lookup::NEARBY).any(|it| it.thread == thread && covers(it))
    }
}
