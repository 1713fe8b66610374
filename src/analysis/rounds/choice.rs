//! Which of the loops in a sequence is the program's, and at which level of a nest.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::candidate::{Loop, MANY_KINDS, MANY_ROUNDS, kernel_kinds};
use super::counting::{MIN_ROUNDS, NEARLY_ALL, count_within};
use super::lines::Lines;
use super::markers;
use super::sequence::{HostWait, OpKind, Sequence};
use crate::analysis::libraries::names::{KernelName, Meaning};
use crate::analysis::libraries::signs::Sign;
use crate::plumbing::quantile::{median, quantile};
use crate::plumbing::ratio::Ratio;
use crate::trace::{Id, Work};

/// How much less the time of a loop counts if it looks like set-up.
const SET_UP_DISCOUNT: f64 = 0.05;
/// An outer loop accounts for all that its inner one does, but for sampling and uneven rounds.
const NEARLY: f64 = 0.6;
/// Steps take at least this share of the longest loop's time, as training does beside its
/// evaluations or rollouts.
const LEAST_SHARE: f64 = 0.2;
/// An inner loop can take the place of an outer one only if it has this share of its launches.
const MOST_LAUNCHES: f64 = 0.7;
/// With fewer rounds in each outer one, they are the passes of one step: two optimizers, or the
/// turns of a few streams or buffers.
const LEAST_REPEATS: usize = 5;
/// Two alike parts make a block of a model, as in a ResNet or a transformer, and not yet a model.
const FEWEST_LAYERS: usize = 3;
/// Few models are deeper.
const MOST_LAYERS: usize = 128;
/// A network narrows if its slower layers take this many times as long as its quicker ones.
const NARROWING: i64 = 2;
/// The program's loop has at least this share of all kernels' time, or of their launches.
const MAIN_WORK: f64 = 0.25;
/// A few rounds with more than this share of other work between them are no loop, but a function
/// that is called here and there.
const MOST_BETWEEN: f64 = 0.5;

pub struct Loops<'a> {
    sequence: &'a Sequence<'a>,
    lines: &'a Lines,
    /// The positions of an optimizer's kernels.
    updates: Vec<usize>,
    /// The one that takes most time first.
    pub all: Vec<Loop>,
}

impl<'a> Loops<'a> {
    /// `ranges` are where each annotation begins, and `optimizing` what PyTorch's optimizer marks.
    pub fn new(
        sequence: &'a Sequence,
        lines: &'a Lines,
        ranges: impl Iterator<Item = Vec<usize>>,
        optimizing: &[usize],
    ) -> Self {
        const MOST_LINES: usize = 100;
        let of_lines =
            lines.complete().into_iter().take(MOST_LINES).map(|line| line.entries.clone());
        let marks = Vec::from_iter(of_lines.chain(ranges).chain(markers::find(sequence)));
        let mut all: Vec<_> =
            marks.into_par_iter().filter_map(|marks| Loop::new(sequence, marks)).collect();
        all.retain(|candidate| candidate.marks.len() >= MIN_ROUNDS);
        // Of the marks of one loop, those that miss fewest rounds and have fewest strays.
        all.sort_by_cached_key(|Loop { marks, body, length, .. }| {
            let full = marks.windows(2).filter(|pair| pair[1] - pair[0] >= body.size).count();
            (*length, body.counts.clone(), Reverse(full), marks.len())
        });
        all.dedup_by(|other, kept| other.length == kept.length && other.body == kept.body);
        let updates = updates(sequence, lines, optimizing);
        // An optimizer's loop over parameters, or a compiler's or tuner's, is not the program's.
        let is_update = |round: &Range<usize>| {
            NEARLY_ALL.is_reached(count_within(&updates, round), round.len())
        };
        let is_routine = |round: &Range<usize>| {
            let stacks = || sequence.stacks(round.clone());
            let in_routine = stacks().filter(|&stack| lines.is_routine(stack)).count();
            Ratio::HALF.is_exceeded(in_routine, stacks().count())
        };
        all.retain(|candidate| !candidate.mostly(is_update) && !candidate.mostly(is_routine));
        discount_set_up(sequence, &mut all);
        all.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        Self { sequence, lines, updates, all }
    }

    /// The loop that takes most time, at the level whose rounds are steps.
    pub fn main(&self) -> Option<&Loop> {
        let least = LEAST_SHARE * self.all.first()?.weight;
        let long = self.all.iter().take_while(|candidate| candidate.weight >= least);
        let mut long = long
            .filter(|candidate| self.is_main_work(candidate) && !self.is_part_of_step(candidate));
        let mut chosen =
            long.clone().find(|candidate| self.optimizes(candidate)).or_else(|| long.next())?;
        while let Some(inner) = self.inside(chosen).find(|candidate| {
            self.is_step_of(chosen, candidate) && !self.is_part_of_step(candidate)
        }) {
            chosen = inner;
        }
        Some(chosen).filter(|candidate| !self.is_one_model_call(candidate))
    }

    /// Whether a loop around this one has the steps.
    fn is_part_of_step(&self, inner: &Loop) -> bool {
        self.all.iter().any(|outer| {
            let held = count_within(&inner.marks, &outer.extent(self.sequence)) as f64;
            outer.weight >= NEARLY * inner.weight
                && held >= NEARLY * inner.count
                && repeats(outer, inner) > 1
                && !self.is_step_of(outer, inner)
                && self.is_main_work(outer)
        })
    }

    /// The loops that go round several times in each round of `outer`.
    fn inside<'s>(&'s self, outer: &'s Loop) -> impl Iterator<Item = &'s Loop> {
        self.all.iter().filter(move |candidate| repeats(outer, candidate) > 1)
    }

    /// The share of an outer round's launches that an inner loop's bodies have. Copies count only
    /// where nothing is computed, since a checkpoint can have more of them than a step has
    /// launches.
    pub fn share(&self, outer: &Loop, inner: &Loop) -> f64 {
        let launches = |level: &Loop| level.submissions(self.sequence, OpKind::computes);
        let (part, whole) = match launches(outer) {
            0 => (inner.body.size, outer.length),
            all => (launches(inner), all + outer.length.saturating_sub(outer.body.size)),
        };
        (repeats(outer, inner) * part) as f64 / whole as f64
    }

    pub fn optimizes(&self, candidate: &Loop) -> bool {
        candidate.mostly(|round| count_within(&self.updates, round) > 0)
    }

    /// Whether the inner loop's rounds are the steps. The outer loop has them, unless it only
    /// organises the inner one's work.
    fn is_step_of(&self, outer: &Loop, inner: &Loop) -> bool {
        let sequence = self.sequence;
        let (repeats, share) = (repeats(outer, inner), self.share(outer, inner));
        let inner_rounds = |round: &Range<usize>| count_within(&inner.marks, round);
        // Other kernels in the place of the usual ones, as for another shape, add nothing.
        let adds_work = !outer.mostly(|round| round.len() == inner_rounds(round) * inner.length);
        // What the outer loop does besides: its different kernels, and whether it has some kind of
        // work.
        let own_kinds = kernel_kinds(sequence, |symbol| {
            adds_work && outer.body.counts[symbol] > 0 && inner.body.counts[symbol] == 0
        });
        let has_own = |kind: OpKind| {
            let count = |level: &Loop| level.submissions(sequence, |other| other == kind);
            count(outer) > repeats * count(inner)
        };
        let are_many = repeats >= LEAST_REPEATS;
        if self.optimizes(outer) {
            // A GAN's step updates two models in turn.
            let is_pass = !are_many
                && outer.mostly(|round| inner_rounds(round) == repeats)
                && own_kinds > 0
                && !has_own(OpKind::Download);
            return self.optimizes(inner) && share >= LEAST_SHARE && !is_pass;
        }
        if share < MOST_LAUNCHES {
            return false;
        }
        let is_whole = self.is_whole(inner);
        let are_layers =
            !is_whole && inner.has(sequence, OpKind::Product) && repeats <= MOST_LAYERS
                || own_kinds > 0 && self.is_inside_model(inner);
        if are_layers {
            return false;
        }
        let is_over_epochs =
            outer.count < MANY_ROUNDS && are_many && inner.weight >= LEAST_SHARE * outer.weight;
        let is_over_batches = is_whole && !has_own(OpKind::Product) && (own_kinds == 0 || are_many);
        // What a loop does only now and then, such as logging, looks like a loop around it.
        let is_occasional = own_kinds == 0 && !has_own(OpKind::Upload)
            || has_own(OpKind::Download)
                && own_kinds < MANY_KINDS
                && self.has_most_time(outer, inner);
        is_over_epochs || is_over_batches || is_occasional && are_many
    }

    /// Whether the inner loop's kernels take most of those of an outer round.
    fn has_most_time(&self, outer: &Loop, inner: &Loop) -> bool {
        let usual = |level: &Loop| {
            median(level.samples.iter().map(|round| self.sequence.computing(round.clone()).1))
                .unwrap_or(0)
        };
        Ratio::HALF
            .is_reached(usual(inner).saturating_mul(repeats(outer, inner) as i64), usual(outer))
    }

    /// Whether a round is a piece of work by itself: it gets its input, or runs a model. A model's
    /// result is read, or its layers are a loop of their own.
    fn is_whole(&self, candidate: &Loop) -> bool {
        let has = |kind| candidate.has(self.sequence, kind);
        let has_layers = || {
            self.inside(candidate).any(|inner| {
                inner.kernel_kinds(self.sequence) > 1
                    && repeats(candidate, inner) >= FEWEST_LAYERS
                    && self.share(candidate, inner) >= MOST_LAUNCHES
            })
        };
        has(OpKind::Upload) || has(OpKind::Product) && (has(OpKind::Download) || has_layers())
    }

    /// Whether stacks show the rounds inside a model's `forward`, and no line outside it coming
    /// round.
    fn is_inside_model(&self, candidate: &Loop) -> bool {
        let stacks =
            || candidate.samples.iter().flat_map(|round| self.sequence.stacks(round.clone()));
        let inside = stacks().filter(|&stack| self.lines.signs(stack).has(Sign::Model)).count();
        NEARLY_ALL.is_exceeded(inside, stacks().count())
            && self.lines.loop_of(&candidate.marks).is_none_or(|line| line.is_in_model)
    }

    /// Whether the rounds are the layers of a model that is called once.
    fn is_one_model_call(&self, candidate: &Loop) -> bool {
        let (sequence, cuts) = (self.sequence, candidate.cuts(self.sequence));
        let Some((&first, &end)) = cuts.first().zip(cuts.last()) else { return false };
        if let Some(line) = self.lines.loop_of(&cuts) {
            return self.lines.is_in_one_call(line, first + 1..end);
        }
        // Kernels lead into layers and out of them, or the network narrows from layer to layer.
        let has_tail = sequence.items.get(end).is_some_and(|item| item.wait == HostWait::None);
        let time = |percent| {
            quantile(
                candidate.samples.iter().map(|round| sequence.computing(round.clone()).1),
                percent,
            )
        };
        candidate.has(sequence, OpKind::Product)
            && cuts.len() <= MOST_LAYERS
            && first > 0
            && (has_tail || time(75) > time(25).map(|quick| NARROWING * quick))
            && sequence.items[first..end].iter().all(|item| item.wait == HostWait::None)
            && !self.is_whole(candidate)
    }

    /// A loop that computes little beside the rest only prepares it, or fetches its results.
    fn is_main_work(&self, candidate: &Loop) -> bool {
        let (sequence, extent) = (self.sequence, candidate.extent(self.sequence));
        let (all, in_body) = (
            sequence.computing(0..sequence.items.len()),
            candidate.submissions(sequence, OpKind::computes),
        );
        let launches = candidate.count * in_body as f64;
        let body_times = candidate.samples.iter().map(|round| {
            let (count, time) = sequence.computing(round.clone());
            time as f64 * (in_body as f64 / count.max(1) as f64).min(1.0)
        });
        let kernel_time =
            candidate.count * body_times.sum::<f64>() / candidate.samples.len() as f64;
        let has_time = kernel_time >= MAIN_WORK * all.1 as f64;
        if candidate.count < MANY_ROUNDS {
            let in_rounds = candidate.count * candidate.body.size as f64;
            return has_time && extent.len() as f64 <= (1.0 + MOST_BETWEEN) * in_rounds;
        }
        has_time
            || launches >= MAIN_WORK * all.0 as f64
            || candidate.kernel_kinds(sequence) >= MANY_KINDS
    }
}

/// The rounds of `inner` in a usual round of `outer`.
pub fn repeats(outer: &Loop, inner: &Loop) -> usize {
    if inner.marks.len() > outer.marks.len() {
        median(inner.marks_per_round(outer)).unwrap_or(0)
    } else {
        0
    }
}

/// Uploading weights, initialising them and timing candidate kernels are loops too, and may take
/// longer than a short run's steps. They come first, and have fewer different kernels or none.
fn discount_set_up(sequence: &Sequence, all: &mut [Loop]) {
    let kinds = Vec::from_iter(all.iter().map(|candidate| candidate.kernel_kinds(sequence)));
    let factors = Vec::from_iter(all.iter().zip(&kinds).map(|(early, &own)| {
        let is_followed = all.iter().zip(&kinds).any(|(later, &other)| {
            later.count >= MANY_ROUNDS
                && other > own
                && later.marks[later.marks.len() / 2] > early.marks[early.marks.len() - 1]
        });
        match own {
            0 => SET_UP_DISCOUNT * SET_UP_DISCOUNT,
            ..MANY_KINDS if is_followed => SET_UP_DISCOUNT,
            _ => 1.0,
        }
    }));
    all.iter_mut().zip(factors).for_each(|(candidate, factor)| candidate.weight *= factor);
}

/// The positions of an optimizer's kernels. Its stacks or its annotation show them, or else their
/// names. A launch without a stack counts if those of the same kernel after the same other one do.
fn updates(sequence: &Sequence, lines: &Lines, annotated: &[usize]) -> Vec<usize> {
    let (trace, items) = (sequence.trace, &sequence.items);
    if !annotated.is_empty() {
        return annotated.to_vec();
    }
    let key = |at: usize| (items[at.saturating_sub(1)].symbol, trace.ops[items[at].op].work);
    let mut is_update = FxHashMap::default();
    for (position, item) in items.iter().enumerate() {
        let Some(stack) = trace.ops[item.op].call.and_then(|call| trace.calls[call].stack) else {
            continue;
        };
        let signs = lines.signs(stack);
        *is_update.entry(key(position)).or_insert(true) &=
            signs.has(Sign::Optimizer) && !signs.has(Sign::Model);
    }
    is_update.retain(|_, is_update| *is_update);
    let is_named = Vec::from_iter(trace.works.iter().map(|work| match work {
        Work::Kernel(kernel) if is_update.is_empty() => {
            KernelName::Optimizer.is_in(&trace.texts[kernel.name])
        }
        _ => false,
    }));
    let is_known = |&at: &usize| is_named[key(at).1.index()] || is_update.contains_key(&key(at));
    (0..items.len()).into_par_iter().filter(is_known).collect()
}
