//! The order in which to make the fixes. Their gains do not add up, so each is replayed on top of
//! those before it.

use super::candidates::{LEAST_GAIN, ReplayedFix, WORTH_FIXING};
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::edits;
use crate::analysis::evidence::blame::Target;
use crate::analysis::headroom::{Outlook, Waste};
use crate::analysis::prediction::gain::{Gain, GainBaseline};

/// Each costs a replay or two of the whole trace, and a first screen has room for no more.
const MOST_FIXES: usize = 3;
const MOST_WASTES: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Fix(Vec<Cause>, Target),
    /// Taken to gain the middle of its range.
    Kernels(Waste),
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub change: Change,
    /// Of this change and all before it.
    pub gain: Gain,
}

/// Whether the fix is to capture the whole step in a graph.
pub fn is_graph(causes: &[Cause], target: Target) -> bool {
    causes == [Cause::LaunchBound] && target == Target::Everywhere
}

/// `fixes` come best first. A change that adds next to nothing to those before it is left out.
pub(super) fn stages(baseline: &GainBaseline, fixes: Vec<&ReplayedFix>) -> Vec<Stage> {
    let (mut made, mut wastes, mut stages) = (Vec::new(), Vec::new(), Vec::<Stage>::new());
    for change in order(baseline, &fixes) {
        let (mut with_made, mut with_wastes) = (made.clone(), wastes.clone());
        match &change {
            Change::Fix(causes, target) => with_made.extend(edits(causes, *target)),
            Change::Kernels(waste) => with_wastes.push(*waste),
        }
        let gain = match with_wastes[..] {
            [] => baseline.gain_of(&with_made, baseline.replays.fixed(&with_made)),
            _ => baseline.gain_with(&with_made, &with_wastes, Outlook::Middle),
        };
        let before = stages.last().map_or(0, |stage| stage.gain.shown_ns);
        let least = if matches!(change, Change::Kernels(_)) { WORTH_FIXING } else { LEAST_GAIN };
        if (Gain { shown_ns: gain.shown_ns - before, ..gain }).is_at_least(least) {
            (made, wastes) = (with_made, with_wastes);
            stages.push(Stage { change, gain });
        }
    }
    stages
}

/// Faster kernels gain only once the GPU is kept busy, so they follow the fixes that do that. Where
/// no fix is worth making, the GPU is busy already, and they lead.
fn order(baseline: &GainBaseline, fixes: &[&ReplayedFix]) -> Vec<Change> {
    let hidden = fixes.iter().flat_map(|fix| &fix.related).filter(|fix| !fix.is_alternative);
    let own = fixes.iter().map(|fix| (&fix.causes, fix.target));
    let mut all =
        Vec::from_iter(own.chain(hidden.map(|fix| (&fix.causes, fix.target))).take(MOST_FIXES));
    // A graph takes most work, and other fixes may be needed before it can be captured.
    all.sort_by_key(|&(causes, target)| is_graph(causes, target));
    let mut order =
        Vec::from_iter(all.into_iter().map(|(causes, target)| Change::Fix(causes.clone(), target)));
    let is_worth_it =
        |fix: &&ReplayedFix| baseline.gain_of(&fix.edits(), fix.times).is_at_least(WORTH_FIXING);
    let place = if fixes.first().is_some_and(is_worth_it) { order.len() } else { 0 };
    let opportunities = baseline.replays.whole().opportunities().iter().take(MOST_WASTES);
    order.splice(place..place, opportunities.map(|found| Change::Kernels(found.waste)));
    order
}
