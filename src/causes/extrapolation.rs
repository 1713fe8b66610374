//! The diagnosis of a long trace from an excerpt. Any time of the whole is that of the excerpt,
//! and of each sample as many times again as there is more like it.

use rayon::prelude::*;

use super::blame::Target;
use super::findings::StepGain;
use super::pace::Outcome;
use super::path::largest_first;
use super::requests::percentile;
use super::slow_steps::SLOW_PERCENT;
use super::verdict::WORTH_FIXING;
use super::{Analysis, Cause, CriticalPath, Diagnosis, Finding, Verdict};
use crate::trace::Ns;

pub struct Extrapolation<'a> {
    pub excerpt: &'a Analysis<'a>,
    /// With their weights, the typical one first.
    pub samples: Vec<(Analysis<'a>, f64)>,
    pub omitted_steps: usize,
    /// Sorted.
    pub step_times: Option<&'a [Ns]>,
}

fn times(ns: Ns, weight: f64) -> Ns {
    (ns as f64 * weight) as Ns
}

impl Extrapolation<'_> {
    fn omitted(&self, time: impl Fn(&Analysis) -> Ns + Sync) -> Ns {
        self.samples.par_iter().map(|(analysis, weight)| times(time(analysis), *weight)).sum()
    }

    /// The whole run with a fix made.
    fn outcome(&self, causes: &[Cause], target: Target) -> Outcome {
        let run = |analysis: &Analysis| analysis.run(&analysis.fixed(causes, target));
        let (own, omitted) =
            rayon::join(|| run(self.excerpt), || self.omitted(|it| run(it).span_ns));
        Outcome { span_ns: own.span_ns + omitted, steady_ns: own.steady_ns + omitted }
    }

    pub fn idle_by_cause(&self) -> Vec<(Cause, Ns)> {
        let mut totals = Cause::ALL.map(|cause| (cause, 0));
        let all = self
            .samples
            .iter()
            .map(|(analysis, weight)| (analysis, *weight))
            .chain([(self.excerpt, 1.0)]);
        for (analysis, weight) in all {
            analysis
                .idle_by_cause()
                .into_iter()
                .for_each(|(cause, ns)| totals[cause as usize].1 += times(ns, weight));
        }
        largest_first(totals.into_iter())
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let Some((typical, weight)) = self.samples.first() else { return self.excerpt.diagnosis() };
        let (mut whole, usual) = rayon::join(|| self.excerpt.diagnosis(), || typical.diagnosis());
        let omitted_ns = self.omitted(|it| it.scope().span_ns());
        let (span_ns, baseline) =
            (self.excerpt.scope().span_ns() + omitted_ns, self.outcome(&[], Target::Everywhere));
        (whole.replay_ns, whole.unmodelled_ns) =
            (baseline.span_ns, whole.unmodelled_ns + times(usual.unmodelled_ns, *weight));
        whole
            .path
            .add_times(&usual.path, omitted_ns as f64 / typical.scope().span_ns().max(1) as f64);
        whole.steady_from = whole.steady_from.filter(|_| 2 * omitted_ns < span_ns);
        if let Some(steps) = &mut whole.steps {
            let (sum, traced) = (
                steps.mean_ns * steps.count as Ns + omitted_ns,
                usual.steps.as_ref().unwrap_or(steps).clone(),
            );
            steps.count += self.omitted_steps;
            steps.slow_count += times(traced.slow_count as Ns, *weight) as usize;
            (steps.mean_ns, steps.median_ns, steps.p99_ns) =
                (sum / steps.count as Ns, traced.median_ns, traced.p99_ns);
            if let Some(all) = self.step_times {
                let usual =
                    all.partition_point(|&time| 100 * time <= SLOW_PERCENT * steps.median_ns);
                (steps.p99_ns, steps.slow_count) =
                    (percentile(all, 99).min(steps.worst_ns), all.len() - usual);
            }
            steps.untraced_ns = steps.mean_ns - (traced.mean_ns - traced.untraced_ns);
        }
        // Outliers would crowd the excerpt's slowest hundredth.
        if let Some((all, usual)) = whole.requests.as_mut().zip(usual.requests.as_ref()) {
            all.count += times(usual.count as Ns, *weight) as usize;
            all.idle_ns += times(usual.idle_ns, *weight);
            (all.p50_ns, all.p99_ns, all.extras) =
                (usual.p50_ns, usual.p99_ns, usual.extras.clone());
        }

        let is_alike = whole.steps.is_some() == usual.steps.is_some()
            && whole.requests.is_some() == usual.requests.is_some();
        let is_known = |it: &Finding| usual.findings.iter().any(|other| other.covers(it));
        let mut findings = Vec::from_iter(whole.findings.drain(..).filter(|it| !is_known(it)));
        findings.iter_mut().filter(|_| whole.requests.is_some()).for_each(|it| it.step = None);
        let told = usual
            .findings
            .iter()
            .cloned()
            .map(|it| Finding { step: it.step.filter(|_| is_alike), ..it });
        findings.splice(..0, told);
        let count = whole.steps.as_ref().map(|it| it.count as Ns);
        let rare =
            self.samples.get(1).map(|(analysis, weight)| (analysis.critical_path(), *weight));
        let paths = [(&whole.path, 1.0), (&usual.path, *weight)].into_iter();
        let paths =
            Vec::from_iter(paths.chain(rare.as_ref().map(|(path, weight)| (path, *weight))));
        findings.iter_mut().for_each(|it| self.rescale(it, (span_ns, baseline), count, &paths));
        findings.sort_by_key(|it| (-it.step.map_or(-1, |step| step.recorded_ns), -it.gain_ns));

        let time = whole.unit_ns().unwrap_or(span_ns);
        let has_same_lead = findings
            .first()
            .zip(usual.findings.first())
            .is_some_and(|(it, other)| other.covers(it));
        let sites = if let (Verdict::Fix { sites, .. }, true) = (&usual.verdict, has_same_lead) {
            *sites
        } else {
            0
        };
        let gain = findings.first().map_or(0, |best| match (best.step, whole.unit_ns()) {
            (Some(step), _) => step.everywhere_ns.filter(|_| sites > 1).unwrap_or(step.untraced_ns),
            (None, None) => {
                best.everywhere_ns.filter(|_| sites > 1).map_or(best.gain_ns, |ns| span_ns - ns)
            }
            (None, Some(_)) => 0,
        });
        (whole.verdict, whole.leading_ns) = match gain >= time / WORTH_FIXING {
            true => (Verdict::Fix { time, gain, sites }, whole.leading_ns),
            false if matches!(usual.verdict, Verdict::Fix { .. }) => {
                (Verdict::NoPath, whole.leading_ns)
            }
            false => (usual.verdict, usual.leading_ns),
        };
        Diagnosis { findings, limit: usual.limit, ..whole }
    }

    fn rescale(
        &self,
        it: &mut Finding,
        (span_ns, baseline): (Ns, Outcome),
        steps: Option<Ns>,
        paths: &[(&CriticalPath, f64)],
    ) {
        let lost = |path: &CriticalPath| {
            it.causes
                .iter()
                .flat_map(|&cause| path.tallies(cause, it.target))
                .map(|(_, tally)| tally.time)
                .sum::<Ns>()
        };
        let all: Ns = paths.iter().map(|&(path, weight)| times(lost(path), weight)).sum();
        let growth = all as f64 / std::mem::replace(&mut it.lost_ns, all).max(1) as f64;
        it.parts
            .iter_mut()
            .filter(|_| it.step.is_some())
            .for_each(|part| part.count = (part.count as f64 * growth.max(1.0)).round() as usize);
        if it.predicted_ns.is_none() {
            return;
        }
        let outcome = self.outcome(&it.causes, it.target);
        it.gain_ns = (span_ns - outcome.span_ns).max(0);
        it.predicted_ns = Some(span_ns - it.gain_ns);
        let everywhere = it.everywhere_ns.map(|_| self.outcome(&it.causes, Target::Everywhere));
        it.everywhere_ns = everywhere.map(|all| all.span_ns);
        let untraced =
            it.step.map_or(1.0, |step| step.untraced_ns as f64 / step.recorded_ns.max(1) as f64);
        let each = |outcome: Outcome| {
            steps.map(|count| (baseline.steady_ns - outcome.steady_ns).max(0) / count)
        };
        if let Some((step, recorded_ns)) = it.step.as_mut().zip(each(outcome)) {
            let everywhere_ns = everywhere.and_then(each).map(|ns| times(ns, untraced));
            *step =
                StepGain { recorded_ns, untraced_ns: times(recorded_ns, untraced), everywhere_ns };
        }
        for other in &mut it.related {
            let both =
                [&other.causes[..], if other.is_alternative { &[] } else { &it.causes }].concat();
            other.outcome = self.outcome(&both, other.target);
            other.step_gain_ns = other
                .step_gain_ns
                .map(|own| each(other.outcome).map_or(own, |ns| times(ns, untraced)));
        }
    }
}

impl Finding {
    /// Whether the other has the same fix, at the same places or fewer.
    fn covers(&self, other: &Self) -> bool {
        other.causes.iter().all(|it| self.causes.contains(it))
            && [other.target, Target::Everywhere].contains(&self.target)
            && self.causes.len() == other.causes.len()
    }
}
