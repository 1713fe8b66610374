//! What a collective kernel waited for on its own rank.

use rustc_hash::FxHashMap;

use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::evidence::case::Case;
use crate::analysis::graph::{Dependency, Graph, Node, NodeId};
use crate::analysis::prediction::relay::Seam;
use crate::trace::{Interval, Ns, OpId};

struct Sources<'g> {
    graph: &'g Graph<'g>,
    visits: FxHashMap<NodeId, u32>,
    /// For each node, the latest visit that it depends on. The program's order decides that, not
    /// the timing, so it is the same on a slow rank as on a fast one.
    latest: Vec<Option<Option<u32>>>,
}

#[derive(Clone, Copy, Default)]
pub struct Source {
    /// The piece whose nodes these are.
    pub piece: usize,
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
    /// `visits` are by the whole trace's operations, and `settled` is what earlier pieces found.
    pub fn new(
        graph: &'g Graph<'g>,
        visits: &FxHashMap<OpId, u32>,
        settled: impl Iterator<Item = (NodeId, Option<Option<u32>>)>,
    ) -> Self {
        let visit = |op| Some((graph.op_node(op), *visits.get(&graph.whole_op(op))?));
        let visits = graph.trace.ops.ids().filter_map(visit).collect();
        let mut latest = vec![None; graph.shape.node_count()];
        settled.for_each(|(node, visit)| latest[node.index()] = visit);
        Self { graph, visits, latest }
    }

    pub fn of(&mut self, op: OpId) -> Source {
        let (graph, node) = (self.graph, self.graph.op_node(op));
        let arrival = graph
            .edges(node)
            .map(|(_, edge)| edge.from)
            .find(|&it| graph.node(it) == Node::Arrival(op));
        let mut source = Source {
            piece: graph.contents.index,
            entry: arrival.or(Some(node)),
            ..Source::default()
        };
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

    pub fn latest(&mut self, root: NodeId) -> Option<u32> {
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

/// What a ledger needs of the graphs.
#[derive(Default)]
pub struct Dependencies {
    /// By the visit that a kernel stands for.
    pub sources: FxHashMap<u32, Source>,
    /// When the host waited for the chosen streams.
    pub waits: Vec<Interval>,
}

impl Dependencies {
    pub fn new(analysis: &Analysis, visits: &FxHashMap<OpId, u32>) -> Self {
        let (mut found, mut handed, count) =
            (Self::default(), Vec::new(), analysis.cuts.pieces().len());
        analysis.in_batches(&Vec::from_iter(0..count), |pieces| {
            for piece in pieces {
                let (graph, next) =
                    (&piece.case.graph, Some(piece.index() + 1).filter(|&it| it < count));
                let seam = Seam::new(analysis, piece, next);
                let mut sources = Sources::new(graph, visits, seam.receive(&handed));
                for op in graph.trace.ops.ids().filter(|&op| graph.owns(graph.op_node(op))) {
                    let visit = visits.get(&graph.whole_op(op));
                    found.sources.extend(visit.map(|&visit| (visit, sources.of(op))));
                }
                handed = seam.hand_on(|node| sources.latest(node));
                found
                    .waits
                    .extend(graph.shape.nodes().filter_map(|node| host_wait(&piece.case, node)));
            }
        });
        found
    }
}

fn host_wait(Case { trace, scope, graph, .. }: &Case, node: NodeId) -> Option<Interval> {
    let id = graph.binding(node)?;
    matches!(graph.edge(id).kind, Dependency::HostWait | Dependency::QueueFull).then_some(())?;
    let op = &trace.ops[graph.last_op(graph.edge(id).from)?];
    (graph.owns(node) && scope.contains_stream(op.stream)).then(|| graph.held(node, id))
}
