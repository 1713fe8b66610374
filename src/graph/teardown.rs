//! A span may end with a wait that begins after the last operation has ended: the program checks
//! its results and frees its buffers, and then stops a timer. No GPU work waits for any of that.

use super::lookup::is_ordered;
use super::{Dependency, Edge, Graph, Node, NodeId, Plan};
use crate::trace::Scope;

#[derive(Clone, Copy, Debug)]
pub struct Teardown {
    pub last_op: NodeId,
    /// The wait that ends the span.
    pub wait: NodeId,
}

/// Also gives that wait an edge from each stream's last operation, which only `keep_teardown` uses.
pub fn find(graph: &mut Graph, scope: &Scope) -> Option<Teardown> {
    let (trace, ends) = (graph.trace, &graph.shape.pieces.last()?.ends);
    let wait = ends.last()?.node;
    let Node::Call(call) = graph.node(wait) else { return None };
    let is_outstanding = |op: &crate::trace::Op| {
        op.end >= trace.calls[call].start
            && is_ordered(trace, op)
            && scope.contains_process(trace.context_of(op.stream).process)
    };
    if trace.calls[call].is_open || trace.ops.iter().rev().any(is_outstanding) {
        return None;
    }
    let ops = ends.iter().map(|end| end.node).filter(|&node| graph.op(node).is_some());
    let ops = Vec::from_iter(ops);
    let last_op = ops.iter().copied().max_by_key(|&op| graph.end(op))?;
    for op in ops {
        graph.connect(wait, Edge::inferred(op, Dependency::Member), None);
    }
    Some(Teardown { last_op, wait })
}

impl Graph<'_> {
    /// Where the critical path of a piece of the span ends. Teardown lies beyond it.
    pub fn path_end(&self, piece: usize) -> Option<NodeId> {
        let node = self.last_node(piece)?;
        Some(self.teardown.filter(|it| it.wait == node).map_or(node, |it| it.last_op))
    }

    /// Makes teardown last as long as it did, so that no fix gains by shortening it or by hiding
    /// it behind the GPU's work.
    pub fn keep_teardown(&self, plan: &mut Plan) {
        let Some(Teardown { last_op, wait }) = self.teardown else { return };
        for (id, _) in self.edges(wait).filter(|(_, edge)| edge.kind == Dependency::Member) {
            plan.lags.set(id.index(), self.start(wait) - self.end(last_op));
        }
    }
}
