//! What a host thread waited for between its calls. No trace records a wait for another thread. A
//! thread that resumes soon after another has gone quiet is taken to have slept until then, as
//! PyTorch's does during backward.

use super::state::{ActiveThread, GraphBuilder};
use crate::analysis::graph::{Dependency, Edge, Node, NodeId};
use crate::analysis::rulebook::Machine;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Direction, Interval, MICROSECOND, Ns, ThreadId, ThreadState};

/// A shorter pause is the thread's own work.
const LONG_PAUSE: Ns = 300 * MICROSECOND;
/// A thread that makes another call sooner than this has not handed over.
const QUIET: Ns = 100 * MICROSECOND;
/// A thread that wakes to download a result submits that copy within so many calls.
const CALLS_BEFORE_DOWNLOAD: usize = 8;

impl GraphBuilder<'_> {
    /// Connects a host node that begins at `time` to what its thread did before.
    pub fn enter(&mut self, node: NodeId, thread: ThreadId, time: Ns) {
        self.add_callback_sleep(thread, time);
        let last = self.threads[thread].last;
        let paused = time - self.graph.end(last.unwrap_or(self.origin));
        let is_locked_out =
            self.add_allocator_lock(node, thread, Interval::new(time - paused, time));
        let pause = if is_locked_out || self.add_handoffs(node, thread, time) { 0 } else { paused };
        let edge = Edge::recorded(last.unwrap_or(self.origin), Dependency::Pause);
        self.graph.connect(node, edge, Some(pause));
    }

    /// Ties a node that begins at `time` to the threads that it seems to have waited for.
    fn add_handoffs(&mut self, node: NodeId, thread: ThreadId, time: Ns) -> bool {
        let graph = &self.graph;
        let paused = self.threads[thread].last.map(|last| graph.end(last));
        if paused.is_some_and(|paused| time - paused < LONG_PAUSE) {
            return false;
        }
        let is_quiet = |other: &ActiveThread| match graph.node(other.node) {
            Node::Call(call) => (self.next_call(call))
                .is_none_or(|next| self.trace.calls[next].start > time + QUIET),
            _ => true,
        };
        // Some other thread started a new one, whatever that thread was doing.
        let woke_it = |other: &ActiveThread| match paused {
            Some(paused) => other.may_hand_off && graph.end(other.node) > paused && is_quiet(other),
            None => true,
        };
        let others = self.active[self.trace.threads[thread].process].iter();
        let mut wakers: Vec<NodeId> = others
            .filter(|other| {
                other.thread != thread && graph.end(other.node) <= time && woke_it(other)
            })
            .map(|other| other.node)
            .collect();
        wakers.sort_by_key(|&waker| graph.end(waker));
        let is_worker =
            paused.is_some_and(|from| self.is_idle_worker(thread, Interval::new(from, time)));
        if is_worker
            && let Some(finished) = self.work_to_download(node, time)
            && wakers.last().is_none_or(|&waker| graph.end(waker) < graph.end(finished))
        {
            wakers.push(finished);
        }
        let Some(lag) = wakers.last().map(|&waker| time - graph.end(waker)) else { return false };
        if !is_worker && let Some(paused) = paused {
            let pause = Interval::new(paused, time);
            if Ratio::HALF.is_exceeded(lag, pause.duration()) || self.is_awake(thread, pause, lag) {
                return false;
            }
        } else {
            wakers.drain(..wakers.len() - 1);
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
        let slept: Ns = asleep.map(|sample| sample.interval().intersection(time).duration()).sum();
        Ratio::HALF.is_exceeded(slept, time.duration())
    }

    /// The work that has just ended, if the node's thread wakes up to download its result.
    fn work_to_download(&self, node: NodeId, time: Ns) -> Option<NodeId> {
        let (trace, graph, call) = (self.trace, &self.graph, self.graph.call(node)?);
        let mut calls = self.calls_from(call).take(CALLS_BEFORE_DOWNLOAD);
        let copy = trace.transfer(calls.find_map(|call| graph.submitted(call))?)?;
        if copy.direction != Direction::DeviceToHost {
            return None;
        }
        self.last_to_end(call, Interval::new(time - Machine::CALLBACK, time))
    }
}
