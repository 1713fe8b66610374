//! Carries values from one piece to the next, in a pass that goes forwards.

use crate::analysis::attribution::piece::{Piece, TracePieces};
use crate::analysis::graph::NodeId;

/// What one piece needs from those before it, and what it hands on.
pub struct Handover {
    /// The nodes that earlier pieces own.
    received: Vec<NodeId>,
    /// For each record that the next piece receives, its node in this piece.
    handed_on: Vec<Option<NodeId>>,
}

impl Handover {
    /// `next` is the piece that the pass visits after this one.
    pub fn new(pieces: &TracePieces, piece: &Piece, next: Option<usize>) -> Self {
        let (graph, shared) = (&piece.case.graph, &pieces.whole.shared);
        let received = graph.contents.history(shared).into_iter();
        let wanted = next.into_iter().flat_map(|next| pieces.cuts.pieces()[next].history(shared));
        // Its graph has some later records too, but it does not decide their times.
        let is_settled = |&node: &NodeId| graph.owns(node) || graph.is_earlier(node);
        Self {
            received: received.filter_map(|record| graph.node_of(record)).collect(),
            handed_on: wanted.map(|record| graph.node_of(record).filter(is_settled)).collect(),
        }
    }

    /// Pairs the nodes that earlier pieces own with what the last of those handed on.
    pub fn receive<T: Copy>(
        &self,
        handed: &[Option<T>],
    ) -> impl Iterator<Item = (NodeId, Option<T>)> {
        self.received.iter().copied().zip(handed.iter().copied().chain(std::iter::repeat(None)))
    }

    pub fn hand_on<T>(&self, mut value: impl FnMut(NodeId) -> T) -> Vec<Option<T>> {
        self.handed_on.iter().map(|node| node.map(&mut value)).collect()
    }
}
