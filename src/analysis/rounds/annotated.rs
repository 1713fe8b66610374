//! Annotations as a loop's rounds.

use std::ops::Range;

use super::annotations::Series;
use super::candidate::{Loop, RoundCuts, extent};
use super::choice::Loops;
use super::counting::{NEARLY_ALL, count_within};
use super::sequence::Sequence;
use crate::analysis::libraries::names::names_step;
use crate::plumbing::quantile::median;
use crate::plumbing::ratio::Ratio;

/// An annotation's name, and the submissions that each of its ranges holds.
pub type Marked<'a> = (&'a String, Vec<Range<usize>>);

/// What was submitted during each range of the thread that has most of them, by any thread.
pub fn held_by(sequence: &Sequence, series: &Series) -> Vec<Range<usize>> {
    let own = series.chunk_by(|a, b| a.0 == b.0);
    let own = own.filter(|ranges| sequence.trace.threads[ranges[0].0].process == sequence.process);
    let ranges = own.max_by_key(|ranges| ranges.len()).unwrap_or_default().iter();
    let held =
        ranges.map(|(_, time)| sequence.position_at(time.start)..sequence.position_at(time.end));
    held.filter(|positions| !positions.is_empty()).collect()
}

pub fn starts(held: &[Range<usize>]) -> Vec<usize> {
    held.iter().map(|range| range.start).collect()
}

/// Each step runs to the start of the next. The last ends with its range, or as far after it as the
/// others do.
pub fn cuts_of(sequence: &Sequence, held: &[Range<usize>]) -> Option<RoundCuts> {
    let between = median(held.windows(2).map(|pair| pair[1].start - pair[0].end))?;
    let end = (held[held.len() - 1].end + between).min(sequence.items.len());
    Some([starts(held), vec![end]].concat())
}

/// Ranges that say "step" are believed, unless they leave most of the work out or are
/// micro-batches.
pub fn annotated_steps(
    sequence: &Sequence,
    loops: &Loops,
    guess: Option<&Loop>,
    held: &[Range<usize>],
) -> Option<RoundCuts> {
    let cuts = cuts_of(sequence, held)?;
    let is_micro_batch = |guess: &Loop| {
        let own = Loop::new(sequence, cuts.clone());
        loops.optimizes(guess) && own.is_some_and(|own| !loops.optimizes(&own))
    };
    let is_minor =
        |guess: &Loop| !Ratio::HALF.is_reached(sequence.time(extent(&cuts)), guess.weight as i64);
    let is_believed = holds_most(held, &cuts)
        && !guess.is_some_and(|guess| is_minor(guess) || is_micro_batch(guess));
    is_believed.then_some(cuts)
}

/// The annotation that begins once in nearly every round, and holds most of their work.
pub fn annotation_of<'a>(cuts: &[usize], marked: &[Marked<'a>]) -> Option<&'a String> {
    let marks_each = |(_, held): &&Marked| {
        let starts = starts(held);
        let once = cuts.windows(2).filter(|step| count_within(&starts, &extent(step)) == 1);
        NEARLY_ALL.is_reached(once.count(), cuts.len() - 1) && holds_most(held, cuts)
    };
    let fitting = marked.iter().filter(marks_each);
    fitting.max_by_key(|(name, held)| (names_step(name), length(held))).map(|&(name, _)| name)
}

fn length(held: &[Range<usize>]) -> usize {
    held.iter().map(Range::len).sum()
}

fn holds_most(held: &[Range<usize>], cuts: &[usize]) -> bool {
    Ratio::HALF.is_exceeded(length(held), extent(cuts).len())
}
