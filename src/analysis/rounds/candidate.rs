//! A loop that the sequence might hold: the rounds between some marks, and what they have in
//! common.

use std::ops::Range;

use super::counting::{MIN_ROUNDS, MOSTLY, count_within};
use super::sequence::{OpKind, Sequence, Submission};
use crate::plumbing::quantile::{median, quantile};
use crate::plumbing::ratio::Ratio;

/// Enough rounds for a steady quantile.
const SAMPLES: usize = 48;
/// The submissions read for one candidate, which keeps the search linear in a long trace.
const BUDGET: usize = 400_000;
/// A round must have this share of the body. The rest allows for kernels that vary with the shape.
const LIKENESS: Ratio = Ratio::percent(75);
/// One round in so many may lack part of the body: a warm-up, or another use of the marked kernel.
const ROUNDS_PER_ODD_ONE: usize = 5;
/// A round is read up to so many times its share of the budget.
const OVERDRAFT: usize = 4;
/// A round that takes longer than this percentile has a stall, which the loop's time leaves out.
const UNSTALLED_PERCENT: usize = 75;
/// The last round is sought within so many usual lengths of the last mark.
const LAST_ROUND_LENGTHS: usize = 2;
/// With this many different kernels, a round is a piece of an algorithm and no mere repetition.
pub const MANY_KINDS: usize = 5;
/// A loop with fewer rounds is one over epochs, prompts or cases rather than over steps.
pub const MANY_ROUNDS: f64 = 8.0;

/// The position in a sequence at which each round begins, and the one after the last round.
pub type RoundCuts = Vec<usize>;

pub fn extent(cuts: &[usize]) -> Range<usize> {
    cuts[0]..cuts[cuts.len() - 1]
}

pub struct Loop {
    /// Positions in the sequence. A round runs from one to the next.
    pub marks: Vec<usize>,
    pub body: Body,
    /// The rounds that were read and that have the body.
    pub samples: Vec<Range<usize>>,
    /// The median number of submissions in those.
    pub length: usize,
    /// An estimate of how many rounds have the body.
    pub count: f64,
    /// The time that the body accounts for in all rounds, without one-off stalls.
    pub weight: f64,
}

/// The submissions that nearly every round has.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Body {
    /// By symbol.
    pub counts: Vec<u32>,
    pub size: usize,
}

impl Body {
    fn of(sequence: &Sequence, rounds: &[Range<usize>]) -> Self {
        let mut counts = vec![0; sequence.kinds.len()];
        let mut seen = Vec::new();
        for round in rounds {
            let items = &sequence.items[round.clone()];
            items.iter().for_each(|item| counts[item.symbol as usize] += 1);
            for item in items {
                let count = std::mem::take(&mut counts[item.symbol as usize]);
                if count > 0 {
                    seen.push((item.symbol, count));
                }
            }
        }
        seen.sort_unstable();
        let quorum = rounds.len() - rounds.len() / ROUNDS_PER_ODD_ONE;
        for symbol in seen.chunk_by(|a, b| a.0 == b.0).filter(|rounds| rounds.len() >= quorum) {
            let (symbol, count) = symbol[symbol.len() - quorum];
            counts[symbol as usize] = count;
        }
        Self { size: counts.iter().sum::<u32>() as usize, counts }
    }

    /// A test of whether some submissions hold most of the body.
    pub fn matcher(&self) -> impl FnMut(&[Submission]) -> bool {
        let mut used = vec![0; self.counts.len()];
        move |items| {
            let mut matched = 0;
            for symbol in items.iter().map(|item| item.symbol as usize) {
                used[symbol] += 1;
                matched += usize::from(used[symbol] <= self.counts[symbol]);
            }
            items.iter().for_each(|item| used[item.symbol as usize] = 0);
            LIKENESS.is_reached(matched, self.size)
        }
    }
}

impl Loop {
    pub fn new(sequence: &Sequence, mut marks: Vec<usize>) -> Option<Self> {
        marks.retain(|&mark| mark < sequence.items.len());
        let total = marks.len().checked_sub(1)?;
        let round = |index: usize| marks[index]..marks[index + 1];
        let usual = median(spread(total, SAMPLES).map(|index| round(index).len()))?.max(1);
        let wanted = (BUDGET / usual).clamp(MIN_ROUNDS, SAMPLES);
        let read = Vec::from_iter(spread(total, wanted).map(round));
        let most = (OVERDRAFT * BUDGET / wanted).max(usual);
        let start_of = |round: &Range<usize>| round.start..round.end.min(round.start + most);
        let body = Body::of(sequence, &Vec::from_iter(read.iter().map(start_of)));
        let mut has_body = body.matcher();
        let alike = read.iter().filter(move |round| has_body(&sequence.items[start_of(round)]));
        let samples = Vec::from_iter(alike.cloned());
        if body.size == 0 {
            return None;
        }
        let length = median(samples.iter().map(Range::len))?;
        let count = (marks.len() * samples.len()) as f64 / read.len() as f64;
        let times = samples.iter().map(|round| {
            let share = (body.size as f64 / round.len().max(1) as f64).min(1.0);
            (share * sequence.time(round.clone()) as f64) as i64
        });
        // A mean, since streams that overlap finish several rounds at once.
        // Of a few rounds most may have a stall, such as a compilation, so the quickest stands for
        // all.
        let cap = quantile(times.clone(), if count < MANY_ROUNDS { 0 } else { UNSTALLED_PERCENT })?;
        let mean = times.map(|time| time.min(cap) as f64).sum::<f64>() / samples.len() as f64;
        Some(Self { marks, body, samples, length, count, weight: count * mean.max(1.0) })
    }

    /// From the first mark to about the end of the last round.
    pub fn extent(&self, sequence: &Sequence) -> Range<usize> {
        self.marks[0]..(self.marks[self.marks.len() - 1] + self.length).min(sequence.items.len())
    }

    /// How many of this loop's marks lie in each sampled round of another.
    pub fn marks_per_round(&self, outer: &Self) -> impl Iterator<Item = usize> + Clone {
        outer.samples.iter().map(|round| count_within(&self.marks, round))
    }

    /// The body's submissions whose role passes the test.
    pub fn submissions(&self, sequence: &Sequence, test: impl Fn(OpKind) -> bool) -> usize {
        let counts = sequence.kinds.iter().zip(&self.body.counts);
        counts.filter(|&(&kind, _)| test(kind)).map(|(_, &count)| count as usize).sum()
    }

    pub fn has(&self, sequence: &Sequence, kind: OpKind) -> bool {
        self.submissions(sequence, |other| other == kind) > 0
    }

    pub fn kernel_kinds(&self, sequence: &Sequence) -> usize {
        kernel_kinds(sequence, |symbol| self.body.counts[symbol] > 0)
    }

    /// Whether most rounds pass the test.
    pub fn mostly(&self, test: impl Fn(&Range<usize>) -> bool) -> bool {
        MOSTLY.is_exceeded(
            self.samples.iter().filter(|round| test(round)).count(),
            self.samples.len(),
        )
    }

    /// The marks whose rounds have the body, and the one that ends the last of those.
    pub fn true_marks(&self, sequence: &Sequence) -> Vec<usize> {
        let mut has_body = self.body.matcher();
        let whole =
            self.marks.windows(2).filter(|pair| has_body(&sequence.items[pair[0]..pair[1]]));
        let whole = Vec::from_iter(whole);
        whole.iter().map(|pair| pair[0]).chain(whole.last().map(|pair| pair[1])).collect()
    }

    /// The position at which each round begins, and the one after the last round. A mark lies
    /// anywhere in its round; the place at which the loop stops shows where.
    pub fn cuts(&self, sequence: &Sequence) -> RoundCuts {
        let (items, mut has_body) = (&sequence.items, self.body.matcher());
        let marks = self.true_marks(sequence);
        let Some(&last) = marks.last() else { return vec![] };
        let end = self.end_after(sequence, last);
        // Every round is taken to end with the same submission as the last one does. `lead` is how
        // far it usually is from there to the next mark.
        let closing = items[end - 1].symbol;
        let earlier = items[last..end - 1].iter().filter(|item| item.symbol == closing).count();
        let leads =
            self.samples.iter().filter(|round| round.len() <= self.length).filter_map(|round| {
                let mut closings =
                    round.clone().filter(|&position| items[position].symbol == closing);
                Some(round.end - 1 - closings.nth(earlier)?)
            });
        let (lead, mut cuts) = (median(leads).unwrap_or(0), Vec::<usize>::new());
        for mark in marks {
            let earliest = cuts.last().map_or(0, |previous| previous + 1);
            cuts.push(mark.saturating_sub(lead).max(earliest).min(mark));
        }
        cuts.push(end);
        // The scope may begin or end in the middle of a round.
        if !has_body(&items[cuts[cuts.len() - 2]..end]) {
            cuts.pop();
        }
        if !has_body(&items[cuts[0]..cuts[1]]) {
            cuts.remove(0);
        }
        cuts
    }

    /// Where the last round ends: after the last submission that the body still has room for. A
    /// round may have a few others in between, but a longer run of them is what follows the loop.
    fn end_after(&self, sequence: &Sequence, mark: usize) -> usize {
        let mut left = self.body.counts.clone();
        let (mut end, strays) = (mark + 1, self.length.saturating_sub(self.body.size));
        let later = sequence.items.iter().enumerate().skip(mark);
        for (position, item) in later.take(LAST_ROUND_LENGTHS * self.length) {
            if let Some(fewer) = left[item.symbol as usize].checked_sub(1) {
                (left[item.symbol as usize], end) = (fewer, position + 1);
            } else if position > end + strays {
                break;
            }
        }
        end
    }
}

/// How many different kernels the chosen symbols stand for. A graph counts as many, since only many
/// are worth capturing.
pub fn kernel_kinds(sequence: &Sequence, is_chosen: impl Fn(usize) -> bool) -> usize {
    let chosen = sequence.kinds.iter().enumerate().filter(|&(symbol, _)| is_chosen(symbol));
    chosen
        .map(|(_, &kind)| if kind == OpKind::Graph { MANY_KINDS } else { kind.computes().into() })
        .sum()
}

/// Up to `wanted` of `0..total`, in order. An even stride could fall in with a period of the
/// program.
fn spread(total: usize, wanted: usize) -> impl Iterator<Item = usize> {
    let wanted = wanted.min(total);
    (0..wanted).map(move |index| {
        let (from, to) = (index * total / wanted, (index + 1) * total / wanted);
        let scattered = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33;
        from + scattered as usize % (to - from)
    })
}
