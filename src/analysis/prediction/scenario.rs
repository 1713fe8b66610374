//! A run to replay, and the plan that it gives a piece.

use super::untraced::remove_tracer;
use crate::analysis::attribution::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::{Fix, GraphEdit, edits};
use crate::analysis::evidence::blame::Target;
use crate::analysis::graph::Plan;
use crate::analysis::headroom::{Opportunity, Outlook, Waste};
use crate::trace::{CallKind, Ns};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scenario {
    Recorded,
    /// As the model alone would have it.
    WithoutStalls,
    Fixed(Vec<GraphEdit>),
    /// Also without the tracer, which cost each call so much.
    Untraced(Vec<GraphEdit>, Ns),
    /// Another scenario, without these wastes in its kernels.
    Faster(Box<Scenario>, Vec<Waste>, Outlook),
}

impl Scenario {
    pub fn fixed(edits: &[GraphEdit]) -> Self {
        Self::Fixed(in_order(edits))
    }

    /// With these causes removed everywhere.
    pub fn without(causes: &[Cause]) -> Self {
        Self::fixed(&edits(causes, Target::Everywhere))
    }

    pub fn untraced(edits: &[GraphEdit], cost: Option<Ns>) -> Self {
        Self::Untraced(in_order(edits), cost.unwrap_or(0))
    }

    pub fn plan(&self, piece: &Piece) -> Plan {
        let graph = &piece.case.graph;
        match self {
            Self::Recorded => graph.plan.clone(),
            Self::WithoutStalls => {
                let mut plan = graph.plan.clone();
                for (node, _) in piece.labels.stalls() {
                    plan.advance(&graph.shape, node, graph.stall(node));
                }
                plan
            }
            Self::Fixed(edits) => fixed_plan(piece, edits),
            Self::Untraced(edits, cost) => remove_tracer(piece, fixed_plan(piece, edits), *cost),
            Self::Faster(scenario, wastes, outlook) => {
                let mut plan = scenario.plan(piece);
                let opportunities = piece.case.whole.opportunities().iter();
                for opportunity in opportunities.filter(|found| wastes.contains(&found.waste)) {
                    speed_up(piece, opportunity, *outlook, &mut plan);
                }
                plan
            }
        }
    }
}

/// Equal fixes must compare equal, so that each is replayed once.
fn in_order(edits: &[GraphEdit]) -> Vec<GraphEdit> {
    let mut edits = edits.to_vec();
    edits.sort_unstable();
    edits.dedup_by(|next, kept| next == kept || *kept == (next.0, Target::Everywhere));
    edits
}

fn fixed_plan(Piece { case, labels }: &Piece, edits: &[GraphEdit]) -> Plan {
    let graph = &case.graph;
    // Requests arrive when they did, unless the fix is to the time between them.
    let moves_arrivals = edits.contains(&(Cause::HostWork, Target::Once));
    let mut plan = if moves_arrivals { graph.plan.clone() } else { graph.plan_to_fix() };
    for &(cause, target) in edits.iter().filter(|(cause, _)| labels.present[*cause as usize]) {
        if let Some(edit) = cause.rule().edit {
            edit(&Fix { case, labels, cause, target }, &mut plan);
            graph.keep_teardown(&mut plan);
        }
    }
    plan
}

/// An operation that goes takes its launch, and the gap before it, along.
fn speed_up(
    Piece { case, labels }: &Piece,
    opportunity: &Opportunity,
    outlook: Outlook,
    plan: &mut Plan,
) {
    let graph = &case.graph;
    for (id, op) in graph.trace.ops.entries() {
        let (node, saving) = (graph.op_node(id), opportunity.savings[graph.whole_op(id)]);
        plan.shorten(node, saving.of(plan.duration(node), outlook));
        if !saving.may_remove() {
            continue;
        }
        let launch = op.call.filter(|&call| graph.trace.api(call).kind == CallKind::Launch);
        let launch = launch.map(|call| graph.call_node(call));
        if let Some(launch) = launch {
            plan.shorten(launch, saving.of(plan.duration(launch), outlook));
        }
        for edge in launch.into_iter().chain([node]).flat_map(|node| graph.shape.edges(node)) {
            if matches!(labels.edge(edge), Some(Cause::LaunchBound | Cause::Dispatch)) {
                plan.reduce_lag(edge, saving.of(plan.lag(edge).unwrap_or(0).max(0), outlook));
            }
        }
    }
}
