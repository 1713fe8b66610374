//! Calls that wait for the GPU by their nature: synchronization and blocking copies.

use super::state::GraphBuilder;
use crate::analysis::graph::{Dependency, Edge, NEARBY, Node, NodeId};
use crate::analysis::rulebook::Machine;
use crate::trace::{CallId, CallKind, Direction, Interval, Memory, Ns, OpId, StreamKind, Work};

/// A call that submits work and takes this long has not merely been slow to return.
const CLEARLY_WAITING: Ns = 2 * Machine::PROMPT_RETURN;

impl GraphBuilder<'_> {
    pub fn add_wait(&mut self, id: CallId, node: NodeId) {
        let call = self.trace.calls[id];
        let (awaited, is_certain) = self.awaited(id);
        let (mut released, mut is_contradicted) = (call.start, false);
        for edge in awaited {
            let end = self.graph.end(edge.from);
            if end <= call.end + Machine::SKEW {
                self.graph.hold(node, edge);
                released = released.max(end);
            } else {
                is_contradicted = true;
            }
        }
        if let Some(entry) = self.take_unrecorded_entry(id) {
            self.graph.gated.insert(node, entry);
        }
        if (!is_certain || is_contradicted) && call.end - released > Machine::SKEW {
            let window = Interval::new(released.max(call.end - Machine::PROMPT_RETURN), call.end);
            if let Some(from) = self.last_to_end(id, window) {
                self.graph.hold(node, Edge::inferred(from, Dependency::HostWait));
            }
        }
        if !is_certain || self.graph.end(node) - released > Machine::PROMPT_RETURN {
            self.add_lock(id, node, Interval::new(released, call.end));
        }
    }

    /// What a wait or query asks about, and whether the trace leaves no doubt of that.
    pub fn awaited(&mut self, id: CallId) -> (Vec<Edge>, bool) {
        let (trace, call) = (self.trace, self.trace.calls[id]);
        let (nodes, is_certain) = match trace.api(id).kind {
            CallKind::DeviceSync => {
                let is_named =
                    call.arguments.is_some_and(|id| trace.arguments[id].context.is_some());
                let frontier = self.context_of(id).and_then(|context| self.frontier(context));
                (Vec::from_iter(frontier), is_named || trace.contexts.len() == 1)
            }
            CallKind::EventSync | CallKind::EventQuery => {
                let is_early = call.event.is_some_and(|event| self.triggers.contains_key(&event));
                let recorded = call.event.and_then(|event| self.events.get(&event));
                (Vec::from_iter(recorded.copied().flatten()), recorded.is_some() && !is_early)
            }
            _ => {
                let stream = call.stream.or(self.threads[call.thread].stream);
                let is_legacy =
                    stream.is_some_and(|stream| trace.streams[stream].kind == StreamKind::Legacy);
                let ahead =
                    stream.iter().flat_map(|&stream| self.legacy.ahead_of(stream)).take(NEARBY);
                let during = call.start..=call.end;
                let barrier = ahead.filter_map(|&other| self.streams[other].tail);
                let barrier =
                    barrier.filter(|&tail| is_legacy || during.contains(&self.graph.end(tail)));
                let tails =
                    stream.and_then(|stream| self.streams[stream].tail).into_iter().chain(barrier);
                (tails.collect(), call.stream.is_some())
            }
        };
        let edge = |from| Edge { from, kind: Dependency::HostWait, is_inferred: !is_certain };
        (nodes.into_iter().map(edge).collect(), is_certain)
    }

    fn take_unrecorded_entry(&mut self, id: CallId) -> Option<CallId> {
        match (self.trace.api(id).kind, self.trace.calls[id].stream) {
            (CallKind::StreamSync, Some(stream)) => self.streams[stream].unrecorded_entry.take(),
            _ => self
                .context_of(id)
                .and_then(|context| self.contexts[context].unrecorded_entry.take()),
        }
    }

    /// Whether the call returns only once its own operation has run, or all but its last chunk.
    pub fn waits_for_own_work(&self, id: CallId, first: OpId) -> bool {
        let (call, op) = (&self.trace.calls[id], &self.trace.ops[first]);
        let has_ended = op.end <= call.end + Machine::SKEW && op.start < call.end;
        // Where GPUs cannot reach each other, the driver takes a peer copy through the host.
        let stays_on_gpus = |direction| {
            matches!(direction, Direction::DeviceToDevice | Direction::Peer)
                || self.trace.api(id).is_peer_fence()
        };
        match (self.trace.api(id).kind, self.trace.work(first)) {
            (CallKind::Launch | CallKind::GraphLaunch, _) => {
                has_ended && self.launches_block[self.trace.process_of(id)]
            }
            (_, Work::Copy(copy)) if copy.to == Memory::Pageable => has_ended,
            (_, Work::Copy(copy)) if copy.from == Memory::Pageable => {
                op.start < call.end
                    && copy.bytes.is_none_or(|bytes| bytes > Machine::STAGED_AT_ONCE)
            }
            (CallKind::Copy, Work::Copy(copy)) if !stays_on_gpus(copy.direction) => has_ended,
            // Anything else must show it: short work often ends before its call returns.
            _ => {
                op.end <= call.end
                    && op.end - call.start > CLEARLY_WAITING
                    && call.end - op.end < Machine::PROMPT_RETURN
            }
        }
    }

    pub fn add_blocking_submission(&mut self, id: CallId, first: OpId) {
        let (call, op) = (self.trace.calls[id], self.trace.ops[first]);
        let submit = self.graph.add_node(Node::Submit(id), op.start.clamp(call.start, call.end));
        let done = self.enqueue_all(id, first, submit);
        let ahead = self.graph.edges(self.graph.op_node(first));
        let ahead =
            ahead.filter(|(_, edge)| edge.kind != Dependency::Submit).map(|(_, edge)| edge.from);
        let ahead = ahead.max_by_key(|&node| self.graph.end(node));
        self.enter(submit, call.thread, call.start);
        match ahead {
            // An upload is staged only once its stream is free.
            Some(ahead) if self.is_staged(first) => {
                self.graph.hold(submit, Edge::recorded(ahead, Dependency::HostWait));
            }
            Some(ahead) if self.graph.end(ahead) > call.start + Machine::SUBMITTING => {
                self.graph.extras[submit.index() - self.origin.index()].end =
                    self.graph.end(submit).min(call.start + Machine::SUBMITTING);
            }
            _ => {}
        }
        let free = ahead.map_or(call.start, |ahead| self.graph.end(ahead).max(call.start));
        self.add_lock(id, submit, Interval::new(free, self.graph.end(submit)));
        self.graph.close(submit);
        let node = self.graph.call_node(id);
        self.graph.connect(node, Edge::recorded(submit, Dependency::SameCall), Some(0));
        self.graph.hold(node, Edge::recorded(done, Dependency::HostWait));
        self.graph.close(node);
    }

    /// A pageable upload that returns before its copy starts may still have waited for its stream.
    pub fn add_staging_wait(&mut self, id: CallId, node: NodeId, op: OpId) -> bool {
        let (call, stream) = (self.trace.calls[id], self.trace.ops[op].stream);
        let (Some(tail), true) = (self.streams[stream].tail, self.is_staged(op)) else {
            return false;
        };
        let end = self.graph.end(tail);
        let has_waited = end <= call.end && end - call.start > Machine::PROMPT_RETURN;
        if has_waited {
            self.graph.hold(node, Edge::inferred(tail, Dependency::HostWait));
        }
        has_waited
    }

    fn is_staged(&self, op: OpId) -> bool {
        matches!(self.trace.work(op), Work::Copy(copy) if copy.from == Memory::Pageable)
    }
}
