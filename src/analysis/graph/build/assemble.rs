//! Adding nodes and edges to a graph.

use std::sync::Arc;

use crate::analysis::graph::lengths::Lengths;
use crate::analysis::graph::{
    Contents, Dependency, Edge, ExtraNode, Graph, Node, NodeId, Plan, Shape, SharedFacts, UNBOUND,
};
use crate::trace::{Ns, Trace};

impl<'t> Graph<'t> {
    /// A node for every operation and call, and no edge yet.
    pub(super) fn unconnected(
        trace: &'t Trace,
        contents: Arc<Contents>,
        shared: &SharedFacts<'t>,
    ) -> Self {
        let count = trace.ops.len() + trace.calls.len();
        let mut shape = Shape::default();
        (shape.first_edge, shape.edge_count) = (vec![0; count], vec![0; count]);
        let mut plan = Plan::default();
        plan.durations = Lengths::zeroes(count);
        for (index, op) in trace.ops.iter().enumerate() {
            plan.durations.set(index, op.duration());
        }
        Self {
            trace,
            rules: Arc::new(shared.rules.for_extract(trace, &contents.calls)),
            contents,
            shape,
            plan,
            stalls: Default::default(),
            loading_launches: Default::default(),
            serving_copies: Default::default(),
            gated: Default::default(),
            oversubscribed: shared.oversubscribed.clone(),
            usual: shared.usual.clone(),
            first_op: vec![None; trace.calls.len()].into(),
            arrivals: Vec::new(),
            marks: Vec::new(),
            sleeps: Vec::new(),
            teardown: None,
            kinds: Vec::new(),
            binding: vec![UNBOUND; count],
            extras: Vec::new(),
        }
    }

    pub(super) fn add_node(&mut self, node: Node, end: Ns) -> NodeId {
        self.extras.push(ExtraNode { node, end, last_op: None });
        self.shape.first_edge.push(0);
        self.shape.edge_count.push(0);
        self.plan.durations.push(Some(0));
        self.binding.push(UNBOUND);
        NodeId::new(self.binding.len() - 1)
    }

    /// A node of no duration that ends with the last of its sources.
    pub(super) fn add_junction(&mut self, node: Node, edges: &[Edge]) -> NodeId {
        let ends = edges.iter().map(|edge| (self.end(edge.from), self.last_op(edge.from)));
        let last_op = ends.clone().filter(|(_, op)| op.is_some()).max().and_then(|(_, op)| op);
        let id = self.add_node(node, ends.map(|(end, _)| end).max().unwrap_or(0));
        self.extras.last_mut().expect("it was just added").last_op = last_op;
        edges.iter().for_each(|&edge| self.connect(id, edge, Some(0)));
        self.bind_latest(id);
        id
    }

    pub(super) fn add_join(&mut self, members: impl IntoIterator<Item = NodeId>) -> NodeId {
        let member = |from| Edge::recorded(from, Dependency::Member);
        self.add_junction(Node::Join, &Vec::from_iter(members.into_iter().map(member)))
    }

    /// An edge without a lag only explains: the replay finds that wait by itself.
    pub(in crate::analysis::graph) fn connect(
        &mut self,
        node: NodeId,
        edge: Edge,
        lag: Option<Ns>,
    ) {
        let (first, count) =
            (self.shape.first_edge[node.index()], self.shape.edge_count[node.index()]);
        if count == UNBOUND {
            return;
        }
        // A node's edges lie side by side, so they move to the end if others have come since.
        let next = self.shape.sources.len() as u32;
        if first + u32::from(count) != next {
            for old in self.shape.edges(node) {
                self.push_edge(self.edge(old), self.plan.lag(old));
            }
            self.shape.first_edge[node.index()] = next;
        }
        self.push_edge(edge, lag);
        self.shape.edge_count[node.index()] += 1;
    }

    /// Adds an edge that is the node's binding one.
    pub(in crate::analysis::graph) fn bind_to(
        &mut self,
        node: NodeId,
        edge: Edge,
        lag: Option<Ns>,
    ) {
        self.connect(node, edge, lag);
        self.binding[node.index()] = self.shape.edge_count[node.index()] - 1;
    }

    /// Binds the node to the edge that lets it start last, the first of equals. Gives that time.
    pub(super) fn bind_latest(&mut self, node: NodeId) -> Option<Ns> {
        let mut latest = None;
        for (place, edge) in (0..).zip(self.shape.edges(node)) {
            let ready = self.plan.lag(edge).map(|lag| self.end(self.shape.source(edge)) + lag);
            if ready > latest {
                (latest, self.binding[node.index()]) = (ready, place);
            }
        }
        latest
    }

    /// Completes a node: it lasts from the last thing that it waited for to its recorded end.
    pub(super) fn close(&mut self, node: NodeId) {
        let end = self.end(node);
        let start = self.bind_latest(node).unwrap_or(end);
        self.plan.durations.set(node.index(), (end - start).max(0));
    }

    /// Makes a host node wait for `from`, allowing for a GPU clock that runs a little ahead.
    pub(super) fn hold(&mut self, node: NodeId, edge: Edge) {
        self.connect(node, edge, Some((self.end(node) - self.end(edge.from)).min(0)));
    }

    fn push_edge(&mut self, edge: Edge, lag: Option<Ns>) {
        self.shape.sources.push(edge.from);
        self.kinds.push((edge.kind, edge.is_inferred));
        self.plan.lags.push(lag);
    }
}
