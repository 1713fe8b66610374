//! Which of the loops in a sequence is the program's, and at which level of a nest.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::candidate::{Candidate, MANY, MIN_ROUNDS, RICH, count_within, kernel_kinds};
use super::lines::Lines;
use super::markers;
use super::sequence::{Role, Sequence, Wait};
use crate::analysis::libraries::names::{KernelName, Meaning};
use crate::analysis::libraries::signs::Sign;
use crate::plumbing::quantile::{median, quantile};
use crate::trace::{Id, Work};

/// How much less the time of a loop counts if it looks like set-up.
const SET_UP_DISCOUNT: f64 = 0.05;
/// An outer loop accounts for all that its inner one does, but for sampling and uneven rounds.
const NEARLY: f64 = 0.6;
/// Steps take at least this share of the longest loop's time, as training does beside its evaluations
/// or rollouts.
const LEAST_SHARE: f64 = 0.2;
/// An inner loop can take the place of an outer one only if it has this share of its launches.
const MOST_LAUNCHES: f64 = 0.7;
/// With fewer rounds in each outer one, they are the passes of one step: two optimizers, or the
/// turns of a few streams or buffers.
const LEAST_REPEATS: usize = 5;
/// Few models are deeper.
const MOST_LAYERS: usize = 128;

pub struct Loops<'a> {
    sequence: &'a Sequence<'a>,
    lines: &'a Lines,
    /// The positions of an optimizer's kernels.
    updates: Vec<usize>,
    /// The one that takes most time first.
    pub all: Vec<Candidate>,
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
        let of_lines = lines.complete().into_iter().take(MOST_LINES).map(|it| it.entries.clone());
        let marks = Vec::from_iter(of_lines.chain(ranges).chain(markers::find(sequence)));
        let mut all: Vec<_> =
            marks.into_par_iter().filter_map(|it| Candidate::new(sequence, it)).collect();
        all.retain(|it| it.marks.len() >= MIN_ROUNDS);
        // Of the marks of one loop, those that miss fewest rounds and have fewest strays.
        all.sort_by_cached_key(|it| {
            let full = it.marks.windows(2).filter(|pair| pair[1] - pair[0] >= it.body.size).count();
            (it.length, it.body.counts.clone(), Reverse(full), it.marks.len())
        });
        all.dedup_by(|other, kept| other.length == kept.length && other.body == kept.body);
        let updates = updates(sequence, lines, optimizing);
        all.retain(|it| !it.mostly(|round| 10 * count_within(&updates, round) >= 9 * round.len()));
        let is_routine = |round: &Range<usize>| {
            let stacks = || sequence.stacks(round.clone());
            2 * stacks().filter(|&it| lines.is_routine(it)).count() > stacks().count()
        };
        all.retain(|it| !it.mostly(is_routine));
        discount_set_up(sequence, &mut all);
        all.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        Self { sequence, lines, updates, all }
    }

    /// The loop that takes most time, at the level whose rounds are steps.
    pub fn main(&self) -> Option<&Candidate> {
        let least = LEAST_SHARE * self.all.first()?.weight;
        let long = self.all.iter().take_while(|it| it.weight >= least);
        let mut long = long.filter(|it| self.is_main_work(it) && !self.is_part_of_step(it));
        let mut chosen = long.clone().find(|it| self.optimizes(it)).or_else(|| long.next())?;
        while let Some(inner) =
            self.inside(chosen).find(|it| self.is_step_of(chosen, it) && !self.is_part_of_step(it))
        {
            chosen = inner;
        }
        Some(chosen).filter(|it| !self.is_one_model_call(it))
    }

    /// Whether a loop around this one has the steps.
    fn is_part_of_step(&self, it: &Candidate) -> bool {
        self.all.iter().any(|outer| {
            let held = count_within(&it.marks, &outer.extent(self.sequence)) as f64;
            outer.weight >= NEARLY * it.weight
                && held >= NEARLY * it.count
                && repeats(outer, it) > 1
                && !self.is_step_of(outer, it)
                && self.is_main_work(outer)
        })
    }

    /// The loops that go round several times in each round of `outer`.
    fn inside<'s>(&'s self, outer: &'s Candidate) -> impl Iterator<Item = &'s Candidate> {
        self.all.iter().filter(move |it| repeats(outer, it) > 1)
    }

    /// The share of an outer round's launches that an inner loop's bodies have. Copies count only
    /// where nothing is computed, since a checkpoint can have more of them than a step has launches.
    pub fn share(&self, outer: &Candidate, inner: &Candidate) -> f64 {
        let launches = |it: &Candidate| it.submissions(self.sequence, Role::computes);
        let (part, whole) = match launches(outer) {
            0 => (inner.body.size, outer.length),
            all => (launches(inner), all + outer.length.saturating_sub(outer.body.size)),
        };
        (repeats(outer, inner) * part) as f64 / whole as f64
    }

    pub fn optimizes(&self, it: &Candidate) -> bool {
        it.mostly(|round| count_within(&self.updates, round) > 0)
    }

    /// An outer loop has the steps, unless it only organises the inner one's work.
    fn is_step_of(&self, outer: &Candidate, inner: &Candidate) -> bool {
        let (sequence, repeats, share) =
            (self.sequence, repeats(outer, inner), self.share(outer, inner));
        let is_regular = outer.mostly(|round| count_within(&inner.marks, round) == repeats);
        // Other kernels in the place of the usual ones, as for another shape, add nothing.
        let adds_work =
            !outer.mostly(|round| round.len() == count_within(&inner.marks, round) * inner.length);
        let own_kinds = kernel_kinds(sequence, |it| {
            adds_work && outer.body.counts[it] > 0 && inner.body.counts[it] == 0
        });
        let has_own = |role: Role| {
            let count = |it: &Candidate| it.submissions(sequence, |other| other == role);
            count(outer) > repeats * count(inner)
        };
        if self.optimizes(outer) {
            let is_pass =
                repeats < LEAST_REPEATS && is_regular && own_kinds > 0 && !has_own(Role::Download);
            return self.optimizes(inner) && share >= LEAST_SHARE && !is_pass;
        }
        if share < MOST_LAUNCHES {
            return false;
        }
        let is_whole = self.is_whole(inner);
        let [outer_line, inner_line] = [outer, inner].map(|it| self.lines.loop_of(&it.marks));
        let is_same_loop = outer_line.zip(inner_line).is_some_and(|(a, b)| std::ptr::eq(a, b));
        let is_bare = !is_whole && inner.has(sequence, Role::Product) && repeats <= MOST_LAYERS;
        // Where only the outer loop's lines come round, the inner one may be a single line beside them.
        let is_beside = is_same_loop || outer_line.is_some() && inner_line.is_none();
        let are_layers = match self.is_inside_model(inner) {
            true => is_bare || own_kinds > 0,
            false => is_bare && !is_beside,
        };
        // What a loop does only now and then looks like a loop around it.
        let are_many = repeats >= LEAST_REPEATS || !is_regular;
        let is_occasional = own_kinds == 0 && !has_own(Role::Upload)
            || has_own(Role::Download) && own_kinds < RICH.max(inner.kernel_kinds(sequence) / 2)
            || is_same_loop;
        !are_layers
            && (outer.count < MANY
                && repeats >= LEAST_REPEATS
                && inner.weight >= LEAST_SHARE * outer.weight
                || is_whole && !has_own(Role::Product) && (own_kinds == 0 || are_many)
                || is_occasional && are_many)
    }

    /// Whether a round is a piece of work by itself: it gets its input, or runs a model. A model's
    /// result is read, or its layers are a loop of their own.
    fn is_whole(&self, it: &Candidate) -> bool {
        let has = |role| it.has(self.sequence, role);
        let has_layers = || {
            self.inside(it).any(|inner| {
                inner.kernel_kinds(self.sequence) > 1 && self.share(it, inner) >= MOST_LAUNCHES
            })
        };
        has(Role::Upload) || has(Role::Product) && (has(Role::Download) || has_layers())
    }

    /// Whether stacks show the rounds inside a model's `forward`, and no line outside it coming round.
    fn is_inside_model(&self, it: &Candidate) -> bool {
        let stacks = || it.samples.iter().flat_map(|round| self.sequence.stacks(round.clone()));
        let inside = stacks().filter(|&stack| self.lines.signs(stack).has(Sign::Model)).count();
        10 * inside > 9 * stacks().count()
            && self.lines.loop_of(&it.marks).is_none_or(|line| line.is_in_model)
    }

    /// Whether the rounds are the layers of a model that is called once.
    fn is_one_model_call(&self, it: &Candidate) -> bool {
        let (sequence, cuts) = (self.sequence, it.cuts(self.sequence));
        let Some((&first, &end)) = cuts.first().zip(cuts.last()) else { return false };
        if let Some(line) = self.lines.loop_of(&cuts) {
            return self.lines.is_in_one_call(line, first + 1..end);
        }
        // Kernels lead into layers and out of them, or the network narrows from layer to layer.
        let has_tail = sequence.items.get(end).is_some_and(|item| item.wait == Wait::None);
        let time = |percent| {
            quantile(it.samples.iter().map(|it| sequence.computing(it.clone()).1), percent)
        };
        it.has(sequence, Role::Product)
            && cuts.len() <= MOST_LAYERS
            && first > 0
            && (has_tail || time(75) > time(25).map(|it| 2 * it))
            && sequence.items[first..end].iter().all(|item| item.wait == Wait::None)
            && !self.is_whole(it)
    }

    /// A loop that computes little beside the rest only prepares it, or fetches its results.
    fn is_main_work(&self, it: &Candidate) -> bool {
        let (sequence, extent) = (self.sequence, it.extent(self.sequence));
        let (all, own) =
            (sequence.computing(0..sequence.items.len()), sequence.computing(extent.clone()));
        let launches = it.count * it.submissions(sequence, Role::computes) as f64;
        let kernel_time = own.1 as f64 * (launches / own.0.max(1) as f64).min(1.0);
        let has_time = 4.0 * kernel_time >= all.1 as f64;
        let is_large = match it.count < MANY {
            // A few rounds with much between them are a function that is called here and there.
            true => has_time && 1.5 * it.count * it.body.size as f64 >= extent.len() as f64,
            false => {
                has_time || 4.0 * launches >= all.0 as f64 || it.kernel_kinds(sequence) >= RICH
            }
        };
        is_large && !prepares(sequence, it, extent)
    }
}

/// The rounds of `inner` in a usual round of `outer`.
pub fn repeats(outer: &Candidate, inner: &Candidate) -> usize {
    if inner.marks.len() > outer.marks.len() {
        median(inner.marks_per_round(outer)).unwrap_or(0)
    } else {
        0
    }
}

/// Whether a loop of few kernels is followed by more work with other ones, as when weights are filled.
fn prepares(sequence: &Sequence, it: &Candidate, extent: Range<usize>) -> bool {
    let rest = extent.end..sequence.items.len();
    let mut is_used = vec![false; sequence.roles.len()];
    sequence.items[rest.clone()].iter().for_each(|item| is_used[item.symbol as usize] = true);
    let (own, later) = (sequence.computing(extent), sequence.computing(rest));
    let kinds = it.kernel_kinds(sequence);
    kinds < RICH
        && kernel_kinds(sequence, |it| is_used[it]) > kinds
        && (later.0 > own.0 || later.1 > own.1)
}

/// Uploading weights, initialising them and timing candidate kernels are loops too, and may take
/// longer than a short run's steps. They come first, and have fewer kernels or only a few rounds.
fn discount_set_up(sequence: &Sequence, all: &mut [Candidate]) {
    let kinds = Vec::from_iter(all.iter().map(|it| it.kernel_kinds(sequence)));
    let middle = |it: &Candidate| it.marks[it.marks.len() / 2];
    let factors = Vec::from_iter(all.iter().zip(&kinds).map(|(it, &own)| {
        let is_outdone = all.iter().zip(&kinds).any(|(later, &other)| {
            later.count >= MANY
                && middle(later) > it.marks[it.marks.len() - 1].max(middle(it))
                && (own < RICH && other > own
                    || it.count < MANY && other > 0 && repeats(it, later) < 2)
        });
        SET_UP_DISCOUNT.powi(if own == 0 { 2 } else { is_outdone.into() })
    }));
    all.iter_mut().zip(factors).for_each(|(it, factor)| it.weight *= factor);
}

/// The positions of an optimizer's kernels. Its stacks or its annotation show them, or else their
/// names. A launch without a stack goes by others that launch the same after the same.
fn updates(sequence: &Sequence, lines: &Lines, annotated: &[usize]) -> Vec<usize> {
    let (trace, items) = (sequence.trace, &sequence.items);
    if !annotated.is_empty() {
        return annotated.to_vec();
    }
    let key = |at: usize| (items[at.saturating_sub(1)].symbol, trace.ops[items[at].op].work);
    let mut is_update = FxHashMap::default();
    for (position, item) in items.iter().enumerate() {
        let Some(stack) = trace.ops[item.op].call.and_then(|it| trace.calls[it].stack) else {
            continue;
        };
        let signs = lines.signs(stack);
        *is_update.entry(key(position)).or_insert(true) &=
            signs.has(Sign::Optimizer) && !signs.has(Sign::Model);
    }
    is_update.retain(|_, is_update| *is_update);
    let is_named = Vec::from_iter(trace.works.iter().map(|work| {
        matches!(work, Work::Kernel(kernel) if is_update.is_empty() && KernelName::Optimizer.is_in(&trace.texts[kernel.name]))
    }));
    let is_known = |&at: &usize| is_named[key(at).1.index()] || is_update.contains_key(&key(at));
    (0..items.len()).into_par_iter().filter(is_known).collect()
}
