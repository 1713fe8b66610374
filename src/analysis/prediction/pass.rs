//! The pass that replays the pieces one after another, each from where the one before left off.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::handover::Handover;
use super::overtaking::replay_requests;
use super::probes::{FloorLoads, Probes, Readings};
use super::scenario::Scenario;
use crate::analysis::attribution::overview::Attribution;
use crate::analysis::attribution::piece::Piece;
use crate::analysis::graph::{NodeId, Plan, RecordId, is_ordered};
use crate::analysis::replay::{Schedule, Settled, replay};
use crate::trace::{IdVec, Interval, Ns, OpId};

/// Each replay takes its own copy of the plan. Together those that run at once have at most so
/// many nodes, or else they take turns.
const MOST_NODES: usize = 8_000_000;

/// A piece, with what all of its replays share.
pub struct PreparedPiece<'a> {
    pub piece: &'a Piece<'a>,
    attribution: &'a Attribution<'a>,
    probes: &'a Probes,
    handover: Handover,
    loads: FloorLoads,
    /// The last to end of its own operations, if another piece follows.
    last_op: Option<NodeId>,
}

impl<'a> PreparedPiece<'a> {
    /// `next` is the piece that is replayed after this one.
    pub fn new(
        attribution: &'a Attribution<'a>,
        probes: &'a Probes,
        piece: &'a Piece<'a>,
        next: Option<usize>,
    ) -> Self {
        let graph = &piece.case.graph;
        let ops = graph.trace.ops.entries().filter(|(_, op)| is_ordered(graph.trace, op));
        let own = ops.map(|(op, _)| graph.op_node(op)).filter(|&node| graph.owns(node));
        let last_op = if next.is_some() { own.max_by_key(|&node| graph.end(node)) } else { None };
        let handover = Handover::new(&attribution.pieces, piece, next);
        Self { piece, attribution, probes, handover, loads: probes.loads(graph), last_op }
    }
}

/// One scenario, as far as it has been replayed.
pub struct PartialReplay<'s> {
    scenario: &'s Scenario,
    pub readings: Readings,
    /// The times of the earlier records that the next piece has, where the last piece had them.
    history: Vec<Option<Settled>>,
    /// How much later than recorded the run has come to be. That places the rest of the history.
    shift: Ns,
    /// When the last waits for producers ended, by piece and node.
    deliveries: FxHashMap<(usize, NodeId), Ns>,
    /// When each operation runs, if that is wanted.
    ops: Option<IdVec<OpId, Interval>>,
}

impl<'s> PartialReplay<'s> {
    pub fn new(scenario: &'s Scenario, probes: &Probes) -> Self {
        let (history, deliveries) = Default::default();
        Self { scenario, readings: probes.readings(), history, shift: 0, deliveries, ops: None }
    }

    pub fn advance(&mut self, prepared: &PreparedPiece) -> Schedule {
        let PreparedPiece { piece, attribution, probes, handover, loads, last_op } = prepared;
        let (graph, whole) = (&piece.case.graph, attribution.whole());
        let producers = &attribution.overview().producers;
        let mut plan = self.scenario.plan(piece);
        producers.keep_pace(graph, &mut plan, &self.deliveries);
        let recorded_end = |node| graph.end(node) - whole.shared.origin;
        let settled = Vec::from_iter(handover.receive(&self.history).map(|(node, known)| {
            (node, known.unwrap_or(Settled { end: recorded_end(node) + self.shift, asked: None }))
        }));
        let schedule = match whole.rounds.requests {
            Some(_) => replay_requests(graph, &plan, &settled),
            None => replay(&graph.shape, &plan, &settled),
        };
        probes.read(graph, loads, &plan, &schedule, &mut self.readings);
        self.history = handover.hand_on(|node| schedule.settled(&plan, node));
        if let Some(node) = *last_op {
            self.shift = schedule.end(node) - recorded_end(node);
        }
        for node in producers.awaited_later(piece.index()) {
            self.deliveries.insert((piece.index(), node), schedule.end(node) - plan.duration(node));
        }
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

/// Takes each replay through all pieces. `beside` is shown the pieces too.
pub fn run(
    attribution: &Attribution,
    probes: &Probes,
    replays: &mut [PartialReplay],
    mut beside: impl FnMut(&[Piece]) + Send,
) {
    // The replays all ask for it, and must not each make their own.
    attribution.overview();
    let needed = &attribution.pieces.needed;
    attribution.pieces.in_batches(needed, |batch| {
        let prepared = batch.par_iter().map(|piece| {
            let next = needed.get(needed.partition_point(|&index| index <= piece.index()));
            PreparedPiece::new(attribution, probes, piece, next.copied())
        });
        let prepared: Vec<_> = prepared.collect();
        let advance = |replay: &mut PartialReplay| {
            prepared.iter().for_each(|piece| _ = replay.advance(piece));
        };
        let at_once = (MOST_NODES / batch[0].case.graph.shape.node_count()).max(1);
        let advance_all = || {
            for some in replays.chunks_mut(at_once) {
                some.par_iter_mut().with_max_len(1).for_each(advance);
            }
        };
        rayon::join(advance_all, || beside(batch));
    });
}

/// For each scenario, when each operation would run, on the trace's clock.
pub fn op_times(
    attribution: &Attribution,
    probes: &Probes,
    scenarios: &[Scenario],
) -> Vec<IdVec<OpId, Interval>> {
    /// Marks an operation that no replay has placed.
    const UNMOVED: Interval = Interval { start: Ns::MIN, end: Ns::MIN };
    let (trace, shared) = (attribution.whole().trace, &attribution.whole().shared);
    let mut replays = Vec::from_iter(scenarios.iter().map(|scenario| PartialReplay {
        ops: Some(vec![UNMOVED; trace.ops.len()].into()),
        ..PartialReplay::new(scenario, probes)
    }));
    if !replays.is_empty() {
        run(attribution, probes, &mut replays, |_| {});
    }
    let start = shared.intervals.first().map_or(RecordId::Origin, |first| first.start.record);
    let on_traces_clock = |PartialReplay { readings, ops, .. }: PartialReplay| {
        let offset = shared.end(start) - probes.start(&readings);
        let mut ops = ops.unwrap_or_default();
        for (time, op) in ops.iter_mut().zip(trace.ops.iter()) {
            *time = match *time {
                UNMOVED => op.interval(),
                Interval { start, end } => Interval::new(start + offset, end + offset),
            };
        }
        ops
    };
    replays.into_iter().map(on_traces_clock).collect()
}
