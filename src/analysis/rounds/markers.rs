//! What in the order of operations might happen once a step, and where it happens.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::Marker::*;
use super::candidate::MIN_ROUNDS;
use super::sequence::{Sequence, Wait};
use crate::trace::{StreamId, WorkId};

/// Markers that are equally frequent mostly mark the same loop, so a few of them are enough.
const PER_COUNT: usize = 4;
/// Bounds the work on a trace with thousands of shapes.
const MAX_MARKERS: usize = 400;

/// From the plainest to the most particular.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Marker {
    Symbol(u32),
    /// A symbol after another of its thread.
    Pair(u32, u32),
    AfterWait(Wait, u32),
    Shape(WorkId),
    InStream(StreamId, u32),
}

/// For each marker that is worth trying, the positions at which it occurs.
pub fn find(sequence: &Sequence) -> Vec<Vec<usize>> {
    // Grouped first by all that decides its markers, a submission costs one look-up.
    let (mut groups, mut previous_in) =
        (FxHashMap::<_, Vec<usize>>::default(), FxHashMap::default());
    for (position, item) in sequence.items.iter().enumerate() {
        let op = &sequence.trace.ops[item.op];
        let previous = previous_in.insert(item.thread, item.symbol).unwrap_or(u32::MAX);
        groups
            .entry((item.symbol, previous, item.wait, op.work, op.stream))
            .or_default()
            .push(position);
    }
    let mut by_marker = FxHashMap::<Marker, Vec<&[usize]>>::default();
    for (&(symbol, previous, wait, work, stream), positions) in &groups {
        let always =
            [Symbol(symbol), Pair(previous, symbol), Shape(work), InStream(stream, symbol)];
        for marker in
            always.into_iter().chain((wait != Wait::None).then_some(AfterWait(wait, symbol)))
        {
            by_marker.entry(marker).or_default().push(positions);
        }
    }
    let tallies = by_marker.iter().filter_map(|(&marker, groups)| {
        let count = Some(groups.iter().map(|it| it.len()).sum()).filter(|&it| it >= MIN_ROUNDS)?;
        let first = groups.iter().map(|it| it[0]).min()?;
        Some((
            Tally { count, first, last: groups.iter().map(|it| it[it.len() - 1]).max()? },
            marker,
        ))
    });
    let mut found =
        Vec::from_iter(choose(tallies.collect()).iter().map(|it| by_marker[it].concat()));
    found.par_iter_mut().for_each(|positions| positions.sort());
    found
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tally {
    count: usize,
    first: usize,
    last: usize,
}

fn choose(mut all: Vec<(Tally, Marker)>) -> Vec<Marker> {
    all.sort();
    all.dedup_by_key(|&mut (tally, _)| tally);
    let mut chosen = Vec::new();
    for peers in all.chunk_by_mut(|a, b| a.0.count == b.0.count) {
        peers.sort_by_key(|&(it, marker)| {
            (Reverse((it.last - it.first).ilog2()), !matches!(marker, Symbol(_)), it.first)
        });
        let tried = peers.iter().take(PER_COUNT).enumerate();
        chosen.extend(tried.map(|(rank, it)| (rank, Reverse(peers.len()), it.1)));
    }
    // A count that many markers share is more likely that of a loop.
    chosen.sort();
    chosen.into_iter().take(MAX_MARKERS).map(|(_, _, marker)| marker).collect()
}
