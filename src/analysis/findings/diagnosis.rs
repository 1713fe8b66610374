//! The diagnosis of a run: a verdict, and findings with all that a reader needs to act on them.

use super::part::{Part, Tallies};
use super::ranking::{Ranking, Trial};
use super::slow_steps::StepTimes;
use super::tail::RequestTimes;
use super::verdict;
use super::verdict::{EngineLimit, Verdict};
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::path::CriticalPath;
use crate::analysis::attribution::start_up::StartUpCost;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Target;
use crate::analysis::prediction::confidence::Confidence;
use crate::analysis::prediction::gain::{Edit, Gain, Meter, edits};
use crate::analysis::prediction::replays::Replays;
use crate::analysis::reason::Reason;
use crate::trace::{Counter, Frame, Interval, Ns};

/// A fix that takes so many percent off p99 is what the owner of a server came to hear.
const A_TAILS_NEWS: Ns = 30;

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub verdict: Verdict,
    /// The length of the critical path that the verdict is about.
    pub leading_ns: Ns,
    /// The replay with nothing fixed.
    pub replay_ns: Ns,
    /// How much of that comes from recorded stalls, not from the model.
    pub unmodelled_ns: Ns,
    /// Best first, by the gain that reports print. Costs that are paid once come last.
    pub findings: Vec<Finding>,
    pub path: CriticalPath,
    pub steps: Option<StepTimes>,
    pub requests: Option<RequestTimes>,
    /// The time before the steady state, most first.
    pub start_up: Vec<(StartUpCost, Ns)>,
    /// The lines at which `torch.compile` had to end a graph.
    pub graph_breaks: Vec<Frame>,
    /// What keeps streams from overlapping, where no fix can change it.
    pub limit: Option<EngineLimit>,
    /// Where the steady state begins, if start-up takes most of the span.
    pub steady_from: Option<Ns>,
    /// The causes that this trace cannot show in full, and why.
    pub not_checked: Vec<(Cause, &'static str)>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    /// More than one if they hide each other.
    pub causes: Vec<Cause>,
    pub lost_ns: Ns,
    /// Nothing, for a cause that has no fix.
    pub gain: Gain,
    /// For a finding at one of several places: with the same fix at all of them.
    pub everywhere: Option<Gain>,
    pub confidence: Confidence,
    /// How far off the gain may be, as a share of it.
    pub doubt: f64,
    /// One for each cause.
    pub parts: Vec<Part>,
    pub related: Vec<Related>,
    pub target: Target,
}

/// Another fix that belongs in a finding's story.
#[derive(Clone, Debug)]
pub struct Related {
    pub causes: Vec<Cause>,
    /// It wins the same time in another way. Otherwise it is to be made as well, and the gain is
    /// that of both.
    pub is_alternative: bool,
    pub gain: Gain,
    /// What it gains without the finding's own fix, if it is to be made as well.
    pub alone: Option<Gain>,
}

impl Diagnosis {
    pub fn repeats(&self) -> bool {
        self.steps.is_some() || self.requests.is_some()
    }
}

impl Finding {
    /// The first line to change.
    pub fn site(&self) -> Option<&Frame> {
        self.parts.iter().flat_map(|part| &part.sites).next()
    }

    pub fn reason(&self) -> Option<Reason> {
        self.parts.iter().find_map(|part| part.reason)
    }

    pub fn edits(&self) -> Vec<Edit> {
        edits(&self.causes, self.target)
    }

    pub fn has_fix(&self) -> bool {
        self.causes[0].has_fix()
    }

    /// How far off the printed gain may be, where that is too far to give one figure.
    pub fn margin_ns(&self) -> Option<Ns> {
        let is_rough = self.has_fix() && self.confidence == Confidence::Low;
        is_rough.then_some((self.gain.shown_ns as f64 * self.doubt) as Ns)
    }

    /// The gain is that of one place, although the cause is at others too.
    pub fn is_for_one_site(&self) -> bool {
        matches!(self.target, Target::Site(_) | Target::Task(_))
    }
}

/// By the gain that reports print. What is paid once comes last.
fn rank(findings: &mut [Finding]) {
    findings.sort_by_key(|it| (it.gain.is_once, -it.gain.shown_ns, -it.gain.recorded_ns));
}

impl Analysis<'_> {
    pub fn diagnosis(&self) -> Diagnosis {
        let scope = self.scope();
        let has_counters = self.trace().quality.count(Counter::CountersOn) > 0;
        if has_counters || scope.ops(self.trace()).next().is_none() {
            let verdict = if has_counters { Verdict::CountersOn } else { Verdict::NoWork };
            return Diagnosis {
                verdict,
                replay_ns: self.span_without(&[]),
                ..Diagnosis::default()
            };
        }
        self.with_replays(|replays| self.diagnose(replays))
    }

    fn diagnose(&self, replays: &Replays) -> Diagnosis {
        let (scope, rounds, paths) = (self.scope(), self.rounds(), &self.survey().paths);
        let (path, leading) = (&paths.span, paths.leading.as_ref().unwrap_or(&paths.span));
        let is_server = rounds.requests.is_some();
        let meter = &Meter::new(replays);
        let ranking = Ranking::new(replays, leading, meter.baseline);
        let outside = if is_server { path } else { &paths.outside };
        let paid_once = ranking.paid_once(outside);
        let Ranking { unmodelled_ns, trials, .. } = ranking;
        let recurring = trials.into_iter().map(|trial| {
            let is_once = trial.causes[0].has_fix() && !self.recurs(&trial, leading);
            self.finding(meter, trial, is_once, [leading, path])
        });
        let paid_once = paid_once.into_iter().map(|it| self.finding(meter, it, true, [outside; 2]));
        let mut findings = Vec::from_iter(recurring.chain(paid_once).flatten());
        if replays.has_guessed() {
            return Diagnosis::default();
        }
        rank(&mut findings);
        // Time between requests that nothing excuses is the news, unless their tail has its own.
        if is_server && findings.first().is_some_and(|it| !it.gain.is_at_least(A_TAILS_NEWS)) {
            findings.sort_by_key(|it| !it.gain.is_once);
        }
        let before = Interval::new(scope.span.hull().start, rounds.steady.start);
        let blind_spot = |cause: Cause| Some((cause, self.blind_spot(cause)?));
        Diagnosis {
            verdict: verdict::of(&findings, is_server, leading, || self.bound(leading, meter)),
            leading_ns: leading.length(),
            limit: self.limit(&findings, leading),
            replay_ns: meter.baseline.span_ns,
            unmodelled_ns,
            findings,
            steps: rounds.steps.as_ref().map(|steps| self.step_times(steps, meter)),
            requests: rounds.requests.as_ref().map(|requests| self.request_times(requests)),
            start_up: self.start_up(),
            graph_breaks: self.whole.habits().graph_breaks.clone(),
            steady_from: (2 * scope.clip(before) > scope.span_ns()).then_some(before.end),
            not_checked: Cause::ALL.into_iter().filter_map(blind_spot).collect(),
            path: path.clone(),
        }
    }

    /// Why the trace cannot show a cause, or not all of it.
    pub fn blind_spot(&self, cause: Cause) -> Option<&'static str> {
        (cause.rule().blind_spot)(&self.whole)
    }

    /// What nearly all falls into one small part of a loop is paid once, unless it is a file's
    /// reading or writing, which a longer run would repeat.
    fn recurs(&self, trial: &Trial, path: &CriticalPath) -> bool {
        const ENOUGH_STEPS: usize = 4;
        let tallies = trial.causes.iter().flat_map(|&cause| path.tallies(cause, trial.target));
        let tallies: Tallies = tallies.collect();
        let Some((blame, first)) = tallies.first() else { return true };
        // Two slices, since one burst may lie across a cut.
        let in_pair =
            |slice| tallies.iter().map(|(_, it)| it.by_slice[slice] + it.by_slice[slice + 1]).sum();
        let peak: Ns =
            (0..crate::analysis::evidence::background::SLICES - 1).map(in_pair).max().unwrap_or(0);
        let all: Ns = tallies.iter().map(|(_, tally)| tally.time).sum();
        let is_wait = blame.cause.rule().holds.is_some() && first.own < first.time / 2;
        self.rounds().steps.as_ref().is_none_or(|steps| steps.unflagged_count < ENOUGH_STEPS)
            || 10 * peak < 9 * all
            || is_wait
            || blame.task.reason == Some(Reason::Io)
    }

    /// It is told from the first path, and its lost time is the second's.
    fn finding(
        &self,
        meter: &Meter,
        trial: Trial,
        is_once: bool,
        [path, whole]: [&CriticalPath; 2],
    ) -> Option<Finding> {
        let Trial { causes, target, outcome, everywhere, related } = trial;
        let measure = |edits: &[Edit], outcome| match is_once {
            true => meter.gain_once(outcome),
            false => meter.gain_of(edits, outcome),
        };
        let replay = |edits: &[Edit]| measure(edits, meter.replays.outcome(edits));
        let gain = measure(&edits(&causes, target), outcome);
        let gain = if causes[0].has_fix() { gain } else { Gain { span_ns: 0, ..gain } };
        if causes[0].has_fix() && gain.shown_ns.max(gain.recorded_ns) == 0 {
            return None;
        }
        let part = |&cause: &Cause| {
            let alone = (causes.len() > 1).then(|| replay(&[(cause, target)]));
            let tallies = path.tallies(cause, target);
            Some(Part {
                alone,
                ..self.part(meter.replays, (cause, target), tallies, outcome.steady_ns)?
            })
        };
        let related = related.into_iter().map(|other| {
            let alone = edits(&other.causes, other.target);
            let both = [&alone[..], &edits(&causes, target)].concat();
            let all = if other.is_alternative { alone.clone() } else { both };
            let alone = (!other.is_alternative).then(|| replay(&alone));
            Related {
                gain: replay(&all),
                alone,
                causes: other.causes,
                is_alternative: other.is_alternative,
            }
        });
        let related = Vec::from_iter(related);
        let everywhere = everywhere.map(|all| measure(&edits(&causes, Target::Everywhere), all));
        let parts = Vec::from_iter(causes.iter().filter_map(part));
        let lost = causes.iter().flat_map(|&cause| whole.tallies(cause, target));
        // A server's path is that of many requests.
        let on_path = match (is_once, self.rounds().requests.is_some()) {
            (true, _) => gain.span_ns,
            (false, true) => gain.recorded_ns * (path.length() / meter.recorded_ns.max(1)).max(1),
            (false, false) => meter.baseline.steady_ns - outcome.steady_ns,
        };
        let doubt = self.doubt(path, &causes, target, on_path, meter.baseline);
        (!parts.is_empty()).then(|| Finding {
            lost_ns: lost.map(|(_, tally)| tally.time).sum(),
            gain,
            everywhere,
            confidence: self.confidence(doubt),
            doubt,
            causes: causes.clone(),
            parts,
            related,
            target,
        })
    }
}
