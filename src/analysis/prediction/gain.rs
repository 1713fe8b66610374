//! What a fix is worth. Reports, JSON, `whatif` and the page all take their figures from here.

use super::pace::Outcome;
use super::replays::Replays;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::Variant;
use crate::analysis::evidence::blame::Target;
use crate::trace::Ns;

/// A cause, and where it is removed.
pub type Edit = (Cause, Target);

pub fn edits(causes: &[Cause], target: Target) -> Vec<Edit> {
    causes.iter().map(|&cause| (cause, target)).collect()
}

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

    pub(in crate::analysis) fn once(span_ns: Ns, of_ns: Ns) -> Self {
        Self { span_ns, recorded_ns: 0, shown_ns: span_ns, of_ns, is_once: true }
    }
}

/// Turns replays into gains.
pub struct Meter<'a> {
    pub replays: &'a Replays<'a>,
    /// The replay with nothing fixed.
    pub baseline: Outcome,
    /// The steps, or else 1.
    count: Ns,
    /// The mean step, the p99 or the steady state: as recorded, and without the tracer's cost.
    pub recorded_ns: Ns,
    pub untraced_ns: Ns,
    /// What the tracer added to each call, where that was measured.
    pub tracing_ns: Option<Ns>,
    /// All steps in a replay without the tracer's cost, if that makes a difference. A
    /// producer's pace hides that cost until the wait for it is gone.
    untraced_replay: Option<Ns>,
}

impl<'a> Meter<'a> {
    pub fn new(replays: &'a Replays<'a>) -> Self {
        let (analysis, rounds) = (replays.analysis, replays.analysis.rounds());
        let count = rounds.steps.as_ref().map_or(1, |steps| steps.count() as Ns);
        let recorded_ns = match &rounds.requests {
            Some(requests) => requests.percentile(99),
            None => analysis.scope().clip(rounds.steady) / count,
        };
        let tracing_ns = analysis.survey().tracing_ns;
        let untraced = rounds.steps.as_ref().map(|_| Variant::untraced(&[], tracing_ns));
        let outcomes =
            replays.outcomes(&Vec::from_iter([Variant::Recorded].into_iter().chain(untraced)));
        let (baseline, untraced) = (outcomes[0], outcomes.get(1).map(|it| it.steady_ns));
        let added = untraced.map_or(0, |it| (baseline.steady_ns - it).max(0));
        let untraced_replay = untraced
            .filter(|_| 100 * added >= baseline.steady_ns || analysis.survey().producers.exist());
        let untraced_ns = (recorded_ns - added / count).max(0);
        Self { replays, baseline, count, recorded_ns, untraced_ns, tracing_ns, untraced_replay }
    }

    /// How far the replay with nothing fixed is from the recorded steady state.
    pub fn misfit_ns(&self) -> Ns {
        (self.baseline.steady_ns - self.recorded_ns * self.count)
            .abs()
            .saturating_sub(self.count)
            .max(0)
    }

    /// `outcome` is the replay of `edits`. One that misses by more than the gain promises nothing.
    pub fn gain_of(&self, edits: &[Edit], outcome: Outcome) -> Gain {
        let (span_ns, of_ns) = (self.span_gain(outcome), self.untraced_ns);
        let recorded = self.baseline.steady_ns - outcome.steady_ns;
        if recorded <= self.misfit_ns() {
            return Gain { span_ns, of_ns, ..Gain::default() };
        }
        let untraced = self.untraced_replay.map_or(recorded, |before| {
            let after = self.replays.outcomes(&[Variant::untraced(edits, self.tracing_ns)])[0];
            (before - after.steady_ns).max(0)
        });
        let (recorded_ns, shown_ns) = (recorded / self.count, (untraced / self.count).min(of_ns));
        Gain { span_ns, recorded_ns, shown_ns, of_ns, is_once: false }
    }

    pub fn gain_once(&self, outcome: Outcome) -> Gain {
        Gain::once(self.span_gain(outcome), self.replays.analysis.scope().span_ns())
    }

    /// The span less the replay of a fix. Where the replay's own error is too large to ignore, it is
    /// taken out, and must be less than the gain.
    fn span_gain(&self, outcome: Outcome) -> Ns {
        const NEGLIGIBLE_DIVISOR: Ns = 50;
        let (span, replayed) = (self.replays.analysis.scope().span_ns(), self.baseline.span_ns);
        match ((replayed - span).abs(), replayed - outcome.span_ns) {
            (misfit, _) if misfit <= span / NEGLIGIBLE_DIVISOR => (span - outcome.span_ns).max(0),
            (misfit, gain) if gain > misfit => gain.min(span),
            _ => 0,
        }
    }
}
