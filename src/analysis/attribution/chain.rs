//! Why one operation started when it did.

use super::blocker::awaited;
use super::incident::Actor;
use super::path::largest_causes;
use super::piece::{Piece, TracePieces};
use super::walk;
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::evidence::loss::is_hold;
use crate::analysis::graph::{Cuts, Dependency, EdgeId, Graph, Node, NodeId};
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallId, Id, Interval, Ns, OpId, Trace};

/// Host work can be thousands of calls. Only those that take this much of the delay say anything.
const WORTH_LISTING: Ratio = Ratio::percent(2);

pub struct Chain {
    /// From when the operation's stream ran dry, or its call began, to its start.
    pub delay: Interval,
    /// It started as soon as it was submitted, so the delay is the host's.
    pub was_starved: bool,
    /// The operation first, and then what each entry waited for.
    pub steps: Vec<ChainEntry>,
    /// What the delay is charged to, most first.
    pub causes: Vec<(Cause, Ns)>,
}

/// An operation or a call in the chain.
pub struct ChainEntry {
    pub what: Actor,
    pub op: Option<OpId>,
    pub call: Option<CallId>,
    pub interval: Interval,
    /// How it depends on the next entry.
    pub relation: Option<Dependency>,
    pub cause: Option<Cause>,
    pub is_inferred: bool,
    /// A delay that its dependency does not account for.
    pub stall_ns: Ns,
    /// How long its thread was outside CUDA before it.
    pub pause_ns: Ns,
    /// Plain predecessors in its stream or thread that are left out before the next entry.
    pub skipped: usize,
}

pub fn explain(pieces: &TracePieces, op: OpId) -> Chain {
    let follow = |piece: &Piece| follow(piece, piece.case.own_op(op).expect("it is its own"));
    if let Some(only) = &pieces.only {
        return follow(only);
    }
    // However long the delay, one piece must hold all of it.
    let trace = pieces.whole.trace;
    let submitted = trace.submitted_at(op);
    let since = last_end_before(trace, op).map_or(submitted, |end| end.min(submitted));
    let time = Interval::new(since, submitted.max(trace.ops[op].start));
    pieces.in_piece_of(&Cuts::around(&pieces.whole.shared, time), follow)
}

/// The end of the last operation before this one, in its stream or else on its GPU.
fn last_end_before(trace: &Trace, op: OpId) -> Option<Ns> {
    let this = &trace.ops[op];
    let earlier =
        || trace.ops.entries_in(0..op.index()).rev().filter(|(_, other)| other.end <= this.start);
    let in_stream = earlier().find(|(_, other)| other.stream == this.stream);
    let on_gpu = || earlier().find(|&(other, _)| trace.device_of(other) == trace.device_of(op));
    in_stream.or_else(on_gpu).map(|(_, other)| other.end)
}

fn follow(piece: &Piece, op: OpId) -> Chain {
    let (trace, graph) = (piece.case.trace, &piece.case.graph);
    let called = trace.ops[op].call.map(|call| trace.calls[call].start);
    let (delay, mut by_cause) = (delay(graph, op, called), PerCause::default());
    let (mut entries, mut node) = (Vec::<ChainEntry>::new(), graph.op_node(op));
    walk::within_piece(piece, node, delay, |segment| segment.add_to(&mut by_cause));
    // The kind of edge in the current run of entries that say nothing.
    let mut plain_run = None;
    for _ in 0..graph.shape.node_count() {
        let is_root = !entries.is_empty() && graph.start(node) <= delay.start;
        let next = if is_root { None } else { awaited(graph, node) };
        let entry = ChainEntry::new(piece, node, next);
        let Some((from, edge)) = next else {
            entries.push(entry);
            break;
        };
        let kind = graph.edge(edge).kind;
        let is_minor = kind == Dependency::Pause
            && !WORTH_LISTING.is_reached(graph.end(node) - graph.end(from), delay.duration());
        let is_plain = entry.cause.is_none() || is_minor;
        match entries.last_mut() {
            Some(last) if is_plain && plain_run == Some(kind) => last.skipped += 1,
            _ => entries.push(entry),
        }
        (node, plain_run) = (from, is_plain.then_some(kind));
    }
    let was_starved = called != Some(delay.start);
    Chain { delay, was_starved, steps: entries, causes: largest_causes(by_cause) }
}

fn delay(graph: &Graph, op: OpId, called: Option<Ns>) -> Interval {
    let start = graph.trace.ops[op].start;
    let binding = graph.binding(graph.op_node(op));
    let is_starved = binding.is_some_and(|edge| graph.edge(edge).kind == Dependency::Submit);
    let ran_dry =
        if is_starved || called.is_none() { last_end_before(graph.trace, op) } else { None };
    Interval::new(ran_dry.into_iter().chain(called).fold(start, Ns::min), start)
}

impl ChainEntry {
    fn new(Piece { case, labels }: &Piece, node: NodeId, next: Option<(NodeId, EdgeId)>) -> Self {
        let (trace, graph) = (case.trace, &case.graph);
        let (op, call) = (graph.op(node), graph.call(node));
        let edge = next.map(|(_, id)| graph.edge(id));
        let is_notable =
            |cause: &Cause| !matches!(cause, Cause::LaunchBound | Cause::Dispatch | Cause::WakeUp);
        let waited = next.and_then(|(_, id)| {
            labels.edge(id).filter(|cause| is_hold(graph.edge(id).kind) || is_notable(cause))
        });
        let pause_ns = match (next, call) {
            (Some((from, id)), Some(call)) if graph.edge(id).kind == Dependency::Pause => {
                (trace.calls[call].start - graph.end(from)).max(0)
            }
            _ => 0,
        };
        Self {
            what: Actor::of(case, node),
            op: op.map(|op| graph.whole_op(op)),
            call: call.map(|call| graph.whole_call(call)),
            interval: match graph.node(node) {
                Node::Op(op) | Node::Arrival(op) => trace.ops[op].interval(),
                _ => call.map_or(graph.interval(node), |call| trace.calls[call].interval()),
            },
            relation: edge.map(|edge| edge.kind),
            cause: labels.stall(node).or(waited).or(labels.cost_cause(node).filter(is_notable)),
            is_inferred: edge.is_some_and(|edge| edge.is_inferred)
                || labels.stall(node).is_some_and(Cause::has_fix),
            pause_ns,
            stall_ns: graph.stall(node),
            skipped: 0,
        }
    }
}
