//! Finds the operation or call that something waited for, and the work that had to wait with it.

use crate::analysis::evidence::loss::is_hold;
use crate::analysis::graph::{EdgeId, Graph, Node, NodeId};
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallId, Id, Interval, OpId};

/// Doubtful records can make a cycle, and a report needs only what is near.
const MOST_EDGES: usize = 64;
/// Work that is submitted after more calls than this is no longer the next thing in the program.
const MOST_LATER_CALLS: usize = 512;

/// The nearest operation or call along the node's binding edges, and the edge on the way there
/// that says most: the first wait, if there is one.
pub fn awaited(graph: &Graph, node: NodeId) -> Option<(NodeId, EdgeId)> {
    let mut best = graph.binding(node)?;
    let mut from = graph.edge(best).from;
    for _ in 0..MOST_EDGES {
        let is_own_half = match graph.node(from) {
            Node::Submit(call) if graph.node(node) == Node::Call(call) => true,
            Node::Arrival(op) if graph.op(node) == Some(op) => true,
            Node::Op(_) | Node::Call(_) | Node::Submit(_) | Node::Arrival(_) => {
                return Some((from, best));
            }
            _ => false,
        };
        let next = graph.binding(from)?;
        if is_own_half || (!is_hold(graph.edge(best).kind) && is_hold(graph.edge(next).kind)) {
            best = next;
        }
        from = graph.edge(next).from;
    }
    None
}

/// The operation that ran for most of a wait, where `last` merely ended it.
pub fn long_blocker(graph: &Graph, last: OpId, wait: Interval) -> Option<OpId> {
    let ops = &graph.trace.ops;
    let before = |&op: &OpId| graph.op(awaited(graph, graph.op_node(op))?.0);
    let chain = std::iter::successors(Some(last), before).take(MOST_EDGES);
    chain.take_while(|&op| ops[op].end > wait.start).find(|&op| {
        Ratio::HALF.is_exceeded(ops[op].interval().intersection(wait).duration(), wait.duration())
    })
}

/// The next operation that the call's thread submitted, from the call at `first` on.
pub fn next_submitted(graph: &Graph, call: CallId, first: usize) -> Option<OpId> {
    let (calls, thread) = (&graph.trace.calls, graph.trace.calls[call].thread);
    let later = (first..calls.len()).take(MOST_LATER_CALLS).map(CallId::new);
    later.filter(|&later| calls[later].thread == thread).find_map(|later| graph.submitted(later))
}
