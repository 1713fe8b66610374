//! The pass that replays the pieces one after another, each from where the one before left off.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::overtaking::replay_requests;
use super::pace::{Gauge, Loads, Readings};
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::piece::Piece;
use crate::analysis::causes::fix::Variant;
use crate::analysis::findings::diagnosis::Finding;
use crate::analysis::graph::{NodeId, Plan, Record, is_ordered};
use crate::analysis::replay::{Schedule, Settled, replay};
use crate::trace::{IdVec, Interval, Ns, OpId};

/// Each replay takes its own copy of the plan. Together those that run at once have at most so
/// many nodes, or else they take turns.
const MOST_NODES: usize = 8_000_000;

/// What one piece needs from those before it, and what it hands on.
pub struct Seam {
    /// The nodes that earlier pieces own, each with its recorded end on a replay's clock.
    history: Vec<(NodeId, Ns)>,
    /// For each record in the next piece's history, its node in this piece.
    handover: Vec<Option<NodeId>>,
    /// The last to end of the piece's own operations, likewise.
    last_op: Option<(NodeId, Ns)>,
}

impl Seam {
    /// `next` is the piece that is replayed after this one.
    pub fn new(analysis: &Analysis, piece: &Piece, next: Option<usize>) -> Self {
        let (graph, outline) = (&piece.case.graph, &analysis.whole.outline);
        let timed = |node: NodeId| (node, graph.end(node) - outline.origin);
        let history =
            graph.contents.history(outline).into_iter().filter_map(|it| graph.node_of(it));
        let next = next.map(|index| analysis.cuts.pieces()[index].history(outline));
        // Its graph has some later records too, but it does not decide their times.
        let is_settled = |&node: &NodeId| graph.owns(node) || graph.is_earlier(node);
        let ops = graph.trace.ops.entries().filter(|(_, op)| is_ordered(graph.trace, op));
        let own =
            ops.map(|(op, _)| graph.op_node(op)).filter(|&it| next.is_some() && graph.owns(it));
        Self {
            history: history.map(timed).collect(),
            last_op: own.max_by_key(|&node| graph.end(node)).map(timed),
            handover: next
                .iter()
                .flatten()
                .map(|&it| graph.node_of(it).filter(is_settled))
                .collect(),
        }
    }

    /// Pairs the nodes that earlier pieces own with what the last of those handed on.
    pub fn receive<T: Copy>(
        &self,
        handed: &[Option<T>],
    ) -> impl Iterator<Item = (NodeId, Option<T>)> {
        let values = handed.iter().copied().chain(std::iter::repeat(None));
        self.history.iter().map(|it| it.0).zip(values)
    }

    pub fn hand_on<T>(&self, mut value: impl FnMut(NodeId) -> T) -> Vec<Option<T>> {
        self.handover.iter().map(|node| node.map(&mut value)).collect()
    }
}

/// One variant of the run, as far as it has been replayed.
pub struct Runner<'v> {
    variant: &'v Variant,
    pub readings: Readings,
    /// The next piece's history, where the last piece had it.
    history: Vec<Option<Settled>>,
    /// How much later than recorded the run has come to be. That places the rest of the history.
    shift: Ns,
    /// When the last waits for producers ended, by piece and node.
    deliveries: FxHashMap<(usize, NodeId), Ns>,
    /// When each operation runs, if that is wanted.
    ops: Option<IdVec<OpId, Interval>>,
}

impl<'v> Runner<'v> {
    pub fn new(variant: &'v Variant, gauge: &Gauge) -> Self {
        let (history, deliveries) = Default::default();
        Self { variant, readings: gauge.readings(), history, shift: 0, deliveries, ops: None }
    }

    pub fn run(
        &mut self,
        analysis: &Analysis,
        piece: &Piece,
        (seam, loads): &(Seam, Loads),
    ) -> Schedule {
        let (graph, producers) = (&piece.case.graph, &analysis.survey().producers);
        let mut plan = piece.plan(self.variant);
        producers.keep_pace(graph, &mut plan, &self.deliveries);
        let shifted = |recorded: Ns| Settled { end: recorded + self.shift, asked: None };
        let handed = seam.receive(&self.history).zip(&seam.history);
        let settled = Vec::from_iter(
            handed
                .map(|((node, known), &(_, recorded))| (node, known.unwrap_or(shifted(recorded)))),
        );
        let schedule = match analysis.rounds().requests {
            Some(_) => replay_requests(graph, &plan, &settled),
            None => replay(&graph.shape, &plan, &settled),
        };
        analysis.gauge().read((piece, loads), (&plan, &schedule), &mut self.readings);
        self.history = seam.hand_on(|node| schedule.settled(&plan, node));
        self.shift =
            seam.last_op.map_or(self.shift, |(node, recorded)| schedule.end(node) - recorded);
        let start = |node| schedule.end(node) - plan.duration(node);
        let awaited = producers.awaited_later(piece.index());
        self.deliveries.extend(awaited.map(|node| ((piece.index(), node), start(node))));
        if let Some(ops) = &mut self.ops {
            note_times(ops, piece, &plan, &schedule);
        }
        schedule
    }
}

fn note_times(ops: &mut IdVec<OpId, Interval>, piece: &Piece, plan: &Plan, schedule: &Schedule) {
    let graph = &piece.case.graph;
    for (op, node) in graph.trace.ops.ids().map(|op| (op, graph.op_node(op))) {
        if graph.owns(node) && graph.binding(node).is_some() {
            let end = schedule.end(node);
            ops[graph.whole_op(op)] = Interval::new(end - plan.duration(node), end);
        }
    }
}

impl Analysis<'_> {
    /// Takes each runner through all pieces. `beside` is shown the pieces too.
    pub fn relay(&self, runners: &mut [Runner], mut beside: impl FnMut(&[Piece]) + Send) {
        // The runners ask for both, and must not each make their own.
        let (_, gauge) = rayon::join(|| self.survey(), || self.gauge());
        self.in_batches(&self.needed, |pieces| {
            let prepare = |piece: &Piece| {
                let next = self.needed.get(self.needed.partition_point(|&it| it <= piece.index()));
                (Seam::new(self, piece, next.copied()), gauge.loads(&piece.case.graph))
            };
            let seams: Vec<_> = pieces.par_iter().map(prepare).collect();
            let run = |runner: &mut Runner| {
                pieces
                    .iter()
                    .zip(&seams)
                    .for_each(|(piece, seam)| _ = runner.run(self, piece, seam));
            };
            let at_once = (MOST_NODES / pieces[0].case.graph.shape.node_count()).max(1);
            rayon::join(
                || {
                    runners
                        .chunks_mut(at_once)
                        .for_each(|it| it.par_iter_mut().with_max_len(1).for_each(run))
                },
                || beside(pieces),
            );
        });
    }

    /// For each finding, when each operation would run with its fix made, on the trace's clock.
    pub fn predict(&self, findings: &[&Finding]) -> Vec<IdVec<OpId, Interval>> {
        /// Marks an operation that no replay has placed.
        const UNMOVED: Interval = Interval { start: Ns::MIN, end: Ns::MIN };
        let (trace, outline, gauge) = (self.trace(), &self.whole.outline, self.gauge());
        let variants = Vec::from_iter(findings.iter().map(|it| Variant::fixed(&it.edits())));
        let ops = || Some(vec![UNMOVED; trace.ops.len()].into());
        let mut runners = Vec::from_iter(
            variants.iter().map(|it| Runner { ops: ops(), ..Runner::new(it, gauge) }),
        );
        if !runners.is_empty() {
            self.relay(&mut runners, |_| {});
        }
        let start = outline.stretches.first().map_or(Record::Origin, |it| it.start.record);
        let on_traces_clock = |Runner { readings, ops, .. }: Runner| {
            let (offset, mut ops) =
                (outline.end(start) - gauge.start(&readings), ops.unwrap_or_default());
            for (time, op) in ops.iter_mut().zip(trace.ops.iter()) {
                *time = match *time {
                    UNMOVED => op.interval(),
                    Interval { start, end } => Interval::new(start + offset, end + offset),
                };
            }
            ops
        };
        runners.into_iter().map(on_traces_clock).collect()
    }
}
