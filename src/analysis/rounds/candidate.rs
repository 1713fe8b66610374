//! A loop that the sequence might hold: the rounds between some marks, and what they have in common.

use std::ops::Range;

use super::sequence::{Role, Sequence, Submission, Wait};
use crate::plumbing::quantile::{median, quantile};

/// Two rounds can be chance: a forward and a backward pass, a call and its check.
pub const MIN_ROUNDS: usize = 3;
/// Enough rounds for a steady quantile.
const SAMPLES: usize = 48;
/// The submissions read for one candidate, which keeps the search linear in a long trace.
const BUDGET: usize = 400_000;
/// A round must have this share of the body. The rest allows for kernels that vary with the shape.
const LIKENESS: f64 = 0.75;
/// With this many different kernels, a round is a piece of an algorithm and no mere repetition.
pub const RICH: usize = 5;
/// A loop with fewer rounds is one over epochs, prompts or cases rather than over steps.
pub const MANY: f64 = 8.0;

pub struct Candidate {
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

/// What four rounds in five have. The fifth may be a warm-up, or another use of the marked kernel.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Body {
    /// By symbol.
    pub counts: Vec<u32>,
    pub size: usize,
}

impl Body {
    fn of(sequence: &Sequence, rounds: &[Range<usize>]) -> Self {
        let mut counts = vec![0; sequence.roles.len()];
        let mut seen = Vec::new();
        for round in rounds {
            let items = &sequence.items[round.clone()];
            items.iter().for_each(|item| counts[item.symbol as usize] += 1);
            for item in items {
                let count = std::mem::take(&mut counts[item.symbol as usize]);
                seen.extend((count > 0).then_some((item.symbol, count)));
            }
        }
        seen.sort_unstable();
        let quorum = rounds.len() - rounds.len() / 5;
        for symbol in seen.chunk_by(|a, b| a.0 == b.0).filter(|rounds| rounds.len() >= quorum) {
            let (symbol, count) = symbol[symbol.len() - quorum];
            counts[symbol as usize] = count;
        }
        Self { size: counts.iter().sum::<u32>() as usize, counts }
    }

    /// A test of whether some submissions hold most of the body.
    pub fn finder(&self) -> impl FnMut(&[Submission]) -> bool {
        let mut used = vec![0; self.counts.len()];
        move |items| {
            let mut matched = 0;
            for symbol in items.iter().map(|item| item.symbol as usize) {
                used[symbol] += 1;
                matched += usize::from(used[symbol] <= self.counts[symbol]);
            }
            items.iter().for_each(|item| used[item.symbol as usize] = 0);
            matched as f64 >= LIKENESS * self.size as f64
        }
    }
}

impl Candidate {
    pub fn new(sequence: &Sequence, mut marks: Vec<usize>) -> Option<Self> {
        marks.retain(|&mark| mark < sequence.items.len());
        let total = marks.len().checked_sub(1)?;
        let round = |index: usize| marks[index]..marks[index + 1];
        let usual = median(spread(total, SAMPLES).map(|index| round(index).len()))?.max(1);
        let wanted = (BUDGET / usual).clamp(MIN_ROUNDS, SAMPLES);
        let read = Vec::from_iter(spread(total, wanted).map(round));
        let most = (4 * BUDGET / wanted).max(usual);
        let start_of = |round: &Range<usize>| round.start..round.end.min(round.start + most);
        let body = Body::of(sequence, &Vec::from_iter(read.iter().map(start_of)));
        let mut has_body = body.finder();
        let alike = read.iter().filter(move |round| has_body(&sequence.items[start_of(round)]));
        let samples = Vec::from_iter(alike.cloned());
        let length = median(samples.iter().map(Range::len)).filter(|_| body.size > 0)?;
        let count = (marks.len() * samples.len()) as f64 / read.len() as f64;
        let times = samples.iter().map(|round| {
            let share = (body.size as f64 / round.len().max(1) as f64).min(1.0);
            (share * sequence.time(round.clone()) as f64) as i64
        });
        // A mean, since streams that overlap finish several rounds at once, but without the stalls.
        // Of a few rounds, most may have one.
        let cap = quantile(times.clone(), if count < MANY { 0 } else { 75 })?;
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
    pub fn submissions(&self, sequence: &Sequence, test: impl Fn(Role) -> bool) -> usize {
        let counts = sequence.roles.iter().zip(&self.body.counts);
        counts.filter(|&(&role, _)| test(role)).map(|(_, &count)| count as usize).sum()
    }

    pub fn has(&self, sequence: &Sequence, role: Role) -> bool {
        self.submissions(sequence, |other| other == role) > 0
    }

    pub fn kernel_kinds(&self, sequence: &Sequence) -> usize {
        kernel_kinds(sequence, |symbol| self.body.counts[symbol] > 0)
    }

    /// Whether over two thirds of the rounds pass the test.
    pub fn mostly(&self, test: impl Fn(&Range<usize>) -> bool) -> bool {
        3 * self.samples.iter().filter(|round| test(round)).count() > 2 * self.samples.len()
    }

    /// The widest wait that most rounds have.
    pub fn usual_wait(&self, sequence: &Sequence) -> Wait {
        let is_usual = |&wait: &Wait| {
            self.mostly(|round| sequence.items[round.clone()].iter().any(|it| it.wait >= wait))
        };
        [Wait::Device, Wait::Stream].into_iter().find(is_usual).unwrap_or_default()
    }

    /// The marks whose rounds have the body, and the one that ends the last of those.
    pub fn true_marks(&self, sequence: &Sequence) -> Vec<usize> {
        let mut has_body = self.body.finder();
        let whole = self.marks.windows(2).filter(|it| has_body(&sequence.items[it[0]..it[1]]));
        let whole = Vec::from_iter(whole);
        whole.iter().map(|it| it[0]).chain(whole.last().map(|it| it[1])).collect()
    }

    /// The position at which each round begins, and the one after the last round. A mark lies
    /// anywhere in its round; the place at which the loop stops shows where.
    pub fn cuts(&self, sequence: &Sequence) -> Vec<usize> {
        let (items, mut has_body) = (&sequence.items, self.body.finder());
        let marks = self.true_marks(sequence);
        let Some(&last) = marks.last() else { return vec![] };
        let end = self.end_after(sequence, last);
        // Other rounds end with the same submission as the last, and the next begins after it.
        let closing = items[end - 1].symbol;
        let earlier = items[last..end - 1].iter().filter(|item| item.symbol == closing).count();
        let leads = self.samples.iter().filter(|it| it.len() <= self.length).filter_map(|round| {
            let mut closings = round.clone().filter(|&position| items[position].symbol == closing);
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

    /// The end of the submissions from the last mark on that still belong to the body.
    fn end_after(&self, sequence: &Sequence, mark: usize) -> usize {
        let (usual_wait, mut left) = (self.usual_wait(sequence), self.body.counts.clone());
        let (mut end, strays) = (mark + 1, self.length.saturating_sub(self.body.size));
        for (position, item) in sequence.items.iter().enumerate().skip(mark).take(2 * self.length) {
            if position > mark && item.wait > usual_wait {
                break;
            }
            if let Some(fewer) = left[item.symbol as usize].checked_sub(1) {
                (left[item.symbol as usize], end) = (fewer, position + 1);
            } else if position > end + strays {
                break;
            }
        }
        end
    }
}

/// How many different things the chosen symbols compute. A graph stands for the many kernels that
/// are worth capturing.
pub fn kernel_kinds(sequence: &Sequence, is_chosen: impl Fn(usize) -> bool) -> usize {
    let chosen = sequence.roles.iter().enumerate().filter(|&(symbol, _)| is_chosen(symbol));
    chosen.map(|(_, &role)| if role == Role::Graph { RICH } else { role.computes().into() }).sum()
}

pub fn count_within(sorted: &[usize], range: &Range<usize>) -> usize {
    sorted.partition_point(|&it| it < range.end) - sorted.partition_point(|&it| it < range.start)
}

/// Up to `wanted` of `0..total`, in order. An even stride could fall in with a period of the program.
fn spread(total: usize, wanted: usize) -> impl Iterator<Item = usize> {
    let wanted = wanted.min(total);
    (0..wanted).map(move |index| {
        let (from, to) = (index * total / wanted, (index + 1) * total / wanted);
        let scattered = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33;
        from + scattered as usize % (to - from)
    })
}
