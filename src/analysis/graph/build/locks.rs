//! Calls that another thread's call holds up, through a lock of the driver or of an allocator.

use super::state::GraphBuilder;
use crate::analysis::graph::{Dependency, Edge, Graph, NEARBY, NodeId};
use crate::analysis::rulebook::LazyLoading;
use crate::plumbing::ratio::Ratio;
use crate::trace::{
    CallId, CallKind, IdVec, Interval, MICROSECOND, MILLISECOND, Ns, ProcessId, ThreadId,
    ThreadState,
};

/// A call this long may have been held up; a shorter one was only slow.
pub const SLOW: Ns = 100 * MICROSECOND;
/// A lock's holder is in its call for at least this share of the other thread's delay.
const COVERED: Ratio = Ratio::percent(70);
/// How soon after the holder's return the other thread goes on, as a share of its delay: if it was
/// in a wait, or in a call that may be slow by itself.
const PROMPT_WAIT: Ratio = Ratio::percent(25);
const PROMPT_SLOW_CALL: Ratio = Ratio::percent(10);

/// Each process's long calls of the kinds that hold the driver's locks.
pub fn holders(graph: &Graph, loads: &LazyLoading) -> IdVec<ProcessId, Vec<CallId>> {
    let trace = graph.trace;
    let mut holders = IdVec::from(vec![Vec::new(); trace.processes.len()]);
    for (id, call) in trace.calls.entries() {
        if call.duration() > SLOW && (holds_locks(graph, id) || loads.recorded.contains(&id)) {
            holders[trace.process_of(id)].push(id);
        }
    }
    holders
}

fn holds_locks(graph: &Graph, id: CallId) -> bool {
    use CallKind::*;
    let trace = graph.trace;
    !trace.calls[id].is_nested
        && match trace.api(id).kind {
            Allocate | Free | AllocateAsync | Load | Configure | Context | Other => true,
            Copy | CopyAsync => graph.submitted(id).is_some_and(|op| trace.work(op).is_pageable()),
            _ => false,
        }
}

impl GraphBuilder<'_> {
    /// A caching allocator keeps its own lock while it calls the driver, so other threads wait
    /// outside CUDA. Returns whether this pause was such a wait.
    pub fn add_allocator_lock(&mut self, node: NodeId, thread: ThreadId, pause: Interval) -> bool {
        let trace = self.trace;
        /// Samples cannot show that the thread was blocked in a shorter pause.
        const SHORTEST: Ns = MILLISECOND;
        if pause.duration() < SHORTEST {
            return false;
        }
        let others = self.holders_before(trace.threads[thread].process, pause.end).filter(|&id| {
            matches!(trace.api(id).kind, CallKind::Allocate | CallKind::Free)
                && trace.calls[id].thread != thread
        });
        let Some(holder) = others.clone().next() else { return false };
        let shared: Ns =
            others.map(|id| trace.calls[id].interval().intersection(pause).duration()).sum();
        let lag = pause.end - trace.calls[holder].end;
        let waits = |state| matches!(state, ThreadState::Waiting | ThreadState::Gil);
        let is_held = COVERED.is_reached(shared, pause.duration())
            && lag >= 0
            && Ratio::HALF.is_exceeded(trace.time_in_state(thread, pause, waits), pause.duration());
        if is_held {
            let edge = Edge::inferred(self.graph.call_node(holder), Dependency::Lock);
            self.graph.connect(node, edge, Some(lag));
        }
        is_held
    }

    /// Ties a call's node, which made no progress in this time, to the other thread's call that
    /// held it.
    pub fn add_lock(&mut self, id: CallId, node: NodeId, stuck: Interval) {
        let (trace, call) = (self.trace, self.trace.calls[id]);
        let kind = trace.api(id).kind;
        if stuck.duration() < SLOW || (kind.is_wait() && self.graph.gated.contains_key(&node)) {
            return;
        }
        let is_copy = |id| trace.api(id).kind.submits();
        let may_be_slow = holds_locks(&self.graph, id) || kind.is_query();
        let covers = |&holder: &CallId| {
            let other = &trace.calls[holder];
            let shared = other.interval().intersection(stuck).duration();
            let later_by = stuck.end - other.end;
            let ends_with_it = match kind.is_wait() {
                true => !PROMPT_WAIT.is_reached(later_by.abs(), stuck.duration()),
                // Such a call takes long by itself, so only its end can show that it was held.
                false if may_be_slow => {
                    holder < id
                        && !is_copy(holder)
                        && later_by >= 0
                        && !PROMPT_SLOW_CALL.is_reached(later_by, stuck.duration())
                }
                false => true,
            };
            // It may wait for this call's work in turn, and they cannot hold each other.
            let outlasts_own_work = holder > id
                && self.graph.submitted(id).is_some_and(|op| trace.ops[op].end <= other.end);
            other.thread != call.thread
                && COVERED.is_reached(shared, stuck.duration())
                && ends_with_it
                && !outlasts_own_work
        };
        // Of several, the others are more likely held too.
        let nearby = self.holders_before(trace.process_of(id), stuck.end).filter(covers);
        let Some(holder) = nearby.min_by_key(|&holder| (is_copy(holder), holder)) else { return };
        let own = if may_be_slow { 0 } else { self.graph.usual[call.api] };
        let lag = (stuck.end - own - trace.calls[holder].end).min(0);
        let edge = Edge::inferred(self.graph.call_node(holder), Dependency::Lock);
        self.graph.connect(node, edge, Some(lag));
    }

    /// The last few of a process's lock holders that began before this time, the latest first.
    fn holders_before(&self, process: ProcessId, time: Ns) -> impl Iterator<Item = CallId> + Clone {
        let holders = &self.lock_holders[process];
        let begun = holders.partition_point(|&holder| self.trace.calls[holder].start < time);
        holders[..begun].iter().rev().take(NEARBY).copied()
    }
}
