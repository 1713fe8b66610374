//! What differs between two runs, and which of it explains the difference in time.

mod basis;
mod machine;
mod reasons;
mod side;
mod work;

use std::collections::BTreeSet;

pub use basis::{Basis, Unit};
use machine::Machines;
pub use reasons::DiffReason;
use side::CauseTime;
pub use side::DiffSide;
pub use work::WorkPair;

use crate::analysis::cause::Cause;
use crate::analysis::libraries::kernels::WorkClass;
use crate::plumbing::ratio::Ratio;
use crate::trace::{MICROSECOND, Ns};

/// Two runs of one program differ by up to this share,
const NOISE_SHARE: f64 = 0.03;
/// and short ones by at least this much.
const NOISE_NS: f64 = 50.0 * MICROSECOND as f64;
/// A cause's cost is noise below this share of the longer run too.
const CAUSE_NOISE: f64 = 0.01;
/// A kernel or a copy is listed if its change is this share of the noise, since many small ones add up.
const WORK_NOISE: f64 = 0.1;
/// Fewer ranges say nothing of their spread: of two, one may be a warm-up.
const LEAST_RANGES: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CauseChange {
    pub cause: Cause,
    pub times: [CauseTime; 2],
    pub is_noise: bool,
}

/// Arrays hold A and then B. Times are per `unit` if that is set.
pub struct Diff<'a> {
    pub runs: [&'a DiffSide<'a>; 2],
    pub unit: Option<(Unit, [f64; 2])>,
    pub basis: &'a Basis,
    pub noise_ns: Ns,
    /// Why the slower run is slower, with the time that each reason accounts for, the most first.
    /// Empty if the change is noise or has no single reason.
    pub reasons: Vec<(DiffReason, Ns)>,
    /// Every cause that either run has, the largest change first.
    pub causes: Vec<CauseChange>,
    /// The largest change in time first.
    pub work: Vec<WorkPair>,
    pub machines: Machines,
}

impl<'a> Diff<'a> {
    pub fn new(runs: [&'a DiffSide<'a>; 2], basis: &'a Basis) -> Self {
        let mut work = work::pair_up(runs.map(|run| work::groups(run.trace, run.scope)));
        let unit = match runs.map(|run| run.ranges.count as f64) {
            // Repeated ranges are the user's own word on what an iteration is.
            [a, b]
                if a > 1.0
                    && b > 1.0
                    && basis.start_up_ns.is_none()
                    && basis.rounds[0].requests.is_none() =>
            {
                (a != b).then_some((Unit::Iteration, [a, b]))
            }
            _ => basis.unit,
        };
        let mut diff = Self {
            runs,
            unit,
            basis,
            noise_ns: 0,
            reasons: Vec::new(),
            causes: Vec::new(),
            work: Vec::new(),
            machines: Machines::compare(runs),
        };
        work.sort_by(|a, b| diff.work_change(b).abs().total_cmp(&diff.work_change(a).abs()));
        diff.work = work;
        diff.noise_ns = diff.noise() as Ns;
        if diff.hung().is_none() && diff.doubt().is_none() {
            diff.reasons = diff.find_reasons();
        }
        diff.causes = diff.compare_causes();
        diff
    }

    /// A figure of both runs, per iteration if need be.
    pub fn both(&self, figure: impl Fn(&DiffSide<'a>) -> Ns) -> [Ns; 2] {
        [0, 1].map(|side| (figure(self.runs[side]) as f64 / self.divisor(side)) as Ns)
    }

    /// Each class of work that either run has, with its time in both, the largest change first.
    pub fn classes(&self) -> Vec<(WorkClass, [Ns; 2])> {
        let all = BTreeSet::from_iter(self.runs.iter().flat_map(|run| run.classes.keys().copied()));
        let times = |class| (class, self.both(|run| run.classes.get(&class).copied().unwrap_or(0)));
        let mut classes = Vec::from_iter(all.into_iter().map(times));
        classes.sort_by_key(|(_, [a, b])| -(b - a).abs());
        classes
    }

    /// Why the times may not be those of the same work.
    pub fn doubt(&self) -> Option<&'static str> {
        let is_unrelated = self.shares_no_kernel() && self.unit.is_none();
        let other_program =
            || self.are_other_programs().then_some("they share no source file and few kernels");
        let unrelated = is_unrelated.then_some("they have no kernel in common");
        self.basis.doubt.or(unrelated).or_else(other_program)
    }

    /// Any two programs of one framework have kernels of the same names, but not of the same shapes.
    fn are_other_programs(&self) -> bool {
        let [a, b] = self.runs.map(|run| &run.files);
        let is_mostly_shared = |side: usize| {
            let kernels = || self.work.iter().filter(|pair| pair.either().kind == "kernel");
            let time = |pair: &WorkPair| pair.samples()[side].total as Ns;
            let shared = kernels().filter(|pair| pair.is_matched() && !pair.shape_differs);
            Ratio::HALF.is_reached(shared.map(time).sum::<Ns>(), kernels().map(time).sum())
        };
        !(a.is_empty() || b.is_empty()) && a.is_disjoint(b) && !(0..2).any(is_mostly_shared)
    }

    pub fn spans(&self) -> [Ns; 2] {
        self.both(|run| run.scope.span_ns())
    }

    /// The side of a run that never finished, B's first. It is the slower, whatever its span.
    pub fn hung(&self) -> Option<usize> {
        self.runs.iter().rposition(|run| run.trace.is_hung())
    }

    /// The side of the slower run, unless the change is noise.
    pub fn slower(&self) -> Option<usize> {
        let [a, b] = self.spans();
        self.hung().or(((b - a).abs() > self.noise_ns).then_some(usize::from(b > a)))
    }

    /// The time that B spends on this work, less A's.
    pub fn work_change(&self, pair: &WorkPair) -> f64 {
        let [a, b] = pair.samples();
        b.total / self.divisor(1) - a.total / self.divisor(0)
    }

    /// Whether the work ran more often in one run, beyond what the iterations explain.
    pub fn count_differs(&self, pair: &WorkPair) -> bool {
        let [a, b] = self.counts(pair);
        (a - b).abs() > NOISE_SHARE * a.max(b)
    }

    /// Whether the work changed enough to matter to the span.
    pub fn matters(&self, pair: &WorkPair) -> bool {
        let has_changed = pair.mean_change().is_some() || self.count_differs(pair);
        has_changed
            && (self.work_change(pair).abs() > WORK_NOISE * self.noise_ns as f64
                || !pair.is_matched())
    }

    /// The reasons that are causes.
    pub fn blamed(&self) -> impl Iterator<Item = Cause> {
        self.reasons.iter().filter_map(|&(reason, _)| match reason {
            DiffReason::Cause(cause) => Some(cause),
            _ => None,
        })
    }

    /// Both have kernels, and none of them match.
    pub fn shares_no_kernel(&self) -> bool {
        let kernels = || self.work.iter().filter(|pair| pair.either().kind == "kernel");
        let has_some = |side: usize| kernels().any(|pair| pair.sides[side].is_some());
        has_some(0) && has_some(1) && !kernels().any(WorkPair::is_matched)
    }

    pub fn recorders_differ(&self) -> bool {
        let [a, b] = self.runs.map(|run| (run.trace.origin.recorder, run.graph_detail()));
        a.0 != b.0 || a.1.zip(b.1).is_some_and(|(a, b)| a != b)
    }

    fn counts(&self, pair: &WorkPair) -> [f64; 2] {
        [0, 1].map(|side| pair.samples()[side].count as f64 / self.divisor(side))
    }

    fn divisor(&self, side: usize) -> f64 {
        self.unit.map_or(1.0, |(_, counts)| counts[side])
    }

    fn noise(&self) -> f64 {
        let [a, b] = self.runs.map(|run| run.ranges);
        let by_chance = match self.unit {
            _ if a.count.min(b.count) < LEAST_RANGES => 0.0,
            Some(_) => a.chance_difference(&b),
            None => a.chance_difference(&b) * a.count as f64,
        };
        let shorter = self.spans().into_iter().min().unwrap_or(0) as f64;
        (NOISE_SHARE * shorter).max(NOISE_NS / self.divisor(0).min(self.divisor(1))).max(by_chance)
    }

    fn compare_causes(&self) -> Vec<CauseChange> {
        // Profilers see different evidence and cost different times, so between two of them only
        // a cause that explains the span has changed for certain.
        let is_comparable = !self.recorders_differ();
        let longer = self.spans().into_iter().max().unwrap_or(0) as f64;
        let noise_ns = self.noise_ns.max((CAUSE_NOISE * longer) as Ns);
        let mut changes = Vec::from_iter(Cause::ALL.iter().filter_map(|&cause| {
            let times = [0, 1].map(|side| self.runs[side].time_of(cause).per(self.divisor(side)));
            let is_reason =
                self.reasons.iter().any(|&(reason, _)| reason == DiffReason::Cause(cause));
            let change = CauseChange { cause, times, is_noise: false };
            let is_noise = !is_reason && (!is_comparable || change.ns().abs() <= noise_ns);
            (times != [CauseTime::default(); 2]).then_some(CauseChange { is_noise, ..change })
        }));
        changes.sort_by_key(|change| std::cmp::Reverse(change.ns().abs()));
        changes
    }
}

impl CauseChange {
    pub fn ns(&self) -> Ns {
        self.times[1].cost_ns() - self.times[0].cost_ns()
    }
}
