//! The order in which to make the fixes. Their gains do not add up, so each is replayed on top of
//! those before it.

use super::candidates::{LEAST_GAIN, ReplayedFix};
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::{GraphEdit, edits};
use crate::analysis::evidence::blame::Target;
use crate::analysis::prediction::gain::{Gain, GainBaseline};

/// Each costs two replays of the whole trace, and a first screen has room for no more.
const MOST_STAGES: usize = 3;

#[derive(Clone, Debug)]
pub struct Stage {
    pub causes: Vec<Cause>,
    pub target: Target,
    /// Of this fix and all before it.
    pub gain: Gain,
}

/// Whether the fix is to capture the whole step in a graph.
pub fn is_graph(causes: &[Cause], target: Target) -> bool {
    causes == [Cause::LaunchBound] && target == Target::Everywhere
}

/// `fixes` come best first. One that adds next to nothing to those before it is left out.
pub(super) fn stages(baseline: &GainBaseline, fixes: Vec<&ReplayedFix>) -> Vec<Stage> {
    let hidden = fixes.iter().flat_map(|fix| &fix.related).filter(|fix| !fix.is_alternative);
    let own = fixes.iter().map(|fix| (&fix.causes, fix.target));
    let mut order =
        Vec::from_iter(own.chain(hidden.map(|fix| (&fix.causes, fix.target))).take(MOST_STAGES));
    // A graph takes most work, and other fixes may be needed before it can be captured.
    order.sort_by_key(|&(causes, target)| is_graph(causes, target));
    let (mut made, mut stages) = (Vec::<GraphEdit>::new(), Vec::<Stage>::new());
    for (causes, target) in order {
        let with_this = [&made[..], &edits(causes, target)].concat();
        let gain = baseline.gain_of(&with_this, baseline.replays.fixed(&with_this));
        let before = stages.last().map_or(0, |stage| stage.gain.shown_ns);
        if (Gain { shown_ns: gain.shown_ns - before, ..gain }).is_at_least(LEAST_GAIN) {
            made = with_this;
            stages.push(Stage { causes: causes.clone(), target, gain });
        }
    }
    stages
}
