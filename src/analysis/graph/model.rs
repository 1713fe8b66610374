//! What a replay is given: dependencies, durations and claims on hardware. It holds no moment in
//! time, so a replay cannot copy the recording.

use std::sync::{Arc, OnceLock};

use super::adjacency::Adjacency;
use super::ids::{EdgeId, NodeId};
use super::lengths::Lengths;
use super::pool::Claim;
use crate::trace::Ns;

/// A moment, given as a distance from a node's end.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub node: NodeId,
    pub offset: Ns,
}

/// The part of the model that no fix changes.
#[derive(Debug, Default)]
pub struct Shape {
    pub(super) first_edge: Vec<u32>,
    pub(super) edge_count: Vec<u16>,
    pub(super) sources: Vec<NodeId>,
    pub pool_count: usize,
    followers: OnceLock<Adjacency<EdgeId>>,
}

impl Shape {
    pub fn node_count(&self) -> usize {
        self.first_edge.len()
    }

    pub fn edge_count(&self) -> usize {
        self.sources.len()
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.node_count()).map(NodeId::new)
    }

    /// The edges into a node.
    #[inline]
    pub fn edges(&self, node: NodeId) -> impl DoubleEndedIterator<Item = EdgeId> + use<> {
        let first = self.first_edge[node.index()];
        (first..first + u32::from(self.edge_count[node.index()])).map(EdgeId)
    }

    #[inline]
    pub fn source(&self, edge: EdgeId) -> NodeId {
        self.sources[edge.index()]
    }

    /// The edges out of each node, with the nodes that they lead to. Ask only once it is complete.
    pub fn followers(&self) -> &Adjacency<EdgeId> {
        let into = |node| self.edges(node).map(move |edge| (self.source(edge), node, edge));
        self.followers
            .get_or_init(|| Adjacency::new(self.node_count(), || self.nodes().flat_map(into)))
    }
}

/// The part of the model that fixes edit. A node starts at the latest `source's end + lag` of its
/// edges, or later if its hardware is taken, and ends its duration after that.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(super) lags: Lengths,
    pub(super) durations: Lengths,
    /// By operation. Most fixes leave them alone, so copies of a plan share them.
    pub(super) claims: Arc<Vec<Claim>>,
    added: Vec<(NodeId, Anchor)>,
}

impl Plan {
    /// `None` for an edge that is cut.
    #[inline]
    pub fn lag(&self, edge: EdgeId) -> Option<Ns> {
        self.lags.get(edge.index())
    }

    #[inline]
    pub fn duration(&self, node: NodeId) -> Ns {
        self.durations.get(node.index()).unwrap_or(0)
    }

    #[inline]
    pub fn claim(&self, node: NodeId) -> Option<Claim> {
        self.claims.get(node.index()).copied().filter(|claim| claim.share > 0)
    }

    /// Only operations have claims, and they are the first nodes.
    pub fn op_count(&self) -> usize {
        self.claims.len()
    }

    /// Each with the node that it leads to.
    pub fn added_edges(&self) -> &[(NodeId, Anchor)] {
        &self.added
    }

    pub fn cut(&mut self, edge: EdgeId) {
        self.lags.unset(edge.index());
    }

    pub fn connect(&mut self, node: NodeId, after: Anchor) {
        self.added.push((node, after));
    }

    pub fn reduce_lag(&mut self, edge: EdgeId, by: Ns) {
        if let Some(lag) = self.lag(edge) {
            self.lags.set(edge.index(), lag - by);
        }
    }

    pub fn limit_lag(&mut self, edge: EdgeId, most: Ns) {
        self.reduce_lag(edge, (self.lag(edge).unwrap_or(most) - most).max(0));
    }

    /// Lets a node start sooner, whichever of its edges decides.
    pub fn advance(&mut self, shape: &Shape, node: NodeId, by: Ns) {
        shape.edges(node).for_each(|edge| self.reduce_lag(edge, by));
    }

    pub fn shorten(&mut self, node: NodeId, by: Ns) {
        self.durations.set(node.index(), (self.duration(node) - by).max(0));
    }

    pub fn limit_duration(&mut self, node: NodeId, most: Ns) {
        self.durations.set(node.index(), self.duration(node).min(most));
    }

    /// The operation no longer takes turns with others.
    pub fn waive_claim(&mut self, node: NodeId) {
        self.edit_claim(node, |claim| claim.share = 0);
    }

    pub fn hand_over_at_once(&mut self, node: NodeId) {
        self.edit_claim(node, |claim| claim.handover = claim.handover.min(0));
    }

    /// The overlap that was recorded for this operation no longer applies.
    pub fn forget_overlap(&mut self, node: NodeId) {
        self.edit_claim(node, |claim| claim.handover = claim.handover.max(0));
    }

    fn edit_claim(&mut self, node: NodeId, edit: impl FnOnce(&mut Claim)) {
        if let Some(claim) = Arc::make_mut(&mut self.claims).get_mut(node.index()) {
            edit(claim);
        }
    }
}
