//! Which fixes are tried, and the words for how they fail.

use std::str::FromStr;

use anyhow::Result;
use indexmap::IndexSet;
use strum::VariantNames;

use super::switches::choice::is_worth_runs;
use super::window::TimedWindow;
use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::causes::rule::Remedy;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::finding::Finding;
use crate::analysis::libraries::switch::Switch;
use crate::capture::spool::trial::Change;
use crate::tools::trial_outcome::{Results, TriedFix};
use crate::trace::Ns;

/// How many findings are tried unless the user names some. Each costs several runs.
const LEADING: usize = 5;

/// What `--fix` names.
#[derive(Clone, Debug)]
pub enum Choice {
    /// At one line, or at all that findings name.
    Cause(Cause, Option<String>),
    Switch(Switch),
}

impl Choice {
    pub fn switch(&self) -> Option<Switch> {
        if let Self::Switch(switch) = self { Some(*switch) } else { None }
    }
}

impl FromStr for Choice {
    type Err = <Cause as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(switch) = text.parse() {
            return Ok(Self::Switch(switch));
        }
        let (cause, site) =
            text.split_once('@').map_or((text, None), |(cause, site)| (cause, Some(site.into())));
        let with_switches =
            |error| format!("{error}\nPyTorch's switches are {}", Switch::VARIANTS.join(", "));
        Ok(Self::Cause(cause.parse().map_err(with_switches)?, site))
    }
}

type Fixes = IndexSet<(Cause, Option<String>)>;

pub struct FixCandidate {
    pub fixes: Fixes,
    predicted: Option<Ns>,
    /// Why it cannot be tried.
    pub obstacle: Option<&'static str>,
}

/// `has_switches` is for a program on which PyTorch's switches can be tried.
pub fn choose(
    analysis: &Analysis,
    diagnosis: &Diagnosis,
    window: &TimedWindow,
    choices: &[Choice],
    has_switches: bool,
) -> Result<Vec<FixCandidate>> {
    let fixes = |finding: &Finding| {
        let trace = analysis.trace();
        Fixes::from_iter(finding.parts.iter().flat_map(|part| {
            let sites = part.sites.iter().map(|site| Some(trace.frame_site(site)));
            sites.chain(part.sites.is_empty().then_some(None)).map(|site| (part.cause, site))
        }))
    };
    let leading = |finding: &Finding| {
        let (all, predicted) = (fixes(finding), window.predicted(finding.gain));
        let possible = Fixes::from_iter(all.iter().filter(|fix| obstacle(fix).is_none()).cloned());
        if predicted.is_none() || possible.is_empty() || possible.len() == all.len() {
            let once =
                "it is paid once, outside the steps that are timed; --range can time that part";
            let obstacle = all.iter().find_map(obstacle).or(predicted.is_none().then_some(once));
            return Ok(FixCandidate { fixes: all, predicted, obstacle });
        }
        replayed(analysis, window, possible)
    };
    let chosen = |cause: &Cause, site: &Option<String>| {
        let found = diagnosis.findings.iter().flat_map(fixes);
        let mut fixes = Fixes::from_iter(found.filter(|(found, _)| found == cause));
        if site.is_some() || fixes.is_empty() {
            fixes = Fixes::from([(*cause, site.clone())]);
        }
        replayed(analysis, window, fixes)
    };
    // Such a program is slow to start, and a switch makes its fix as the source would.
    let is_left_out = |finding: &Finding| {
        has_switches
            && (!is_worth_runs(finding)
                || finding.parts.iter().all(|part| !part.switches.is_empty()))
    };
    if choices.is_empty() {
        let findings = diagnosis.findings.iter().filter(|it| it.has_fix() && !is_left_out(it));
        return findings.take(LEADING).map(leading).collect();
    }
    let each = choices.iter().filter_map(|choice| match choice {
        Choice::Cause(cause, site) => Some(chosen(cause, site)),
        Choice::Switch(_) => None,
    });
    each.collect()
}

pub fn combine(
    analysis: &Analysis,
    window: &TimedWindow,
    parts: &[&FixCandidate],
) -> Result<FixCandidate> {
    replayed(analysis, window, parts.iter().flat_map(|it| it.fixes.iter().cloned()).collect())
}

fn replayed(analysis: &Analysis, window: &TimedWindow, fixes: Fixes) -> Result<FixCandidate> {
    let each = Vec::from_iter(fixes.iter().map(|(cause, site)| ((*cause).into(), site.as_deref())));
    let predicted = window.predicted(analysis.whatif(&each)?.gain).unwrap_or_default();
    let obstacle = fixes.iter().map(obstacle).min().flatten();
    Ok(FixCandidate { fixes, predicted: Some(predicted), obstacle })
}

fn obstacle((cause, site): &(Cause, Option<String>)) -> Option<&'static str> {
    match cause.remedy() {
        Remedy::None(reason) => Some(reason),
        Remedy::AtSite(_) if site.is_none() => {
            Some("no finding names a line for it; --fix CAUSE@FILE:LINE can")
        }
        _ => None,
    }
}

impl FixCandidate {
    pub fn untried(&self) -> TriedFix {
        let causes = IndexSet::<_>::from_iter(self.fixes.iter().map(|(cause, _)| *cause));
        let sites =
            IndexSet::<_>::from_iter(self.fixes.iter().filter_map(|(_, site)| site.clone()));
        TriedFix {
            causes: causes.into_iter().collect(),
            sites: sites.into_iter().collect(),
            is_combined: false,
            predicted: self.predicted,
            before: None,
            measured: None,
            results: Results::Unknown,
            only_log_differs: false,
            note: self.obstacle.map(|reason| format!("it cannot be tried: {reason}")),
        }
    }

    /// The one most likely to matter.
    pub fn change(&self) -> Option<Change> {
        let changes = self.fixes.iter().filter_map(|(cause, _)| match cause.remedy() {
            Remedy::AtSite(change) => Some(change),
            _ => None,
        });
        changes.min()
    }

    pub fn needed(&self, difference: &str) -> String {
        let lead = match self.change() {
            Some(Change::PutOffWait) => "this wait is needed: without it",
            Some(Change::KeepMemory) => "the wait in this free is needed: without it",
            Some(Change::LiftBarrier) => "this barrier is needed: without it",
            Some(Change::PinBuffer) => "the wait in this copy is needed: with pinned memory",
            None => "with this setting",
        };
        format!("{lead} {difference}")
    }

    pub fn nothing_to_change(&self) -> String {
        let missing = match self.change() {
            Some(Change::KeepMemory) => "frees no memory that could be kept",
            Some(Change::LiftBarrier) => "holds up no stream that the program created",
            Some(Change::PinBuffer) => "copies no pageable buffer twice",
            _ => "makes no wait that can be put off",
        };
        format!("it cannot be tried: this line {missing}")
    }
}
