//! What each operation and each call waited for last, for the timeline and the exports.

use rustc_hash::FxHashMap;

use super::analysis::Analysis;
use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::loss::is_hold;
use crate::analysis::graph::{Dependency, EdgeId, Node, NodeId, Record};
use crate::trace::{CallId, IdVec, MICROSECOND, Ns, OpId};

const NOTABLE_COST: Ns = 20 * MICROSECOND;

#[derive(Clone, Copy, Debug)]
pub struct LastWait {
    /// An operation or a call.
    pub from: Record,
    /// Only the first half of a call that went on to block was waited for. `Links::submissions`
    /// goes on from there, where `Links::calls` would come back in a circle.
    pub is_for_submission: bool,
    pub kind: Dependency,
    /// Set where the wait is one that a fix could remove.
    pub cause: Option<Cause>,
    pub is_inferred: bool,
}

pub struct Links {
    pub ops: IdVec<OpId, Option<LastWait>>,
    pub calls: IdVec<CallId, Option<LastWait>>,
    /// For the first halves of calls that block on their own operations.
    pub submissions: FxHashMap<CallId, LastWait>,
    /// What most of a long call's own duration is put down to.
    pub costs: IdVec<CallId, Option<Cause>>,
}

impl Analysis<'_> {
    pub fn links(&self) -> Links {
        let (ops, calls) = (self.trace().ops.len(), self.trace().calls.len());
        let mut links = Links {
            ops: vec![None; ops].into(),
            calls: vec![None; calls].into(),
            submissions: FxHashMap::default(),
            costs: vec![None; calls].into(),
        };
        let of_piece = |piece: &Piece| {
            let graph = &piece.case.graph;
            let own = graph.shape.nodes().filter(|&node| graph.owns(node));
            Vec::from_iter(own.filter_map(|node| {
                let (whole, cost) = match graph.node(node) {
                    Node::Op(op) => (Node::Op(graph.whole_op(op)), None),
                    Node::Call(call) => {
                        (Node::Call(graph.whole_call(call)), piece.notable_cost(call))
                    }
                    Node::Submit(call) => (Node::Submit(graph.whole_call(call)), None),
                    _ => return None,
                };
                Some((whole, piece.link(node), cost))
            }))
        };
        self.for_each_piece(of_piece, |found| {
            for (node, link, cost) in found {
                match node {
                    Node::Op(op) => links.ops[op] = link,
                    Node::Call(call) => (links.calls[call], links.costs[call]) = (link, cost),
                    Node::Submit(call) => links.submissions.extend(link.map(|it| (call, it))),
                    _ => {}
                }
            }
        });
        links
    }
}

impl Piece<'_> {
    fn notable_cost(&self, call: CallId) -> Option<Cause> {
        let (cause, ns) = self.labels.cost(&self.case, self.case.graph.call_node(call))?;
        (ns >= NOTABLE_COST && 2 * ns > self.case.trace.calls[call].duration()).then_some(cause)
    }

    fn link(&self, node: NodeId) -> Option<LastWait> {
        let (from, edge) = self.follow(node)?;
        let (found, graph) = (self.case.graph.edge(edge), &self.case.graph);
        let cause =
            self.labels.edge(edge).filter(|&cause| is_hold(found.kind) || cause == Cause::HostWork);
        Some(LastWait {
            from: match graph.op(from) {
                Some(op) => Record::Op(graph.whole_op(op)),
                None => Record::Call(graph.whole_call(graph.call(from)?)),
            },
            is_for_submission: matches!(graph.node(from), Node::Submit(_)),
            kind: found.kind,
            cause: self.labels.stall(node).or(cause),
            is_inferred: found.is_inferred,
        })
    }

    /// The operation or call at the far end of the node's binding edges, and the most telling of
    /// the edges on the way there.
    pub fn follow(&self, node: NodeId) -> Option<(NodeId, EdgeId)> {
        let graph = &self.case.graph;
        let mut telling = graph.binding(node)?;
        let mut from = graph.edge(telling).from;
        for _ in 0..64 {
            let is_own_half = matches!(graph.node(from), Node::Submit(call) if graph.node(node) == Node::Call(call))
                || matches!(graph.node(from), Node::Arrival(op) if graph.op(node) == Some(op));
            if !is_own_half
                && matches!(
                    graph.node(from),
                    Node::Op(_) | Node::Call(_) | Node::Submit(_) | Node::Arrival(_)
                )
            {
                return Some((from, telling));
            }
            let next = graph.binding(from)?;
            if is_own_half || (!is_hold(graph.edge(telling).kind) && is_hold(graph.edge(next).kind))
            {
                telling = next;
            }
            from = graph.edge(next).from;
        }
        None
    }
}
