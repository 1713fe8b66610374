//! What in the order of operations might happen once a step, and where it happens.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::Marker::*;
use super::counting::MIN_ROUNDS;
use super::sequence::{HostWait, Sequence};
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
    AfterWait(HostWait, u32),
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
        let mut add = |marker| by_marker.entry(marker).or_default().push(positions);
        [Symbol(symbol), Pair(previous, symbol), Shape(work), InStream(stream, symbol)]
            .into_iter()
            .for_each(&mut add);
        if wait != HostWait::None {
            add(AfterWait(wait, symbol));
        }
    }
    let counted = by_marker.iter().filter_map(|(&marker, groups)| {
        let count = groups.iter().map(|group| group.len()).sum();
        let first = groups.iter().map(|group| group[0]).min()?;
        let last = groups.iter().map(|group| group[group.len() - 1]).max()?;
        (count >= MIN_ROUNDS).then_some((Occurrences { count, first, last }, marker))
    });
    let mut found =
        Vec::from_iter(choose(counted.collect()).iter().map(|marker| by_marker[marker].concat()));
    found.par_iter_mut().for_each(|positions| positions.sort());
    found
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Occurrences {
    count: usize,
    first: usize,
    last: usize,
}

fn choose(mut all: Vec<(Occurrences, Marker)>) -> Vec<Marker> {
    all.sort();
    all.dedup_by_key(|&mut (occurrences, _)| occurrences);
    let mut chosen = Vec::new();
    for peers in all.chunk_by_mut(|a, b| a.0.count == b.0.count) {
        peers.sort_by_key(|&(seen, marker)| {
            (Reverse((seen.last - seen.first).ilog2()), !matches!(marker, Symbol(_)), seen.first)
        });
        let tried = peers.iter().take(PER_COUNT).enumerate();
        chosen.extend(tried.map(|(rank, &(_, marker))| (rank, Reverse(peers.len()), marker)));
    }
    // A count that many markers share is more likely that of a loop.
    chosen.sort();
    chosen.into_iter().take(MAX_MARKERS).map(|(_, _, marker)| marker).collect()
}
