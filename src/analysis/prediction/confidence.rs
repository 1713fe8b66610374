//! How far an estimate can be trusted. That the replay reproduces the trace proves little, since
//! it is given whatever it cannot explain.

use super::pace::Outcome;
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::path::{Activity, CriticalPath};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Target;
use crate::analysis::evidence::loss::LossKind;
use crate::trace::{Ns, Severity};

/// How far a predicted gain can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Confidence {
    /// It rests on recorded waits, and is large beside the model's error.
    High,
    /// Part of it is inferred, or records are missing.
    Medium,
    /// It may be off by a third or more.
    Low,
}

/// The part of a guessed time that may be wrong.
const OF_GUESSES: f64 = 0.2;
/// The latencies that a replay assumes are good to about this part of the path.
const OF_THE_PATH: f64 = 0.025;

impl Analysis<'_> {
    /// How far off a gain on this path may be, as a share of that gain.
    pub fn doubt(
        &self,
        path: &CriticalPath,
        causes: &[Cause],
        target: Target,
        gain: Ns,
        baseline: Outcome,
    ) -> f64 {
        let (mut lost, mut guessed, mut own_stalls) = (0, 0, 0);
        for (blame, tally) in causes.iter().flat_map(|&cause| path.tallies(cause, target)) {
            let is_unseen = blame.cause == Cause::HostWork && blame.task.reason.is_none();
            let is_guess = is_unseen || tally.worst.is_guess;
            lost += tally.time;
            guessed += if is_guess { tally.time } else { 0 };
            own_stalls += if tally.worst.loss.kind == LossKind::Stall { tally.time } else { 0 };
        }
        let activities = path.activities();
        let length = path.length();
        let stalls = activities.iter().find(|(it, _)| *it == Activity::Stalls);
        let given = (stalls.map_or(0, |it| it.1) - own_stalls).max(path.lost(Cause::Unexplained));
        let span = self.scope().span_ns();
        let misfit = (baseline.span_ns - span).abs() as f64 / span.max(1) as f64;
        let unmodelled = given as f64 + (misfit + OF_THE_PATH) * length as f64;
        (OF_GUESSES * guessed as f64 / lost.max(1) as f64 + unmodelled / gain.max(1) as f64)
            .min(1.0)
    }

    pub fn confidence(&self, doubt: f64) -> Confidence {
        let mut counters = self.trace().quality.entries();
        let lacks_records = self.scope().blind_ns(self.trace()) > 0
            || counters.any(|(counter, _)| counter.severity() == Severity::Loss);
        match doubt {
            0.3.. => Confidence::Low,
            ..0.15 if !lacks_records => Confidence::High,
            _ => Confidence::Medium,
        }
    }
}
