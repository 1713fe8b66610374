//! The order of streams: what each was given last, and the barriers that its next entry must pass.

use super::state::{ContextBarrier, GraphBuilder};
use crate::analysis::graph::{Dependency, Edge, NEARBY, Node, NodeId};
use crate::trace::{CallId, ContextId, MICROSECOND, Ns, OpId, StreamId};

/// A dependency that ended later than this after its dependent's start was none.
const ROUNDING: Ns = 2 * MICROSECOND;

impl GraphBuilder<'_> {
    pub fn set_tail(&mut self, id: StreamId, node: NodeId) {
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
        self.legacy.enter(id);
    }

    /// Adds the edge unless the recording contradicts it, as when two threads raced.
    pub fn order(&mut self, op: OpId, edge: Edge) {
        if self.graph.end(edge.from) <= self.trace.ops[op].start + ROUNDING {
            self.graph.connect(self.graph.op_node(op), edge, Some(0));
        }
    }

    /// Puts an entry without a GPU record into the stream, which waits for these edges too.
    pub fn add_gate(&mut self, call: CallId, stream: StreamId, mut edges: Vec<Edge>) {
        if let Some(tail) = self.streams[stream].tail {
            edges.insert(0, Edge::recorded(tail, Dependency::Stream));
        }
        edges.push(Edge::recorded(self.graph.call_node(call), Dependency::Submit));
        let gate = self.graph.add_junction(Node::Gate(call), &edges);
        self.set_tail(stream, gate);
    }

    /// What the legacy stream makes the stream's next entry wait for.
    pub fn pass_legacy_barrier(&self, id: StreamId) -> Vec<Edge> {
        let is_inferred = self.trace.streams[id].kind_is_inferred;
        let tails = self.legacy.ahead_of(id).iter().filter_map(|&other| self.streams[other].tail);
        tails.map(|from| Edge { from, kind: Dependency::Legacy, is_inferred }).collect()
    }

    /// Makes the stream wait at the context-wide barriers that have gone up since its last entry.
    pub fn pass_context_barriers(&mut self, stream: StreamId) {
        let context = self.trace.streams[stream].context;
        let count = self.contexts[context].barriers.len();
        let passed = std::mem::replace(&mut self.streams[stream].passed_barriers, count);
        for index in passed.max(count.saturating_sub(NEARBY))..count {
            let ContextBarrier { call, edge } = self.contexts[context].barriers[index];
            if self.graph.stream(edge.from) != Some(stream) {
                self.add_gate(call, stream, vec![edge]);
            }
        }
    }

    /// The node that ends when everything given so far to the context and its green ones has.
    pub fn frontier(&mut self, context: ContextId) -> Option<NodeId> {
        let covered = self.rules.covered(context).to_vec();
        let ends = Vec::from_iter(covered.into_iter().filter_map(|id| self.own_frontier(id)));
        if ends.len() > 1 { Some(self.graph.add_join(ends)) } else { ends.first().copied() }
    }

    /// The node that ends when everything given so far to the context's own streams has.
    pub fn own_frontier(&mut self, context: ContextId) -> Option<NodeId> {
        let state = &mut self.contexts[context];
        let mut members = Vec::new();
        for stream in state.beyond_frontier.drain(..) {
            self.streams[stream].is_beyond_frontier = false;
            members.extend(self.streams[stream].tail);
        }
        if !members.is_empty() {
            state.frontier = Some(self.graph.add_join(members.into_iter().chain(state.frontier)));
        }
        state.frontier
    }
}
