//! Finds where a path was at some time, without walking it.

use super::{Graph, NodeId};
use crate::trace::Ns;

/// For each node, one further back along its binding edges.
pub struct Shortcuts(Vec<Step>);

#[derive(Clone, Copy)]
struct Step {
    /// 0 while it is unknown; 1 where a path begins.
    depth: u32,
    leap: NodeId,
}

impl Shortcuts {
    /// Leaps have the lengths of skew binary numbers, so that any search takes O(log n) of them.
    pub fn new(graph: &Graph) -> Self {
        let mut steps = Vec::from_iter(graph.shape.nodes().map(|leap| Step { depth: 0, leap }));
        let mut trail = Vec::new();
        for last in graph.shape.nodes() {
            let mut known = Some(last);
            while let Some(node) = known.filter(|node| steps[node.index()].depth == 0) {
                steps[node.index()].depth = 1;
                trail.push(node);
                known = graph.before(node);
            }
            // In a cycle, `known` is on the trail, and still looks like a beginning.
            while let Some(node) = trail.pop() {
                if let Some(before) = known {
                    let near = steps[before.index()];
                    let far = steps[near.leap.index()];
                    let beyond = far.depth.abs_diff(steps[far.leap.index()].depth);
                    let leap =
                        if near.depth.abs_diff(far.depth) == beyond { far.leap } else { before };
                    steps[node.index()] = Step { depth: near.depth + 1, leap };
                }
                known = Some(node);
            }
        }
        Self(steps)
    }

    /// The first node that ends at `time` or later on the path that ends with `node`.
    pub fn reaching(&self, graph: &Graph, mut node: NodeId, time: Ns) -> NodeId {
        loop {
            let Step { depth, leap } = self.0[node.index()];
            let leads_on = |it: &NodeId| self.0[it.index()].depth < depth && graph.end(*it) >= time;
            match [leap].into_iter().chain(graph.before(node)).find(leads_on) {
                Some(earlier) => node = earlier,
                None => return node,
            }
        }
    }
}

impl Graph<'_> {
    fn before(&self, node: NodeId) -> Option<NodeId> {
        self.binding(node).map(|edge| self.shape.source(edge))
    }
}
