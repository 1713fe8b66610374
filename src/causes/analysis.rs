//! The questions that commands ask of a trace.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::blame::Target;
use super::case::Case;
use super::fix::Fix;
use super::gain::{Edit, edits};
use super::labelling::{self, Naming};
use super::labels::Labels;
use super::loss::{Loss, is_hold};
use super::pace::{Gauge, Outcome};
use super::producers::Producers;
use super::{Cause, Finding};
use crate::analysis::rounds::Rounds;
use crate::graph::{Dependency, Graph, Node, NodeId, Plan};
use crate::replay::{Schedule, replay};
use crate::rulebook::PinnedRates;
use crate::trace::{CallId, Frame, Interval, MICROSECOND, Ns, OpId, Scope, Trace};

pub struct Analysis<'t> {
    pub(super) case: Case<'t>,
    pub(super) labels: Labels,
    pub(super) producers: Producers,
    by_evidence: OnceLock<Labels>,
    gauge: Gauge,
}

/// One place where a cause held something up.
#[derive(Clone, Copy, Debug)]
pub struct Occurrence {
    pub interval: Interval,
    /// The call to blame.
    pub call: Option<CallId>,
    /// The operation that was held up, if it was not the host.
    pub op: Option<OpId>,
    /// Where the host worked for most of the time, if that is not the call's line.
    pub host_line: Option<Frame>,
}

/// The one thing that an operation or a call waited for last.
#[derive(Clone, Copy, Debug)]
pub struct LastWait {
    /// An operation or a call.
    pub from: Node,
    /// Set if only the first half of a call that went on to block was waited for. `link` goes on
    /// from there, where `call_link` would come back in a circle.
    pub first_half: Option<NodeId>,
    pub kind: Dependency,
    /// Set where the wait is one that a fix could remove.
    pub cause: Option<Cause>,
    pub is_inferred: bool,
}

/// A replayed run, on the trace's clock.
pub struct Prediction<'a> {
    graph: &'a Graph<'a>,
    plan: Plan,
    schedule: Schedule,
}

impl Prediction<'_> {
    pub fn op(&self, op: OpId) -> Interval {
        let (graph, node) = (self.graph, self.graph.op_node(op));
        let Some(first) = graph.shape.pieces.first().filter(|_| graph.binding(node).is_some())
        else {
            return graph.trace.ops[op].interval();
        };
        let end = self.schedule.end(node) + graph.end(first.start.node)
            - self.schedule.end(first.start.node);
        Interval::new(end - self.plan.duration(node), end)
    }
}

impl<'t> Analysis<'t> {
    pub fn new(trace: &'t Trace, scope: &'t Scope) -> Self {
        Self::of_rounds(trace, scope, Rounds::find(trace, scope), None)
    }

    /// For a caller that knows the rounds already, as when it has narrowed the scope to them.
    pub fn of_rounds(
        trace: &'t Trace,
        scope: &'t Scope,
        rounds: Rounds,
        rates: Option<PinnedRates>,
    ) -> Self {
        let case = Case::new(trace, scope, rounds, rates);
        let gauge = || Gauge::new(&case);
        let (labels, gauge) = rayon::join(|| labelling::label(&case, Naming::ByFix), gauge);
        let producers = Producers::new(&case, &labels);
        Self { case, labels, producers, by_evidence: OnceLock::new(), gauge }
    }

    pub fn trace(&self) -> &'t Trace {
        self.case.trace
    }

    pub fn scope(&self) -> &'t Scope {
        self.case.scope
    }

    pub fn rounds(&self) -> &Rounds {
        &self.case.rounds
    }

    /// The run with a finding's fix made.
    pub fn predict(&self, finding: &Finding) -> Prediction<'_> {
        let (graph, mut plan) =
            (&self.case.graph, self.fixed(&edits(&finding.causes, finding.target)));
        self.producers.keep_pace(graph, &mut plan);
        Prediction { graph, schedule: replay(&graph.shape, &plan), plan }
    }

    /// Where the cause held something up noticeably, by time.
    pub fn occurrences(&self, cause: Cause) -> Vec<Occurrence> {
        self.occurrences_in(&self.labels, cause)
    }

    /// The same, and also where findings name another cause because its fix is the one that works.
    pub fn all_occurrences(&self, cause: Cause) -> Vec<Occurrence> {
        let labels =
            self.by_evidence.get_or_init(|| labelling::label(&self.case, Naming::ByEvidence));
        let mut found = [self.occurrences(cause), self.occurrences_in(labels, cause)].concat();
        found.sort_by_key(|it| (it.call, it.op, it.interval.start, -it.interval.end));
        found.dedup_by_key(|it| (it.call, it.op, it.interval.start));
        found.sort_by_key(|it| it.interval);
        found
    }

    fn occurrences_in(&self, labels: &Labels, cause: Cause) -> Vec<Occurrence> {
        const LEAST_OCCURRENCE: Ns = 10 * MICROSECOND;
        let mut found = Vec::new();
        labels.losses(&self.case, cause, |loss: Loss| {
            if loss.interval.duration() >= LEAST_OCCURRENCE {
                let (call, op) = (self.case.culprit_of(&loss), self.case.graph.op(loss.node));
                let host_line = self.host_line(&loss, call);
                found.push(Occurrence { interval: loss.interval, call, op, host_line });
            }
        });
        found.sort_by_key(|occurrence| occurrence.interval);
        found
    }

    fn host_line(&self, loss: &Loss, call: Option<CallId>) -> Option<Frame> {
        if loss.cause != Cause::HostWork {
            return None;
        }
        let mut times = BTreeMap::<_, Ns>::new();
        self.case.share_out(loss, loss.interval.duration(), |share| {
            if !share.is_borrowed {
                *times.entry(share.deed.site).or_default() += share.time;
            }
        });
        let site = times.into_iter().max_by_key(|&(_, time)| time)?.0?;
        let own = call.and_then(|call| self.case.sites.of(call));
        (own != Some(site)).then(|| *self.case.sites.frame(site))
    }

    /// The calls named Async that waited for GPU work or staged pageable memory.
    pub fn blocking_async_calls(&self) -> Vec<CallId> {
        let (trace, graph) = (self.trace(), &self.case.graph);
        let has_waited = |call: CallId| {
            let binding = graph.binding(graph.call_node(call));
            binding.is_some_and(|edge| {
                matches!(graph.edge(edge).kind, Dependency::HostWait | Dependency::QueueFull)
            })
        };
        let is_async = Vec::from_iter(trace.apis.iter().map(|api| api.name.contains("Async")));
        let calls =
            trace.calls.entries().filter(|(_, call)| is_async[crate::trace::Id::index(call.api)]);
        let chosen = calls.map(|(id, _)| id).filter(|&id| self.scope().contains_call(trace, id));
        chosen.filter(|&id| has_waited(id) || self.case.copies_pageable(id)).collect()
    }

    /// The user's frame of a call, or of the sampled call that it repeats.
    pub fn site(&self, call: CallId) -> Option<&Frame> {
        self.case.sites.of(call).map(|site| self.case.sites.frame(site))
    }

    /// What the call's own duration is put down to, and how much of it.
    pub fn own_cost(&self, call: CallId) -> Option<(Cause, Ns)> {
        self.labels.cost(&self.case, self.case.graph.call_node(call))
    }

    pub fn op_link(&self, op: OpId) -> Option<LastWait> {
        self.link(self.case.graph.op_node(op))
    }

    pub fn call_link(&self, call: CallId) -> Option<LastWait> {
        self.link(self.case.graph.call_node(call))
    }

    pub fn link(&self, node: NodeId) -> Option<LastWait> {
        let (from, edge) = self.follow(node)?;
        let (found, graph) = (self.case.graph.edge(edge), &self.case.graph);
        let first_half = matches!(graph.node(from), Node::Submit(_)).then_some(from);
        let from = match graph.node(from) {
            Node::Submit(call) => Node::Call(call),
            Node::Arrival(op) => Node::Op(op),
            other => other,
        };
        let cause =
            self.labels.edge(edge).filter(|&cause| is_hold(found.kind) || cause == Cause::HostWork);
        Some(LastWait {
            from,
            first_half,
            kind: found.kind,
            cause: self.labels.stall(node).or(cause),
            is_inferred: found.is_inferred,
        })
    }

    /// The operation or call at the far end of the node's binding edges, and the most telling of
    /// the edges on the way there.
    pub(super) fn follow(&self, node: NodeId) -> Option<(NodeId, crate::graph::EdgeId)> {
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

    pub(super) fn fixed(&self, edits: &[Edit]) -> Plan {
        let graph = &self.case.graph;
        // Requests arrive when they did, unless the fix is to the time between them.
        let moves_arrivals = edits.contains(&(Cause::HostWork, Target::Once));
        let mut plan = if moves_arrivals { graph.plan.clone() } else { graph.plan_to_fix() };
        let mut edits = edits.to_vec();
        edits.sort_unstable();
        edits.dedup_by(|next, kept| next == kept || *kept == (next.0, Target::Everywhere));
        for (cause, target) in edits.into_iter().filter(|it| self.labels.present[it.0 as usize]) {
            if let Some(edit) = cause.rule().edit {
                edit(&Fix { case: &self.case, labels: &self.labels, cause, target }, &mut plan);
                graph.keep_teardown(&mut plan);
            }
        }
        plan
    }

    pub(super) fn outcome(&self, edits: &[Edit]) -> Outcome {
        self.run(self.fixed(edits))
    }

    pub(super) fn run(&self, mut plan: Plan) -> Outcome {
        self.producers.keep_pace(&self.case.graph, &mut plan);
        self.gauge.run(&self.case.graph, &plan)
    }
}
