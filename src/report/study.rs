//! What a report is made from: a whole trace, or a long one's excerpt and survey.

use rayon::prelude::*;

use super::{Page, Section};
use crate::causes::{Analysis, Cause, Diagnosis, Extrapolation};
use crate::import::long::Survey;
use crate::stats::{self, Usage, WorkTotal};
use crate::trace::{IntervalSet, Ns, Scope, Trace};
use crate::units::{count, percent};

#[derive(Clone, Copy)]
pub struct Study<'a> {
    pub trace: &'a Trace,
    pub scope: &'a Scope,
    pub survey: Option<&'a Survey>,
}

impl<'a> Study<'a> {
    #[cfg(test)]
    pub fn new(trace: &'a Trace, scope: &'a Scope) -> Self {
        Self { trace, scope, survey: None }
    }

    fn part(&self, time: &IntervalSet) -> Scope {
        let mut part = self.scope.clone();
        part.span = part.span.intersect(time);
        part
    }

    /// The part of the scope whose records are in the trace.
    pub fn analysed(&self) -> Scope {
        self.survey.map_or_else(|| self.scope.clone(), |it| self.part(&it.analysed))
    }

    pub fn usage(&self, scope: &Scope) -> Usage {
        self.survey.map_or_else(
            || Usage::new(self.trace, scope),
            |it| Usage::of(self.trace, scope, it.ops()),
        )
    }

    pub fn work_totals(&self) -> Vec<WorkTotal> {
        self.survey.map_or_else(
            || stats::work_totals(self.trace, self.scope),
            |it| stats::totals_of(self.trace, it.ops()),
        )
    }

    /// `analysis` is that of the analysed part. Gives the idle time by cause too, if it is wanted.
    pub fn diagnose(&self, analysis: &Analysis, wants_idle: bool) -> (Diagnosis, Vec<(Cause, Ns)>) {
        let idle = |find: &dyn Fn() -> Vec<_>| if wants_idle { find() } else { Vec::new() };
        let Some(survey) = self.survey else {
            let (path, idle) =
                rayon::join(|| analysis.critical_path(), || idle(&|| analysis.idle_by_cause()));
            return (analysis.diagnosis_along(path), idle);
        };
        // A server's p99 is made of outliers, in their true share.
        let samples = if analysis.rounds().requests.is_some() {
            std::slice::from_ref(&survey.cross_section)
        } else {
            &survey.samples
        };
        let scopes =
            Vec::from_iter(samples.iter().map(|(time, weight)| (self.part(time), *weight)));
        let samples = scopes
            .par_iter()
            .map(|(scope, weight)| (Analysis::new(self.trace, scope), *weight))
            .collect();
        let whole = Extrapolation {
            excerpt: analysis,
            samples,
            omitted_steps: survey.omitted_steps,
            step_times: survey.step_times.as_deref(),
        };
        (whole.diagnosis(), idle(&|| whole.idle_by_cause()))
    }
}

impl Section for Study<'_> {
    fn text(&self, page: &mut Page) {
        let Some(survey) = self.survey else { return };
        let outliers = match survey.outliers {
            (0, _) => ". It has no outlier".into(),
            (all, read) if all == read => format!(", with its {}", count(all, "outlier")),
            (all, read) => format!(", with {read} of its {all} outliers"),
        };
        page.paragraph(&format!(
            "Counts of GPU work and busy time are exact. The rest is from {} of this long trace: its start, \
             its end and typical parts{outliers}. --exact analyses all of it.",
            percent(self.analysed().span_ns(), self.scope.span_ns()),
        ));
    }
}

results! {
    /// The part of a long trace that causes and gains are estimated from.
    pub struct Excerpt(study: &Study, survey: &Survey) {
        analysed_ns: Ns = study.analysed().span_ns(),
        outliers: usize = survey.outliers.0,
        outliers_analysed: usize = survey.outliers.1,
    }
}
