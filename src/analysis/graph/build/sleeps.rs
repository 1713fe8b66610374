//! Gives a thread's sleep a node, which waits for the GPU work that ended it.

use super::state::GraphBuilder;
use crate::analysis::graph::sleeps::{SLACK, Sleep};
use crate::analysis::graph::{Dependency, Edge, Node, NodeId};
use crate::analysis::rulebook::Machine;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Interval, Ns, Recorder, ThreadId, ThreadState};

impl GraphBuilder<'_> {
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
            && lag <= SLACK
            && !self.is_awake(thread, pause, lag);
        let (Some(awaited), true) = (self.graph.last_op(work), is_sleep) else { return };
        let woken = resumed.min(ended + Machine::ROUND_TRIP);
        let (stack, interval) = (self.trace.calls[call].stack, Interval::new(pause.start, woken));
        self.connect_sleep(Sleep { thread, stack, interval, woken, awaited }, last, work);
    }

    /// `last` is what the thread did before the sleep.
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

    /// Whether it ran through its pause, apart from the last `lag` of it. PyTorch's profiler does
    /// not tell a function that runs from one that waits.
    pub fn is_awake(&self, thread: ThreadId, pause: Interval, lag: Ns) -> bool {
        let time = Interval::new(pause.start, pause.end - lag);
        let running = self.trace.samples_during(thread, time).iter().filter(|sample| {
            matches!(sample.state, ThreadState::Running | ThreadState::Collecting)
                && sample.lies_in(pause)
        });
        let ran: Ns = running.map(|sample| sample.interval().intersection(time).duration()).sum();
        self.trace.origin.recorder != Recorder::Kineto
            && time.duration() > Machine::CALLBACK
            && Ratio::HALF.is_exceeded(ran, time.duration())
    }
}
