//! The cause of every wait, pause, cost and stall in the span.

use rustc_hash::FxHashMap;

use super::case::Case;
use super::loss::{Loss, LossKind, is_hold};
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::graph::{Dependency, EdgeId, NodeId};
use crate::trace::{Interval, Ns};

pub struct Labels {
    pub edges: Vec<Option<Cause>>,
    pub costs: Vec<Option<Cause>>,
    /// Where a cause accounts for only a part of a duration or a pause.
    pub partial_costs: FxHashMap<NodeId, Ns>,
    pub partial_pauses: FxHashMap<EdgeId, Ns>,
    pub stalls: FxHashMap<NodeId, Cause>,
    /// Whether anything bears the cause's label.
    pub present: PerCause<bool>,
    /// When the last of the piece's own nodes that waits for it, or that it lengthens, ends.
    pub last_seen: PerCause<Option<Ns>>,
}

impl Labels {
    #[inline]
    pub fn edge(&self, edge: EdgeId) -> Option<Cause> {
        self.edges[edge.index()]
    }

    /// Whether the edge is a wait that a fix could remove, as a stream's own order rarely is.
    #[inline]
    pub fn holds(&self, edge: EdgeId, kind: Dependency) -> bool {
        is_hold(kind) || kind == Dependency::Stream && self.edge(edge) == Some(Cause::OneStream)
    }

    #[inline]
    pub fn cost_cause(&self, node: NodeId) -> Option<Cause> {
        self.costs[node.index()]
    }

    /// The cause of the node's duration, and how much of it.
    pub fn cost(&self, case: &Case, node: NodeId) -> Option<(Cause, Ns)> {
        let cause = self.cost_cause(node)?;
        let partial = self.partial_costs.get(&node).copied();
        Some((cause, partial.unwrap_or_else(|| case.graph.plan.duration(node))))
    }

    /// How much of a pause its cause accounts for.
    pub fn pause(&self, case: &Case, edge: EdgeId) -> Ns {
        self.partial_pauses.get(&edge).copied().or(case.graph.plan.lag(edge)).unwrap_or(0)
    }

    pub fn stall(&self, node: NodeId) -> Option<Cause> {
        self.stalls.get(&node).copied()
    }

    pub fn stalls(&self) -> impl Iterator<Item = (NodeId, Cause)> {
        self.stalls.iter().map(|(&node, &cause)| (node, cause))
    }

    /// Every place where the cause took time from one of the piece's own nodes, on the critical
    /// path or off it.
    pub fn losses(&self, case: &Case, cause: Cause, visit: impl FnMut(Loss)) {
        if self.present[cause as usize] {
            self.each_loss(case, |other| other == cause, visit);
        }
    }

    pub fn each_loss(
        &self,
        case: &Case,
        is_wanted: impl Fn(Cause) -> bool,
        mut visit: impl FnMut(Loss),
    ) {
        let graph = &case.graph;
        let mut report = |cause, node, kind, interval: Interval| {
            if interval.duration() > 0 && graph.owns(node) {
                visit(Loss { cause, node, kind, interval });
            }
        };
        for node in graph.shape.nodes() {
            if let Some(id) = graph.binding(node)
                && let Some(cause) = self.edge(id).filter(|&cause| is_wanted(cause))
            {
                let (edge, ready) = (graph.edge(id), graph.start(node) - graph.stall(node));
                match self.holds(id, edge.kind) {
                    true => report(cause, node, LossKind::Held(id), graph.held(node, id)),
                    false => report(
                        cause,
                        node,
                        LossKind::Gap(id),
                        Interval::new(graph.end(edge.from), ready),
                    ),
                }
            }
            if let Some(cause) = self.cost_cause(node).filter(|&cause| is_wanted(cause)) {
                let (start, cost) =
                    (graph.start(node), self.cost(case, node).map_or(0, |(_, time)| time));
                report(cause, node, LossKind::Cost, Interval::new(start, start + cost));
            }
        }
        let mut stalled = Vec::from_iter(self.stalls().filter(|&(_, cause)| is_wanted(cause)));
        stalled.sort_unstable();
        for (node, cause) in stalled {
            report(cause, node, LossKind::Stall, graph.stalled(node));
        }
    }

    pub fn set_cost(&mut self, case: &Case, node: NodeId, cause: Cause, cost: Ns) {
        self.costs[node.index()] = Some(cause);
        if cost < case.graph.plan.duration(node) {
            self.partial_costs.insert(node, cost);
        }
    }
}
