//! Divides a cause's fix into the things that a user would change one by one.

use std::collections::BTreeSet;

use super::candidates::{Candidates, LEAST_GAIN, ReplayedFix};
use crate::analysis::attribution::path::{BlamedTime, largest_sums};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::activity::HostTask;
use crate::analysis::evidence::blame::Target;
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::libraries::signs::Sign;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Ns, Work};

/// Each costs a replay of the whole trace.
const MOST_PARTS: usize = 4;
/// Call sites whose gains add up to less than this share of the whole fix's hide each other.
const SITES_ADD_UP: Ratio = Ratio::percent(80);
/// A part with advice of its own is worth a finding from this share of the whole on.
const STANDS_OUT: Ratio = Ratio::new(1, 3);
/// A line that launches each of its kernels this often in a step loops over tensors.
const LOOPS: usize = 8;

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
    let has_own_advice = cause == Cause::LaunchBound || targets.iter().any(has_reason);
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
    let mut lost = largest_sums(blames.into_iter().filter_map(|(blame, blamed)| {
        let has_task = blame.task != HostTask::default();
        let target = if has_task { Target::Task(blame.task) } else { Target::Site(blame.site?) };
        Some((target, blamed.time))
    }));
    lost.retain(|&(_, time)| time >= candidates.percent(LEAST_GAIN));
    // One graph replaces the launches of all lines, so they are one thing to change.
    if cause == Cause::LaunchBound {
        lost.retain(|&(target, time)| {
            STANDS_OUT.is_reached(time, candidates.path.lost(cause))
                && matches!(target, Target::Site(site) if loops_beside_model(candidates, site))
        });
    }
    lost.into_iter().take(MOST_PARTS).map(|(target, _)| target).collect()
}

/// Whether the line launches a few kernels for each of many tensors, as an optimizer may, in a
/// step that also runs a model. That has a fix of its own.
fn loops_beside_model(candidates: &Candidates, site: SiteId) -> bool {
    let whole = candidates.replays.whole();
    let (trace, Some(steps)) = (whole.trace, &whole.rounds.steps) else { return false };
    let launches = candidates.path.blames(Cause::LaunchBound, Target::Everywhere).into_iter();
    let (own, others): (Vec<_>, Vec<_>) = launches.partition(|(blame, _)| blame.site == Some(site));
    let is_model = |blamed: &BlamedTime| {
        let in_model = blamed.time_with(Sign::Model) + blamed.time_with(Sign::Backward);
        Ratio::HALF.is_exceeded(in_model, blamed.time)
    };
    let has_model = others.iter().any(|(_, blamed)| blamed.time_with(Sign::Model) > 0);
    if !has_model || own.iter().any(|(_, blamed)| is_model(blamed)) {
        return false;
    }
    let hull = steps.hull();
    let steady = trace.ops.iter().filter(|op| (hull.start..hull.end).contains(&op.start));
    let here = steady.filter(|op| op.call.and_then(|call| whole.sites.of(call)) == Some(site));
    let (mut count, mut names) = (0, BTreeSet::new());
    for op in here {
        count += 1;
        names.insert(match trace.works[op.work] {
            Work::Kernel(kernel) => Some(kernel.name),
            _ => None,
        });
    }
    count >= LOOPS * names.len() * steps.unflagged_count
}
