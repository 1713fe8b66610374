//! The steps of the program's loop, from the strongest evidence that there is.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::annotated::{Marked, annotated_steps, annotation_of, held_by, starts};
use super::annotations::{self, Series};
use super::candidate::{Loop, RoundCuts, extent};
use super::choice::Loops;
use super::counting::MIN_ROUNDS;
use super::lines::Lines;
use super::nest::{self, Level, as_line, divide_alike, flagged, site_of};
use super::sequence::{Boundary, Sequence};
use super::steady;
use crate::analysis::libraries::names::names_step;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Frame, Interval, Ns, Scope, Trace};

/// Two estimates of one loop's time differ by less than this factor.
const CLEARLY: f64 = 1.25;
/// Beside one operation that is this many times as long as all its rounds, a loop is no steady
/// state.
const DWARFED: Ns = 50;
/// Where records are missing for this share of the time, whole steps may be missing.
const TOO_BLIND: Ratio = Ratio::percent(25);
/// PyTorch's profiler puts this around each optimizer's update.
const OPTIMIZER_RANGE: &str = "Optimizer.step#";

/// The steady state of the loop that takes most time. What comes before it is start-up.
#[derive(Clone, Debug)]
pub struct Steps {
    /// In order, one more than there are steps.
    pub bounds: Vec<Boundary>,
    pub source: Source,
    /// The loop's first line, where stacks show it.
    pub site: Option<Frame>,
    /// The annotation that marks the same steps, if one does.
    pub annotation: Option<String>,
    /// The loops around it and inside it.
    pub nest: Vec<OtherLoop>,
    /// Each has an optimizer's update.
    pub trains: bool,
    /// How many there would be without `--step`. What is judged by a count goes by this one, so
    /// that the flag changes the unit alone.
    pub unflagged_count: usize,
}

#[derive(Clone, Debug)]
pub struct OtherLoop {
    pub line: Frame,
    /// When each of its rounds in the steady state ends.
    pub ends: Vec<Ns>,
}

/// What shows where the steps begin, from the strongest evidence to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// `--step` names them.
    Flag,
    /// The program marks them with a range.
    Annotation,
    /// The lines of one function come round once in each.
    Stacks,
    /// The order of the GPU's operations repeats.
    Records,
}

impl Steps {
    /// A window of `--from` and `--to` has the whole steps of the loop that it lies in. By itself
    /// it may be too short to show that loop, and its layers would pass for steps.
    pub(super) fn find(trace: &Trace, scope: &Scope) -> Option<Self> {
        let window = scope.span.hull();
        let around = surroundings(trace, scope).and_then(|wider| Self::in_scope(trace, &wider));
        let Some(around) = around else { return Self::in_scope(trace, scope) };
        let is_in_loop = |time: Interval| {
            Ratio::HALF.is_exceeded(around.hull().intersection(time).duration(), time.duration())
        };
        // Outside that loop, the window may hold another.
        let own = if is_in_loop(window) { None } else { Self::in_scope(trace, scope) };
        own.filter(|own| !is_in_loop(own.hull()))
            .or_else(|| around.within(window, fewest_steps(scope)))
    }

    fn within(mut self, window: Interval, fewest: usize) -> Option<Self> {
        let all = self.count();
        self.bounds.retain(|bound| (window.start..=window.end).contains(&bound.time));
        if self.bounds.len() <= fewest {
            return None;
        }
        let hull = self.hull();
        self.unflagged_count = self.unflagged_count * self.count() / all;
        for other in &mut self.nest {
            other.ends.retain(|&end| hull.start < end && end <= hull.end);
        }
        self.nest.retain(|other| other.ends.len() > 1);
        Some(self)
    }

    fn in_scope(trace: &Trace, scope: &Scope) -> Option<Self> {
        let ranges = annotations::all(trace, scope);
        let of_process = |all: Sequence| {
            let together = in_sequence(&all, scope, &ranges);
            if together
                .as_ref()
                .is_some_and(|(steps, _)| steps.trains || steps.source == Source::Flag)
            {
                return together;
            }
            // Threads that each run the loop shuffle its order, which only one of them shows.
            let alone = all.busiest_thread().and_then(|own| in_sequence(&own, scope, &ranges));
            match (together, alone) {
                (Some(all), Some(alone)) if alone.1 > CLEARLY * all.1 => Some(alone),
                (together, alone) => together.or(alone),
            }
        };
        let loops = Sequence::all(trace, scope).into_iter().filter_map(of_process);
        let (steps, _) = loops.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let longest = scope.ops(trace).map(|(_, op)| op.duration()).max().unwrap_or(0);
        let blind_ns = scope.within(steps.hull()).blind_ns(trace);
        let is_flagged = steps.source == Source::Flag;
        let steps = match TOO_BLIND.is_reached(blind_ns, scope.clip(steps.hull())) {
            true => steps.longest_seen(trace).or(Some(steps).filter(|_| is_flagged))?,
            false => steps,
        };
        (is_flagged || DWARFED * steps.hull().duration() > longest).then_some(steps)
    }

    /// The most steps in a row that lack no record, if they are enough for a loop.
    fn longest_seen(&self, trace: &Trace) -> Option<Self> {
        let steps = Vec::from_iter(self.iter());
        let seen = steps.split(|&step| trace.is_blind_during(step)).max_by_key(|run| run.len())?;
        self.clone().within(seen.first()?.hull(*seen.last()?), MIN_ROUNDS)
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Interval> + '_ {
        self.bounds.windows(2).map(|pair| Interval::new(pair[0].time, pair[1].time))
    }

    pub fn hull(&self) -> Interval {
        Interval::new(self.bounds[0].time, self.bounds[self.count()].time)
    }

    /// Each step's time, without what lies between the intervals of a scope.
    pub fn durations(&self, scope: &Scope) -> Vec<Ns> {
        self.iter().map(|step| scope.clip(step)).collect()
    }
}

/// The scope with some more time on either side, if `--from` or `--to` narrowed it.
fn surroundings(trace: &Trace, scope: &Scope) -> Option<Scope> {
    /// Enough for several of the longest steps, and few enough that a window stays quick.
    const OPERATIONS_AROUND: usize = 100_000;
    if scope.filter.from.is_none() && scope.filter.to.is_none() {
        return None;
    }
    let (whole, window) = (scope.at_any_time(trace), scope.span.hull());
    let position = |time: Ns| trace.ops.partition_point(|op| op.start < time);
    let start_at = |position: usize| trace.ops.get(position).map(|op| op.start);
    let first = position(window.start).checked_sub(OPERATIONS_AROUND).and_then(start_at);
    let last = start_at(position(window.end) + OPERATIONS_AROUND);
    let hull = whole.span.hull();
    Some(whole.within(Interval::new(first.unwrap_or(hull.start), last.unwrap_or(hull.end))))
}

/// A single step is believed only of `--step`.
fn fewest_steps(scope: &Scope) -> usize {
    if scope.filter.step.is_some() { 1 } else { 2 }
}

/// The steps, and the time that their loop accounts for.
fn in_sequence(
    sequence: &Sequence,
    scope: &Scope,
    ranges: &BTreeMap<String, Series>,
) -> Option<(Steps, f64)> {
    let marked = ranges.iter().map(|(name, series)| (name, held_by(sequence, series)));
    let (optimizers, marked): (Vec<Marked>, Vec<Marked>) =
        marked.partition(|(name, _)| name.starts_with(OPTIMIZER_RANGE));
    let mut updates = Vec::from_iter(optimizers.into_iter().flat_map(|(_, held)| held).flatten());
    updates.sort_unstable();
    let lines = &Lines::new(sequence);
    let loops = &Loops::new(sequence, lines, marked.iter().map(|(_, held)| starts(held)), &updates);

    let (own, source) = unflagged(sequence, loops, lines, &marked).unzip();
    let steady = own.as_ref().map(|cuts| steady::steps(sequence, cuts));
    let mut nest = steady.map_or(Vec::new(), |cuts| nest::levels(sequence, loops, lines, cuts));
    let (cuts, source) = match &scope.filter.step {
        Some(name) => {
            let flagged = flagged(sequence, scope, loops, lines, &nest, name)?;
            (divide_alike(sequence, flagged, own.as_ref().zip(steady)), Source::Flag)
        }
        None => (steady?.to_vec(), source?),
    };
    let named = nest.iter().position(|level| level.cuts == cuts).map(|at| nest.remove(at).line);
    let bounds = boundaries(sequence, scope, &cuts)?;
    let chosen = Loop::new(sequence, cuts.clone());
    let is_in_stacks = source == Source::Records && lines.loop_of(&cuts).is_some();
    let other_loop = |level: &Level| OtherLoop {
        line: level.line,
        ends: level.cuts[1..].iter().map(|&cut| sequence.boundary(cut).time).collect(),
    };
    let steps = Steps {
        unflagged_count: steady.map_or(bounds.len(), <[_]>::len).saturating_sub(1),
        bounds,
        source: if is_in_stacks { Source::Stacks } else { source },
        site: named.or_else(|| site_of(sequence, lines, &cuts)),
        annotation: annotation_of(&cuts, &marked).cloned(),
        nest: nest.iter().map(other_loop).collect(),
        trains: chosen.as_ref().is_some_and(|chosen| loops.optimizes(chosen)),
    };
    Some((steps, chosen.map_or(0.0, |chosen| chosen.weight)))
}

/// The rounds of an annotation that says "step", or else of the main loop.
fn unflagged(
    sequence: &Sequence,
    loops: &Loops,
    lines: &Lines,
    marked: &[Marked],
) -> Option<(RoundCuts, Source)> {
    let annotated = marked.iter().filter(|(name, _)| names_step(name)).map(|(_, held)| held);
    // A profile of one annotated step has loops too, over layers or parameters.
    let is_part_of_step = |guess: &Loop| {
        let (marks, time) = (extent(&guess.marks), sequence.time(guess.extent(sequence)));
        annotated.clone().flatten().any(|step| {
            step.start <= marks.start
                && marks.end < step.end
                && !Ratio::HALF.is_reached(time, sequence.time(step.clone()))
        })
    };
    let guess = loops.main().filter(|guess| !is_part_of_step(guess));
    let believed = annotated.filter_map(|held| annotated_steps(sequence, loops, guess, held));
    match believed.min_by_key(Vec::len) {
        Some(cuts) => Some((cuts, Source::Annotation)),
        None => {
            let (guess, cuts) = guess.map(|guess| (guess, guess.cuts(sequence)))?;
            let is_loop = || {
                // Every product is the same symbol, so one of them in each round is no pattern yet.
                let has_pattern = guess.body.size > 1 || guess.length == 1;
                loops.optimizes(guess)
                    || lines.loop_of(&cuts).is_some()
                    || has_pattern && !steady::keeps_changing(sequence, &cuts)
            };
            (cuts.len() > MIN_ROUNDS && is_loop()).then_some((cuts, Source::Records))
        }
    }
}

/// Rounds in several streams may end in any order. A step ends when one more of them has.
fn boundaries(sequence: &Sequence, scope: &Scope, cuts: &[usize]) -> Option<Vec<Boundary>> {
    let (first, hull) = (sequence.boundary(*cuts.first()?), scope.span.hull());
    let ends = cuts.windows(2).filter_map(|step| {
        let ops = sequence.items[step[0]..step[1]]
            .iter()
            .map(|item| (sequence.trace.ops[item.op].end, item.op));
        let (time, op) = ops.max()?;
        Some(if time < first.time { first } else { Boundary { time, op: Some(op) } })
    });
    let within =
        |bound: Boundary| Boundary { time: bound.time.clamp(hull.start, hull.end), ..bound };
    let mut bounds = Vec::from_iter([first].into_iter().chain(ends).map(within));
    bounds.sort_by_key(|bound| bound.time);
    (bounds.len() > fewest_steps(scope) && bounds[0].time < bounds[bounds.len() - 1].time)
        .then_some(bounds)
}

pub fn require_repeating(trace: &Trace, scope: &Scope, name: &str) -> Result<()> {
    match as_line(name) {
        _ if Steps::find(trace, scope).is_some() => Ok(()),
        _ if Steps::find(trace, &scope.at_any_time(trace)).is_some() => {
            bail!("--from and --to leave no whole step of {name}")
        }
        None => {
            let sequences = Sequence::all(trace, scope);
            let marks_steps =
                |series: &Series| sequences.iter().any(|own| held_by(own, series).len() > 1);
            let mut refusal = annotations::does_not_repeat(trace, scope, name, marks_steps);
            if !trace.stacks.is_empty() {
                refusal += "; --step takes FILE:LINE too";
            }
            bail!(refusal)
        }
        Some(_) if trace.stacks.is_empty() => {
            bail!("the trace has no stacks, so --step needs a range's name and not {name}")
        }
        Some(_) => {
            bail!(
                "the stacks do not show each round of {name}; `cuwhy report` names the loops that it sees"
            )
        }
    }
}
