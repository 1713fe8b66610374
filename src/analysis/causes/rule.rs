//! What a cause's file provides. A rule is shown each thing that cost time, and says whether it
//! has the evidence to claim it.

use super::fix::Fix;
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::loss::{Loss, Pause};
use crate::analysis::graph::{Edge, NodeId, Plan};
use crate::analysis::libraries::switch::Switches;
use crate::capture::spool::trial::Change;
use crate::trace::{CallId, CallKind, Interval, Ns, OpId};

type Test<Suspect, Answer> = Option<fn(&Case, &Suspect) -> Answer>;

type Stretched = Vec<(OpId, Ns)>;

pub struct Rule {
    pub summary: &'static str,
    pub depth: Depth,
    pub holds: Test<WaitEdge, bool>,
    /// Gives the time that it accounts for.
    pub slow_call: Test<SlowCall, Option<Ns>>,
    /// Gives the time that it accounts for.
    pub pause: Test<Pause, Option<Ns>>,
    pub stall: Test<Delay, bool>,
    /// It has the evidence against this call, but its fix would not work there.
    pub yields: fn(&Case, CallId) -> bool,
    /// The operations that it made longer, and by how much.
    pub stretched: Option<fn(&Case) -> Stretched>,
    /// What the fix does to the model; `None` if there is no fix to predict.
    pub edit: Option<fn(&Fix, &mut Plan)>,
    pub advice: fn(&Case, &Loss) -> Advice,
    pub remedy: Remedy,
    /// Why this trace cannot show the cause, or not all of it.
    pub blind_spot: fn(&Background) -> Option<&'static str>,
    pub explanation: Explanation,
}

impl Rule {
    /// Claims nothing; its fix removes whatever it is given.
    pub const BASE: Self = Self {
        summary: "",
        depth: Depth::Root,
        holds: None,
        slow_call: None,
        pause: None,
        stall: None,
        yields: |_, _| false,
        stretched: None,
        edit: Some(|fix, plan| fix.remove_all(plan)),
        advice: |_, _| Advice::new("", ""),
        remedy: Remedy::None("its fix is a change to the program's own code"),
        blind_spot: |_| None,
        explanation: Explanation {
            rule: "",
            evidence: "",
            innocent: "",
            fix: "",
            before: "",
            after: "",
        },
    };
}

/// How `cuwhy try` makes the fix from outside the program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    AtSite(Change),
    /// An environment variable and its value.
    Setting(&'static str, &'static str),
    /// Completes "it cannot be tried: …".
    None(&'static str),
}

/// When two fixes would win the same time, the finding goes to the more specific cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Root,
    /// A wait, which other causes make expensive.
    Wait,
    /// Work that every program has; removing it always gains something.
    Ordinary,
}

pub struct Explanation {
    pub rule: &'static str,
    pub evidence: &'static str,
    /// What looks the same and is not blamed.
    pub innocent: &'static str,
    pub fix: &'static str,
    pub before: &'static str,
    pub after: &'static str,
}

pub struct Advice {
    pub fix: String,
    /// Completes "Estimate: 65 → 16 ms, if …".
    pub assumes: String,
    /// Takes the place of the rule's own.
    pub summary: Option<&'static str>,
    pub switches: Switches,
}

impl Advice {
    pub fn new(fix: impl Into<String>, assumes: impl Into<String>) -> Self {
        Self { fix: fix.into(), assumes: assumes.into(), summary: None, switches: &[] }
    }

    pub fn tried_with(self, switches: Switches) -> Self {
        Self { switches, ..self }
    }

    pub fn summarised(self, summary: &'static str) -> Self {
        Self { summary: Some(summary), ..self }
    }
}

/// An edge that can keep a node waiting.
pub struct WaitEdge {
    pub node: NodeId,
    pub edge: Edge,
    /// The node's call.
    pub call: Option<CallId>,
    pub kind: Option<CallKind>,
}

/// A call's own time, after whatever it waited for.
pub struct SlowCall {
    pub node: NodeId,
    pub call: CallId,
    pub kind: CallKind,
    pub interval: Interval,
    /// How much longer that is than the function usually takes.
    pub excess: Ns,
}

/// An operation was ready, and no edge accounts for its late start.
pub struct Delay {
    pub node: NodeId,
    pub op: OpId,
    pub interval: Interval,
}
