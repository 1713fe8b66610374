//! The edits that fixes are made of.

use rustc_hash::FxHashSet;

use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::{Phase, Target};
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::labels::Labels;
use crate::analysis::evidence::loss::{Loss, LossKind, is_hold};
use crate::analysis::graph::{Dependency, EdgeId, Node, NodeId, Plan};
use crate::analysis::rulebook::Machine;
use crate::trace::Ns;

/// A cause, and where it is removed.
pub type GraphEdit = (Cause, Target);

pub fn edits(causes: &[Cause], target: Target) -> Vec<GraphEdit> {
    causes.iter().map(|&cause| (cause, target)).collect()
}

/// One cause, removed at a target.
pub struct Fix<'a> {
    pub case: &'a Case<'a>,
    pub labels: &'a Labels,
    pub cause: Cause,
    pub target: Target,
}

impl Fix<'_> {
    /// The edges that bear the cause's label, with the nodes that they lead to.
    pub fn edges(&self) -> impl Iterator<Item = (NodeId, EdgeId)> {
        let (shape, mut found) = (&self.case.graph.shape, Vec::new());
        for node in shape.nodes() {
            for edge in shape.edges(node) {
                if self.labels.edge(edge) == Some(self.cause) {
                    found.push((node, edge));
                }
            }
        }
        found.into_iter().filter(|&(node, edge)| self.covers(node, LossKind::Held(edge)))
    }

    /// The nodes whose durations bear the cause's label.
    pub fn costly_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.case.graph.shape.nodes().filter(|&node| {
            self.labels.cost_cause(node) == Some(self.cause) && self.covers(node, LossKind::Cost)
        })
    }

    pub fn stalled_nodes(&self) -> impl Iterator<Item = NodeId> {
        let stalls = self.labels.stalls();
        stalls
            .filter(|&(node, cause)| cause == self.cause && self.covers(node, LossKind::Stall))
            .map(|(node, _)| node)
    }

    /// Whether the fix reaches this loss of the node.
    pub fn covers(&self, node: NodeId, kind: LossKind) -> bool {
        let case = self.case;
        match self.target {
            // What such a thread loses matters only where a request waits for it, and is fixed there.
            _ if case.is_background(node) => false,
            Target::Everywhere => true,
            Target::Once => {
                let (steady, end) = (case.whole.rounds.steady, case.graph.end(node));
                match (&case.whole.rounds.requests, case.graph.node(node)) {
                    (Some(requests), Node::Mark(thread)) => {
                        requests.at(thread, end).is_some_and(|request| request.start == end)
                    }
                    (Some(_), _) => false,
                    (None, _) => end <= steady.start || end > steady.end,
                }
            }
            Target::Site(site) if self.cause != Cause::HostWork => {
                case.site_of(node, kind) == Some(site)
            }
            Target::Phase(phase) => {
                Phase::of(case.whole.host.signs(case.stack_of(node, kind))) == Some(phase)
            }
            // A pause is divided, so `share` decides.
            _ if matches!(kind, LossKind::Held(edge) if !is_hold(case.graph.edge(edge).kind)) => {
                true
            }
            _ => self.share(node, kind, 1) > 0,
        }
    }

    pub fn has_share(&self, loss: &Loss) -> bool {
        self.covers(loss.node, loss.kind)
            && self.share(loss.node, loss.kind, loss.interval.duration()) > 0
    }

    /// How much of the time that the cause has there is the target's.
    fn share(&self, node: NodeId, kind: LossKind, time: Ns) -> Ns {
        if self.cause != Cause::HostWork || matches!(self.target, Target::Everywhere | Target::Once)
        {
            return time;
        }
        let (loss, mut own) =
            (Loss { cause: self.cause, node, kind, interval: Default::default() }, 0);
        self.case.share_out(&loss, time, |share| {
            if share.blame(self.cause).is_at(self.target) {
                own += share.time;
            }
        });
        own
    }

    /// Cuts the cause's waits, and takes its time out of pauses, durations and stalls.
    pub fn remove_all(&self, plan: &mut Plan) {
        let graph = &self.case.graph;
        for (node, edge) in self.edges() {
            match graph.edge(edge).kind {
                kind if is_hold(kind) => plan.cut(edge),
                Dependency::Pause | Dependency::Handoff => {
                    let pause = self.labels.pause(self.case, edge);
                    plan.reduce_lag(edge, self.share(node, LossKind::Gap(edge), pause));
                }
                _ => {}
            }
        }
        for node in self.costly_nodes() {
            plan.shorten(node, self.labels.cost(self.case, node).map_or(0, |(_, cost)| cost));
        }
        for node in self.stalled_nodes() {
            plan.advance(&graph.shape, node, graph.stall(node));
        }
    }

    /// Removes whole calls that wait, with whatever else took time in them.
    pub fn remove_waits(&self, plan: &mut Plan) {
        for (node, edge) in
            self.edges().filter(|&(_, edge)| is_hold(self.case.graph.edge(edge).kind))
        {
            plan.cut(edge);
            plan.limit_duration(node, 0);
        }
    }

    /// Turns calls that waited for their own operations into ordinary asynchronous ones.
    pub fn stop_blocking(&self, plan: &mut Plan) {
        let graph = &self.case.graph;
        let mut moved = FxHashSet::default();
        for (node, edge) in self.edges() {
            plan.cut(edge);
            let halves = graph.edges(node).find(|(_, edge)| edge.kind == Dependency::SameCall);
            let submit = halves.map(|(_, edge)| edge.from);
            // Nothing says that the asynchronous call would not take the unexplained time too.
            let mut limit = |node, most: Ns| {
                let cost = self.labels.cost(self.case, node);
                let unexplained = cost.filter(|&(cause, _)| cause == Cause::Unexplained);
                plan.limit_duration(node, most + unexplained.map_or(0, |(_, time)| time));
            };
            limit(submit.unwrap_or(node), Machine::ASYNC_CALL);
            if submit.is_some() {
                limit(node, 0);
            }
            let own = graph.call(node).and_then(|call| graph.submitted(call));
            moved.extend(
                own.filter(|op| graph.serving_copies.contains(op)).map(|op| graph.op_node(op)),
            );
        }
        if moved.is_empty() {
            return;
        }
        // An asynchronous copy goes into the stream that it serves, so it leaves the legacy one.
        for node in graph.shape.nodes() {
            for (id, edge) in graph.edges(node) {
                let (to, from) = (moved.contains(&node), moved.contains(&edge.from));
                if matches!(
                    (edge.kind, to, from),
                    (Dependency::Legacy, true, _)
                        | (Dependency::Legacy, _, true)
                        | (Dependency::Stream, true, true)
                ) {
                    plan.cut(id);
                }
            }
        }
    }
}
