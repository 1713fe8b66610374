//! The fixes that may become findings, with their replays.

use crate::analysis::attribution::path::CriticalPath;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::{GraphEdit, edits};
use crate::analysis::evidence::blame::Target;
use crate::analysis::prediction::probes::ReplayedTimes;
use crate::analysis::prediction::replays::Replays;
use crate::analysis::prediction::scenario::Scenario;
use crate::trace::Ns;

/// A gain under so many percent is no reason to change a program.
pub const WORTH_FIXING: Ns = 5;
/// A gain under so many percent is within the replay's error, and no finding.
pub const LEAST_GAIN: Ns = 2;
/// A cause with under so many percent of the path is not worth a replay: its fix gains at most
/// about that time.
pub const LEAST_LOSS: Ns = 1;

/// A fix, and what the replay makes of it.
#[derive(Clone, Debug)]
pub struct ReplayedFix {
    pub causes: Vec<Cause>,
    pub target: Target,
    pub times: ReplayedTimes,
    /// For a fix at one place: the same fix at all of them.
    pub everywhere: Option<ReplayedTimes>,
    pub related: Vec<RelatedFix>,
}

/// Another fix, which wins the same time in another way or else is to be made as well.
#[derive(Clone, Debug)]
pub struct RelatedFix {
    pub causes: Vec<Cause>,
    pub target: Target,
    pub is_alternative: bool,
}

impl ReplayedFix {
    pub fn new(causes: Vec<Cause>, target: Target, times: ReplayedTimes) -> Self {
        Self { causes, target, times, everywhere: None, related: Vec::new() }
    }

    pub fn edits(&self) -> Vec<GraphEdit> {
        edits(&self.causes, self.target)
    }
}

/// They are measured by the steps' time, by the p99 of requests, or by the span where there is no
/// loop.
pub struct Candidates<'a> {
    pub replays: &'a Replays<'a>,
    pub path: &'a CriticalPath,
    /// The replay with nothing fixed.
    pub unfixed: ReplayedTimes,
    pub fixes: Vec<ReplayedFix>,
    /// What percentages are of.
    whole_ns: Ns,
}

impl<'a> Candidates<'a> {
    pub fn new(replays: &'a Replays<'a>, path: &'a CriticalPath, unfixed: ReplayedTimes) -> Self {
        let whole = replays.whole();
        // Seconds of start-up must not make the rest's faults look too small to mention.
        let whole_ns = match whole.rounds.requests {
            Some(_) => unfixed.steady_ns,
            None => whole.scope.clip(whole.rounds.steady),
        };
        Self { replays, path, unfixed, fixes: Vec::new(), whole_ns }
    }

    /// Steps are reported without the profiler's own cost, so there it is no finding.
    pub fn may_fix(&self, cause: Cause) -> bool {
        cause.has_fix() && (cause != Cause::Profiler || self.replays.whole().rounds.steps.is_none())
    }

    pub fn percent(&self, percent: Ns) -> Ns {
        (i128::from(self.whole_ns) * i128::from(percent) / 100) as Ns
    }

    pub fn gain(&self, fix: &ReplayedFix) -> Ns {
        self.unfixed.steady_ns - fix.times.steady_ns
    }

    /// Replays each by itself.
    pub fn replay(&self, edits: impl IntoIterator<Item = GraphEdit>) -> Vec<ReplayedFix> {
        let edits = Vec::from_iter(edits);
        let scenarios = Vec::from_iter(edits.iter().map(|&edit| Scenario::fixed(&[edit])));
        let replayed = edits.into_iter().zip(self.replays.all(&scenarios));
        replayed
            .map(|((cause, target), times)| ReplayedFix::new(vec![cause], target, times))
            .collect()
    }
}
