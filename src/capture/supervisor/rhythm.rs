//! Follows a running program's steps, by glances at the end of its spool.

use std::collections::VecDeque;

use crate::analysis::rounds::Rounds;
use crate::capture::spool::format::header;
use crate::formats::spool::headers::ProcessHeader;
use crate::formats::spool::{self, Supervision};
use crate::trace::{Filter, Interval, IntervalSet, Ns, SECOND, Scope, Work};

/// Each glance goes back this far before the last step that is known.
const OVERLAP: (Ns, Ns) = (2 * SECOND, 12);
/// And reads about this much at most.
const MOST_BYTES: u64 = 96 << 20;
/// Start-up has loops too, but seldom ones that run kernels for this long.
const SETTLED: Ns = 2 * SECOND;
/// A loop with this many times the operations in each round is another loop.
const OTHER_LOOP: f64 = 1.5;

/// All times are on the processes' clock.
#[derive(Default)]
pub struct Rhythm {
    pub current: Option<Loop>,
    pub busy_share: f64,
    /// How much had been written at each glance.
    history: VecDeque<(Ns, u64)>,
}

pub struct Loop {
    pub count: usize,
    pub step_ns: Ns,
    since: Ns,
    ops_per_step: f64,
    /// The latest.
    bounds: VecDeque<Ns>,
    /// It went on to the end of the last glance.
    is_going: bool,
}

impl Loop {
    pub fn last(&self) -> Ns {
        self.bounds[self.bounds.len() - 1]
    }

    /// Its latest steps, once it is steady and has had as many.
    pub fn latest(&self, count: usize) -> Option<Interval> {
        let first = self.bounds[self.bounds.len().checked_sub(count + 1)?];
        (self.is_going && self.last() - self.since >= SETTLED)
            .then(|| Interval::new(first, self.last()))
    }
}

impl Rhythm {
    /// Returns the steps that are new. `kept` of them are remembered.
    pub fn glance(&mut self, lead: &ProcessHeader, filter: &Filter, kept: usize) -> Vec<Interval> {
        let Some(end) = lead.time(header::FLUSHED) else { return Vec::new() };
        let written = lead.count(header::WRITTEN);
        self.history.push_back((end, written));
        while self
            .history
            .get(1)
            .is_some_and(|&(_, then)| written.saturating_sub(then) > MOST_BYTES)
        {
            self.history.pop_front();
        }
        let affordable = if written > MOST_BYTES { self.history[0].0 } else { lead.epoch() };
        let wanted =
            self.current.as_ref().map(|it| it.last() - OVERLAP.0.max(OVERLAP.1 * it.step_ns));
        let window = Interval::new(wanted.unwrap_or(0).max(affordable), end);
        // Only symbols show a line of native code.
        let is_glance =
            filter.step.as_ref().is_none_or(|it| !it.contains(':') || it.contains(".py:"));
        let supervision = Supervision { is_glance, ..Supervision::default().of_window(window) };
        let Ok(trace) = spool::read_processes(std::slice::from_ref(lead), &supervision) else {
            return Vec::new();
        };
        let Ok(scope) = Scope::new(&trace, filter) else { return Vec::new() };
        let runs_kernels = |rounds: &Rounds| {
            let inside = scope.within(rounds.steady);
            inside
                .ops(&trace)
                .any(|(id, _)| matches!(trace.work(id), Work::Kernel(_) | Work::Graph { .. }))
        };
        self.current.iter_mut().for_each(|it| it.is_going = false);
        let Some(steps) =
            Some(Rounds::find(&trace, &scope)).filter(runs_kernels).and_then(|it| it.steps)
        else {
            return Vec::new();
        };

        let (hull, steady) = (steps.hull(), scope.within(steps.hull()));
        let busy = IntervalSet::from_iter(steady.ops(&trace).map(|(_, op)| op.interval()));
        self.busy_share = crate::plumbing::units::share(busy.length_within(hull), hull.duration());
        let step_ns =
            crate::plumbing::quantile::median(steps.durations(&scope)).unwrap_or(0).max(1);
        let ops_per_step = steady.ops(&trace).count() as f64 / steps.count() as f64;
        let bounds = Vec::from_iter(steps.bounds.iter().map(|it| lead.epoch() + it.time));
        let is_same = |it: &Loop| {
            (it.ops_per_step / ops_per_step).max(ops_per_step / it.ops_per_step) < OTHER_LOOP
        };
        let begun = || Loop {
            count: 0,
            step_ns,
            since: bounds[0],
            ops_per_step,
            bounds: [bounds[0]].into(),
            is_going: false,
        };
        let it = self.current.take().filter(is_same).unwrap_or_else(begun);
        let it = self.current.insert(it);

        // Two glances may cut the loop at different places.
        let known = bounds.partition_point(|&bound| bound <= it.last() + step_ns / 2);
        let was_seen = it.last() >= window.start;
        let first = known.checked_sub(1).map(|at| bounds[at]).or(was_seen.then(|| it.last()));
        it.count += if was_seen { 0 } else { ((bounds[0] - it.last()) / step_ns) as usize };
        let edges = Vec::from_iter(first.into_iter().chain(bounds[known..].iter().copied()));
        it.count += edges.len().saturating_sub(1);
        it.bounds.extend(&bounds[known..]);
        it.bounds.drain(..it.bounds.len().saturating_sub(kept + 1));
        let last_op = trace.ops.last().map_or(0, |op| op.end);
        (it.step_ns, it.is_going) = (
            step_ns,
            last_op - hull.end <= 3 * step_ns && end - it.last() <= SETTLED + 3 * step_ns,
        );
        edges.windows(2).map(|pair| Interval::new(pair[0], pair[1])).collect()
    }
}
