//! What a fix is worth. Reports, JSON, `whatif` and the page all take their figures from here.

use super::probes::ReplayedTimes;
use super::replays::Replays;
use super::scenario::Scenario;
use crate::analysis::causes::fix::GraphEdit;
use crate::analysis::headroom::{Outlook, Waste};
use crate::plumbing::ratio::Ratio;
use crate::trace::Ns;

/// A tracer that costs less of the steps than this is not worth a second replay of each fix.
const NOTABLE_TRACING: Ratio = Ratio::percent(1);
/// A replay that is this close to the span is taken to reproduce it.
const NEGLIGIBLE_MISFIT: Ratio = Ratio::percent(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gain {
    /// Off the span.
    pub span_ns: Ns,
    /// Off the recorded mean step or p99, or off the steady state where nothing repeats.
    pub recorded_ns: Ns,
    /// What reports print, and the time that it is taken off. For a step, both are without the
    /// tracer's cost. For a cost outside the steady state, they are of the span.
    pub shown_ns: Ns,
    pub of_ns: Ns,
    pub is_once: bool,
}

impl Gain {
    pub fn left_ns(self) -> Ns {
        self.of_ns - self.shown_ns
    }

    pub fn is_at_least(self, percent: Ns) -> bool {
        i128::from(self.shown_ns) * 100 >= i128::from(self.of_ns) * i128::from(percent)
    }
}

/// The run with nothing fixed, which gains are measured against.
pub struct GainBaseline<'a> {
    pub replays: &'a Replays<'a>,
    pub unfixed: ReplayedTimes,
    /// The steps, or else 1.
    count: Ns,
    /// The mean step, the p99 or the steady state: as recorded, and without the tracer's cost.
    pub recorded_ns: Ns,
    pub untraced_ns: Ns,
    /// All steps in a replay without the tracer's cost, if that makes a difference. A
    /// producer's pace hides that cost until the wait for it is gone.
    untraced_replay: Option<Ns>,
}

impl<'a> GainBaseline<'a> {
    pub fn new(replays: &'a Replays<'a>) -> Self {
        let (scope, rounds) = (replays.whole().scope, &replays.whole().rounds);
        let count = rounds.steps.as_ref().map_or(1, |steps| steps.count() as Ns);
        let recorded_ns = match &rounds.requests {
            Some(requests) => requests.percentile(99),
            None => scope.clip(rounds.steady) / count,
        };
        let mut scenarios = vec![Scenario::Recorded];
        if rounds.steps.is_some() {
            scenarios.push(Scenario::untraced(&[], replays.tracing_ns()));
        }
        let times = replays.all(&scenarios);
        let (unfixed, untraced) = (times[0], times.get(1).map(|untraced| untraced.steady_ns));
        let added = untraced.map_or(0, |steady_ns| (unfixed.steady_ns - steady_ns).max(0));
        let matters = NOTABLE_TRACING.is_reached(added, unfixed.steady_ns)
            || replays.overview().producers.exist();
        let untraced_replay = if matters { untraced } else { None };
        let untraced_ns = (recorded_ns - added / count).max(0);
        Self { replays, unfixed, count, recorded_ns, untraced_ns, untraced_replay }
    }

    /// How far the replay with nothing fixed is from the recorded steady state.
    pub fn misfit_ns(&self) -> Ns {
        // The mean step is rounded, by up to a nanosecond.
        ((self.unfixed.steady_ns - self.recorded_ns * self.count).abs() - self.count).max(0)
    }

    /// `fixed` is the replay of `edits`. One that misses by more than the gain promises nothing.
    pub fn gain_of(&self, edits: &[GraphEdit], fixed: ReplayedTimes) -> Gain {
        let (span_ns, of_ns) = (self.span_gain(fixed), self.untraced_ns);
        let recorded = self.unfixed.steady_ns - fixed.steady_ns;
        if recorded <= self.misfit_ns() {
            return Gain { span_ns, of_ns, ..Gain::default() };
        }
        let untraced = self.untraced_replay.map_or(recorded, |before| {
            let after = self.replays.one(Scenario::untraced(edits, self.replays.tracing_ns()));
            (before - after.steady_ns).max(0)
        });
        let (recorded_ns, shown_ns) = (recorded / self.count, (untraced / self.count).min(of_ns));
        Gain { span_ns, recorded_ns, shown_ns, of_ns, is_once: false }
    }

    /// The printed gain of the fixes, together with kernels that no longer have these wastes.
    pub fn gain_with(&self, edits: &[GraphEdit], wastes: &[Waste], outlook: Outlook) -> Gain {
        let (before, fixed) = match self.untraced_replay {
            Some(before) => (before, Scenario::untraced(edits, self.replays.tracing_ns())),
            None => (self.unfixed.steady_ns, Scenario::fixed(edits)),
        };
        let after = self.replays.one(Scenario::Faster(fixed.into(), wastes.to_vec(), outlook));
        let gain = Some(before - after.steady_ns).filter(|&gain| gain > self.misfit_ns());
        let shown_ns = (gain.unwrap_or(0) / self.count).min(self.untraced_ns);
        Gain { shown_ns, of_ns: self.untraced_ns, ..Gain::default() }
    }

    pub fn gain_once(&self, fixed: ReplayedTimes) -> Gain {
        let (span_ns, of_ns) = (self.span_gain(fixed), self.replays.whole().scope.span_ns());
        Gain { span_ns, recorded_ns: 0, shown_ns: span_ns, of_ns, is_once: true }
    }

    /// The span less the replay of a fix. Where the replay's own error is too large to ignore, it is
    /// taken out, and must be less than the gain.
    fn span_gain(&self, fixed: ReplayedTimes) -> Ns {
        let (span, replayed) = (self.replays.whole().scope.span_ns(), self.unfixed.span_ns);
        match ((replayed - span).abs(), replayed - fixed.span_ns) {
            (misfit, _) if !NEGLIGIBLE_MISFIT.is_exceeded(misfit, span) => {
                (span - fixed.span_ns).max(0)
            }
            (misfit, gain) if gain > misfit => gain.min(span),
            _ => 0,
        }
    }
}
