//! The answer to `try`.

use super::switches::Switches;
use super::{Page, Section};
use crate::analysis::cause::Cause;
use crate::plumbing::units::{count, duration};
use crate::tools::trial_outcome::{Results, RunTimes, TriedFix, TryOutcome};
use crate::trace::Ns;

results! {
    pub struct Trials(outcome: TryOutcome) {
        /// The part of the run that the times are of.
        timed: String = outcome.timed,
        /// Timed runs of each variant.
        runs: u32 = outcome.runs,
        /// What "same" rests on.
        compared: Vec<String> = outcome.compared,
        trials: Vec<Trial> = super::each(outcome.fixes, Trial::new),
        /// Null unless it is a PyTorch program, or a switch was named.
        switches: Option<Switches> = outcome.switches.map(Switches::new),
        /// The step after which each run was stopped.
        stopped_after: Option<u64> = outcome.stopped_after,
        /// The files that runs wrote, and that were then put back as they were.
        put_back: Vec<String> = outcome.put_back,
    }

    struct Trial(fix: TriedFix) {
        causes: Vec<Cause> = fix.causes,
        site: Option<String> = fix.sites.first().cloned(),
        sites: Vec<String> = fix.sites,
        /// It is the good fixes together.
        combined: bool = fix.is_combined,
        before_ns: Option<Ns> = fix.before.map(|times| times.median),
        before_spread_ns: Option<Ns> = fix.before.map(|times| times.spread),
        predicted_ns: Option<Ns> = fix.predicted,
        /// Null if it was not tried, or more than its log differs.
        measured_ns: Option<Ns> = fix.measured.map(|times| times.median),
        spread_ns: Option<Ns> = fix.measured.map(|times| times.spread),
        results: Results = fix.results,
        only_log_differs: bool = fix.only_log_differs,
        /// What differs, or why that is unknown.
        note: Option<String> = fix.note,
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
        let is_gain = RunTimes { median: measured, spread }
            .is_clearly_below(RunTimes { median: before, spread: before_spread });
        let predicted = self.predicted_ns.map(|ns| format!("predicted {}, ", duration(ns)));
        let verdict = match self.results {
            Results::Same => "same results",
            Results::Differs => "only the log differs",
            Results::Unknown => "cannot tell whether the results are the same",
        };
        Some(format!(
            "{}measured {} ± {} (from {} ± {}){}; {verdict}",
            predicted.unwrap_or_default(),
            duration(measured),
            duration(spread),
            duration(before),
            duration(before_spread),
            if is_gain { "" } else { ", no clear gain" },
        ))
    }
}

impl Section for Trials {
    fn text(&self, page: &mut Page) {
        if self.trials.is_empty() && self.switches.is_none() {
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
        if let Some(switches) = &self.switches {
            page.blank();
            switches.text(page);
        }
    }
}
