//! One thing to change, with what it gains and how sure that is.

use std::collections::BTreeSet;

use super::candidates::{RelatedFix, ReplayedFix, WORTH_FIXING};
use super::part::Part;
use super::plan::is_graph;
use crate::analysis::attribution::path::CriticalPath;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::{GraphEdit, edits};
use crate::analysis::evidence::blame::{Phase, Target};
use crate::analysis::prediction::confidence::{Confidence, doubt};
use crate::analysis::prediction::gain::{Gain, GainBaseline};
use crate::analysis::prediction::scenario::Scenario;
use crate::analysis::reason::Reason;
use crate::trace::{Frame, Ns};

#[derive(Clone, Debug)]
pub struct Finding {
    /// More than one if they hide each other.
    pub causes: Vec<Cause>,
    pub lost_ns: Ns,
    /// Nothing, for a cause that has no fix.
    pub gain: Gain,
    /// For a finding at one of several places: with the same fix at all of them.
    pub everywhere: Option<Gain>,
    pub confidence: Confidence,
    /// How far off the gain may be, as a share of it.
    pub doubt: f64,
    /// One for each cause.
    pub parts: Vec<Part>,
    pub related: Vec<Related>,
    pub target: Target,
    /// For a graph of a whole training step: what one of each phase alone would gain.
    pub phases: Vec<(Phase, Gain)>,
}

/// Another fix that a finding mentions.
#[derive(Clone, Debug)]
pub struct Related {
    pub causes: Vec<Cause>,
    /// It wins the same time in another way. Otherwise it is to be made as well, and the gain is
    /// that of both.
    pub is_alternative: bool,
    pub gain: Gain,
    /// What it gains without the finding's own fix, if it is to be made as well.
    pub alone: Option<Gain>,
}

impl Finding {
    /// It is described from `path`, and its lost time is that on `whole_path`. `None` for a fix that
    /// gains nothing.
    pub(super) fn new(
        baseline: &GainBaseline,
        fix: ReplayedFix,
        is_once: bool,
        path: &CriticalPath,
        whole_path: &CriticalPath,
    ) -> Option<Self> {
        let (replays, own_edits) = (baseline.replays, fix.edits());
        let ReplayedFix { causes, target, times, everywhere, related } = fix;
        let measure = |edits: &[GraphEdit], times| {
            if is_once { baseline.gain_once(times) } else { baseline.gain_of(edits, times) }
        };
        let replay = |edits: &[GraphEdit]| measure(edits, replays.fixed(edits));
        let mut gain = measure(&own_edits, times);
        if !causes[0].has_fix() {
            gain.span_ns = 0;
        } else if gain.shown_ns.max(gain.recorded_ns) == 0 {
            return None;
        }
        let relate = |RelatedFix { causes, target, is_alternative }| {
            let its_edits = edits(&causes, target);
            let alone = replay(&its_edits);
            if is_alternative {
                return Related { causes, is_alternative, gain: alone, alone: None };
            }
            let gain = replay(&[&its_edits[..], &own_edits].concat());
            Related { causes, is_alternative, gain, alone: Some(alone) }
        };
        let related = Vec::from_iter(related.into_iter().map(relate));
        let everywhere = everywhere.map(|all| measure(&edits(&causes, Target::Everywhere), all));
        let parts = Vec::from_iter(own_edits.iter().filter_map(|&edit| {
            let alone = (causes.len() > 1).then(|| replay(&[edit]));
            Some(Part { alone, ..Part::new(replays, edit, path, times.steady_ns, is_once)? })
        }));
        if parts.is_empty() {
            return None;
        }
        let lost = causes.iter().flat_map(|&cause| whole_path.blames(cause, target));
        let lost_ns = lost.map(|(_, blamed)| blamed.time).sum();
        let on_path = if is_once {
            gain.span_ns
        } else if replays.whole().rounds.requests.is_some() {
            // A server's path is that of many requests.
            gain.recorded_ns * (path.length() / baseline.recorded_ns.max(1)).max(1)
        } else {
            baseline.unfixed.steady_ns - times.steady_ns
        };
        let doubt = doubt(baseline, path, &causes, target, on_path);
        let confidence = Confidence::new(replays.whole(), doubt);
        let is_divided = is_graph(&causes, target) && !is_once && gain.is_at_least(WORTH_FIXING);
        let phases = if is_divided { phases_of_launches(path) } else { Vec::new() };
        let alone = |phase| (phase, replay(&[(Cause::LaunchBound, Target::Phase(phase))]));
        let phases = Vec::from_iter(phases.into_iter().map(alone));
        Some(Self {
            causes,
            lost_ns,
            gain,
            everywhere,
            confidence,
            doubt,
            parts,
            related,
            target,
            phases,
        })
    }

    /// The first line to change.
    pub fn site(&self) -> Option<&Frame> {
        self.parts.iter().flat_map(|part| &part.sites).next()
    }

    pub fn reason(&self) -> Option<Reason> {
        self.parts.iter().find_map(|part| part.reason)
    }

    /// The run with its fix made.
    pub fn scenario(&self) -> Scenario {
        Scenario::fixed(&edits(&self.causes, self.target))
    }

    pub fn has_fix(&self) -> bool {
        self.causes[0].has_fix()
    }

    /// How far off the printed gain may be, where that is too far to give one figure.
    pub fn margin_ns(&self) -> Option<Ns> {
        let is_rough = self.has_fix() && self.confidence == Confidence::Low;
        is_rough.then_some((self.gain.shown_ns as f64 * self.doubt) as Ns)
    }

    /// The gain is that of one place, although the cause is at others too.
    pub fn is_for_one_site(&self) -> bool {
        matches!(self.target, Target::Site(_) | Target::Task(_) | Target::Phase(_))
    }
}

/// Empty unless the launches are in several.
fn phases_of_launches(path: &CriticalPath) -> Vec<Phase> {
    let launches = path.blames(Cause::LaunchBound, Target::Everywhere);
    let phases = BTreeSet::from_iter(launches.iter().filter_map(|(blame, _)| blame.phase));
    if phases.len() > 1 { phases.into_iter().collect() } else { Vec::new() }
}
