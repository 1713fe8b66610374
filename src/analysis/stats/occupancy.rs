//! How busy some streams were in each of the equal slices of the span.

use crate::plumbing::units;
use crate::trace::{IdVec, Interval, IntervalSet, Ns, Scope, StreamId, Trace};

#[derive(Clone, Debug, PartialEq)]
pub struct Occupancy {
    /// The slices' bounds, measured along the span.
    bounds: Vec<Ns>,
    busy: Vec<Ns>,
    busy_until: Ns,
}

impl Occupancy {
    /// One for each group of streams. No stream may be in two groups.
    pub fn of_groups(
        trace: &Trace,
        scope: &Scope,
        groups: &[Vec<StreamId>],
        slices: usize,
    ) -> Vec<Self> {
        let mut group_of: IdVec<StreamId, _> = trace.streams.ids().map(|_| None).collect();
        for (group, streams) in groups.iter().enumerate() {
            streams.iter().for_each(|&stream| group_of[stream] = Some(group));
        }
        let mut rows = vec![Self::empty(scope, slices); groups.len()];
        for (_, op) in scope.ops(trace) {
            if let Some(group) = group_of[op.stream] {
                rows[group].add(scope, op.interval());
            }
        }
        rows
    }

    pub fn of_set(scope: &Scope, set: &IntervalSet, slices: usize) -> Self {
        let mut row = Self::empty(scope, slices);
        set.iter().for_each(|interval| row.add(scope, interval));
        row
    }

    /// The busy share of each slice.
    pub fn shares(&self) -> impl Iterator<Item = f64> + '_ {
        let slices = self.bounds.windows(2).zip(&self.busy);
        slices.map(|(bounds, &busy)| units::share(busy, bounds[1] - bounds[0]))
    }

    fn empty(scope: &Scope, slices: usize) -> Self {
        let bound = |slice| (i128::from(scope.span_ns()) * slice as i128 / slices as i128) as Ns;
        Self { bounds: (0..=slices).map(bound).collect(), busy: vec![0; slices], busy_until: 0 }
    }

    fn add(&mut self, scope: &Scope, interval: Interval) {
        let [start, end] =
            [interval.start, interval.end].map(|time| scope.span.length_before(time));
        let fresh = Interval::new(start.max(self.busy_until), end);
        self.busy_until = self.busy_until.max(end);
        let first = self.bounds.partition_point(|&bound| bound <= fresh.start) - 1;
        let slices = self.bounds[first..].windows(2).take_while(|bounds| bounds[0] < fresh.end);
        for (bounds, busy) in slices.zip(&mut self.busy[first..]) {
            *busy += fresh.intersection(Interval::new(bounds[0], bounds[1])).duration();
        }
    }
}
