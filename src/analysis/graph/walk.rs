//! Following binding edges back in time.

use rustc_hash::FxHashSet;

use super::{EdgeId, Graph, NodeId, RecordId};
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
    pub fn walk(&self, node: NodeId, window: Interval, visit: impl FnMut(Leg, Interval)) {
        self.walk_until(node, window, visit, |_| None);
    }

    /// The same, as far as the first record that an earlier piece owns. Gives that record, and the
    /// part of the window that is left for its piece to tile.
    pub fn walk_own(
        &self,
        node: NodeId,
        window: Interval,
        visit: impl FnMut(Leg, Interval),
    ) -> Option<(RecordId, Interval)> {
        self.walk_until(node, window, visit, |node| {
            if self.is_earlier(node) { self.record(node) } else { None }
        })
    }

    fn walk_until(
        &self,
        mut node: NodeId,
        window: Interval,
        mut visit: impl FnMut(Leg, Interval),
        leaves_at: impl Fn(NodeId) -> Option<RecordId>,
    ) -> Option<(RecordId, Interval)> {
        let mut cursor = window.end;
        let mut reach = |leg: Leg, time: Ns| {
            let time = time.clamp(window.start, cursor);
            if time < cursor || matches!(leg, Leg::Following(..)) {
                visit(leg, Interval::new(time, cursor));
            }
            cursor = time;
            time
        };
        let mut reached = reach(Leg::Beyond(node), self.end(node));
        // Doubtful records can make a cycle. It shows as a node met twice with no time in between.
        let mut met = FxHashSet::default();
        /// Finding the way out of a cycle takes up to so many laps.
        const LAPS: usize = 3;
        for _ in 0..LAPS * self.shape.node_count() {
            let start = self.start(node);
            reach(Leg::Running(node), start);
            let ready = start - self.stall(node);
            reach(Leg::Stalled(node), ready);
            if ready < window.start {
                break;
            }
            let way_out =
                if met.contains(&node) { self.latest_edge_from_outside(node, &met) } else { None };
            let Some(edge) = way_out.or(self.binding(node)) else { break };
            let from = self.shape.source(edge);
            match reach(Leg::Following(node, edge), self.end(from)) {
                time if time == window.start => return None,
                time if time == reached => _ = met.insert(node),
                time => (reached, met) = (time, FxHashSet::default()),
            }
            if let Some(record) = leaves_at(from) {
                return Some((record, Interval::new(window.start, reached)));
            }
            node = from;
        }
        reach(Leg::Beyond(node), window.start);
        None
    }

    fn latest_edge_from_outside(&self, node: NodeId, nodes: &FxHashSet<NodeId>) -> Option<EdgeId> {
        let outside = self.edges(node).filter(|(_, edge)| !nodes.contains(&edge.from));
        outside.max_by_key(|(_, edge)| self.end(edge.from)).map(|(id, _)| id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::graph::{Dependency, Edge};
    use crate::trace::sketch::Sketch;
    use crate::trace::{CallId, Id, OpId, Scope};

    #[test]
    fn a_path_finds_its_way_out_of_a_cycle() {
        let mut sketch = Sketch::new();
        sketch.call_on("cudaMalloc", 0..9000, None, None);
        sketch.kernel("k", 13, 9000..9500, 9400..9450);
        let trace = sketch.finish();
        let scope = Scope::whole(&trace);
        let mut graph = Graph::whole(&trace, &scope);
        let [malloc, launch] = [0, 1].map(|index| graph.call_node(CallId::new(index)));
        let kernel = graph.op_node(OpId::new(0));
        graph.bind_to(launch, Edge::inferred(kernel, Dependency::Lock), Some(0));

        let mut last = None;
        graph.walk(kernel, Interval::new(0, 9450), |leg, time| {
            last = Some((leg, time)).filter(|_| time.duration() > 0).or(last);
        });
        assert_eq!(last, Some((Leg::Running(malloc), Interval::new(0, 9000))));
    }
}
