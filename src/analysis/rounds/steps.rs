//! The steps of the program's loop, from the strongest evidence that there is.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail};

use super::annotations::{self, Series};
use super::candidate::{Candidate, MIN_ROUNDS, count_within};
use super::choice::{Loops, repeats};
use super::lines::Lines;
use super::sequence::Sequence;
use super::{Source, steady};
use crate::analysis::libraries::names::names_step;
use crate::plumbing::quantile::median;
use crate::trace::{Frame, Interval, Ns, OpId, Scope, Trace};

/// Two estimates of one loop's time differ by less than this factor.
const CLEARLY: f64 = 1.25;
/// Beside one operation that is this many times as long as all its rounds, a loop is no steady state.
const DWARFED: Ns = 50;
/// So many of the loops that take most time are looked up in the stacks.
const MOST_COMPARED: usize = 24;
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
    /// The lines of the loops around it and inside it, each with its rounds in the steady state.
    pub nest: Vec<(Frame, usize)>,
    /// Each has an optimizer's update.
    pub trains: bool,
    /// How many there would be without `--step`. What is judged by a count goes by this one, so
    /// that the flag changes the unit alone.
    pub unflagged_count: usize,
}

/// The moment at which the GPU had finished the work of so many steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Boundary {
    pub time: Ns,
    /// The operation that ended then; `None` where no work precedes the first step.
    pub op: Option<OpId>,
}

impl Steps {
    pub(super) fn find(trace: &Trace, scope: &Scope) -> Option<Self> {
        let ranges = annotations::all(trace, scope);
        let of_process = |all: Sequence| {
            let together = in_sequence(&all, scope, &ranges);
            if together.as_ref().is_some_and(|(it, _)| it.trains || it.source == Source::Flag) {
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
        // Steps may be missing where records are.
        let is_seen = 4 * scope.within(steps.hull()).blind_ns(trace) < scope.clip(steps.hull());
        let is_steady = is_seen && DWARFED * steps.hull().duration() > longest;
        (is_steady || steps.source == Source::Flag).then_some(steps)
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

    /// Each step's time, without what lies between the stretches of a scope.
    pub fn durations(&self, scope: &Scope) -> Vec<Ns> {
        self.iter().map(|step| scope.clip(step)).collect()
    }
}

/// The position in a sequence at which each round begins, and the one after the last round.
type Cuts = Vec<usize>;

fn extent(cuts: &[usize]) -> Range<usize> {
    cuts[0]..cuts[cuts.len() - 1]
}

/// An annotation's name, and the submissions that each of its ranges holds.
type Marked<'a> = (&'a String, Vec<Range<usize>>);

/// The steps, and the time that their loop accounts for.
fn in_sequence(
    sequence: &Sequence,
    scope: &Scope,
    ranges: &BTreeMap<String, Series>,
) -> Option<(Steps, f64)> {
    let marked = ranges.iter().map(|(name, series)| (name, held_by(sequence, series)));
    let (optimizers, marked): (Vec<Marked>, Vec<Marked>) =
        marked.partition(|it| it.0.starts_with(OPTIMIZER_RANGE));
    let mut updates = Vec::from_iter(optimizers.into_iter().flat_map(|it| it.1).flatten());
    updates.sort_unstable();
    let lines = &Lines::new(sequence);
    let loops = &Loops::new(sequence, lines, marked.iter().map(|it| starts(&it.1)), &updates);

    let (own, source) = unflagged(sequence, loops, &marked).unzip();
    let steady = own.as_ref().map(|it| steady::steps(sequence, it));
    let mut nest = steady.map_or(Vec::new(), |cuts| nest(sequence, loops, lines, cuts));
    let (cuts, source) = match &scope.filter.step {
        Some(name) => {
            let flagged = flagged(sequence, scope, loops, lines, &nest, name)?;
            (divide_alike(sequence, flagged, own.as_ref().zip(steady)), Source::Flag)
        }
        None => (steady?.to_vec(), source?),
    };
    let named = nest.iter().position(|it| it.1 == cuts).map(|at| nest.remove(at).0);
    let bounds = boundaries(sequence, scope, &cuts)?;
    let chosen = Candidate::new(sequence, cuts.clone());
    let is_in_stacks = source == Source::Records && lines.loop_of(&cuts).is_some();
    let steps = Steps {
        unflagged_count: steady.map_or(bounds.len(), <[_]>::len).saturating_sub(1),
        bounds,
        source: if is_in_stacks { Source::Stacks } else { source },
        site: named.or_else(|| site_of(sequence, lines, &cuts)),
        annotation: annotation_of(&cuts, &marked).cloned(),
        nest: nest.iter().map(|(frame, cuts)| (*frame, cuts.len() - 1)).collect(),
        trains: chosen.as_ref().is_some_and(|it| loops.optimizes(it)),
    };
    Some((steps, chosen.map_or(0.0, |it| it.weight)))
}

/// The rounds of an annotation that says "step", or else of the main loop.
fn unflagged(sequence: &Sequence, loops: &Loops, marked: &[Marked]) -> Option<(Cuts, Source)> {
    let annotated = marked.iter().filter(|it| names_step(it.0)).map(|it| &it.1);
    // A profile of one annotated step has loops too, over layers or parameters.
    let is_part_of_step = |it: &Candidate| {
        let (marks, time) = (extent(&it.marks), sequence.time(it.extent(sequence)));
        annotated.clone().flatten().any(|step| {
            step.start <= marks.start
                && marks.end < step.end
                && 2 * time < sequence.time(step.clone())
        })
    };
    let guess = loops.main().filter(|it| !is_part_of_step(it));
    let believed = annotated.filter_map(|held| annotated_steps(sequence, loops, guess, held));
    match believed.min_by_key(Vec::len) {
        Some(cuts) => Some((cuts, Source::Annotation)),
        None => Some((guess?.cuts(sequence), Source::Records)).filter(|it| it.0.len() > MIN_ROUNDS),
    }
}

/// The annotation that begins once in nearly every round, and holds most of their work.
fn annotation_of<'a>(cuts: &[usize], marked: &[Marked<'a>]) -> Option<&'a String> {
    let marks_each = |(_, held): &&Marked| {
        let starts = starts(held);
        let once = cuts.windows(2).filter(|step| count_within(&starts, &extent(step)) == 1);
        10 * once.count() >= 9 * (cuts.len() - 1) && 2 * length(held) > extent(cuts).len()
    };
    let fitting = marked.iter().filter(marks_each);
    fitting.max_by_key(|(name, held)| (names_step(name), length(held))).map(|it| it.0)
}

/// The loop's first line; or where no line comes round, the one that makes most of the calls.
fn site_of(sequence: &Sequence, lines: &Lines, cuts: &[usize]) -> Option<Frame> {
    let around = || lines.around(sequence.stacks(extent(cuts)));
    lines.loop_of(cuts).map(|line| lines.outside_model(line)).or_else(around)
}

/// What was submitted during each range of the thread that has most of them, by any thread.
fn held_by(sequence: &Sequence, series: &Series) -> Vec<Range<usize>> {
    let own = series.chunk_by(|a, b| a.0 == b.0);
    let own = own.filter(|it| sequence.trace.threads[it[0].0].process == sequence.process);
    let ranges = own.max_by_key(|it| it.len()).unwrap_or_default().iter();
    let held =
        ranges.map(|(_, time)| sequence.position_at(time.start)..sequence.position_at(time.end));
    held.filter(|positions| !positions.is_empty()).collect()
}

fn starts(held: &[Range<usize>]) -> Vec<usize> {
    held.iter().map(|it| it.start).collect()
}

fn length(held: &[Range<usize>]) -> usize {
    held.iter().map(Range::len).sum()
}

/// Each step runs to the start of the next. The last ends with its range, or as far after it as the
/// others do.
fn cuts_of(sequence: &Sequence, held: &[Range<usize>]) -> Option<Cuts> {
    let between = median(held.windows(2).map(|it| it[1].start - it[0].end))?;
    let end = (held[held.len() - 1].end + between).min(sequence.items.len());
    Some([starts(held), vec![end]].concat())
}

/// Ranges that say "step" are believed, unless they leave most of the work out or are micro-batches.
fn annotated_steps(
    sequence: &Sequence,
    loops: &Loops,
    guess: Option<&Candidate>,
    held: &[Range<usize>],
) -> Option<Cuts> {
    let cuts = cuts_of(sequence, held)?;
    let is_micro_batch = |guess: &Candidate| {
        let own = Candidate::new(sequence, cuts.clone());
        loops.optimizes(guess) && own.is_some_and(|own| !loops.optimizes(&own))
    };
    let is_minor = |guess: &Candidate| 2.0 * (sequence.time(extent(&cuts)) as f64) < guess.weight;
    let is_believed = 2 * length(held) > extent(&cuts).len()
        && !guess.is_some_and(|it| is_minor(it) || is_micro_batch(it));
    is_believed.then_some(cuts)
}

/// `train.py:70`.
pub fn as_line(name: &str) -> Option<(&str, u32)> {
    let (file, number) = name.rsplit_once(':').filter(|(file, _)| !file.is_empty())?;
    Some((file, number.parse().ok()?))
}

/// The rounds that `--step` names: a range's, or else a line's.
fn flagged(
    sequence: &Sequence,
    scope: &Scope,
    loops: &Loops,
    lines: &Lines,
    nest: &[(Frame, Cuts)],
    name: &str,
) -> Option<Cuts> {
    let held = held_by(sequence, &annotations::named(sequence.trace, scope, name));
    if held.len() > 1 {
        return cuts_of(sequence, &held);
    }
    let (file, number) = as_line(name)?;
    let (frame, entries) = lines.entries_at(sequence.trace, file, number)?;
    let is_there = |it: Frame| (it.file, it.line) == (frame.file, frame.line);
    // Most launches have no stack, so the records know a loop's rounds better than its line does.
    let by_records = loops.all.iter().take(MOST_COMPARED).map(|it| it.cuts(sequence));
    let by_records = by_records.filter(|it| it.len() > MIN_ROUNDS);
    let elsewhere = by_records.filter_map(|cuts| Some((site_of(sequence, lines, &cuts)?, cuts)));
    nest.iter().cloned().chain(elsewhere).find(|it| is_there(it.0)).map(|it| it.1).or_else(|| {
        let cuts = Candidate::new(sequence, entries.clone()).map(|it| it.cuts(sequence));
        let points = Vec::from_iter(entries.iter().map(|&at| at..at));
        cuts.filter(|it| it.len() > entries.len()).or_else(|| cuts_of(sequence, &points))
    })
}

/// Another loop of the same nest divides the same steady state, so that the choice changes the unit
/// and no share. A loop elsewhere has its own. `own` is the unflagged loop, with its steady part.
fn divide_alike(sequence: &Sequence, mut flagged: Cuts, own: Option<(&Cuts, &[usize])>) -> Cuts {
    let is_same_nest = |(own, _): &(&Cuts, _)| {
        let (one, other) = (extent(own), extent(&flagged));
        2 * (one.start.max(other.start)..one.end.min(other.end)).len() > one.len().max(other.len())
    };
    let Some((_, steady @ [_, .., _])) = own.filter(is_same_nest) else {
        flagged.dedup();
        return steady::steps(sequence, &flagged).to_vec();
    };
    divided(steady, &flagged)
}

/// The extent of `steps`, cut into another loop's rounds.
fn divided(steps: &[usize], rounds: &[usize]) -> Cuts {
    let (whole, starts) = (extent(steps), &rounds[..rounds.len().saturating_sub(1)]);
    let from = |position: usize| starts.partition_point(|&it| it < position);
    let mut cuts = Vec::new();
    if count_within(starts, &whole) >= steps.len() - 1 {
        // An inner loop's first round begins with the step, and a lag of under a round is the mark's.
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
        let inside = rounds.windows(2).filter(|it| whole.contains(&it[0].midpoint(it[1])));
        cuts.extend([whole.start].into_iter().chain(inside.skip(1).map(|it| it[0])));
    }
    cuts.push(whole.end);
    cuts
}

/// Rounds in several streams may end in any order. A step ends when one more of them has.
fn boundaries(sequence: &Sequence, scope: &Scope, cuts: &[usize]) -> Option<Vec<Boundary>> {
    let least = if scope.filter.step.is_some() { 1 } else { 2 };
    let (first, hull) = (sequence.boundary(*cuts.first()?), scope.span.hull());
    let ends = cuts.windows(2).filter_map(|step| {
        let ops = sequence.items[step[0]..step[1]]
            .iter()
            .map(|it| (sequence.trace.ops[it.op].end, it.op));
        let (time, op) = ops.max()?;
        Some(if time < first.time { first } else { Boundary { time, op: Some(op) } })
    });
    let within = |it: Boundary| Boundary { time: it.time.clamp(hull.start, hull.end), ..it };
    let mut bounds = Vec::from_iter([first].into_iter().chain(ends).map(within));
    bounds.sort_by_key(|bound| bound.time);
    (bounds.len() > least && bounds[0].time < bounds[bounds.len() - 1].time).then_some(bounds)
}

/// The loop with these cuts and those around it and inside it, each with a line that names it.
fn nest(sequence: &Sequence, loops: &Loops, lines: &Lines, cuts: &[usize]) -> Vec<(Frame, Cuts)> {
    const LEAST_SHARE: f64 = 0.3;
    let Some(own) = &Candidate::new(sequence, cuts.to_vec()) else { return Vec::new() };
    let holds =
        |outer, inner| repeats(outer, inner) > 1 && loops.share(outer, inner) >= LEAST_SHARE;
    let site = site_of(sequence, lines, cuts);
    let mut found = Vec::from_iter(site.map(|site| (site, cuts.to_vec())));
    let others = loops.all.iter().take(MOST_COMPARED);
    for other in others.filter(|it| holds(it, own) || holds(own, it)) {
        let rounds = match holds(own, other) {
            true => {
                divided(cuts, &[other.true_marks(sequence), vec![sequence.items.len()]].concat())
            }
            false => divided(cuts, &other.cuts(sequence)),
        };
        // A few rounds can fit a line by chance. An inner loop may begin with the outer one's line.
        let first = lines.loop_of(&other.marks).map(|it| it.frame);
        let is_inner =
            first == site && found.iter().all(|it| it.1.len() <= cuts.len()) && holds(own, other);
        let line = lines.body_of(&rounds).into_iter().find(|&(line, is_once)| {
            let fits = if is_inner { is_once } else { Some(line.frame) == first };
            fits && line.frame == lines.outside_model(line)
                && found.iter().all(|it| it.0 != line.frame)
        });
        let is_new = found.iter().all(|it| it.1.len().abs_diff(rounds.len()) > 1);
        found.extend(line.filter(|_| is_new).map(|it| (it.0.frame, rounds)));
    }
    found.sort_by_key(|it| it.1.len());
    found
}

pub fn require_repeating(trace: &Trace, scope: &Scope, name: &str) -> Result<()> {
    match as_line(name) {
        _ if Steps::find(trace, scope).is_some() => Ok(()),
        None => Err(annotations::does_not_repeat(trace, scope, name)),
        Some(_) if trace.stacks.is_empty() => {
            bail!("the trace has no stacks, so --step needs a range's name and not {name}")
        }
        Some(_) => {
            bail!("no stack shows {name} coming round; `cuwhy report` names the loops that it sees")
        }
    }
}
