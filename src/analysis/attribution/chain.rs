//! Why one operation started when it did.

use super::analysis::Analysis;
use super::incident::Actor;
use super::path::CriticalPath;
use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::loss::is_hold;
use crate::analysis::graph::{Cuts, Dependency, Node, NodeId};
use crate::trace::{CallId, Id, Interval, Ns, OpId, Trace};

pub struct Chain {
    /// From when the operation's stream ran dry, or its call began, to its start.
    pub delay: Interval,
    /// It started as soon as it was submitted, so the delay is the host's.
    pub was_starved: bool,
    /// The operation first, and then what each step waited for.
    pub steps: Vec<Step>,
    /// What the delay is charged to, most first.
    pub causes: Vec<(Cause, Ns)>,
}

pub struct Step {
    pub what: Actor,
    pub op: Option<OpId>,
    pub call: Option<CallId>,
    pub interval: Interval,
    /// How it depends on the next step.
    pub relation: Option<Dependency>,
    pub cause: Option<Cause>,
    pub is_inferred: bool,
    /// A delay that its dependency does not account for.
    pub stall_ns: Ns,
    /// How long its thread was outside CUDA before it.
    pub pause_ns: Ns,
    /// Plain predecessors in its stream or thread that are left out before the next step.
    pub skipped: usize,
}

impl Analysis<'_> {
    pub fn chain(&self, op: OpId) -> Chain {
        let chain = |piece: &Piece| piece.chain(piece.case.own_op(op).expect("it is its own"));
        if let Some(only) = &self.only {
            return chain(only);
        }
        // However long the delay, one piece must hold all of it.
        let (trace, submitted) = (self.trace(), self.trace().submitted_at(op));
        let since = last_before(trace, op).map_or(submitted, |it| trace.ops[it].end.min(submitted));
        let time = Interval::new(since, submitted.max(trace.ops[op].start));
        self.in_piece_of(&Cuts::around(&self.whole.outline, time), chain)
    }
}

/// The last operation to end before this one starts, of its stream or else of its GPU.
fn last_before(trace: &Trace, op: OpId) -> Option<OpId> {
    let this = &trace.ops[op];
    let earlier =
        || trace.ops.entries_in(0..op.index()).rev().filter(|(_, it)| it.end <= this.start);
    let found = earlier().find(|(_, other)| other.stream == this.stream);
    found
        .or_else(|| earlier().find(|&(it, _)| trace.device_of(it) == trace.device_of(op)))
        .map(|it| it.0)
}

impl Piece<'_> {
    fn chain(&self, op: OpId) -> Chain {
        let graph = &self.case.graph;
        let (delay, mut path) = (self.delay(op), CriticalPath::default());
        self.charge(graph.op_node(op), delay, &mut path);
        let (mut steps, mut node) = (Vec::<Step>::new(), graph.op_node(op));
        let mut plain_run = None;
        for _ in 0..graph.shape.node_count() {
            let is_root = !steps.is_empty() && graph.start(node) <= delay.start;
            let next = self.follow(node).filter(|_| !is_root);
            let step = self.step(node, next);
            // Host work can be thousands of calls, of which only the long ones say anything.
            let is_minor = next.is_some_and(|(from, edge)| {
                graph.edge(edge).kind == Dependency::Pause
                    && graph.end(node) - graph.end(from) < delay.duration() / 50
            });
            let is_plain = step.cause.is_none() || is_minor;
            let plain = next.map(|(_, edge)| graph.edge(edge).kind).filter(|_| is_plain);
            match steps.last_mut() {
                Some(last) if plain.is_some() && plain == plain_run => last.skipped += 1,
                _ => steps.push(step),
            }
            plain_run = plain;
            let Some((from, _)) = next else { break };
            node = from;
        }
        let called = self.case.trace.ops[op].call.map(|call| self.case.trace.calls[call].start);
        Chain { delay, was_starved: called != Some(delay.start), steps, causes: path.causes() }
    }

    fn delay(&self, op: OpId) -> Interval {
        let (trace, graph) = (self.case.trace, &self.case.graph);
        let this = &trace.ops[op];
        let called = this.call.map(|call| trace.calls[call].start);
        let is_starved = graph
            .binding(graph.op_node(op))
            .is_some_and(|e| graph.edge(e).kind == Dependency::Submit);
        let since = last_before(trace, op).map(|other| trace.ops[other].end);
        let since = since.filter(|_| is_starved || called.is_none());
        Interval::new(since.into_iter().chain(called).fold(this.start, Ns::min), this.start)
    }

    fn step(&self, node: NodeId, next: Option<(NodeId, crate::analysis::graph::EdgeId)>) -> Step {
        let (trace, graph) = (self.case.trace, &self.case.graph);
        let (op, call) = (graph.op(node), graph.call(node));
        let edge = next.map(|(_, id)| (id, graph.edge(id)));
        let is_telling =
            |cause: &Cause| !matches!(cause, Cause::LaunchBound | Cause::Dispatch | Cause::WakeUp);
        let waited = edge.and_then(|(id, edge)| {
            self.labels.edge(id).filter(|c| is_hold(edge.kind) || is_telling(c))
        });
        Step {
            what: self.actor(node),
            op: op.map(|op| graph.whole_op(op)),
            call: call.map(|call| graph.whole_call(call)),
            interval: match graph.node(node) {
                Node::Op(op) | Node::Arrival(op) => trace.ops[op].interval(),
                _ => call.map_or(graph.interval(node), |call| trace.calls[call].interval()),
            },
            relation: edge.map(|(_, edge)| edge.kind),
            cause: self
                .labels
                .stall(node)
                .or(waited)
                .or(self.labels.cost_cause(node).filter(is_telling)),
            is_inferred: edge.is_some_and(|(_, edge)| edge.is_inferred)
                || self.labels.stall(node).is_some_and(Cause::has_fix),
            pause_ns: next
                .filter(|&(_, edge)| graph.edge(edge).kind == Dependency::Pause)
                .zip(call)
                .map_or(0, |((from, _), call)| (trace.calls[call].start - graph.end(from)).max(0)),
            stall_ns: graph.stall(node),
            skipped: 0,
        }
    }
}
