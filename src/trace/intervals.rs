//! Sets of instants, kept as sorted, disjoint intervals.

use super::{Interval, Ns};

/// Its intervals are sorted, have a positive duration, and neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IntervalSet {
    intervals: Vec<Interval>,
    /// For each interval, the length of the set up to its end.
    running_length: Vec<Ns>,
}

impl IntervalSet {
    /// Adds an interval that starts no earlier than any added before it.
    pub fn push(&mut self, interval: Interval) {
        if interval.duration() == 0 {
            return;
        }
        let length = self.length();
        match self.intervals.last_mut().zip(self.running_length.last_mut()) {
            Some((last, running)) if interval.start <= last.end => {
                debug_assert!(interval.start >= last.start);
                *running += (interval.end - last.end).max(0);
                last.end = last.end.max(interval.end);
            }
            _ => {
                self.intervals.push(interval);
                self.running_length.push(length + interval.duration());
            }
        }
    }

    /// The union of intervals that come sorted by start, as a trace's records do.
    pub fn from_sorted(intervals: impl IntoIterator<Item = Interval>) -> Self {
        let mut set = Self::default();
        intervals.into_iter().for_each(|interval| set.push(interval));
        set
    }

    pub fn intervals(&self) -> &[Interval] {
        &self.intervals
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Interval> + '_ {
        self.intervals.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.intervals.is_empty()
    }

    pub fn length(&self) -> Ns {
        self.running_length.last().copied().unwrap_or(0)
    }

    /// From the first start to the last end; of no duration for an empty set.
    pub fn hull(&self) -> Interval {
        let ends = self.intervals.first().zip(self.intervals.last());
        ends.map(|(first, last)| Interval::new(first.start, last.end)).unwrap_or_default()
    }

    /// How much of the set lies before `time`, in O(log n).
    pub fn length_before(&self, time: Ns) -> Ns {
        match self.intervals.partition_point(|interval| interval.start < time).checked_sub(1) {
            Some(last) => self.running_length[last] - (self.intervals[last].end.max(time) - time),
            None => 0,
        }
    }

    /// How much of the set lies inside `window`, in O(log n).
    pub fn length_within(&self, window: Interval) -> Ns {
        match self.intervals[..] {
            [only] => only.intersection(window).duration(),
            _ => (self.length_before(window.end) - self.length_before(window.start)).max(0),
        }
    }

    pub fn contains(&self, time: Ns) -> bool {
        self.ending_after(time).first().is_some_and(|interval| interval.start <= time)
    }

    /// Whether a record counts as inside: it shares time with the set, or it has no duration and
    /// lies in the set or on its edge.
    pub fn touches(&self, record: Interval) -> bool {
        if record.duration() == 0 {
            return self.contains(record.start) || self.contains(record.start.saturating_sub(1));
        }
        self.ending_after(record.start).first().is_some_and(|first| first.start < record.end)
    }

    /// The pieces of the set that lie inside `window`.
    pub fn within(&self, window: Interval) -> impl Iterator<Item = Interval> + '_ {
        self.ending_after(window.start)
            .iter()
            .map(move |interval| interval.intersection(window))
            .take_while(|piece| piece.duration() > 0)
    }

    pub fn intersect(&self, other: &Self) -> Self {
        let (few, many) = if self.intervals.len() < other.intervals.len() {
            (self, other)
        } else {
            (other, self)
        };
        Self::from_sorted(few.iter().flat_map(|window| many.within(window)))
    }

    /// The part of `window` that the set does not cover.
    pub fn complement(&self, window: Interval) -> Self {
        let mut holes = Self::default();
        let mut covered_until = window.start;
        for piece in self.within(window) {
            holes.push(Interval::new(covered_until, piece.start));
            covered_until = piece.end;
        }
        holes.push(Interval::new(covered_until, window.end));
        holes
    }

    pub fn subtract(&self, other: &Self) -> Self {
        self.intersect(&other.complement(self.hull()))
    }

    fn ending_after(&self, time: Ns) -> &[Interval] {
        &self.intervals[self.intervals.partition_point(|interval| interval.end <= time)..]
    }
}

impl From<Interval> for IntervalSet {
    fn from(interval: Interval) -> Self {
        Self::from_sorted([interval])
    }
}

/// The union of intervals in any order.
impl FromIterator<Interval> for IntervalSet {
    fn from_iter<I: IntoIterator<Item = Interval>>(intervals: I) -> Self {
        let mut intervals = Vec::from_iter(intervals);
        // The stable sort merges runs that are already sorted in linear time.
        intervals.sort_by_key(|interval| interval.start);
        Self::from_sorted(intervals)
    }
}

/// Intervals that may overlap, where time counts as often as it is covered.
#[derive(Debug, Default)]
pub struct IntervalSum {
    /// From each time on, how many intervals cover it, and the sum up to there.
    steps: Vec<(Ns, Ns, Ns)>,
}

impl IntervalSum {
    pub fn new(intervals: impl Iterator<Item = Interval>) -> Self {
        let mut changes =
            Vec::from_iter(intervals.flat_map(|time| [(time.start, 1), (time.end, -1)]));
        changes.sort();
        let mut sum = Self::default();
        for (time, change) in changes {
            let (since, depth, length) = sum.steps.last().copied().unwrap_or((time, 0, 0));
            let length = length.saturating_add((time - since).saturating_mul(depth));
            sum.steps.push((time, depth + change, length));
        }
        sum
    }

    pub fn length_within(&self, window: Interval) -> Ns {
        let before = |time: Ns| {
            let earlier = &self.steps[..self.steps.partition_point(|step| step.0 <= time)];
            let (since, depth, length) = earlier.last().copied().unwrap_or((time, 0, 0));
            length.saturating_add((time - since).saturating_mul(depth))
        };
        (before(window.end) - before(window.start)).max(0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Some are empty and some inverted.
    fn interval() -> impl Strategy<Value = Interval> {
        (-30..60 as Ns, -2..14 as Ns)
            .prop_map(|(start, length)| Interval::new(start, start + length))
    }

    fn intervals() -> impl Strategy<Value = Vec<Interval>> {
        prop::collection::vec(interval(), 0..10)
    }

    fn instants(intervals: &[Interval]) -> BTreeSet<Ns> {
        intervals.iter().flat_map(|interval| interval.start..interval.end).collect()
    }

    fn assert_holds(set: &IntervalSet, expected: &BTreeSet<Ns>) {
        assert_eq!(&instants(set.intervals()), expected);
        assert_eq!(set.length(), expected.len() as Ns);
        assert!(set.iter().all(|interval| interval.start < interval.end));
        assert!(set.intervals().windows(2).all(|pair| pair[0].end < pair[1].start));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn set_operations_match_brute_force(a in intervals(), b in intervals(), window in interval()) {
            let (in_a, in_b) = (instants(&a), instants(&b));
            let (a, b) = (IntervalSet::from_iter(a), IntervalSet::from_iter(b));
            assert_holds(&a, &in_a);
            assert_holds(&a.iter().chain(b.iter()).collect(), &(&in_a | &in_b));
            assert_holds(&a.intersect(&b), &(&in_a & &in_b));
            assert_holds(&a.subtract(&b), &(&in_a - &in_b));
            assert_holds(&a.complement(window), &(&instants(&[window]) - &in_a));
        }

        #[test]
        fn queries_match_brute_force(intervals in intervals(), window in interval()) {
            let all = instants(&intervals);
            let inside = &all & &instants(&[window]);
            let sound = || intervals.iter().copied().filter(|it| it.duration() > 0);
            let each: Ns = sound().map(|it| it.intersection(window).duration()).sum();
            assert_eq!(IntervalSum::new(sound()).length_within(window), each);
            let set = IntervalSet::from_iter(intervals);
            assert_holds(&set.within(window).collect(), &inside);
            assert_eq!(set.length_within(window), inside.len() as Ns);
            assert_eq!(set.length_before(window.start), all.range(..window.start).count() as Ns);
            assert_eq!(set.contains(window.start), all.contains(&window.start));
            let on_edge = all.range(window.start - 1..=window.start).count() > 0;
            let touches = if window.duration() > 0 { !inside.is_empty() } else { on_edge };
            assert_eq!(set.touches(window), touches);
        }
    }
}
