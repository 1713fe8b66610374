//! Gives every nanosecond of a GPU's idle time one cause.

use super::overview::Attribution;
use super::path::largest_causes;
use super::piece::{Piece, TracePieces};
use super::walk::{self, PathSegment};
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::evidence::blame::Blame;
use crate::analysis::evidence::loss::Loss;
use crate::analysis::graph::{Dependency, Graph, Leg, Node, NodeId, RecordId, is_ordered};
use crate::analysis::reason::Reason;
use crate::analysis::stats::{self, Gap, Lane};
use crate::trace::{DeviceId, Id, Interval, MILLISECOND, Ns, OpId};

/// Page faults follow each other sooner than this.
const LONG_GAP: Ns = MILLISECOND;
/// A wait takes over at most so many slices, so that a gap with many waits stays linear.
const MOST_SLICES_AFTER_WAIT: usize = 256;

/// Part of a gap on one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleSlice {
    pub device: DeviceId,
    pub interval: Interval,
    /// The cause, and the line or task that has most of the slice.
    pub blame: Blame,
}

/// Parts of a gap with their causes, latest first. Time that no rule has claimed has no loss.
pub type GapSlices = Vec<(Interval, Cause, Option<Loss>)>;

pub fn slices(attribution: &Attribution) -> Vec<IdleSlice> {
    let by_piece = fold(attribution, Vec::new, |all, piece, device, run| {
        let ((latest, cause, _), (earliest, ..)) = (run[0], run[run.len() - 1]);
        let losses = run.iter().filter_map(|&(time, _, loss)| Some((loss?, time.duration())));
        let blame = piece.case.main_blame(losses).unwrap_or(Blame::of(cause));
        all.push(IdleSlice { device, interval: Interval::new(earliest.start, latest.end), blame });
    });
    let mut slices = by_piece.concat();
    slices.sort_by_key(|slice| (slice.device, slice.interval.start));
    slices
}

pub fn by_cause(attribution: &Attribution) -> Vec<(Cause, Ns)> {
    let by_piece = fold(attribution, PerCause::<Ns>::default, |totals, _, _, run| {
        run.iter().for_each(|&(time, cause, _)| totals[cause as usize] += time.duration());
    });
    largest_causes(std::array::from_fn(|cause| by_piece.iter().map(|totals| totals[cause]).sum()))
}

/// Neighbouring parts of a gap with one cause.
type Run = [(Interval, Cause, Option<Loss>)];

/// One result for each piece.
fn fold<T: Send>(
    attribution: &Attribution,
    new: fn() -> T,
    add: fn(&mut T, &Piece, DeviceId, &Run),
) -> Vec<T> {
    let (pieces, whole) = (&attribution.pieces, attribution.whole());
    let mut gaps = vec![Vec::new(); pieces.cuts.pieces().len()];
    for gap in stats::gaps(whole.trace, whole.scope, &whole.observed, false) {
        let Lane::Device(device) = gap.lane else { continue };
        let last = last_record(pieces, &gap);
        gaps[owner_of_gap(pieces, last)].push((device, gap.time, last));
    }
    attribution.in_each_piece(|piece| {
        let (mut result, mut slices) = (new(), Vec::new());
        for &(device, time, last) in &gaps[piece.index()] {
            divide_gap(piece, last, time, &mut slices);
            for run in slices.chunk_by(|later, earlier| later.1 == earlier.1).rev() {
                add(&mut result, piece, device, run);
            }
            slices.clear();
        }
        result
    })
}

/// The record whose path leads through a gap: the operation that ends the gap, or else the record
/// that ends its stretch of the span.
pub fn last_record(pieces: &TracePieces, gap: &Gap) -> Option<RecordId> {
    let (trace, stretches) = (pieces.whole.trace, pieces.whole.scope.span.intervals());
    let stretch = stretches.partition_point(|stretch| stretch.end < gap.time.end);
    // A long gap that a migration ends is owed to whatever the next real operation waited for.
    let is_real = |op: OpId| is_ordered(trace, &trace.ops[op]);
    let next = match gap.after {
        Some(migration) if !is_real(migration) && gap.time.duration() > LONG_GAP => {
            let mut later = (migration.index()..trace.ops.len()).map(OpId::new);
            later.find(|&op| is_real(op) && trace.device_of(op) == trace.device_of(migration))
        }
        next => next,
    };
    let is_inside =
        |&op: &OpId| stretches.get(stretch).is_some_and(|time| trace.ops[op].start <= time.end);
    next.filter(is_inside).map(RecordId::Op).or(pieces.whole.shared.last_record(stretch))
}

/// The piece that explains a gap with this last record.
pub fn owner_of_gap(pieces: &TracePieces, last: Option<RecordId>) -> usize {
    last.map_or(pieces.needed[0], |record| pieces.owner(record))
}

pub fn divide_gap(piece: &Piece, last: Option<RecordId>, gap: Interval, slices: &mut GapSlices) {
    let graph = &piece.case.graph;
    match last.and_then(|record| graph.node_of(record)) {
        Some(node) if graph.binding(node).is_some() => divide_path(piece, node, gap, slices),
        // Only migrations depend on nothing.
        Some(_) => slices.push((gap, Cause::UnifiedMemory, None)),
        None => slices.push((gap, Cause::Unexplained, None)),
    }
}

/// Unlike a critical path, a gap has no useful work in it, so the time that the walk gives to no
/// cause needs one too.
pub fn divide_path(piece: &Piece, last: NodeId, gap: Interval, slices: &mut GapSlices) {
    let graph = &piece.case.graph;
    // Why work on another GPU or in another stream keeps this gap open.
    let mut last_wait = (Cause::Unexplained, None);
    walk::within_piece(
        piece,
        last,
        gap,
        |PathSegment { leg, time, own, enters, holds_lock, .. }| {
            let (own, rest) = match leg {
                _ if holds_lock => (None, (Cause::DriverLock, last_wait.1)),
                Leg::Running(node) if graph.op(node).is_some() => (None, last_wait),
                _ => (own, (ordinary_cause(graph, leg, time), None)),
            };
            let split = own.map_or(time.start, |loss| loss.interval.end);
            if split < time.end {
                slices.push((
                    Interval::new(split, time.end),
                    rest.0,
                    rest.1.filter(|loss: &Loss| loss.cause == rest.0),
                ));
            }
            slices.extend(own.map(|loss| (loss.interval, loss.cause, Some(loss))));
            let Leg::Following(node, edge) = leg else { return };
            match (enters, graph.edge(edge).kind) {
                (Some(wait), _) => {
                    last_wait = (wait.saved.loss.cause, Some(wait.saved.loss));
                    if graph.op(node).is_none() {
                        charge_to_wait(piece, slices, graph.held(node, edge), wait.saved.loss);
                    }
                }
                (None, Dependency::HostWait) => last_wait = (Cause::ExplicitSync, None),
                (None, Dependency::Peer | Dependency::Data | Dependency::Graph)
                    if last_wait.0 == Cause::Unexplained =>
                {
                    last_wait = (Cause::EventWait, None)
                }
                _ => {}
            }
        },
    );
}

/// Whose time a leg is where no rule has claimed it.
fn ordinary_cause(graph: &Graph, leg: Leg, time: Interval) -> Cause {
    match leg {
        Leg::Running(_) => Cause::LaunchBound,
        Leg::Stalled(_) => Cause::Unexplained,
        Leg::Beyond(node) if graph.node(node) != Node::Origin && time.end <= graph.start(node) => {
            Cause::Unexplained
        }
        Leg::Beyond(_) => Cause::HostWork,
        Leg::Following(_, edge) => match graph.edge(edge).kind {
            Dependency::Pause | Dependency::Handoff => Cause::HostWork,
            _ => Cause::Dispatch,
        },
    }
}

/// Had the host not waited, it would have been ahead by the length of the wait. That much of its
/// ordinary time after the wait is the wait's fault. Work that is a fault by itself is not ordinary.
fn charge_to_wait(piece: &Piece, slices: &mut GapSlices, wait: Interval, loss: Loss) {
    let until = wait.end + wait.duration();
    for index in (0..slices.len()).rev().take(MOST_SLICES_AFTER_WAIT) {
        let (time, ordinary, own) = slices[index];
        if time.start >= until {
            return;
        }
        let is_fault = |own: Loss| {
            let blame = piece.case.main_blame([(own, time.duration())].into_iter());
            blame.and_then(|blame| blame.task.reason).is_some_and(Reason::is_fault)
        };
        if ordinary == Cause::LaunchBound
            || ordinary == Cause::HostWork && !own.is_some_and(is_fault)
        {
            slices[index] =
                (Interval::new(time.start, time.end.min(until)), loss.cause, Some(loss));
            if time.end > until {
                return slices.insert(index, (Interval::new(until, time.end), ordinary, own));
            }
        }
    }
}
