//! What each operation and each call waited for last, for the timeline and the exports.

use rustc_hash::FxHashMap;

use super::blocker::awaited;
use super::overview::Attribution;
use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Blame;
use crate::analysis::evidence::loss::{Loss, LossKind, is_hold};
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
    /// The line or task behind that cost, or else behind a wait that has a cause.
    pub blames: FxHashMap<RecordId, Blame>,
}

impl Links {
    /// `blames` stays empty unless it is asked for, since it takes as long as the rest.
    pub fn new(attribution: &Attribution, with_blames: bool) -> Self {
        let trace = attribution.whole().trace;
        let (ops, calls) = (trace.ops.len(), trace.calls.len());
        let mut links = Self {
            ops: vec![None; ops].into(),
            calls: vec![None; calls].into(),
            submissions: FxHashMap::default(),
            costs: vec![None; calls].into(),
            blames: FxHashMap::default(),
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
                let wait = last_wait(piece, node);
                Some((
                    whole,
                    wait,
                    cost,
                    with_blames.then(|| blame(piece, node, wait, cost)).flatten(),
                ))
            }))
        };
        attribution.for_each_piece(of_piece, |found| {
            for (node, link, cost, blame) in found {
                match (node, blame) {
                    (Node::Op(op), Some(blame)) => _ = links.blames.insert(RecordId::Op(op), blame),
                    (Node::Call(call), Some(blame)) => {
                        _ = links.blames.insert(RecordId::Call(call), blame)
                    }
                    _ => {}
                }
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

fn blame(
    piece: &Piece,
    node: NodeId,
    wait: Option<LastWait>,
    cost: Option<Cause>,
) -> Option<Blame> {
    let graph = &piece.case.graph;
    let (cause, kind) = match (cost, piece.labels.stall(node)) {
        (Some(cause), _) => (cause, LossKind::Cost),
        (None, Some(cause)) => (cause, LossKind::Stall),
        (None, None) => {
            let (cause, (_, edge)) = (wait?.cause?, awaited(graph, node)?);
            (
                cause,
                if is_hold(graph.edge(edge).kind) {
                    LossKind::Held(edge)
                } else {
                    LossKind::Gap(edge)
                },
            )
        }
    };
    let loss = Loss { cause, node, kind, interval: graph.interval(node) };
    let time = piece.case.pause_in(&loss).map_or(1, |pause| pause.interval.duration());
    piece.case.main_blame([(loss, time)].into_iter())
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
