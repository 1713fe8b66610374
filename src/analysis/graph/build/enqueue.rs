//! Puts operations into their streams: one by one, as a graph, or as a peer copy.

use std::iter::successors;

use super::state::{ContextBarrier, GraphBuilder};
use crate::analysis::graph::{Dependency, Edge, Node, NodeId};
use crate::analysis::rulebook::Machine;
use crate::trace::{CallId, CallKind, ContextId, Direction, Ns, OpId, StreamId, Work};

/// A graph's node that started this long before its launch returned did not wait for that.
const WHILE_SUBMITTING: Ns = 2 * Machine::SUBMITTING;
/// A node may be recorded as starting this long before the end of the one that it follows.
const SEEMING_OVERLAP: Ns = 250;
/// The work that an upload feeds is looked for among so many calls.
const CALLS_AFTER_UPLOAD: usize = 16;

impl GraphBuilder<'_> {
    /// Enqueues all that a call submitted, and gives the node that ends with the last of it.
    pub fn enqueue_all(&mut self, call: CallId, first: OpId, submit: NodeId) -> NodeId {
        let is_graph = self.trace.api(call).kind == CallKind::GraphLaunch;
        if is_graph && self.lookup.sibling[first].is_some() {
            return self.enqueue_graph(call, first, submit);
        }
        let ordered = self.enter_peer_copy(call, first);
        let (mut next, mut last) = (Some(first), first);
        while let Some(op) = next {
            self.enqueue(op, Some(submit));
            (next, last) = (self.lookup.sibling[op], op);
        }
        let last = self.graph.op_node(last);
        self.leave_peer_copy(call, last, &ordered);
        last
    }

    pub fn enqueue(&mut self, op: OpId, submit: Option<NodeId>) {
        let (node, stream) = (self.graph.op_node(op), self.trace.ops[op].stream);
        self.pass_context_barriers(stream);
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
        self.add_to_queue(op, stream);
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
        self.pass_context_barriers(stream);
        let mut outside = self.pass_legacy_barrier(stream);
        outside
            .extend(self.streams[stream].tail.map(|tail| Edge::recorded(tail, Dependency::Stream)));
        let (mut ended, mut leaves) = (0, vec![true; by_end.len()]);
        for &op in &by_start {
            let has_ended =
                |&other: &OpId| other < op && ops[other].end <= ops[op].start + SEEMING_OVERLAP;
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
            if ended == 0 || ops[op].start >= self.graph.end(submit) - WHILE_SUBMITTING {
                self.graph.connect(node, Edge::recorded(submit, Dependency::Submit), Some(0));
            }
        }
        self.add_to_queue(first, stream);
        let leaves = by_end.iter().zip(leaves).filter(|(_, is_leaf)| *is_leaf);
        let leaves = Vec::from_iter(leaves.map(|(&op, _)| self.graph.op_node(op)));
        let join = self.graph.add_join(leaves);
        self.set_tail(stream, join);
        join
    }

    /// Puts a peer copy behind all work of the contexts that it orders, and gives those.
    fn enter_peer_copy(&mut self, call: CallId, first: OpId) -> Vec<ContextId> {
        let trace = self.trace;
        let ops = successors(Some(first), |&op| self.lookup.sibling[op]);
        let ordered = self
            .rules
            .ordered_by_peer_copy(call, ops.map(|op| trace.streams[trace.ops[op].stream].context));
        for &context in &ordered {
            if let Some(frontier) = self.own_frontier(context) {
                self.order(first, Edge::recorded(frontier, Dependency::PeerCopy));
            }
        }
        ordered
    }

    fn leave_peer_copy(&mut self, call: CallId, last: NodeId, ordered: &[ContextId]) {
        let barrier = ContextBarrier { call, edge: Edge::recorded(last, Dependency::PeerCopy) };
        ordered.iter().for_each(|&context| self.contexts[context].barriers.push(barrier));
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
            Direction::HostToDevice => self
                .calls_from(call)
                .take(CALLS_AFTER_UPLOAD)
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

    /// Adds the operation to its stream's launch queue, and notes what it may have to wait for.
    fn add_to_queue(&mut self, op: OpId, stream: StreamId) {
        let state = &mut self.streams[stream];
        state.submitted += 1;
        state.queue.push_back(op);
        let process = self.trace.context_of(stream).process;
        if state.queue.len() > self.rules.settings[process].launch_queue() {
            state.queue.pop_front();
        }
        if let Some(entry) = state.unrecorded_entry.take() {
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
}
