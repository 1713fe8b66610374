//! Follows a running program's steps, by reading the end of its spool.

use std::collections::VecDeque;

use crate::analysis::rounds::Rounds;
use crate::capture::spool::format::header;
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::supervision::Supervision;
use crate::formats::spool;
use crate::plumbing::{quantile, units};
use crate::trace::{Filter, Interval, IntervalSet, Ns, SECOND, Scope, Work};

/// Each reading goes back before the last known step by this time or these steps, whichever is more.
const OVERLAP: Ns = 2 * SECOND;
const OVERLAP_STEPS: Ns = 12;
/// And reads about this much at most.
const MOST_BYTES: u64 = 96 << 20;
/// Start-up has loops too, but seldom ones that run kernels for this long.
const SETTLED: Ns = 2 * SECOND;
/// Its usual steps fill this much of that time. Those of a library that times its candidate kernels
/// are short, and most of the time passes in between.
const SETTLED_IN_USUAL_STEPS: Ns = SETTLED / 4;
/// A loop that has gone on for this long is steady, however uneven its steps are.
const SURELY_SETTLED: Ns = 3 * SETTLED;
/// A loop with this many times the operations in each round is another loop.
const OTHER_LOOP: f64 = 1.5;
/// A loop has stopped once this many steps could have passed since its last.
const STOPPED_AFTER_STEPS: Ns = 3;

/// All times are on the processes' clock.
#[derive(Default)]
pub struct StepTracker {
    pub current: Option<RunningLoop>,
    pub busy_share: f64,
    /// How much had been written at each reading.
    history: VecDeque<(Ns, u64)>,
}

pub struct RunningLoop {
    pub count: usize,
    pub step_ns: Ns,
    since: Ns,
    ops_per_step: f64,
    /// The latest.
    bounds: VecDeque<Ns>,
    /// It went on to the end of the last reading.
    is_going: bool,
}

impl RunningLoop {
    pub fn last(&self) -> Ns {
        self.bounds[self.bounds.len() - 1]
    }

    /// Its latest steps, once it is steady and has had as many.
    pub fn latest(&self, count: usize) -> Option<Interval> {
        let first = self.bounds[self.bounds.len().checked_sub(count + 1)?];
        let is_even = self.count as Ns * self.step_ns >= SETTLED_IN_USUAL_STEPS;
        let is_settled = self.last() - self.since >= if is_even { SETTLED } else { SURELY_SETTLED };
        (self.is_going && is_settled).then(|| Interval::new(first, self.last()))
    }
}

impl StepTracker {
    /// Returns the steps that are new. `kept` of them are remembered.
    pub fn update(&mut self, lead: &ProcessHeader, filter: &Filter, kept: usize) -> Vec<Interval> {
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
        let wanted = self
            .current
            .as_ref()
            .map(|current| current.last() - OVERLAP.max(OVERLAP_STEPS * current.step_ns));
        let window = Interval::new(wanted.unwrap_or(0).max(affordable), end);
        // Only symbols show a line of native code.
        let skips_symbols =
            filter.step.as_ref().is_none_or(|step| !step.contains(':') || step.contains(".py:"));
        let supervision = Supervision { skips_symbols, ..Supervision::default().of_window(window) };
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
        if let Some(current) = &mut self.current {
            current.is_going = false;
        }
        let Some(steps) =
            Some(Rounds::find(&trace, &scope)).filter(runs_kernels).and_then(|rounds| rounds.steps)
        else {
            return Vec::new();
        };

        let (hull, steady) = (steps.hull(), scope.within(steps.hull()));
        let busy = IntervalSet::from_iter(steady.ops(&trace).map(|(_, op)| op.interval()));
        self.busy_share = units::share(busy.length_within(hull), hull.duration());
        let step_ns = quantile::median(steps.durations(&scope)).unwrap_or(0).max(1);
        let ops_per_step = steady.ops(&trace).count() as f64 / steps.count() as f64;
        let bounds = Vec::from_iter(steps.bounds.iter().map(|bound| lead.epoch() + bound.time));
        let is_same = |current: &RunningLoop| {
            (current.ops_per_step / ops_per_step).max(ops_per_step / current.ops_per_step)
                < OTHER_LOOP
        };
        let begun = || RunningLoop {
            count: 0,
            step_ns,
            since: bounds[0],
            ops_per_step,
            bounds: [bounds[0]].into(),
            is_going: false,
        };
        let current = self.current.take().filter(is_same).unwrap_or_else(begun);
        let current = self.current.insert(current);

        // Two readings may cut the loop at different places.
        let known = bounds.partition_point(|&bound| bound <= current.last() + step_ns / 2);
        let was_seen = current.last() >= window.start;
        let first = known.checked_sub(1).map(|at| bounds[at]).or(was_seen.then(|| current.last()));
        current.count +=
            if was_seen { 0 } else { ((bounds[0] - current.last()) / step_ns) as usize };
        let edges = Vec::from_iter(first.into_iter().chain(bounds[known..].iter().copied()));
        current.count += edges.len().saturating_sub(1);
        current.bounds.extend(&bounds[known..]);
        current.bounds.drain(..current.bounds.len().saturating_sub(kept + 1));
        let last_op = trace.ops.last().map_or(0, |op| op.end);
        (current.step_ns, current.is_going) = (
            step_ns,
            last_op - hull.end <= STOPPED_AFTER_STEPS * step_ns
                && end - current.last() <= SETTLED + STOPPED_AFTER_STEPS * step_ns,
        );
        edges.windows(2).map(|pair| Interval::new(pair[0], pair[1])).collect()
    }
}
