//! What `try` found. It stands apart from `trial`, which only Linux has, since the JSON schema is
//! the same on every system.

use crate::analysis::cause::Cause;
use crate::trace::Ns;

pub struct TryOutcome {
    pub fixes: Vec<TriedFix>,
    /// Completes "Times are of …".
    pub timed: String,
    pub runs: u32,
    /// What "same" rests on.
    pub compared: Vec<String>,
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
    pub note: Option<String>,
}
