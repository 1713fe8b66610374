//! What the builder remembers from call to call: mostly the state that CUDA itself keeps.

use std::collections::VecDeque;
use std::iter::successors;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::graph::lookup::{Lookup, NEARBY};
use crate::analysis::graph::{Dependency, Edge, Graph, NodeId};
use crate::analysis::rulebook::{LazyLoading, LegacyBarrier, Rulebook};
use crate::trace::{
    CallId, ContextId, EventId, IdVec, Interval, Kernel, Ns, OpId, ProcessId, StreamId, ThreadId,
    Trace,
};

pub struct GraphBuilder<'t> {
    pub trace: &'t Trace,
    pub graph: Graph<'t>,
    pub lookup: Lookup<'t>,
    pub rules: Arc<Rulebook<'t>>,
    pub origin: NodeId,
    /// The thread's next call after each call.
    pub next_calls: IdVec<CallId, Option<CallId>>,
    pub launches_block: IdVec<ProcessId, bool>,
    /// Long calls of the kinds that hold the driver's locks.
    pub lock_holders: IdVec<ProcessId, Vec<CallId>>,
    /// The launches in which the profiler saw a full queue.
    pub recorded_full_queues: FxHashSet<CallId>,

    pub threads: IdVec<ThreadId, HostThread>,
    /// Each process's most recently active threads, the latest last.
    pub active: IdVec<ProcessId, Vec<ActiveThread>>,
    pub streams: IdVec<StreamId, StreamState>,
    pub contexts: IdVec<ContextId, ContextState<'t>>,
    pub legacy: LegacyBarrier<'t>,
    pub loads: LazyLoading,
    /// What each event's latest record stands for; `None` if its stream was empty.
    pub events: FxHashMap<EventId, Option<NodeId>>,
    /// The kernels during which events fire that their launches recorded.
    pub triggers: FxHashMap<EventId, OpId>,
    /// Of each process, the first context that was given work.
    pub first_used: IdVec<ProcessId, Option<ContextId>>,

    /// Explanations to try if the operation turns out to have started late.
    pub possible_waits: FxHashMap<OpId, PossibleWaits>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PossibleWaits {
    /// The context may have had to drain first.
    pub drain: Option<Edge>,
    /// Its thread had just made a stream wait for an event that the trace does not name.
    pub follows_unknown_event: bool,
    /// Its stream waited for an event that fires at some time during this kernel.
    pub trigger: Option<(OpId, CallId)>,
}

#[derive(Clone, Debug, Default)]
pub struct HostThread {
    pub last: Option<NodeId>,
    /// The stream that it submitted to last.
    pub stream: Option<StreamId>,
    /// The same, leaving out blocking copies.
    pub working_stream: Option<StreamId>,
    pub queries: Option<PollingLoop>,
    pub unknown_event_waits: u32,
    /// The events that its next launch records.
    pub launch_events: Vec<EventId>,
    /// The host function that it has enqueued since it last submitted work, and what that follows.
    pub callback: Option<(CallId, NodeId)>,
}

/// Queries of one thread with no other call between them.
#[derive(Clone, Copy, Debug)]
pub struct PollingLoop {
    pub first: CallId,
    pub count: i64,
    /// Of its latest query.
    pub end: Ns,
}

#[derive(Clone, Copy, Debug)]
pub struct ActiveThread {
    pub thread: ThreadId,
    /// The last thing that it did.
    pub node: NodeId,
    /// Threads that only query or allocate, such as watchdogs, wake nobody.
    pub may_hand_off: bool,
}

#[derive(Clone, Debug, Default)]
pub struct StreamState {
    /// The last thing that it was given.
    pub tail: Option<NodeId>,
    /// Its latest operations, oldest first.
    pub queue: VecDeque<OpId>,
    pub submitted: usize,
    /// An entry with no record and no known end, such as a host function, that no operation has
    /// followed yet.
    pub unrecorded_entry: Option<CallId>,
    pub passed_barriers: usize,
    /// The kernel whose launch recorded the event that its next operation waits for, and that wait.
    pub trigger: Option<(OpId, CallId)>,
    pub is_beyond_frontier: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ContextState<'t> {
    /// When everything that it was given so far ends.
    pub drained: Option<Ns>,
    pub unrecorded_entry: Option<CallId>,
    pub barriers: Vec<ContextBarrier>,
    /// The node that ends with all of its streams' work, as last worked out, and the streams that
    /// have had more since.
    pub frontier: Option<NodeId>,
    pub beyond_frontier: Vec<StreamId>,
    pub last_kernel: Option<&'t Kernel>,
    /// A load or a change of configuration that no kernel has followed yet.
    pub pending_drain: Option<Dependency>,
    /// It holds back what is launched after it as well.
    pub latest_drain: Option<Edge>,
}

/// Something that all later work of a context waits for, and the call that asked for that.
#[derive(Clone, Copy, Debug)]
pub struct ContextBarrier {
    pub call: CallId,
    pub edge: Edge,
}

impl GraphBuilder<'_> {
    pub fn next_call(&self, call: CallId) -> Option<CallId> {
        self.next_calls[call]
    }

    /// The call, and its thread's later ones.
    pub fn calls_from(&self, call: CallId) -> impl Iterator<Item = CallId> {
        successors(Some(call), |&call| self.next_call(call))
    }

    /// Makes the node the last thing that its thread has done.
    pub fn leave(&mut self, node: NodeId, thread: ThreadId, mut may_hand_off: bool) {
        self.threads[thread].last = Some(node);
        let active = &mut self.active[self.trace.threads[thread].process];
        match active.iter().rposition(|other| other.thread == thread) {
            Some(position) => may_hand_off |= active.remove(position).may_hand_off,
            None if active.len() == NEARBY => drop(active.remove(0)),
            None => {}
        }
        active.push(ActiveThread { thread, node, may_hand_off });
    }

    /// The context that a call acts on, as far as the trace shows.
    pub fn context_of(&self, id: CallId) -> Option<ContextId> {
        let (trace, call) = (self.trace, &self.trace.calls[id]);
        let of_stream = |stream: StreamId| trace.streams[stream].context;
        (call.stream.map(of_stream))
            .or_else(|| trace.arguments[call.arguments?].context)
            .or_else(|| self.threads[call.thread].stream.map(of_stream))
            .or(self.first_used[trace.process_of(id)])
    }

    /// The operation that ended last in the window, of those submitted before the call.
    pub fn last_to_end(&self, id: CallId, window: Interval) -> Option<NodeId> {
        let mut ended = self.lookup.ended_in(self.trace.process_of(id), window);
        let op = ended.find(|&op| self.trace.ops[op].call.is_none_or(|call| call < id))?;
        Some(self.graph.op_node(op))
    }
}
