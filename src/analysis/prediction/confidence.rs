//! How far an estimate can be trusted. That the replay reproduces the trace proves little, since
//! it is given whatever it cannot explain.

use super::gain::GainBaseline;
use crate::analysis::attribution::path::{Activity, CriticalPath};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::background::Background;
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
/// The doubts at which one level gives way to the next.
const MEDIUM_FROM: f64 = 0.15;
const LOW_FROM: f64 = 0.3;

/// How far off a gain on this path may be, as a share of that gain.
pub fn doubt(
    baseline: &GainBaseline,
    path: &CriticalPath,
    causes: &[Cause],
    target: Target,
    gain: Ns,
) -> f64 {
    let (mut lost, mut guessed, mut own_stalls) = (0, 0, 0);
    for (blame, blamed) in causes.iter().flat_map(|&cause| path.blames(cause, target)) {
        let is_unseen = blame.cause == Cause::HostWork && blame.task.reason.is_none();
        let is_guess = is_unseen || blamed.worst.is_guess;
        lost += blamed.time;
        guessed += if is_guess { blamed.time } else { 0 };
        own_stalls += if blamed.worst.loss.kind == LossKind::Stall { blamed.time } else { 0 };
    }
    let given = (path.time_in(Activity::Stalls) - own_stalls).max(path.lost(Cause::Unexplained));
    let span = baseline.replays.whole().scope.span_ns();
    let misfit = (baseline.unfixed.span_ns - span).abs() as f64 / span.max(1) as f64;
    let unmodelled = given as f64 + (misfit + OF_THE_PATH) * path.length() as f64;
    (OF_GUESSES * guessed as f64 / lost.max(1) as f64 + unmodelled / gain.max(1) as f64).min(1.0)
}

impl Confidence {
    pub(crate) fn new(Background { trace, scope, .. }: &Background, doubt: f64) -> Self {
        let lacks_records = scope.blind_ns(trace) > 0
            || trace.quality.entries().any(|(counter, _)| counter.severity() == Severity::Loss);
        match doubt {
            LOW_FROM.. => Self::Low,
            ..MEDIUM_FROM if !lacks_records => Self::High,
            _ => Self::Medium,
        }
    }
}
