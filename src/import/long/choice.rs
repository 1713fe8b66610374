//! Chooses the parts of a long trace. It is cut into beats of as many operations as a step has: in
//! a loop, each then takes one step's time, wherever in the step it begins.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Budget, Spill};
use crate::trace::{Interval, IntervalSet, Ns};

const MOST_BEATS: usize = 1 << 21;
const OPS_WITHOUT_STEPS: usize = 256;
const TYPICAL_PARTS: usize = 24;
/// An outlier takes this many times as long as nine in ten beats do.
const OUTLIER: Ns = 2;
const MOST_OUTLIERS: usize = 200;

pub struct Beats {
    /// When each began, and when the last ended.
    marks: Vec<Ns>,
    ops: usize,
}

pub struct Choice {
    pub analysed: IntervalSet,
    /// With the calls that launched the first work of each part.
    pub loaded: IntervalSet,
    pub samples: Vec<(IntervalSet, f64)>,
    pub cross_section: (IntervalSet, f64),
    pub omitted_ops: usize,
    pub outliers: (usize, usize),
}

impl Beats {
    pub fn new(spill: &Spill, ops_per_step: Option<f64>) -> Self {
        let step = ops_per_step.map_or(OPS_WITHOUT_STEPS, |it| (it.round() as usize).max(1));
        let ops = step * (spill.count / step).div_ceil(MOST_BEATS).max(1);
        let (mut marks, mut end) = (Vec::new(), Ns::MIN);
        for (at, op) in spill.ops().enumerate() {
            marks.extend((at % ops == 0).then_some(op.start));
            end = end.max(op.end);
        }
        marks.push(end);
        Self { marks, ops }
    }

    /// Sorted. `None` where a beat is no step.
    pub fn into_step_times(self, ops_per_step: Option<f64>) -> Option<Vec<Ns>> {
        (ops_per_step?.round() as usize == self.ops).then_some(())?;
        let mut times = Vec::from_iter((1..self.marks.len() - 2).map(|beat| self.duration(beat)));
        times.sort_unstable();
        Some(times).filter(|it| !it.is_empty())
    }

    fn duration(&self, beat: usize) -> Ns {
        self.marks[beat + 1] - self.marks[beat]
    }

    /// The first and the last beat reach to the ends of the trace.
    fn time(&self, beats: Range<usize>) -> Interval {
        let start = if beats.start == 0 { -1 << 60 } else { self.marks[beats.start] };
        Interval::new(
            start,
            if beats.end + 1 >= self.marks.len() { 1 << 61 } else { self.marks[beats.end] },
        )
    }

    fn times(&self, is_chosen: impl Fn(usize) -> bool) -> IntervalSet {
        let chosen = (0..self.marks.len() - 1).filter(|&beat| is_chosen(beat));
        IntervalSet::from_sorted(chosen.map(|beat| self.time(beat..beat + 1)))
    }

    pub fn choose(&self, Budget(budget): Budget) -> Choice {
        let count = self.marks.len() - 1;
        let usual = crate::quantile::quantile((0..count).map(|beat| self.duration(beat)), 90);
        let limit = OUTLIER.saturating_mul(usual.unwrap_or(0));
        let is_outlier = |beat: usize| self.duration(beat) > limit;
        let beats = |ops: usize, least: usize| ops.div_ceil(self.ops).max(least);
        let mut is_read = vec![false; count];
        let mut read =
            |beats: Range<usize>| is_read[beats.start.min(count)..beats.end.min(count)].fill(true);
        let (head, tail) =
            (beats(budget / 5, 8).min(count / 4), beats(budget / 20, 4).min(count / 4));
        read(0..head);
        read(count - tail..count);

        // Of too many outliers, the longest and a sample of the others.
        let mut outliers = Vec::from_iter((head..count - tail).filter(|&beat| is_outlier(beat)));
        let most = (budget / (3 * self.ops)).clamp(8, MOST_OUTLIERS);
        outliers.sort_by_key(|&beat| Reverse(self.duration(beat)));
        let (longest, others) =
            outliers.split_at(if outliers.len() > most { most / 2 } else { outliers.len() });
        let sampled = Vec::from_iter(
            (0..others.len().min(most / 2))
                .map(|at| others[(2 * at + 1) * others.len() / (2 * others.len().min(most / 2))]),
        );
        longest.iter().chain(&sampled).for_each(|&beat| read(beat.saturating_sub(1)..beat + 2));

        let length = beats(budget / TYPICAL_PARTS, 4);
        let parts = (budget / (length * self.ops)).clamp(3, TYPICAL_PARTS);
        let (stride, mut is_typical) = ((count - head - tail) / parts, vec![false; count]);
        for part in 0..parts {
            // Not at even distances, which might keep step with something in the program.
            let start =
                head + part * stride + (part + 1) * 40_503 % stride.saturating_sub(length).max(1);
            read(start..start + length);
            is_typical[start..count.min(start + length)].fill(true);
        }

        let omitted = |wanted: bool| {
            (0..count)
                .filter(|&it| !is_read[it] && is_outlier(it) == wanted)
                .map(|it| self.duration(it))
                .sum::<Ns>()
        };
        let rare = IntervalSet::from_iter(sampled.iter().map(|&beat| self.time(beat..beat + 1)));
        let weighed = |(time, omitted): (IntervalSet, Ns)| {
            let weight = omitted as f64 / time.length().max(1) as f64;
            (!time.is_empty()).then_some((time, weight))
        };
        let analysed = self.times(|beat| is_read[beat]);
        // A stream's queue holds about a thousand launches.
        let lead = beats(budget / 100, 1);
        let mut ahead = vec![false; count];
        for beat in (1..count).filter(|&it| is_read[it] && !is_read[it - 1]) {
            ahead[beat.saturating_sub(lead)..beat].fill(true);
        }
        Choice {
            loaded: self.times(|beat| is_read[beat] || ahead[beat]),
            samples: [
                (self.times(|beat| is_typical[beat] && !is_outlier(beat)), omitted(false)),
                (rare, omitted(true)),
            ]
            .into_iter()
            .filter_map(weighed)
            .collect(),
            analysed,
            cross_section: weighed((
                self.times(|beat| is_typical[beat]),
                omitted(false) + omitted(true),
            ))
            .unwrap_or_default(),
            omitted_ops: self.ops * is_read.iter().filter(|&&it| !it).count(),
            outliers: (outliers.len(), outliers.iter().filter(|&&beat| is_read[beat]).count()),
        }
    }
}
