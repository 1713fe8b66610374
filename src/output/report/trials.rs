//! The answer to `try`.

use super::{Page, Section};
use crate::analysis::cause::Cause;
use crate::plumbing::units::{count, duration};
use crate::trace::Ns;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Results {
    Same,
    Differs,
    Unknown,
}

/// The median of some runs, and half their range.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub median: Ns,
    pub spread: Ns,
}

impl Timing {
    pub fn of(times: Vec<Ns>) -> Option<Self> {
        let spread = (times.iter().max()? - times.iter().min()?) / 2;
        Some(Self { median: crate::plumbing::quantile::median(times)?, spread })
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub causes: Vec<Cause>,
    pub sites: Vec<String>,
    pub is_combined: bool,
    pub predicted: Option<Ns>,
    pub before: Option<Timing>,
    pub measured: Option<Timing>,
    pub results: Results,
    pub note: Option<String>,
}

results! {
    pub struct Trials(findings: Vec<Finding>, timed: String, runs: u32, compared: Vec<String>) {
        /// The part of the run that the times are of.
        timed: String = timed,
        /// Timed runs of each variant.
        runs: u32 = runs,
        /// What "same" rests on.
        compared: Vec<String> = compared,
        trials: Vec<Trial> = super::each(findings, Trial::new),
    }

    struct Trial(it: Finding) {
        causes: Vec<Cause> = it.causes,
        site: Option<String> = it.sites.first().cloned(),
        sites: Vec<String> = it.sites,
        /// It is the good fixes together.
        combined: bool = it.is_combined,
        before_ns: Option<Ns> = it.before.map(|it| it.median),
        before_spread_ns: Option<Ns> = it.before.map(|it| it.spread),
        predicted_ns: Option<Ns> = it.predicted,
        /// Null if it was not tried, or its results differ.
        measured_ns: Option<Ns> = it.measured.map(|it| it.median),
        spread_ns: Option<Ns> = it.measured.map(|it| it.spread),
        results: Results = it.results,
        /// What differs, or why that is unknown.
        note: Option<String> = it.note,
    }
}

impl Trial {
    fn title(&self) -> String {
        let causes = Cause::join(&self.causes);
        match &self.sites[..] {
            _ if self.combined => "the good ones together".into(),
            [] => causes,
            sites => format!("{causes} at {}", sites.join(", ")),
        }
    }

    fn times(&self) -> Option<String> {
        let (measured, before) = (self.measured_ns?, self.before_ns?);
        let (spread, before_spread) = (self.spread_ns?, self.before_spread_ns?);
        let predicted = self.predicted_ns.map(|it| format!("predicted {}, ", duration(it)));
        let verdict = match self.results {
            Results::Same => "same results",
            _ => "cannot tell whether the results are the same",
        };
        Some(format!(
            "{}measured {} ± {} (from {} ± {}){}; {verdict}",
            predicted.unwrap_or_default(),
            duration(measured),
            duration(spread),
            duration(before),
            duration(before_spread),
            if before - measured <= spread + before_spread { ", no clear gain" } else { "" },
        ))
    }
}

impl Section for Trials {
    fn text(&self, page: &mut Page) {
        if self.trials.is_empty() {
            return page
                .paragraph("The recording has no finding to try; `cuwhy run` prints its report.");
        }
        for trial in &self.trials {
            page.paragraph(&trial.title());
            for line in trial.times().iter().chain(&trial.note) {
                page.hanging("  ", line);
            }
        }
        if self.trials.iter().any(|it| it.measured_ns.is_some()) {
            page.blank();
            page.paragraph(&format!(
                "Times are of {}: the median of {} ± half their range. Compared: {}. That is evidence \
                 for this input, not proof.",
                self.timed,
                count(self.runs, "run"),
                self.compared.join(", "),
            ));
        }
    }
}
