//! The main cause of each gap of a GPU or of a stream.
//!
//! Each stream's gaps cover the work of the others, so following every one in full would take the
//! number of streams times the length of the trace. Where that is too much, long gaps are sampled.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::idle::{self, GapSlices};
use super::path::largest_causes;
use super::piece::{Piece, TracePieces};
use super::walk;
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::graph::{NodeId, RecordId, Shortcuts};
use crate::analysis::stats::{Gap, Lane};
use crate::plumbing::ratio::Ratio;
use crate::trace::{Id, Interval, Ns};

/// Gaps are followed in full until together they cover the trace this many times.
const MOST_FULL_WALKS: usize = 32;
/// A long gap is judged by so many evenly spread windows of its path.
const SAMPLES: Ns = 9;
/// The calls and operations in one such window.
const RECORDS_IN_SAMPLE: Ns = 12;

/// A window of a path, and the node that ends the path.
type PathWindow = (NodeId, Interval);

pub fn main_causes(pieces: &TracePieces, gaps: &[Gap]) -> Vec<Option<Cause>> {
    let last_record = |at: usize| idle::last_record(pieces, &gaps[at]);
    let mut by_piece = BTreeMap::<_, Vec<_>>::new();
    for at in 0..gaps.len() {
        by_piece.entry(idle::owner_of_gap(pieces, last_record(at))).or_default().push(at);
    }
    let found = pieces.ask_owners(by_piece, |piece, places| {
        let shortcuts = shortcuts_if_sampled(piece, places.iter().map(|&at| &gaps[at]));
        let cause = |at| (at, main_cause(piece, &gaps[at], last_record(at), shortcuts.as_ref()));
        places.into_par_iter().map(cause).collect::<Vec<_>>()
    });
    let mut causes = vec![None; gaps.len()];
    found.into_iter().flatten().for_each(|(at, cause)| causes[at] = cause);
    causes
}

fn shortcuts_if_sampled<'g>(
    piece: &Piece,
    gaps: impl Iterator<Item = &'g Gap>,
) -> Option<Shortcuts> {
    let ops = piece.case.trace.ops.len();
    let of_streams = gaps.filter(|gap| matches!(gap.lane, Lane::Stream(_)));
    let ops_within = |gap: &Gap| Some((gap.after?.index() - gap.before?.index()).min(ops));
    let covered: usize = of_streams.filter_map(ops_within).sum();
    (covered > MOST_FULL_WALKS * ops).then(|| Shortcuts::new(&piece.case.graph))
}

/// Unless a wait spans most of it, a stream's gap is explained like a GPU's.
fn main_cause(
    piece: &Piece,
    gap: &Gap,
    last: Option<RecordId>,
    shortcuts: Option<&Shortcuts>,
) -> Option<Cause> {
    let (graph, mut time) = (&piece.case.graph, gap.time);
    if let (Lane::Stream(_), Some(after)) = (gap.lane, gap.after)
        && let Some(next) = graph.node_of(RecordId::Op(after))
    {
        // A stream may rest for longer than a piece lasts. Its gap is then judged by its last part.
        if (time.start..time.end).contains(&graph.contents.complete_from) {
            time.start = graph.contents.complete_from;
        }
        if let Some(samples) = shortcuts.and_then(|all| sample(piece, all, next, time)) {
            return Some(cause_of_samples(piece, &samples, time));
        }
        if let Some(wait) = dominant_wait(piece, &[(next, time)]) {
            return Some(wait);
        }
    }
    let mut slices = Vec::new();
    idle::divide_gap(piece, last, time, &mut slices);
    largest_cause(&slices)
}

/// The kind of wait that most of the windows' time is charged to, if there is one.
fn dominant_wait(piece: &Piece, windows: &[PathWindow]) -> Option<Cause> {
    let mut by_cause = PerCause::default();
    for &(node, time) in windows {
        walk::within_piece(piece, node, time, |segment| segment.add_to(&mut by_cause));
    }
    let whole: Ns = windows.iter().map(|(_, time)| time.duration()).sum();
    let &(cause, time) = largest_causes(by_cause).first()?;
    (cause.rule().holds.is_some() && Ratio::HALF.is_exceeded(time, whole)).then_some(cause)
}

fn largest_cause(slices: &GapSlices) -> Option<Cause> {
    let mut totals = PerCause::<Ns>::default();
    slices.iter().for_each(|(time, cause, _)| totals[*cause as usize] += time.duration());
    largest_causes(totals).first().map(|&(cause, _)| cause)
}

/// Latest first. `None` for a gap that is short enough to be followed in full.
fn sample(
    piece: &Piece,
    shortcuts: &Shortcuts,
    next: NodeId,
    gap: Interval,
) -> Option<Vec<PathWindow>> {
    let (trace, graph) = (piece.case.trace, &piece.case.graph);
    let records_before = |time| {
        trace.ops.partition_point(|op| op.start < time)
            + trace.calls.partition_point(|call| call.start < time)
    };
    let records = (records_before(gap.end) - records_before(gap.start)) as Ns;
    let length = gap.duration() / records.max(1) * RECORDS_IN_SAMPLE;
    if records <= SAMPLES * RECORDS_IN_SAMPLE || length == 0 || graph.binding(next).is_none() {
        return None;
    }
    let window = |index| {
        let end = gap.end - gap.duration() / SAMPLES * index;
        (shortcuts.reaching(graph, next, end), Interval::new(end - length, end))
    };
    Some((0..SAMPLES).map(window).collect())
}

fn cause_of_samples(piece: &Piece, samples: &[PathWindow], gap: Interval) -> Cause {
    let cause = dominant_wait(piece, samples).or_else(|| {
        let mut slices = Vec::new();
        samples.iter().for_each(|&(node, time)| idle::divide_path(piece, node, time, &mut slices));
        largest_cause(&slices)
    });
    let mut cause = cause.unwrap_or(Cause::Unexplained);
    if cause == Cause::Unexplained {
        // Behind one long wait, samples show only the work that is waited for. The latest one
        // meets the wait itself.
        let (node, time) = samples[0];
        walk::within_piece(piece, node, time, |segment| {
            if let Some(loss) = segment.enters.map(|wait| wait.saved.loss)
                && Ratio::HALF
                    .is_exceeded(loss.interval.intersection(gap).duration(), gap.duration())
            {
                cause = loss.cause;
            }
        });
    }
    cause
}
