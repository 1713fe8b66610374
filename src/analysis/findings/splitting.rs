//! Divides a cause's fix into the things that a user would change one by one.

use super::candidates::{Candidates, LEAST_GAIN, ReplayedFix};
use crate::analysis::attribution::path::{Blames, largest_sums};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::activity::HostTask;
use crate::analysis::evidence::blame::Target;
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallKind, Ns};

/// Each costs a replay of the whole trace.
const MOST_PARTS: usize = 4;
/// Call sites whose gains add up to less than this share of the whole fix's hide each other.
const SITES_ADD_UP: Ratio = Ratio::percent(80);
/// A part with advice of its own is worth a finding from this share of the whole on.
const STANDS_OUT: Ratio = Ratio::new(1, 3);

/// Each task of the host, and each call site, is a finding of its own, unless they hide each other.
pub fn split(candidates: &mut Candidates, is_chosen: impl Fn(&ReplayedFix) -> bool) {
    for fix in std::mem::take(&mut candidates.fixes) {
        let mut parts = if is_chosen(&fix) { parts(candidates, &fix) } else { Vec::new() };
        if parts.is_empty() {
            candidates.fixes.push(fix);
        } else {
            parts.iter_mut().for_each(|part| part.everywhere = Some(fix.times));
            parts[0].related = fix.related;
            candidates.fixes.extend(parts);
        }
    }
}

/// None, if the fix is to stay whole.
fn parts(candidates: &Candidates, fix: &ReplayedFix) -> Vec<ReplayedFix> {
    let [cause] = fix.causes[..] else { return Vec::new() };
    let targets = targets(candidates, cause);
    let has_reason =
        |target: &Target| matches!(target, Target::Task(task) if task.reason.is_some());
    let has_own_advice = targets.iter().any(has_reason);
    let (fewest, least) = if has_own_advice { (1, STANDS_OUT) } else { (2, SITES_ADD_UP) };
    if targets.len() < fewest {
        return Vec::new();
    }
    let mut parts = candidates.replay(targets.into_iter().map(|target| (cause, target)));
    parts.retain(|part| candidates.gain(part) >= candidates.percent(LEAST_GAIN));
    let together: Ns = parts.iter().map(|part| candidates.gain(part)).sum();
    let stand = parts.len() >= fewest && least.is_reached(together, candidates.gain(fix));
    if stand { parts } else { Vec::new() }
}

fn targets(candidates: &Candidates, cause: Cause) -> Vec<Target> {
    // Without a loop, the stages of one pass are cut into chunks together or not at all.
    if cause == Cause::OneStream && !candidates.replays.whole().rounds.repeats() {
        return Vec::new();
    }
    let blames = candidates.path.blames(cause, Target::Everywhere);
    // One graph replaces the launches of all lines, so they are one thing to change.
    if cause == Cause::LaunchBound || has_both_halves(candidates, &blames) {
        return Vec::new();
    }
    let mut lost = largest_sums(blames.into_iter().filter_map(|(blame, blamed)| {
        let has_task = blame.task != HostTask::default();
        let target = if has_task { Target::Task(blame.task) } else { Target::Site(blame.site?) };
        Some((target, blamed.time))
    }));
    lost.retain(|&(_, time)| time >= candidates.percent(LEAST_GAIN));
    lost.into_iter().take(MOST_PARTS).map(|(target, _)| target).collect()
}

/// A copy and its wait, or an allocation and its free, are on two lines but go away together.
fn has_both_halves(candidates: &Candidates, blames: &Blames) -> bool {
    let apis = &candidates.replays.whole().trace.apis;
    let costly = blames.iter().filter(|(blame, blamed)| {
        blame.cause != Cause::HostWork && blamed.time >= candidates.percent(LEAST_GAIN)
    });
    let kinds = Vec::from_iter(costly.filter_map(|(_, blamed)| Some(apis[blamed.worst.api?].kind)));
    kinds.contains(&CallKind::Allocate) && kinds.contains(&CallKind::Free)
        || kinds.contains(&CallKind::CopyAsync) && kinds.iter().any(|kind| kind.is_wait())
}
