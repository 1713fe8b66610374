//! Following binding edges back in time.

use super::{Anchor, EdgeId, Graph, NodeId};
use crate::trace::{Interval, Ns};

/// What a path was doing for some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
    Running(NodeId),
    Stalled(NodeId),
    /// From the end of the edge's source to the node: a pause or a latency. Always reported, even
    /// if it takes no time.
    Following(NodeId, EdgeId),
    /// After the path's last node, or before its first.
    Beyond(NodeId),
}

impl Graph<'_> {
    /// Reports the legs of the path that ends with `node`, latest first. They tile the window.
    pub fn walk(&self, mut node: NodeId, window: Interval, mut visit: impl FnMut(Leg, Interval)) {
        let mut cursor = window.end;
        let mut reach = |leg: Leg, time: Ns| {
            let time = time.clamp(window.start, cursor);
            if time < cursor || matches!(leg, Leg::Following(..)) {
                visit(leg, Interval::new(time, cursor));
            }
            cursor = time;
            time
        };
        reach(Leg::Beyond(node), self.end(node));
        // Doubtful records can make a cycle, which no path outlasts.
        for _ in 0..self.shape.node_count() {
            let start = self.start(node);
            reach(Leg::Running(node), start);
            let ready = start - self.stall(node);
            reach(Leg::Stalled(node), ready);
            let Some(edge) = self.binding(node).filter(|_| ready >= window.start) else { break };
            let from = self.shape.source(edge);
            if reach(Leg::Following(node, edge), self.end(from)) == window.start {
                return;
            }
            node = from;
        }
        reach(Leg::Beyond(node), window.start);
    }

    /// The node whose end decided the end of a piece of the span.
    pub fn last_node(&self, piece: usize) -> Option<NodeId> {
        let ends = self.shape.stretches.get(piece)?.ends.iter();
        ends.max_by_key(|end| (self.end(end.node) + end.offset, end.offset))
            .map(|end: &Anchor| end.node)
    }
}
