//! The loops around and inside the steps, and the one of them that `--step` names.

use super::annotated::{cuts_of, held_by};
use super::candidate::{Loop, RoundCuts, extent};
use super::choice::{Loops, repeats};
use super::counting::{MIN_ROUNDS, NEARLY_ALL, count_within};
use super::lines::{Line, Lines};
use super::sequence::Sequence;
use super::{annotations, steady};
use crate::plumbing::quantile::median;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Frame, Scope};

/// So many of the loops that take most time are looked up in the stacks.
const MOST_COMPARED: usize = 24;
/// An inner loop with a smaller share of the launches is a detail, and no unit to offer.
const LEAST_SHARE: f64 = 0.3;
/// A line that fewer samples caught may be a heading, seen as its iterator starts and ends.
const FEWEST_SIGHTINGS: usize = 16;

/// One loop of a nest.
#[derive(Clone)]
pub struct Level {
    pub line: Frame,
    pub cuts: RoundCuts,
}

/// The loop with these cuts and those around it and inside it, outermost first.
pub fn levels(sequence: &Sequence, loops: &Loops, lines: &Lines, cuts: &[usize]) -> Vec<Level> {
    let Some(own) = &Loop::new(sequence, cuts.to_vec()) else { return Vec::new() };
    let holds =
        |outer, inner| repeats(outer, inner) > 1 && loops.share(outer, inner) >= LEAST_SHARE;
    let site = site_of(sequence, lines, cuts);
    let mut found = Vec::from_iter(site.map(|line| Level { line, cuts: cuts.to_vec() }));
    let others = loops.all.iter().take(MOST_COMPARED);
    for other in others.filter(|other| holds(other, own) || holds(own, other)) {
        let rounds = if holds(own, other) {
            divided(cuts, &[other.true_marks(sequence), vec![sequence.items.len()]].concat())
        } else {
            divided(cuts, &other.cuts(sequence))
        };
        if found.iter().any(|level| level.cuts.len().abs_diff(rounds.len()) <= 1) {
            continue;
        }
        // A few rounds can fit a line by chance. An inner loop may begin with the outer one's line.
        let first = lines.loop_of(&other.marks).map(|line| line.frame);
        let is_inner = first == site
            && found.iter().all(|level| level.cuts.len() <= cuts.len())
            && holds(own, other);
        let line = lines.body_of(&rounds).into_iter().find(|&(line, is_once)| {
            let fits = if is_inner { is_once } else { Some(line.frame) == first };
            fits && line.frame == lines.outside_model(line)
                && found.iter().all(|level| level.line != line.frame)
        });
        found.extend(line.map(|(line, _)| Level { line: line.frame, cuts: rounds }));
    }
    found.sort_by_key(|level| level.cuts.len());
    found
}

/// The loop's first line; or where no line comes round, the one that makes most of the calls.
pub fn site_of(sequence: &Sequence, lines: &Lines, cuts: &[usize]) -> Option<Frame> {
    let around = || lines.around(sequence.stacks(extent(cuts)));
    lines.loop_of(cuts).map(|line| lines.outside_model(line)).or_else(around)
}

/// `train.py:70`.
pub fn as_line(name: &str) -> Option<(&str, u32)> {
    let (file, number) = name.rsplit_once(':').filter(|(file, _)| !file.is_empty())?;
    Some((file, number.parse().ok()?))
}

/// The rounds that `--step` names: a range's, or else a line's.
pub fn flagged(
    sequence: &Sequence,
    scope: &Scope,
    loops: &Loops,
    lines: &Lines,
    nest: &[Level],
    name: &str,
) -> Option<RoundCuts> {
    let held = held_by(sequence, &annotations::named(sequence.trace, scope, name));
    if held.len() > 1 {
        return cuts_of(sequence, &held);
    }
    let (file, number) = as_line(name)?;
    // Most launches have no stack, so the records know a loop's rounds better than its lines do.
    let by_records = loops.all.iter().take(MOST_COMPARED).map(|other| other.cuts(sequence));
    let by_records = by_records.filter(|cuts| cuts.len() > MIN_ROUNDS);
    let elsewhere =
        by_records.filter_map(|cuts| Some(Level { line: site_of(sequence, lines, &cuts)?, cuts }));
    let levels = Vec::from_iter(nest.iter().cloned().chain(elsewhere));
    // A loop's heading is seldom in a stack, so the next line that comes round stands in for it.
    for line in lines.starting_at(sequence.trace, file, number) {
        if let Some(level) = level_of(lines, &levels, &line) {
            return Some(level.cuts.clone());
        }
        // A body that is one call is never seen to be left, so the lines of its function stand in for it.
        let is_body = |level: &&Level| {
            count_within(&line.entries, &extent(&level.cuts)) < MIN_ROUNDS
                && lines.calls(&line.frame, &level.line)
        };
        if let Some(level) = nest.iter().find(is_body) {
            return Some(level.cuts.clone());
        }
        let fewest = match line.is_complete() {
            true if line.frame.line == Some(number) => MIN_ROUNDS,
            true => 2,
            false => FEWEST_SIGHTINGS,
        };
        if line.entries.len() >= fewest {
            let has_all = line.is_complete() || is_evenly_spaced(&line.entries);
            return if has_all { rounds_of(sequence, &line.entries) } else { None };
        }
    }
    None
}

/// Whether no entries seem to be missing: nearly all submissions lie in rounds of a usual length.
fn is_evenly_spaced(entries: &[usize]) -> bool {
    let lengths = || entries.windows(2).map(|pair| pair[1] - pair[0]);
    let longest = 2 * median(lengths()).unwrap_or(0);
    let in_usual_rounds: usize = lengths().filter(|&length| length <= longest).sum();
    NEARLY_ALL.is_reached(in_usual_rounds, extent(entries).len())
}

/// The loop that is named after the line, or else the first whose body runs it once in a round.
fn level_of<'a>(lines: &Lines, levels: &'a [Level], line: &Line) -> Option<&'a Level> {
    let is_line = |other: &Frame| (other.file, other.line) == (line.frame.file, line.frame.line);
    let runs_once = |level: &&Level| {
        lines.body_of(&level.cuts).iter().any(|(own, is_once)| *is_once && is_line(&own.frame))
    };
    let named = levels.iter().find(|level| is_line(&level.line));
    // A line that was never missed counts its own rounds.
    if named.is_some() || line.is_complete() { named } else { levels.iter().find(runs_once) }
}

/// The rounds that begin at each entry into a line.
fn rounds_of(sequence: &Sequence, entries: &[usize]) -> Option<RoundCuts> {
    let cuts = Loop::new(sequence, entries.to_vec()).map(|found| found.cuts(sequence));
    let points = Vec::from_iter(entries.iter().map(|&at| at..at));
    cuts.filter(|cuts| cuts.len() > entries.len()).or_else(|| cuts_of(sequence, &points))
}

/// Another loop of the same nest divides the same steady state, so that the choice changes the unit
/// and no share. A loop elsewhere has its own. `own` is the unflagged loop, with its steady part.
pub fn divide_alike(
    sequence: &Sequence,
    mut flagged: RoundCuts,
    own: Option<(&RoundCuts, &[usize])>,
) -> RoundCuts {
    let is_same_nest = |(own, _): &(&RoundCuts, _)| {
        let (one, other) = (extent(own), extent(&flagged));
        let shared = one.start.max(other.start)..one.end.min(other.end);
        Ratio::HALF.is_exceeded(shared.len(), one.len().max(other.len()))
    };
    let Some((_, steady @ [_, .., _])) = own.filter(is_same_nest) else {
        flagged.dedup();
        return steady::steps(sequence, &flagged).to_vec();
    };
    divided(steady, &flagged)
}

/// The extent of `steps`, cut into another loop's rounds.
fn divided(steps: &[usize], rounds: &[usize]) -> RoundCuts {
    let (whole, starts) = (extent(steps), &rounds[..rounds.len().saturating_sub(1)]);
    let from = |position: usize| starts.partition_point(|&start| start < position);
    let mut cuts = Vec::new();
    if count_within(starts, &whole) >= steps.len() - 1 {
        // An inner loop's first round begins with the step. If its mark comes less than a round
        // later, the other marks are taken to be that late too.
        for step in steps.windows(2) {
            let inside = &starts[from(step[0])..from(step[1])];
            cuts.push(step[0]);
            if let [first, second, ..] = *inside {
                let lag = Some(first - step[0]).filter(|&lag| lag < second - first).unwrap_or(0);
                cuts.extend(inside[1..].iter().map(|mark| mark - lag));
            }
        }
    } else {
        // What is left of an outer round at either end counts as one if it is over half.
        let inside = rounds.windows(2).filter(|round| whole.contains(&round[0].midpoint(round[1])));
        cuts.extend([whole.start].into_iter().chain(inside.skip(1).map(|round| round[0])));
    }
    cuts.push(whole.end);
    cuts
}
