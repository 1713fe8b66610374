//! Why the slower run is slower.

use super::{Diff, DiffSide};
use crate::analysis::cause::Cause;
use crate::trace::{MICROSECOND, Ns, Recorder};

/// A reason is given if it accounts for this share of the change.
const MIN_EXPLAINED: f64 = 0.25;
/// And for this share of the noise, which a change only just beyond noise would not demand.
const MIN_OF_NOISE: f64 = 0.5;
/// A cause is new to a run if it costs this many times what it does in the other.
const NEW_FACTOR: f64 = 3.0;
/// What one profiler may cost more than another: for each record, and by stretching kernels.
const RECORD_COST_NS: Ns = 5 * MICROSECOND;
const KINETO_RECORD_COST_NS: Ns = 25 * MICROSECOND;
const PROFILER_SHARE: f64 = 0.10;
/// How many times longer one profiler may make a host-bound run than another.
const MAX_HOST_SLOWDOWN: Ns = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffReason {
    Cause(Cause),
    SlowerKernels,
    SlowerCopies,
    MoreWork,
}

impl DiffReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cause(cause) => cause.name(),
            Self::SlowerKernels => "slower-kernels",
            Self::SlowerCopies => "slower-copies",
            Self::MoreWork => "more-work",
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct PossibleReason {
    reason: DiffReason,
    ns: f64,
    /// The slower run's report names it and the other run hardly has it. It goes before the
    /// waits and the longer operations that it brings with it.
    is_root: bool,
}

impl Diff<'_> {
    pub(super) fn find_reasons(&self) -> Vec<(DiffReason, Ns)> {
        let Some(slow) = self.slower() else { return Vec::new() };
        let change = (self.spans()[slow] - self.spans()[1 - slow]) as f64;
        let profiler = || vec![(DiffReason::Cause(Cause::Profiler), change as Ns)];
        if self.recorders_differ() && change <= self.profiler_allowance(slow) {
            return profiler();
        }
        let mut candidates = self.work_candidates(slow).to_vec();
        // A cause that serializes work grows with that work, and is then not what changed.
        let work: f64 = candidates.iter().map(|candidate| candidate.ns).sum();
        let growth = (1.0 + work / self.both(DiffSide::busy_ns)[1 - slow].max(1) as f64).max(1.0);
        let causes = Cause::ALL.into_iter();
        candidates.extend(causes.filter_map(|cause| self.cause_candidate(cause, slow, growth)));
        candidates.retain(|it| {
            it.ns > MIN_EXPLAINED * change && it.ns > MIN_OF_NOISE * self.noise_ns as f64
        });
        candidates.sort_by(|a, b| b.is_root.cmp(&a.is_root).then(b.ns.total_cmp(&a.ns)));
        if candidates.is_empty() && self.recorders_differ() {
            return profiler();
        }
        // Gains overlap, so a further reason is given only while some of the change is left, or
        // where two causes hide each other and so have one gain.
        let (mut left, mut reasons, mut previous) = (change, Vec::new(), None);
        for PossibleReason { reason, ns, .. } in candidates {
            let gain = match reason {
                DiffReason::Cause(cause) => self.runs[slow].time_of(cause).gain_ns,
                _ => None,
            };
            if gain.is_some() && gain == previous {
                reasons.push((reason, ns.min(change) as Ns));
            } else if left > MIN_EXPLAINED * change {
                reasons.push((reason, ns.min(left) as Ns));
                (left, previous) = (left - ns, gain);
            }
        }
        reasons
    }

    /// How much slower a run may be for no other reason than its profiler.
    fn profiler_allowance(&self, slow: usize) -> f64 {
        let is_kineto = self.runs[slow].trace.origin.recorder == Recorder::Kineto;
        let cost = if is_kineto { KINETO_RECORD_COST_NS } else { RECORD_COST_NS };
        (cost * self.both(DiffSide::records)[slow]) as f64
            + PROFILER_SHARE * self.spans()[1 - slow] as f64
    }

    fn cause_candidate(&self, cause: Cause, slow: usize, growth: f64) -> Option<PossibleReason> {
        let costs = self.both(|run| run.time_of(cause).cost_ns());
        let (cost, expected) = (costs[slow] as f64, costs[1 - slow] as f64 * growth);
        let (ns, is_new) = (cost - expected, cost > NEW_FACTOR * expected);
        if self.recorders_differ() && (!is_new || self.may_be_profiler(cause, slow)) {
            return None;
        }
        let is_root = is_new && self.runs[slow].findings.contains(&cause);
        Some(PossibleReason { reason: DiffReason::Cause(cause), ns, is_root })
    }

    /// Whether another profiler alone could make a cause look new.
    fn may_be_profiler(&self, cause: Cause, slow: usize) -> bool {
        let [in_fast, in_slow] = [1 - slow, slow]
            .map(|side| self.runs[side].holdups[cause as usize] as f64 / self.divisor(side));
        match cause {
            // A slower host turns a program that the GPU bounds into one that the host does.
            Cause::HostWork | Cause::LaunchBound => {
                self.spans()[slow] / MAX_HOST_SLOWDOWN < self.spans()[1 - slow]
            }
            // The same waits, only longer.
            _ => in_fast > 0.0 && in_slow < NEW_FACTOR * in_fast,
        }
    }

    /// The slower run's extra GPU work, as the wall time that it takes at that run's concurrency.
    /// A copy that is slower for being pageable is that cause's business.
    fn work_candidates(&self, slow: usize) -> [PossibleReason; 3] {
        let (mut kernels, mut copies, mut amount) = (0.0, 0.0, 0.0);
        for pair in self.work.iter().filter(|pair| !pair.memory_differs()) {
            if pair.shape_differs {
                amount += self.work_change(pair);
                continue;
            }
            let [a, b] = self.counts(pair);
            let slowdown = pair.mean_change().unwrap_or(0.0) * a.min(b);
            *if pair.is_copy() { &mut copies } else { &mut kernels } += slowdown;
            amount += (b - a) * pair.samples()[usize::from(b > a)].mean();
        }
        let sign = if slow == 1 { 1.0 } else { -1.0 };
        let gpus = self.runs[slow].usage.devices.len() as f64;
        let at_once = (self.runs[slow].mean_concurrency() * gpus).max(1.0);
        [
            (DiffReason::SlowerKernels, kernels),
            (DiffReason::SlowerCopies, copies),
            (DiffReason::MoreWork, amount),
        ]
        .map(|(reason, ns)| PossibleReason {
            reason,
            ns: sign * ns / at_once,
            is_root: false,
        })
    }
}
