//! Finds where a path was at some time, without walking it.

use super::{Graph, NodeId};
use crate::analysis::stats::Ancestors;
use crate::trace::Ns;

/// The forest in which a node's parent is the source of its binding edge.
pub struct Shortcuts(Ancestors);

impl Shortcuts {
    pub fn new(graph: &Graph) -> Self {
        let mut ancestors = Ancestors::new(graph.shape.node_count());
        let (mut is_seen, mut trail) = (vec![false; graph.shape.node_count()], Vec::new());
        for last in 0..is_seen.len() {
            let mut known = Some(last);
            while let Some(node) = known.filter(|&node| !is_seen[node]) {
                is_seen[node] = true;
                trail.push(node);
                known = parent(graph, node);
            }
            // In a cycle, `known` is on the trail, and is still a root.
            while let Some(node) = trail.pop() {
                if let Some(before) = known.replace(node) {
                    ancestors.attach(node, before);
                }
            }
        }
        Self(ancestors)
    }

    /// The first node that ends at `time` or later on the path that ends with `node`.
    pub fn reaching(&self, graph: &Graph, node: NodeId, time: Ns) -> NodeId {
        let ends_later = |node| graph.end(NodeId::new(node)) >= time;
        NodeId::new(self.0.climb(node.index(), |node| parent(graph, node), ends_later))
    }
}

fn parent(graph: &Graph, node: usize) -> Option<usize> {
    graph.binding(NodeId::new(node)).map(|edge| graph.shape.source(edge).index())
}
