//! What a collective kernel waited for on its own rank.

use rustc_hash::FxHashMap;

use crate::graph::{Dependency, Graph, Node, NodeId};
use crate::trace::{Ns, OpId};

pub struct Sources<'g> {
    graph: &'g Graph<'g>,
    visits: FxHashMap<NodeId, u32>,
    /// For each node, the latest visit that it depends on. The program's order decides that, not
    /// the timing, so it is the same on a slow rank as on a fast one.
    latest: Vec<Option<Option<u32>>>,
}

#[derive(Default)]
pub struct Source {
    /// The kernel itself, or what stands for it until its peers have come.
    pub entry: Option<NodeId>,
    pub feeder: Option<u32>,
    /// The last of what it needed, apart from its turn in the stream.
    pub input: Option<(Ns, NodeId)>,
    pub follows: Option<u32>,
}

fn is_order(kind: Dependency) -> bool {
    use Dependency::*;
    !matches!(kind, QueueFull | Lock | Channel | CopyEngine | Multiprocessors | Peer)
}

impl<'g> Sources<'g> {
    pub fn new(graph: &'g Graph<'g>, visits: impl Iterator<Item = (u32, OpId)>) -> Self {
        let visits = visits.map(|(visit, op)| (graph.op_node(op), visit)).collect();
        Self { graph, visits, latest: vec![None; graph.shape.node_count()] }
    }

    pub fn of(&mut self, op: OpId) -> Source {
        let (graph, node) = (self.graph, self.graph.op_node(op));
        let arrival = graph
            .edges(node)
            .map(|(_, edge)| edge.from)
            .find(|&it| graph.node(it) == Node::Arrival(op));
        let mut source = Source { entry: arrival.or(Some(node)), ..Source::default() };
        let mut in_stream = source.entry;
        while let Some(node) = in_stream.take() {
            for (_, edge) in graph.edges(node).filter(|(_, edge)| is_order(edge.kind)) {
                match (edge.kind, graph.node(edge.from), self.visits.get(&edge.from)) {
                    (Dependency::Stream, _, Some(&visit)) => source.follows = Some(visit),
                    (Dependency::Stream, Node::Gate(_), _)
                        if edge.from < node || node == source.entry.unwrap_or(node) =>
                    {
                        in_stream = Some(edge.from)
                    }
                    _ => {
                        source.feeder = source.feeder.max(self.latest(edge.from));
                        source.input = source.input.max(Some((graph.end(edge.from), edge.from)));
                    }
                }
            }
        }
        source
    }

    fn latest(&mut self, root: NodeId) -> Option<u32> {
        let mut stack = vec![(root, false)];
        while let Some((node, is_back)) = stack.pop() {
            let earlier = self.graph.edges(node).filter(|(_, edge)| is_order(edge.kind));
            let earlier = earlier.map(|(_, edge)| edge.from);
            if is_back {
                let latest = earlier.filter_map(|it| self.latest[it.index()].flatten()).max();
                self.latest[node.index()] = Some(latest);
            } else if self.latest[node.index()].is_none() {
                let visit = self.visits.get(&node).copied();
                self.latest[node.index()] = Some(visit);
                if visit.is_none() {
                    stack.push((node, true));
                    stack.extend(earlier.map(|it| (it, false)));
                }
            }
        }
        self.latest[root.index()].flatten()
    }
}
