//! What each operation and each call waited for last, for the timeline and the exports.

use rustc_hash::FxHashMap;

use super::blocker::awaited;
use super::overview::Attribution;
use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::loss::is_hold;
use crate::analysis::graph::{Dependency, Node, NodeId, RecordId};
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallId, IdVec, MICROSECOND, Ns, OpId};

/// Ordinary calls take less than this.
const NOTABLE_COST: Ns = 20 * MICROSECOND;

#[derive(Clone, Copy, Debug)]
pub struct LastWait {
    /// An operation or a call.
    pub from: RecordId,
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

impl Links {
    pub fn new(attribution: &Attribution) -> Self {
        let trace = attribution.whole().trace;
        let (ops, calls) = (trace.ops.len(), trace.calls.len());
        let mut links = Self {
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
                        (Node::Call(graph.whole_call(call)), notable_cost(piece, call))
                    }
                    Node::Submit(call) => (Node::Submit(graph.whole_call(call)), None),
                    _ => return None,
                };
                Some((whole, last_wait(piece, node), cost))
            }))
        };
        attribution.for_each_piece(of_piece, |found| {
            for (node, link, cost) in found {
                match node {
                    Node::Op(op) => links.ops[op] = link,
                    Node::Call(call) => (links.calls[call], links.costs[call]) = (link, cost),
                    Node::Submit(call) => links.submissions.extend(link.map(|link| (call, link))),
                    _ => {}
                }
            }
        });
        links
    }
}

fn notable_cost(Piece { case, labels }: &Piece, call: CallId) -> Option<Cause> {
    let (cause, cost) = labels.cost(case, case.graph.call_node(call))?;
    let is_most = Ratio::HALF.is_exceeded(cost, case.trace.calls[call].duration());
    (cost >= NOTABLE_COST && is_most).then_some(cause)
}

fn last_wait(Piece { case, labels }: &Piece, node: NodeId) -> Option<LastWait> {
    let graph = &case.graph;
    let (from, id) = awaited(graph, node)?;
    let edge = graph.edge(id);
    let cause = labels.edge(id).filter(|&cause| is_hold(edge.kind) || cause == Cause::HostWork);
    Some(LastWait {
        from: match graph.op(from) {
            Some(op) => RecordId::Op(graph.whole_op(op)),
            None => RecordId::Call(graph.whole_call(graph.call(from)?)),
        },
        is_for_submission: matches!(graph.node(from), Node::Submit(_)),
        kind: edge.kind,
        cause: labels.stall(node).or(cause),
        is_inferred: edge.is_inferred,
    })
}
