//! The diagnosis of a long trace from an excerpt. Any time of the whole is that of the excerpt,
//! and of each sample as many times again as there is more like it.

use rayon::prelude::*;

use super::blame::Target;
use super::findings::rank;
use super::gain::{Edit, Gain, edits};
use super::pace::Outcome;
use super::path::largest_first;
use super::slow_steps::SLOW_PERCENT;
use super::verdict;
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
    fn outcome(&self, edits: &[Edit]) -> Outcome {
        let run = |analysis: &Analysis| analysis.outcome(edits);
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
        let (span_ns, baseline) = (self.excerpt.scope().span_ns() + omitted_ns, self.outcome(&[]));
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
                (steps.p99_ns, steps.slow_count) = (
                    crate::quantile::quantile(all.iter().copied(), 99)
                        .unwrap_or(0)
                        .min(steps.worst_ns),
                    all.len() - usual,
                );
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
        for finding in findings.iter_mut().filter(|_| whole.requests.is_some()) {
            finding.gain.is_once = true;
        }
        let told = usual.findings.iter().cloned().map(|it| Finding {
            gain: Gain { is_once: it.gain.is_once || !is_alike, ..it.gain },
            ..it
        });
        findings.splice(..0, told);
        let rare =
            self.samples.get(1).map(|(analysis, weight)| (analysis.critical_path(), *weight));
        let paths = [(&whole.path, 1.0), (&usual.path, *weight)].into_iter();
        let paths =
            Vec::from_iter(paths.chain(rare.as_ref().map(|(path, weight)| (path, *weight))));
        findings.iter_mut().for_each(|it| self.rescale(it, (span_ns, baseline), &whole, &paths));
        rank(&mut findings);
        let bound = || {
            if let Verdict::Fix { .. } = usual.verdict { Verdict::NoPath } else { usual.verdict }
        };
        let verdict = verdict::of(&findings, false, &usual.path, bound);
        Diagnosis { verdict, leading_ns: usual.leading_ns, findings, limit: usual.limit, ..whole }
    }

    fn rescale(
        &self,
        it: &mut Finding,
        (span_ns, baseline): (Ns, Outcome),
        whole: &Diagnosis,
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
        for part in it.parts.iter_mut().filter(|_| !it.gain.is_once) {
            part.count = (part.count as f64 * growth.max(1.0)).round() as usize;
        }
        let rescale = |gain: &mut Gain, edits: &[Edit]| {
            let outcome = self.outcome(edits);
            let off_span = (baseline.span_ns - outcome.span_ns).clamp(0, span_ns);
            let (count, of_ns) = match &whole.steps {
                _ if gain.is_once => return *gain = Gain::once(off_span, span_ns),
                _ if whole.requests.is_some() => return gain.span_ns = off_span,
                Some(steps) => (steps.count as Ns, steps.untraced_ns),
                None => (1, baseline.steady_ns),
            };
            let untraced = gain.shown_ns as f64 / gain.recorded_ns.max(1) as f64;
            let recorded_ns = (baseline.steady_ns - outcome.steady_ns).max(0) / count;
            let shown_ns = times(recorded_ns, untraced).min(of_ns);
            *gain = Gain { span_ns: off_span, recorded_ns, shown_ns, of_ns, is_once: false };
        };
        if it.has_fix() {
            rescale(&mut it.gain, &edits(&it.causes, it.target));
        }
        it.everywhere
            .iter_mut()
            .for_each(|all| rescale(all, &edits(&it.causes, Target::Everywhere)));
        it.related.iter_mut().for_each(|other| rescale(&mut other.gain, &other.edits));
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
