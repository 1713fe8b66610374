//! What PyTorch's switches gained under `try`, and the edits that keep it.

use super::{Page, Section};
use crate::analysis::libraries::switch::Switch;
use crate::plumbing::paths::from_here;
use crate::plumbing::units::{count, duration};
use crate::tools::trial_outcome::{
    Agreement, Comparison, Deviation, SourceEdit, SwitchTrials, SwitchVerdict, TriedSwitch,
};
use crate::trace::Ns;

results! {
    pub struct Switches(trials: SwitchTrials) {
        /// Why none could be tried.
        obstacle: Option<String> = trials.obstacle,
        /// The steps that the times are of.
        timed: Option<String> = trials.steps.map(|[first, last]| {
            let unit = if trials.has_optimizer { "optimizer steps" } else { "model calls" };
            format!("{unit} {} to {last}", first + 1)
        }),
        /// The most timed runs of the plain program or of a switch that is kept.
        runs: u32 = trials.runs,
        /// A step with no switch, and with all that are kept.
        before_ns: Option<Ns> = trials.before.map(|times| times.median),
        after_ns: Option<Ns> = trials.after.map(|times| times.median),
        speedup: Option<f64> = trials.before.zip(trials.after).map(|(before, after)| {
            before.median as f64 / after.median.max(1) as f64
        }),
        /// With all that are kept, beside the plain program.
        results: Option<ComparedValues> = trials.together.map(ComparedValues::new),
        /// Between two plain runs.
        plain_deviation: RelativeDifferences = RelativeDifferences::new(trials.noise),
        trials: Vec<SwitchTrial> = super::each(trials.tried, SwitchTrial::new),
        edits: Vec<SuggestedEdit> = super::each(trials.edits, SuggestedEdit::new),
    }

    struct SwitchTrial(tried: TriedSwitch) {
        switch: Switch = tried.switch,
        verdict: SwitchVerdict = tried.verdict,
        lowers_precision: bool = tried.switch.lowers_precision(),
        /// A step with the switches that were kept before it, and with this one too.
        before_ns: Option<Ns> = tried.before.map(|times| times.median),
        before_spread_ns: Option<Ns> = tried.before.map(|times| times.spread),
        measured_ns: Option<Ns> = tried.measured.map(|times| times.median),
        spread_ns: Option<Ns> = tried.measured.map(|times| times.spread),
        results: ComparedValues = ComparedValues::new(tried.comparison),
        /// How it broke the program, why it had no effect, or what else bears on its time.
        note: Option<String> = tried.note,
    }

    struct ComparedValues(comparison: Comparison) {
        agreement: Agreement = comparison.agreement,
        deviation: RelativeDifferences = RelativeDifferences::new(comparison.deviation),
        /// What differs, or why that is unknown.
        note: Option<String> = comparison.note.map(String::from),
    }

    /// Null where there was nothing to compare. What cannot be compared at all counts as 1e9.
    struct RelativeDifferences(deviation: Deviation) with finite = |share: f64| share.min(INCOMPARABLE); {
        losses: Option<f64> = deviation.losses.map(finite),
        outputs: Option<f64> = deviation.outputs.map(finite),
        batches: Option<f64> = deviation.batches.map(finite),
    }

    struct SuggestedEdit(edit: SourceEdit) {
        switch: Switch = edit.switch,
        file: String = edit.file,
        line: u32 = edit.line,
        change: String = edit.change,
        /// The line of an installed package that makes the call, where the user's line does not.
        through: Option<String> = edit.through,
    }
}

/// JSON has no infinity.
const INCOMPARABLE: f64 = 1e9;

impl RelativeDifferences {
    /// As in "same losses, outputs off by 0.2%".
    fn words(&self) -> Option<String> {
        let word = |(name, share): (&str, Option<f64>)| {
            Some(match 100.0 * share? {
                0.0 => format!("same {name}"),
                ..0.001 => format!("{name} within 0.001%"),
                percent @ ..0.1 => format!("{name} off by {percent:.3}%"),
                percent @ ..1000.0 => format!("{name} off by {percent:.1}%"),
                _ => format!("quite other {name}"),
            })
        };
        let batches = self.batches.filter(|&share| share > 0.0);
        let all = [("losses", self.losses), ("outputs", self.outputs), ("batches", batches)];
        Some(Vec::from_iter(all.into_iter().filter_map(word)).join(", "))
            .filter(|it| !it.is_empty())
    }
}

impl ComparedValues {
    fn words(&self) -> String {
        let lead = match self.agreement {
            Agreement::Same => None,
            Agreement::Close => Some("close results: "),
            Agreement::Differs => Some("the results differ: "),
            Agreement::Unknown => Some("cannot tell whether the results are the same: "),
        };
        let parts = Vec::from_iter(self.deviation.words().into_iter().chain(self.note.clone()));
        format!("{}{}", lead.unwrap_or_default(), parts.join("; "))
    }
}

impl SwitchTrial {
    fn times(&self) -> Option<String> {
        let time = |median: Ns, spread: Ns| match spread {
            // There was only one run.
            0 => duration(median),
            _ => format!("{} ± {}", duration(median), duration(spread)),
        };
        let before = time(self.before_ns?, self.before_spread_ns?);
        Some(format!("{before} → {}", time(self.measured_ns?, self.spread_ns?)))
    }

    fn lines(&self) -> Vec<String> {
        let (note, times) =
            (self.note.as_deref().unwrap_or_default(), self.times().unwrap_or_default());
        let first = match self.verdict {
            SwitchVerdict::Breaks => return vec![format!("breaks it: {note}")],
            SwitchVerdict::NoEffect => return vec![format!("had no effect: {note}")],
            SwitchVerdict::Differs => return vec![self.results.words()],
            SwitchVerdict::NoGain => format!("no clear gain: {times}"),
            SwitchVerdict::Kept => times,
        };
        let precision = self.lowers_precision.then(|| "it lowers precision".into());
        [first, self.results.words()]
            .into_iter()
            .chain(precision)
            .chain(self.note.clone())
            .collect()
    }
}

impl SuggestedEdit {
    fn place(&self) -> String {
        format!("{}:{}", from_here(self.file.as_ref()).display(), self.line)
    }

    fn words(&self) -> String {
        let through = self.through.as_ref().map(|line| format!(" (the call is made at {line})"));
        let precision = if self.switch.lowers_precision() { " (lowers precision)" } else { "" };
        format!("{}{}{precision}", self.change, through.unwrap_or_default())
    }
}

impl Section for Switches {
    fn text(&self, page: &mut Page) {
        let Some(timed) = &self.timed else {
            return page.paragraph(&match &self.obstacle {
                Some(obstacle) => format!("PyTorch's switches cannot be tried: {obstacle}."),
                None => {
                    "No switch gains: the recording points to none that is worth a trial.".into()
                }
            });
        };
        let width = self.trials.iter().map(|trial| trial.switch.name().len()).max().unwrap_or(0);
        for trial in &self.trials {
            for (number, line) in trial.lines().iter().enumerate() {
                let name = if number == 0 { trial.switch.name() } else { "" };
                page.hanging(&format!("{name:width$}  "), line);
            }
        }
        page.blank();
        if let (Some(results), Some(before), Some(after), Some(speedup)) =
            (&self.results, self.before_ns, self.after_ns, self.speedup)
        {
            let [before, after] = [before, after].map(duration);
            page.paragraph(&format!(
                "Together {speedup:.2} times as fast, {before} → {after} a step; {}. To keep it:",
                results.words()
            ));
            for edit in &self.edits {
                page.line(&format!("  {}", edit.place()));
                page.hanging("    ", &edit.words());
            }
        } else {
            page.paragraph("No switch gains: none of these is worth keeping.");
        }
        page.blank();
        page.paragraph(&format!(
            "Times are of one of the {timed}: {}. Each switch \
             comes on top of those kept before it. The first steps were compared, with fixed seeds; \
             two plain runs have {}. That is evidence for this input, not proof.",
            match self.runs {
                1 => "the mean of one run".into(),
                runs => format!("the median of up to {} ± half their range", count(runs, "run")),
            },
            self.plain_deviation.words().unwrap_or("nothing to compare".into()),
        ));
    }
}
