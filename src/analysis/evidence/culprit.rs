//! The call, the line and the pause behind a loss.

use super::case::Case;
use super::loss::{Loss, LossKind, Pause};
use super::sites::SiteId;
use crate::analysis::graph::{Dependency, EdgeId, Node, NodeId};
use crate::trace::{CallId, Interval, StackId, StreamKind};

impl Case<'_> {
    /// The call that a user would have to change.
    pub fn culprit(&self, node: NodeId, kind: LossKind) -> Option<CallId> {
        let graph = &self.graph;
        let (LossKind::Held(edge) | LossKind::Gap(edge)) = kind else {
            return graph.gated.get(&node).copied().or(graph.call(node));
        };
        let edge = graph.edge(edge);
        let is_legacy = |node| {
            graph
                .stream(node)
                .is_some_and(|stream| self.trace.streams[stream].kind == StreamKind::Legacy)
        };
        match (edge.kind, graph.node(node)) {
            (Dependency::Legacy, _) if !is_legacy(node) => graph.call(edge.from),
            (Dependency::Lock, _) | (_, Node::Mark(_)) => graph.call(edge.from),
            (Dependency::Event, _) => graph.gated.get(&node).copied().or(graph.call(node)),
            _ => graph.call(node),
        }
    }

    pub fn culprit_of(&self, loss: &Loss) -> Option<CallId> {
        self.culprit(loss.node, loss.kind)
    }

    /// The stack of that call, or of a sleep.
    pub fn stack_of(&self, node: NodeId, kind: LossKind) -> Option<StackId> {
        match self.graph.sleep(node) {
            Some(sleep) => sleep.stack,
            None => self.whole.sites.stack(self.graph.whole_call(self.culprit(node, kind)?)),
        }
    }

    pub fn site_of(&self, node: NodeId, kind: LossKind) -> Option<SiteId> {
        match self.graph.sleep(node) {
            Some(sleep) => self.whole.sites.of_stack(sleep.stack?),
            None => self.whole.sites.of(self.graph.whole_call(self.culprit(node, kind)?)),
        }
    }

    pub fn pause_in(&self, loss: &Loss) -> Option<Pause> {
        let LossKind::Gap(edge) = loss.kind else { return None };
        self.pause_of(loss.node, edge)
    }

    /// The time that an edge of a host node stands for, if its thread spent it outside CUDA.
    pub fn pause_of(&self, node: NodeId, id: EdgeId) -> Option<Pause> {
        let (graph, edge) = (&self.graph, self.graph.edge(id));
        let (thread, resumed) = match graph.node(node) {
            Node::Mark(thread) => (thread, graph.end(node)),
            Node::Sleep(_) => (graph.sleep(node)?.thread, graph.end(node)),
            _ => graph
                .call(node)
                .map(|id| (self.trace.calls[id].thread, self.trace.calls[id].start))?,
        };
        let lag = graph.plan.lag(id)?;
        let start = match edge.kind {
            Dependency::Pause => graph.end(edge.from),
            Dependency::Handoff => resumed - lag,
            _ => return None,
        };
        Some(Pause { thread, interval: Interval::new(start, start + lag) })
    }
}
