//! Rules that a trace must keep.

mod completeness;
mod config;
mod exceptions;
mod offences;
mod rules;

pub use completeness::Lack;
pub use config::{Denied, Exception, FILE_NAME, Limit, Rules};
pub use offences::OffendingSite;
pub use rules::judge;

use crate::analysis::cause::Cause;
use crate::analysis::headroom::HeadroomKind;
use crate::analysis::rounds::Rounds;
use crate::trace::{DeviceId, Ns};

/// Ordered so that the greatest of several is the status of them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The rule was kept.
    Passed,
    /// The trace lacks what it would take to tell.
    Undecided,
    /// The rule was broken.
    Failed,
}

#[derive(Clone, Debug)]
pub struct Ruling {
    /// As its flag is written, without the dashes and limits: `deny legacy-stream`, `max-idle`.
    pub rule: String,
    pub status: Status,
    pub grounds: Grounds,
    /// The most time first.
    pub places: Vec<OffendingSite>,
}

#[derive(Clone, Debug)]
pub enum Grounds {
    Incomplete {
        is_baseline: bool,
        lacks: Vec<Lack>,
    },
    /// A denied cause held work up for this long, which is below the limit.
    Slight(Ns, Limit),
    /// Why the trace cannot show what the rule is about.
    Unseen(&'static str),
    Absent {
        excuses: bool,
        blind_spot: Option<&'static str>,
    },
    Present {
        excuses: bool,
        cause: Cause,
    },
    Headroom {
        excuses: bool,
        kind: HeadroomKind,
    },
    NoHeadroom {
        excuses: bool,
    },
    Blocking {
        excuses: bool,
        calls: u64,
    },
    Idle {
        gpu: DeviceId,
        time: Ns,
        of: Ns,
        limit: Limit,
    },
    Overlap {
        gpu: DeviceId,
        time: Ns,
        of: Ns,
        limit: Limit,
    },
    Tail {
        p50_ns: Ns,
        p99_ns: Ns,
        limit: Limit,
    },
    /// What the caller made of the difference, and the tolerance.
    Baseline(String, Limit),
    /// What the caller made of two runs that do not do the same work.
    Unlike(String),
    AllExcused,
}

pub struct Judgement {
    pub rulings: Vec<Ruling>,
    /// What `steady` chose, and whether that is all of the span.
    pub steady: Option<(Rounds, bool)>,
    /// The exceptions that excused nothing, and whether the stacks that they need are missing.
    pub unused: Vec<(Exception, bool)>,
    /// What is missing from a trace that was judged all the same.
    pub allowed: Vec<Lack>,
}
