//! Order that takes in whole contexts: their events, and peer copies without Async.

use std::iter::successors;

use super::build::Builder;
use super::lookup::NEARBY;
use super::{Dependency, Edge, Node, NodeId};
use crate::trace::{CallId, ContextId, OpId, StreamId};

/// Something that all later work of a context waits for, and the call that asked for that.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    call: CallId,
    edge: Edge,
}

impl Builder<'_> {
    /// The node that ends when everything given so far to the context and its green ones has.
    pub fn frontier(&mut self, context: ContextId) -> Option<NodeId> {
        let covered = self.rules.covered(context).to_vec();
        let ends = Vec::from_iter(covered.into_iter().filter_map(|it| self.own_frontier(it)));
        match ends[..] {
            [] | [_] => ends.first().copied(),
            _ => {
                let member = |from| Edge::recorded(from, Dependency::Member);
                Some(
                    self.graph
                        .add_junction(Node::Join, &Vec::from_iter(ends.into_iter().map(member))),
                )
            }
        }
    }

    pub fn add_context_record(&mut self, id: CallId) {
        let Some(event) = self.trace.calls[id].event else { return };
        let frontier = self.context_of(id).and_then(|context| self.frontier(context));
        self.record_event(event, frontier);
    }

    /// Returns whether the trace says what the context waits for.
    pub fn add_context_wait(&mut self, id: CallId) -> bool {
        let event = self.trace.calls[id].event;
        let recorded = event.and_then(|event| self.events.get(&event).copied());
        let (Some(event), Some(recorded), Some(context)) = (event, recorded, self.context_of(id))
        else {
            return false;
        };
        if let Some(from) = recorded {
            let is_inferred = !self.trace.events[event].pairing_is_recorded;
            let fence =
                Fence { call: id, edge: Edge { from, kind: Dependency::Event, is_inferred } };
            for &context in self.rules.covered(context) {
                self.contexts[context].fences.push(fence);
            }
        }
        true
    }

    /// Puts a peer copy behind all work of the contexts that it fences, and gives those.
    pub fn enter_peer_copy(&mut self, call: CallId, first: OpId) -> Vec<ContextId> {
        let trace = self.trace;
        let ops = successors(Some(first), |&op| self.lookup.sibling[op]);
        let fenced =
            self.rules.fenced_by(call, ops.map(|op| trace.streams[trace.ops[op].stream].context));
        for &context in &fenced {
            if let Some(frontier) = self.own_frontier(context) {
                self.order(first, Edge::recorded(frontier, Dependency::PeerCopy));
            }
        }
        fenced
    }

    pub fn leave_peer_copy(&mut self, call: CallId, last: NodeId, fenced: &[ContextId]) {
        let fence = Fence { call, edge: Edge::recorded(last, Dependency::PeerCopy) };
        fenced.iter().for_each(|&context| self.contexts[context].fences.push(fence));
    }

    /// Makes the stream wait at the fences that have gone up since its last entry.
    pub fn pass_fences(&mut self, stream: StreamId) {
        let context = self.trace.streams[stream].context;
        let count = self.contexts[context].fences.len();
        let passed = std::mem::replace(&mut self.streams[stream].passed_fences, count);
        for index in passed.max(count.saturating_sub(NEARBY))..count {
            let Fence { call, edge } = self.contexts[context].fences[index];
            if self.graph.stream(edge.from) != Some(stream) {
                self.add_gate(call, stream, vec![edge]);
            }
        }
    }
}
