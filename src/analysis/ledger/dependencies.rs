//! What a collective kernel waited for on its own rank.

use rustc_hash::FxHashMap;

use crate::analysis::Analysis;
use crate::analysis::evidence::case::Case;
use crate::analysis::graph::{Dependency, Graph, Node, NodeId};
use crate::analysis::prediction::handover::Handover;
use crate::trace::{Interval, Ns, OpId};

struct InputFinder<'g> {
    graph: &'g Graph<'g>,
    entries: FxHashMap<NodeId, u32>,
    /// For each node that has been searched, the latest entry that it depends on. The program's
    /// order decides that, not the timing, so it is the same on a slow rank as on a fast one.
    latest: Vec<Option<Option<u32>>>,
}

#[derive(Clone, Copy, Default)]
pub struct KernelInputs {
    /// The piece whose nodes these are.
    pub piece: usize,
    /// The node at which the kernel starts to wait for its peers.
    pub arrival: Option<NodeId>,
    pub depends_on: Option<u32>,
    /// The input that was ready last, apart from its turn in the stream.
    pub last: Option<(Ns, NodeId)>,
    pub follows: Option<u32>,
}

/// Whether the program asked for this order. The other waits depend on timing.
fn is_order(kind: Dependency) -> bool {
    use Dependency::*;
    !matches!(kind, QueueFull | Lock | Channel | CopyEngine | Multiprocessors | Peer)
}

impl<'g> InputFinder<'g> {
    /// `entries` are by the whole trace's operations, and `settled` is what earlier pieces found.
    pub fn new(
        graph: &'g Graph<'g>,
        entries: &FxHashMap<OpId, u32>,
        settled: impl Iterator<Item = (NodeId, Option<Option<u32>>)>,
    ) -> Self {
        let entry = |op| Some((graph.op_node(op), *entries.get(&graph.whole_op(op))?));
        let entries = graph.trace.ops.ids().filter_map(entry).collect();
        let mut latest = vec![None; graph.shape.node_count()];
        settled.for_each(|(node, entry)| latest[node.index()] = entry);
        Self { graph, entries, latest }
    }

    pub fn of(&mut self, op: OpId) -> KernelInputs {
        let (graph, node) = (self.graph, self.graph.op_node(op));
        let arrival = graph
            .edges(node)
            .map(|(_, edge)| edge.from)
            .find(|&from| graph.node(from) == Node::Arrival(op));
        let mut inputs = KernelInputs {
            piece: graph.contents.index,
            arrival: arrival.or(Some(node)),
            ..KernelInputs::default()
        };
        let mut in_stream = inputs.arrival;
        while let Some(node) = in_stream.take() {
            for (_, edge) in graph.edges(node).filter(|(_, edge)| is_order(edge.kind)) {
                match (edge.kind, graph.node(edge.from), self.entries.get(&edge.from)) {
                    (Dependency::Stream, _, Some(&entry)) => inputs.follows = Some(entry),
                    (Dependency::Stream, Node::Gate(_), _)
                        if edge.from < node || node == inputs.arrival.unwrap_or(node) =>
                    {
                        in_stream = Some(edge.from)
                    }
                    _ => {
                        inputs.depends_on = inputs.depends_on.max(self.latest(edge.from));
                        inputs.last = inputs.last.max(Some((graph.end(edge.from), edge.from)));
                    }
                }
            }
        }
        inputs
    }

    pub fn latest(&mut self, root: NodeId) -> Option<u32> {
        let mut stack = vec![(root, false)];
        while let Some((node, is_back)) = stack.pop() {
            let earlier = self.graph.edges(node).filter(|(_, edge)| is_order(edge.kind));
            let earlier = earlier.map(|(_, edge)| edge.from);
            if is_back {
                let latest = earlier.filter_map(|from| self.latest[from.index()].flatten()).max();
                self.latest[node.index()] = Some(latest);
            } else if self.latest[node.index()].is_none() {
                let entry = self.entries.get(&node).copied();
                self.latest[node.index()] = Some(entry);
                if entry.is_none() {
                    stack.push((node, true));
                    stack.extend(earlier.map(|from| (from, false)));
                }
            }
        }
        self.latest[root.index()].flatten()
    }
}

/// What a ledger needs of the graphs.
#[derive(Default)]
pub struct Dependencies {
    /// By the kernel's entry.
    pub inputs: FxHashMap<u32, KernelInputs>,
    /// When the host waited for the chosen streams.
    pub waits: Vec<Interval>,
}

impl Dependencies {
    pub fn new(analysis: &Analysis, entries: &FxHashMap<OpId, u32>) -> Self {
        let (mut found, mut handed, count) =
            (Self::default(), Vec::new(), analysis.pieces().cuts.pieces().len());
        analysis.pieces().in_batches(&Vec::from_iter(0..count), |pieces| {
            for piece in pieces {
                let (graph, next) =
                    (&piece.case.graph, Some(piece.index() + 1).filter(|&next| next < count));
                let handover = Handover::new(analysis.pieces(), piece, next);
                let mut finder = InputFinder::new(graph, entries, handover.receive(&handed));
                for op in graph.trace.ops.ids().filter(|&op| graph.owns(graph.op_node(op))) {
                    if let Some(&entry) = entries.get(&graph.whole_op(op)) {
                        found.inputs.insert(entry, finder.of(op));
                    }
                }
                handed = handover.hand_on(|node| finder.latest(node));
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
    if !matches!(graph.edge(id).kind, Dependency::HostWait | Dependency::QueueFull) {
        return None;
    }
    let op = &trace.ops[graph.last_op(graph.edge(id).from)?];
    (graph.owns(node) && scope.contains_stream(op.stream)).then(|| graph.held(node, id))
}
