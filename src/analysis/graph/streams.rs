//! Order on the GPU: streams, the legacy barrier, events and graph launches.

use std::collections::VecDeque;
use std::iter::successors;

use super::build::Builder;
use super::contexts::Fence;
use super::{Dependency, Edge, Node, NodeId};
use crate::analysis::rulebook::Machine;
use crate::trace::{
    CallId, CallKind, ContextId, Direction, EventId, MICROSECOND, Ns, OpId, StreamId, Work,
};

/// A dependency that ended later than this after its dependent's start was none.
const ROUNDING: Ns = 2 * MICROSECOND;
/// So many of a thread's next operations may be the one that an unnamed event holds.
const AFTER_UNKNOWN_EVENT: u32 = 4;

#[derive(Clone, Debug, Default)]
pub struct StreamState {
    /// The last thing that it was given.
    pub tail: Option<NodeId>,
    /// Its latest operations, oldest first.
    pub queue: VecDeque<OpId>,
    pub submitted: usize,
    /// An entry with no record and no known end, such as a host function, that no operation has followed yet.
    pub opaque_entry: Option<CallId>,
    pub passed_fences: usize,
    /// The kernel whose launch recorded the event that its next operation waits for, and that wait.
    trigger: Option<(OpId, CallId)>,
    is_beyond_frontier: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ContextState {
    /// When everything that it was given so far ends.
    pub drained: Option<Ns>,
    pub opaque_entry: Option<CallId>,
    pub fences: Vec<Fence>,
    frontier: Option<NodeId>,
    beyond_frontier: Vec<StreamId>,
}

impl Builder<'_> {
    /// The node that ends when everything given so far to the context's own streams has.
    pub fn own_frontier(&mut self, context: ContextId) -> Option<NodeId> {
        let state = &mut self.contexts[context];
        let mut members = Vec::new();
        for stream in state.beyond_frontier.drain(..) {
            self.streams[stream].is_beyond_frontier = false;
            members.extend(self.streams[stream].tail);
        }
        if !members.is_empty() {
            let members = members.into_iter().chain(state.frontier);
            let edges =
                Vec::from_iter(members.map(|from| Edge::recorded(from, Dependency::Member)));
            state.frontier = Some(self.graph.add_junction(Node::Join, &edges));
        }
        state.frontier
    }

    /// Enqueues all that a call submitted, and gives the node that ends with the last of it.
    pub fn enqueue_all(&mut self, call: CallId, first: OpId, submit: NodeId) -> NodeId {
        let is_graph = self.trace.api(call).kind == CallKind::GraphLaunch;
        if is_graph && self.lookup.sibling[first].is_some() {
            return self.enqueue_graph(call, first, submit);
        }
        let fenced = self.enter_peer_copy(call, first);
        let (mut next, mut last) = (Some(first), first);
        while let Some(op) = next {
            self.enqueue(op, Some(submit));
            (next, last) = (self.lookup.sibling[op], op);
        }
        let last = self.graph.op_node(last);
        self.leave_peer_copy(call, last, &fenced);
        last
    }

    pub fn enqueue(&mut self, op: OpId, submit: Option<NodeId>) {
        let (node, stream) = (self.graph.op_node(op), self.trace.ops[op].stream);
        self.pass_fences(stream);
        let previous = self.lookup.previous[op].map(|previous| self.graph.op_node(previous));
        if let Some(previous) = previous {
            self.graph.connect(node, Edge::recorded(previous, Dependency::Stream), Some(0));
        }
        if let Some(tail) = self.streams[stream].tail.filter(|&tail| self.graph.op(tail).is_none())
        {
            self.order(op, Edge::recorded(tail, Dependency::Stream));
        }
        for edge in self.pass_legacy_barrier(stream) {
            self.order(op, edge);
        }
        match submit {
            Some(submit) => {
                self.graph.connect(node, Edge::recorded(submit, Dependency::Submit), Some(0));
            }
            None if previous.is_none() => {
                self.graph.connect(node, Edge::inferred(self.origin, Dependency::Submit), Some(0));
            }
            None => {}
        }
        self.serve_stream(op);
        self.count_in(op, stream);
        self.set_tail(stream, node);
    }

    /// A graph's edges are not recorded: each node is taken to follow the one that ended last
    /// before it started.
    fn enqueue_graph(&mut self, call: CallId, first: OpId, submit: NodeId) -> NodeId {
        let ops = &self.trace.ops;
        let stream = self.trace.calls[call].stream.unwrap_or(ops[first].stream);
        let by_start = Vec::from_iter(successors(Some(first), |&op| self.lookup.sibling[op]));
        let mut by_end = by_start.clone();
        by_end.sort_by_key(|&op| ops[op].end);
        self.pass_fences(stream);
        let mut outside = self.pass_legacy_barrier(stream);
        outside.extend(self.streams[stream].tail.map(|t| Edge::recorded(t, Dependency::Stream)));
        let (mut ended, mut leaves) = (0, vec![true; by_end.len()]);
        for &op in &by_start {
            let has_ended = |&other: &OpId| other < op && ops[other].end <= ops[op].start;
            ended += by_end[ended..].iter().take_while(|other| has_ended(other)).count();
            let node = self.graph.op_node(op);
            match ended.checked_sub(1) {
                Some(before) => {
                    leaves[before] = false;
                    let from = self.graph.op_node(by_end[before]);
                    self.graph.connect(node, Edge::inferred(from, Dependency::Graph), Some(0));
                }
                None => outside.iter().for_each(|&edge| self.order(op, edge)),
            }
            // Its own stream still comes first: nodes that it overlaps, and work outside the graph.
            let is_unlisted = |&before: &OpId| ended == 0 || ops[before].call != Some(call);
            if let Some(before) = self.lookup.previous[op].filter(is_unlisted) {
                let edge = Edge::inferred(self.graph.op_node(before), Dependency::Stream);
                self.graph.connect(node, edge, Some(0));
            }
            // A long graph starts while its launch call is still submitting the later nodes.
            if ended == 0 || ops[op].start >= self.graph.end(submit) - 2 * Machine::SUBMITTING {
                self.graph.connect(node, Edge::recorded(submit, Dependency::Submit), Some(0));
            }
        }
        self.count_in(first, stream);
        let leaves = by_end.iter().zip(leaves).filter(|(_, is_leaf)| *is_leaf);
        let member = |(&op, _)| Edge::recorded(self.graph.op_node(op), Dependency::Member);
        let members = Vec::from_iter(leaves.map(member));
        let join = self.graph.add_junction(Node::Join, &members);
        self.set_tail(stream, join);
        join
    }

    /// Follows a call that puts something other than an operation into a stream.
    pub fn add_stream_entry(&mut self, id: CallId, kind: CallKind) {
        let call = self.trace.calls[id];
        match (kind, call.stream, call.event) {
            (CallKind::EventRecord, Some(stream), event) => {
                self.pass_fences(stream);
                self.add_legacy_gate(id, stream);
                if let Some(event) = event {
                    self.record_event(event, self.streams[stream].tail);
                    let is_early = self.trace.api(id).is_launch_event();
                    self.threads[call.thread].launch_events.extend(is_early.then_some(event));
                }
            }
            (CallKind::EventRecord, None, Some(event)) => drop(self.events.remove(&event)),
            (CallKind::StreamWaitEvent, Some(stream), Some(event))
                if self.events.contains_key(&event) =>
            {
                if let Some(&kernel) = self.triggers.get(&event) {
                    self.streams[stream].trigger = Some((kernel, id));
                }
                let mut edges = self.pass_legacy_barrier(stream);
                let is_inferred = !self.trace.events[event].pairing_is_recorded;
                let awaited = self.events[&event].filter(|&e| {
                    Some(e) != self.streams[stream].tail && self.graph.stream(e) != Some(stream)
                });
                edges.extend(awaited.map(|from| Edge {
                    from,
                    kind: Dependency::Event,
                    is_inferred,
                }));
                if !edges.is_empty() {
                    self.add_gate(id, stream, edges);
                }
            }
            (CallKind::StreamWaitEvent, stream, _) => {
                self.threads[call.thread].unknown_event_waits = AFTER_UNKNOWN_EVENT;
                if let Some(stream) = stream {
                    self.add_legacy_gate(id, stream);
                    if self.rules.awaits_shared_event(id) {
                        self.add_opaque_entry(id, stream);
                    }
                }
            }
            (CallKind::ContextRecordEvent, ..) => self.add_context_record(id),
            (CallKind::ContextWaitEvent, ..) if !self.add_context_wait(id) => {
                self.threads[call.thread].unknown_event_waits = AFTER_UNKNOWN_EVENT;
            }
            (
                CallKind::HostFunction
                | CallKind::WaitValue
                | CallKind::WaitExternal
                | CallKind::Prefetch,
                stream,
                _,
            ) => {
                let Some(stream) = stream.or(self.threads[call.thread].stream) else { return };
                if kind == CallKind::HostFunction {
                    let work = self.streams[stream].tail;
                    self.threads[call.thread].callback = work.map(|work| (id, work));
                }
                self.add_opaque_entry(id, stream);
            }
            _ => {}
        }
    }

    pub fn record_event(&mut self, event: EventId, after: Option<NodeId>) {
        self.events.insert(event, after);
        self.triggers.remove(&event);
    }

    fn add_opaque_entry(&mut self, call: CallId, stream: StreamId) {
        self.streams[stream].opaque_entry = Some(call);
        self.contexts[self.trace.streams[stream].context].opaque_entry = Some(call);
    }

    fn add_legacy_gate(&mut self, call: CallId, stream: StreamId) {
        let barrier = self.pass_legacy_barrier(stream);
        if !barrier.is_empty() {
            self.add_gate(call, stream, barrier);
        }
    }

    pub fn add_gate(&mut self, call: CallId, stream: StreamId, mut edges: Vec<Edge>) {
        if let Some(tail) = self.streams[stream].tail {
            edges.insert(0, Edge::recorded(tail, Dependency::Stream));
        }
        edges.push(Edge::recorded(self.graph.call_node(call), Dependency::Submit));
        let gate = self.graph.add_junction(Node::Gate(call), &edges);
        self.set_tail(stream, gate);
    }

    /// What the legacy stream makes the stream's next entry wait for.
    fn pass_legacy_barrier(&self, id: StreamId) -> Vec<Edge> {
        let is_inferred = self.trace.streams[id].kind_is_inferred;
        let tails = self.barrier.ahead_of(id).iter().filter_map(|&other| self.streams[other].tail);
        tails.map(|from| Edge { from, kind: Dependency::Legacy, is_inferred }).collect()
    }

    /// A blocking upload feeds the stream that its thread uses next, and a download reads from the
    /// one that it used last. That order must outlive a fix that stops the copy from blocking.
    fn serve_stream(&mut self, op: OpId) {
        let (trace, own) = (self.trace, self.trace.ops[op].stream);
        let (Some(call), Work::Copy(copy)) = (trace.ops[op].call, trace.work(op)) else { return };
        if trace.api(call).kind != CallKind::Copy {
            return;
        }
        let served = match copy.direction {
            Direction::DeviceToHost => self.threads[trace.calls[call].thread].working_stream,
            Direction::HostToDevice => successors(Some(call), |&call| self.recent.next_call(call))
                .take(16)
                .filter(|&later| trace.api(later).kind != CallKind::Copy)
                .find_map(|later| Some(trace.ops[self.graph.submitted(later)?].stream)),
            _ => None,
        };
        let same_context =
            |other: StreamId| trace.streams[other].context == trace.streams[own].context;
        let Some(served) = served.filter(|&other| other != own && same_context(other)) else {
            return;
        };
        let tail = self.streams[served].tail;
        let mut members = Vec::from_iter(tail.map(|tail| Edge::recorded(tail, Dependency::Member)));
        if let Some(tail) = tail {
            self.order(op, Edge::inferred(tail, Dependency::Data));
        }
        members.push(Edge::inferred(self.graph.op_node(op), Dependency::Data));
        self.streams[served].tail = Some(self.graph.add_junction(Node::Join, &members));
        self.graph.serving_copies.insert(op);
    }

    /// Adds the edge unless the recording contradicts it, as when two threads raced.
    pub fn order(&mut self, op: OpId, edge: Edge) {
        if self.graph.end(edge.from) <= self.trace.ops[op].start + ROUNDING {
            self.graph.connect(self.graph.op_node(op), edge, Some(0));
        }
    }

    fn count_in(&mut self, op: OpId, stream: StreamId) {
        let state = &mut self.streams[stream];
        state.submitted += 1;
        state.queue.push_back(op);
        let process = self.trace.context_of(stream).process;
        if state.queue.len() > self.rules.settings[process].launch_queue()[1] {
            state.queue.pop_front();
        }
        if let Some(entry) = state.opaque_entry.take() {
            self.graph.gated.insert(self.graph.op_node(op), entry);
        }
        if let Some(trigger) = state.trigger.take() {
            self.possible_waits.entry(op).or_default().trigger = Some(trigger);
        }
        let Some(call) = self.trace.ops[op].call else { return };
        let thread = &mut self.threads[self.trace.calls[call].thread];
        if thread.unknown_event_waits > 0 {
            thread.unknown_event_waits -= 1;
            self.possible_waits.entry(op).or_default().follows_unknown_event = true;
        }
    }

    fn set_tail(&mut self, id: StreamId, node: NodeId) {
        let (stream, state) = (&self.trace.streams[id], &mut self.streams[id]);
        state.tail = Some(node);
        let first = &mut self.first_used[self.trace.contexts[stream.context].process];
        *first = Some(first.map_or(stream.context, |first| first.min(stream.context)));

        for context in [stream.context, self.rules.primary(stream.context)] {
            let drained = &mut self.contexts[context].drained;
            *drained = (*drained).max(Some(self.graph.end(node)));
        }
        let context = &mut self.contexts[stream.context];
        if !std::mem::replace(&mut state.is_beyond_frontier, true) {
            context.beyond_frontier.push(id);
        }
        self.barrier.enter(id);
    }
}
