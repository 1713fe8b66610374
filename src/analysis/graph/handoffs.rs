//! Waits between host threads, which no trace records. A thread that resumes soon after another
//! has gone quiet is taken to have slept until then, as PyTorch's does during backward.

use super::build::Builder;
use super::lookup::NEARBY;
use super::{Dependency, Edge, Node, NodeId};
use crate::analysis::rulebook::Machine;
use crate::trace::{
    CallId, Direction, Id, IdVec, Interval, MICROSECOND, Ns, ProcessId, Recorder, ThreadId,
    ThreadState, Trace,
};

/// A shorter pause is the thread's own work.
const LONG_PAUSE: Ns = 300 * MICROSECOND;
/// A thread that makes another call sooner than this has not handed over.
const QUIET: Ns = 100 * MICROSECOND;

#[derive(Clone, Copy, Debug)]
struct Step {
    thread: ThreadId,
    node: NodeId,
    /// Threads that only query or allocate, such as watchdogs, wake nobody.
    may_hand_off: bool,
}

/// The latest step of each process's most recently active threads, the latest last.
pub struct RecentSteps {
    steps: IdVec<ProcessId, Vec<Step>>,
    /// The thread's next call after each call.
    next: IdVec<CallId, Option<CallId>>,
}

impl RecentSteps {
    pub fn new(trace: &Trace) -> Self {
        let mut next = IdVec::from(vec![None; trace.calls.len()]);
        let mut later = vec![None; trace.threads.len()];
        for (id, call) in trace.calls.entries().rev().filter(|(_, call)| !call.is_nested) {
            next[id] = later[call.thread.index()].replace(id);
        }
        Self { steps: vec![Vec::new(); trace.processes.len()].into(), next }
    }

    pub fn next_call(&self, call: CallId) -> Option<CallId> {
        self.next[call]
    }

    pub fn push(&mut self, trace: &Trace, thread: ThreadId, node: NodeId, mut may_hand_off: bool) {
        let steps = &mut self.steps[trace.threads[thread].process];
        match steps.iter().rposition(|step| step.thread == thread) {
            Some(position) => may_hand_off |= steps.remove(position).may_hand_off,
            None if steps.len() == NEARBY => drop(steps.remove(0)),
            None => {}
        }
        steps.push(Step { thread, node, may_hand_off });
    }
}

impl Builder<'_> {
    /// Ties a step that begins at `time` to the threads that it seems to have waited for.
    pub fn add_handoffs(&mut self, node: NodeId, thread: ThreadId, time: Ns) -> bool {
        let graph = &self.graph;
        let paused = self.threads[thread].last.map(|last| graph.end(last));
        if paused.is_some_and(|paused| time - paused < LONG_PAUSE) {
            return false;
        }
        let is_quiet = |step: &Step| match graph.node(step.node) {
            Node::Call(call) => (self.recent.next_call(call))
                .is_none_or(|next| self.trace.calls[next].start > time + QUIET),
            _ => true,
        };
        // Some other thread started a new one, whatever that thread was doing.
        let woke_it = |step: &Step| match paused {
            Some(paused) => step.may_hand_off && graph.end(step.node) > paused && is_quiet(step),
            None => true,
        };
        let steps = self.recent.steps[self.trace.threads[thread].process].iter();
        let mut wakers: Vec<NodeId> = steps
            .filter(|step| step.thread != thread && graph.end(step.node) <= time && woke_it(step))
            .map(|step| step.node)
            .collect();
        wakers.sort_by_key(|&waker| graph.end(waker));
        let is_worker =
            paused.is_some_and(|from| self.is_idle_worker(thread, Interval::new(from, time)));
        let finished = is_worker.then(|| self.work_to_download(node, time)).flatten();
        wakers
            .extend(finished.filter(|&op| wakers.iter().all(|&it| graph.end(it) < graph.end(op))));
        let Some(lag) = wakers.last().map(|&waker| time - graph.end(waker)) else { return false };
        match paused.filter(|_| !is_worker) {
            Some(paused) if lag > (time - paused) / 2 => return false,
            Some(paused) if self.is_awake(thread, Interval::new(paused, time), lag) => {
                return false;
            }
            Some(_) => {}
            None => drop(wakers.drain(..wakers.len() - 1)),
        }
        for waker in wakers {
            self.graph.connect(node, Edge::inferred(waker, Dependency::Handoff), Some(lag));
        }
        true
    }

    /// A library's thread, which samples show asleep for most of the time.
    fn is_idle_worker(&self, thread: ThreadId, time: Interval) -> bool {
        let trace = self.trace;
        let asleep = trace.samples_during(thread, time).iter().filter(|sample| {
            sample.state == ThreadState::Waiting
                && sample.stack.is_none_or(|stack| trace.stacks[stack].user_frame().is_none())
        });
        2 * asleep.map(|it| it.interval().intersection(time).duration()).sum::<Ns>()
            > time.duration()
    }

    /// Whether it ran through its pause, apart from the last `lag` of it. PyTorch's profiler does
    /// not tell a function that runs from one that waits.
    pub fn is_awake(&self, thread: ThreadId, pause: Interval, lag: Ns) -> bool {
        let time = Interval::new(pause.start, pause.end - lag);
        let running = self.trace.samples_during(thread, time).iter().filter(|sample| {
            matches!(sample.state, ThreadState::Running | ThreadState::Collecting)
                && sample.lies_in(pause)
        });
        let ran: Ns = running.map(|it| it.interval().intersection(time).duration()).sum();
        self.trace.origin.recorder != Recorder::Kineto
            && time.duration() > Machine::CALLBACK
            && 2 * ran > time.duration()
    }

    /// The work that has just ended, if the node's thread wakes up to download its result.
    fn work_to_download(&self, node: NodeId, time: Ns) -> Option<NodeId> {
        let (trace, graph, call) = (self.trace, &self.graph, self.graph.call(node)?);
        let calls = std::iter::successors(Some(call), |&call| self.recent.next_call(call));
        let copy = trace.transfer(calls.take(8).find_map(|call| graph.submitted(call))?)?;
        let ended = self.last_to_end(call, Interval::new(time - Machine::CALLBACK, time));
        ended.filter(|_| copy.direction == Direction::DeviceToHost)
    }
}
