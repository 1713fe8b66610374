//! What `try` found. It stands apart from `trial`, which only Linux has, since the JSON schema is
//! the same on every system.

use crate::analysis::cause::Cause;
use crate::analysis::libraries::switch::Switch;
use crate::trace::Ns;

#[derive(Default)]
pub struct TryOutcome {
    pub fixes: Vec<TriedFix>,
    /// Completes "Times are of …".
    pub timed: String,
    pub runs: u32,
    /// What "same" rests on.
    pub compared: Vec<String>,
    /// `None` unless it is a PyTorch program, or the user named a switch.
    pub switches: Option<SwitchTrials>,
    /// The step after which each run was stopped.
    pub stopped_after: Option<u64>,
    /// The files that runs wrote, and that were then put back as they were.
    pub put_back: Vec<String>,
}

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
pub struct RunTimes {
    pub median: Ns,
    pub spread: Ns,
}

impl RunTimes {
    pub fn of(times: Vec<Ns>) -> Option<Self> {
        let spread = (times.iter().max()? - times.iter().min()?) / 2;
        Some(Self { median: crate::plumbing::quantile::median(times)?, spread })
    }

    pub fn is_clearly_below(self, other: Self) -> bool {
        other.median - self.median > self.spread + other.spread
    }
}

#[derive(Clone, Debug)]
pub struct TriedFix {
    pub causes: Vec<Cause>,
    pub sites: Vec<String>,
    pub is_combined: bool,
    pub predicted: Option<Ns>,
    pub before: Option<RunTimes>,
    pub measured: Option<RunTimes>,
    pub results: Results,
    /// The results differ, but only in what the program prints and logs. Such a fix is timed.
    pub only_log_differs: bool,
    pub note: Option<String>,
}

/// All times are of one step.
#[derive(Default)]
pub struct SwitchTrials {
    /// Why none can be tried.
    pub obstacle: Option<String>,
    /// Runs were timed from the end of the first to the end of the second. `None` if none was tried.
    pub steps: Option<[u64; 2]>,
    /// Otherwise a step is a call of a model.
    pub has_optimizer: bool,
    pub runs: u32,
    pub tried: Vec<TriedSwitch>,
    /// With no switch, and with all that are kept.
    pub before: Option<RunTimes>,
    pub after: Option<RunTimes>,
    /// Of all that are kept, if any is.
    pub together: Option<Comparison>,
    /// Between two plain runs.
    pub noise: Deviation,
    pub edits: Vec<SourceEdit>,
}

/// It is measured and compared on top of the switches that were kept before it.
#[derive(Clone)]
pub struct TriedSwitch {
    pub switch: Switch,
    pub verdict: SwitchVerdict,
    pub before: Option<RunTimes>,
    pub measured: Option<RunTimes>,
    pub comparison: Comparison,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum SwitchVerdict {
    Kept,
    NoGain,
    NoEffect,
    Breaks,
    Differs,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Agreement {
    Same,
    Close,
    Differs,
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Comparison {
    pub agreement: Agreement,
    pub deviation: Deviation,
    /// What differs, or why that is unknown.
    pub note: Option<&'static str>,
}

/// The largest relative differences in the first steps. `None` where there is nothing to compare.
#[derive(Clone, Copy, Default)]
pub struct Deviation {
    pub batches: Option<f64>,
    pub outputs: Option<f64>,
    pub losses: Option<f64>,
}

/// What to change in the source for a switch.
#[derive(Clone, PartialEq, serde::Deserialize)]
pub struct SourceEdit {
    pub switch: Switch,
    pub file: String,
    pub line: u32,
    pub change: String,
    /// The line of an installed package that makes the call, where the user's line does not.
    pub through: Option<String>,
}
