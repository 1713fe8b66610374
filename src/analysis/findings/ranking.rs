//! Chooses which fixes to replay, and which of them are findings.

use super::verdict::WORTH_FIXING;
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::path::CriticalPath;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::Variant;
use crate::analysis::causes::rule::Depth;
use crate::analysis::evidence::blame::Target;
use crate::analysis::prediction::gain::edits;
use crate::analysis::prediction::pace::Outcome;
use crate::analysis::prediction::replays::Replays;
use crate::trace::Ns;

const MOST_CAUSES: usize = 8;
const MOST_PAID_ONCE: usize = 4;

/// A fix, and what the replay makes of it.
#[derive(Clone, Debug)]
pub struct Trial {
    pub causes: Vec<Cause>,
    pub target: Target,
    pub outcome: Outcome,
    /// For a fix at one place: the same fix at all of them.
    pub everywhere: Option<Outcome>,
    /// Other fixes that belong in the same story.
    pub related: Vec<Companion>,
}

/// Another fix, which wins the same time in another way or else is to be made as well.
#[derive(Clone, Debug)]
pub struct Companion {
    pub causes: Vec<Cause>,
    pub target: Target,
    pub is_alternative: bool,
}

impl Trial {
    fn new(causes: Vec<Cause>, target: Target, outcome: Outcome) -> Self {
        Self { causes, target, outcome, everywhere: None, related: Vec::new() }
    }

    /// The host does something that no program needs to, whatever else would hide it.
    fn is_hosts_fault(&self) -> bool {
        matches!(self.target, Target::Task(task) if task.reason.is_some_and(|it| it.is_fault()))
    }

    fn depth(&self) -> Option<Depth> {
        let own = self.causes.iter().map(|cause| cause.rule().depth).min();
        if self.is_hosts_fault() { Some(Depth::Wait) } else { own }
    }
}

/// Ranks by the steps' time, by the p99 of requests, or by the span where there is no loop.
pub struct Ranking<'a> {
    pub analysis: &'a Analysis<'a>,
    replays: &'a Replays<'a>,
    pub path: &'a CriticalPath,
    /// What gains are measured against.
    span: Ns,
    /// The replay with nothing fixed.
    pub baseline: Outcome,
    pub unmodelled_ns: Ns,
    pub trials: Vec<Trial>,
}

impl<'a> Ranking<'a> {
    pub fn new(replays: &'a Replays<'a>, path: &'a CriticalPath, baseline: Outcome) -> Self {
        let analysis = replays.analysis;
        let without_stalls = || replays.outcomes(&[Variant::WithoutStalls])[0].span_ns;
        let modelled = analysis.survey().census.has_stalls.then(without_stalls);
        let unmodelled_ns = modelled.map_or(0, |modelled| (baseline.span_ns - modelled).max(0));
        // Seconds of start-up must not make the rest's faults look too small to mention.
        let (span, on_path) = match analysis.rounds().requests {
            Some(_) => (baseline.steady_ns, path.length()),
            None => [analysis.scope().clip(analysis.rounds().steady); 2].into(),
        };
        let mut ranking =
            Self { analysis, replays, path, span, baseline, unmodelled_ns, trials: Vec::new() };
        // A fix gains at most about the time that its cause has on the critical path.
        let costly = path
            .causes()
            .into_iter()
            .filter(|&(c, lost)| ranking.is_candidate(c) && lost >= ranking.percent(1));
        let singles = costly.take(MOST_CAUSES).map(|(cause, _)| (vec![cause], Target::Everywhere));
        ranking.trials = ranking.run(singles.collect());
        ranking.keep_one_graph();
        ranking.combine();
        ranking.trials.retain(|it| baseline.steady_ns - it.outcome.steady_ns >= (span / 50).max(1));
        let has_reasons = path.by_blame.keys().any(|blame| blame.task.reason.is_some());
        ranking.split(|trial| trial.causes == [Cause::HostWork] && has_reasons);
        ranking.prefer_specific_causes();
        ranking.split(|trial| trial.target == Target::Everywhere);
        ranking.trials.sort_by_key(|it| (it.outcome.steady_ns, it.causes.clone(), it.target));
        ranking.add_what_a_producer_hides();
        let beyond_fixing = path
            .causes()
            .into_iter()
            .filter(|&(c, lost)| !c.has_fix() && c != Cause::NoRequest && lost >= on_path / 20);
        let unfixed = |(cause, _)| Trial::new(vec![cause], Target::Everywhere, baseline);
        ranking.trials.extend(beyond_fixing.map(unfixed));
        ranking
    }

    /// The fixes for what `path`, which lies outside the steady state, loses.
    pub fn paid_once(&self, path: &CriticalPath) -> Vec<Trial> {
        let (least, rounds) =
            ((self.analysis.scope().span_ns() / 50).max(1), self.analysis.rounds());
        let is_told = |cause: Cause| {
            let mut everywhere = self.trials.iter().filter(|it| it.target == Target::Everywhere);
            everywhere.any(|trial| trial.causes.contains(&cause))
        };
        let counts = |cause: Cause| match &rounds.requests {
            Some(requests) => cause == Cause::HostWork && !requests.come_from_outside,
            // Without a loop, the host's work before the GPU's is the program's start-up.
            None if cause == Cause::HostWork => rounds.steps.is_some(),
            None => cause.has_fix() && !is_told(cause),
        };
        let costly =
            path.causes().into_iter().filter(|&(cause, lost)| lost >= least && counts(cause));
        let fixes = costly.take(MOST_PAID_ONCE).map(|(cause, _)| (vec![cause], Target::Once));
        let mut trials = self.run(fixes.collect());
        // No piece from the steady state can tell what these gain.
        trials.iter().for_each(|it| self.replays.anticipate_functions((it.causes[0], it.target)));
        trials.retain(|trial| self.baseline.span_ns - trial.outcome.span_ns >= least);
        trials
    }

    /// While a producer sets the pace, other causes gain little. The one that gains most once the
    /// wait for the producer is gone goes into that wait's story.
    fn add_what_a_producer_hides(&mut self) {
        const TRIED: usize = 2;
        let is_wait = |it: &&Trial| it.causes == [Cause::HostWork];
        let Some(wait) =
            self.trials.iter().find(is_wait).filter(|_| self.analysis.survey().producers.exist())
        else {
            return;
        };
        let is_hidden = |&(cause, _): &(Cause, Ns)| {
            let mut own = self.trials.iter().filter(|it| it.causes.contains(&cause));
            self.is_candidate(cause) && own.all(|it| self.gain(it) < self.percent(WORTH_FIXING))
        };
        let hidden =
            self.path.causes().into_iter().filter(is_hidden).take(TRIED).map(|(cause, _)| {
                let both = self
                    .replays
                    .outcome(&[(Cause::HostWork, wait.target), (cause, Target::Everywhere)]);
                (wait.outcome.steady_ns - both.steady_ns, cause)
            });
        if let Some((_, cause)) =
            hidden.max().filter(|&(more, _)| more >= self.percent(WORTH_FIXING))
        {
            let companion = Companion {
                causes: vec![cause],
                target: Target::Everywhere,
                is_alternative: false,
            };
            let wait = self.trials.iter_mut().filter(|it| it.causes == [Cause::HostWork]).take(1);
            wait.for_each(|wait| wait.related.push(companion.clone()));
        }
    }

    /// Steps are told without the profiler's own cost, so there it is no finding.
    fn is_candidate(&self, cause: Cause) -> bool {
        cause.has_fix() && (cause != Cause::Profiler || self.analysis.rounds().steps.is_none())
    }

    pub fn percent(&self, percent: Ns) -> Ns {
        (i128::from(self.span) * i128::from(percent) / 100) as Ns
    }

    pub fn gain(&self, trial: &Trial) -> Ns {
        self.baseline.steady_ns - trial.outcome.steady_ns
    }

    fn outcome(&self, causes: &[Cause]) -> Outcome {
        self.replays.outcome(&edits(causes, Target::Everywhere))
    }

    fn gain_alone(&self, cause: Cause) -> Ns {
        self.trials
            .iter()
            .find(|trial| trial.causes == [cause])
            .map_or(0, |trial| self.gain(trial).max(0))
    }

    pub fn run(&self, fixes: Vec<(Vec<Cause>, Target)>) -> Vec<Trial> {
        let variant =
            |(causes, target): &(Vec<Cause>, Target)| Variant::fixed(&edits(causes, *target));
        let outcomes = self.replays.outcomes(&Vec::from_iter(fixes.iter().map(variant)));
        fixes
            .into_iter()
            .zip(outcomes)
            .map(|((causes, at), it)| Trial::new(causes, at, it))
            .collect()
    }

    /// One graph is the fix for both causes. It goes by the narrower name if that has all the gain.
    fn keep_one_graph(&mut self) {
        let (launches, gaps) =
            (self.gain_alone(Cause::LaunchBound), self.gain_alone(Cause::Dispatch));
        let dropped = if 10 * gaps >= 9 * launches { Cause::LaunchBound } else { Cause::Dispatch };
        self.trials.retain(|trial| trial.causes != [dropped]);
    }

    /// Finds the causes that hide each other: together they gain clearly more than one by one.
    fn combine(&mut self) {
        // What is over early in a loop hides nothing in the rest of it.
        let (whole, census) = (&self.analysis.whole, &self.analysis.survey().census);
        let lasts = |cause: Cause| {
            census.last_seen[cause as usize].is_some_and(|last| {
                last > whole.rounds.steady.start
                    && (whole.rounds.steps.is_none() || whole.slice_at(last) > 2)
            })
        };
        let may_hide = |cause: &Cause| {
            let is_structural = cause.rule().depth < Depth::Ordinary || *cause == Cause::OneStream;
            // Nobody can make a fix that has no place in the program, such as a queue that never filled.
            let has_place = census.longest[*cause as usize].is_some();
            is_structural && has_place && self.is_candidate(*cause) && lasts(*cause)
        };
        let mut causes = Vec::from_iter(Cause::ALL.into_iter().filter(may_hide));
        if causes.len() < 2 || causes.iter().all(|&cause| self.path.lost(cause) < self.percent(2)) {
            return;
        }
        let alone =
            |causes: &[Cause]| causes.iter().map(|&cause| self.gain_alone(cause)).sum::<Ns>();
        let surplus = |causes: &[Cause], predicted: Outcome| {
            self.baseline.steady_ns - predicted.steady_ns - alone(causes)
        };
        let mut predicted = self.outcome(&causes);
        if surplus(&causes, predicted) < self.percent(4) {
            return;
        }
        causes.sort_by_key(|&cause| -self.path.lost(cause));
        for cause in causes.clone().into_iter().rev() {
            let rest = Vec::from_iter(causes.iter().copied().filter(|&other| other != cause));
            if rest.len() >= 2 {
                let without = self.outcome(&rest);
                if surplus(&rest, without) >= surplus(&causes, predicted) - self.percent(2) {
                    (causes, predicted) = (rest, without);
                }
            }
        }
        let (surplus, alone) = (surplus(&causes, predicted), alone(&causes));
        if surplus < self.percent(4) {
            return;
        }
        // A partner that cost nothing in this run joins only if the fix is of little use without it.
        let all_cost =
            causes.iter().all(|&c| self.path.lost(c) >= self.percent(1) && c != Cause::OneStream);
        if 2 * surplus >= alone || (all_cost && 8 * surplus >= alone) {
            self.trials.retain(|trial| !causes.contains(&trial.causes[0]));
            self.trials.push(Trial::new(causes, Target::Everywhere, predicted));
        } else if let Some(best) = (self.trials.iter_mut())
            .filter(|trial| causes.contains(&trial.causes[0]))
            .min_by_key(|trial| trial.outcome.steady_ns)
        {
            causes.retain(|cause| !best.causes.contains(cause));
            best.related.push(Companion {
                causes,
                target: Target::Everywhere,
                is_alternative: false,
            });
        }
    }

    /// A general cause does not outrank a specific one that wins half or more of the same time.
    fn prefer_specific_causes(&mut self) {
        self.trials.sort_by_key(|trial| trial.outcome.steady_ns);
        let mut index = 0;
        while let Some(general) = self.trials.get(index) {
            let is_close = |other: &Trial| {
                !general.is_hosts_fault()
                    && other.depth() < general.depth()
                    && other.causes != general.causes
                    && 2 * self.gain(other) >= self.gain(general)
            };
            let rival = (index + 1..self.trials.len()).find(|&other| is_close(&self.trials[other]));
            let overlaps = |&other: &usize| {
                let other = &self.trials[other];
                let both = [general, other].map(|it| edits(&it.causes, it.target)).concat();
                let both = self.replays.outcome(&both);
                general.outcome.steady_ns - both.steady_ns < self.gain(other) / 2
            };
            match rival.filter(overlaps) {
                Some(specific) => {
                    let Trial { causes, target, .. } = self.trials.remove(index);
                    self.trials[specific - 1].related.push(Companion {
                        causes,
                        target,
                        is_alternative: true,
                    });
                }
                None => index += 1,
            }
        }
    }
}
