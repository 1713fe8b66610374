//! Joins fixes that are one thing to change, hide each other, or win the same time.

use super::candidates::{
    Candidates, LEAST_GAIN, LEAST_LOSS, RelatedFix, ReplayedFix, WORTH_FIXING,
};
use crate::analysis::cause::Cause;
use crate::analysis::causes::rule::Depth;
use crate::analysis::evidence::blame::Target;
use crate::analysis::prediction::probes::ReplayedTimes;
use crate::analysis::prediction::scenario::Scenario;
use crate::plumbing::ratio::Ratio;
use crate::trace::Ns;

/// With this share of a graph's gain, the gaps between kernels are all that the graph fixes.
const NEARLY_ALL: Ratio = Ratio::percent(90);
/// Causes hide each other if together they gain so many percent more than one by one. That is
/// twice what a single replay may be off.
const LEAST_SURPLUS: Ns = 2 * LEAST_GAIN;
/// Causes that each cost time are one finding if the surplus adds this much to their own gains.
const SURPLUS_OF_COSTLY: Ratio = Ratio::new(1, 8);
/// A cause that is last seen in one of the first so many slices of a loop belongs to its warm-up.
const WARM_UP_SLICES: usize = 3;
/// Each costs a replay of the whole trace.
const MOST_BEHIND_PRODUCER: usize = 2;

/// One graph is the fix for both causes. It goes by the narrower name if that has all the gain.
pub fn keep_one_graph(candidates: &mut Candidates) {
    let [launches, gaps] =
        [Cause::LaunchBound, Cause::Dispatch].map(|cause| gain_one_by_one(candidates, &[cause]));
    let dropped =
        if NEARLY_ALL.is_reached(gaps, launches) { Cause::LaunchBound } else { Cause::Dispatch };
    candidates.fixes.retain(|fix| fix.causes != [dropped]);
}

fn gain_one_by_one(candidates: &Candidates, causes: &[Cause]) -> Ns {
    let alone = |&cause: &Cause| candidates.fixes.iter().find(|fix| fix.causes == [cause]);
    causes.iter().filter_map(alone).map(|fix| candidates.gain(fix).max(0)).sum()
}

/// How much more the causes gain together, in a replay with these `times`.
fn surplus(candidates: &Candidates, causes: &[Cause], times: ReplayedTimes) -> Ns {
    candidates.unfixed.steady_ns - times.steady_ns - gain_one_by_one(candidates, causes)
}

/// Causes that hide each other become one fix, or else the best of them names the others.
pub fn combine(candidates: &mut Candidates) {
    let Some((mut causes, times)) = hiding_each_other(candidates) else { return };
    let (surplus, alone) =
        (surplus(candidates, &causes, times), gain_one_by_one(candidates, &causes));
    // A partner that cost nothing in this run joins only if the fix is of little use without it.
    let all_cost = causes.iter().all(|&cause| {
        candidates.path.lost(cause) >= candidates.percent(LEAST_LOSS) && cause != Cause::OneStream
    });
    let is_member = |fix: &ReplayedFix| causes.contains(&fix.causes[0]);
    if Ratio::HALF.is_reached(surplus, alone)
        || all_cost && SURPLUS_OF_COSTLY.is_reached(surplus, alone)
    {
        candidates.fixes.retain(|fix| !is_member(fix));
        candidates.fixes.push(ReplayedFix::new(causes, Target::Everywhere, times));
        return;
    }
    let members = candidates.fixes.iter_mut().filter(|fix| is_member(fix));
    if let Some(best) = members.min_by_key(|fix| fix.times.steady_ns) {
        causes.retain(|cause| !best.causes.contains(cause));
        best.related.push(RelatedFix { causes, target: Target::Everywhere, is_alternative: false });
    }
}

/// The fewest causes that together gain clearly more than one by one, and their replay.
fn hiding_each_other(candidates: &Candidates) -> Option<(Vec<Cause>, ReplayedTimes)> {
    let (path, least) = (candidates.path, candidates.percent(LEAST_GAIN));
    let mut causes =
        Vec::from_iter(Cause::ALL.into_iter().filter(|&cause| may_hide(candidates, cause)));
    if causes.len() < 2 || causes.iter().all(|&cause| path.lost(cause) < least) {
        return None;
    }
    let replay = |causes: &[Cause]| candidates.replays.one(Scenario::without(causes));
    let is_enough = |causes: &[Cause], times| {
        surplus(candidates, causes, times) >= candidates.percent(LEAST_SURPLUS)
    };
    let mut times = replay(&causes);
    if !is_enough(&causes, times) {
        return None;
    }
    causes.sort_by_key(|&cause| -path.lost(cause));
    for cause in causes.clone().into_iter().rev() {
        let rest = Vec::from_iter(causes.iter().copied().filter(|&other| other != cause));
        if rest.len() > 1 {
            let without = replay(&rest);
            if surplus(candidates, &rest, without) >= surplus(candidates, &causes, times) - least {
                (causes, times) = (rest, without);
            }
        }
    }
    is_enough(&causes, times).then_some((causes, times))
}

fn may_hide(candidates: &Candidates, cause: Cause) -> bool {
    let (whole, totals) = (candidates.replays.whole(), &candidates.replays.overview().totals);
    let is_structural = cause.rule().depth < Depth::Ordinary || cause == Cause::OneStream;
    // Nobody can make a fix that has no place in the program, such as a queue that never filled.
    let has_place = totals.longest[cause as usize].is_some();
    // What is over early in a loop hides nothing in the rest of it.
    let lasts = totals.last_seen[cause as usize].is_some_and(|last| {
        last > whole.rounds.steady.start
            && (whole.rounds.steps.is_none() || whole.slice_at(last) >= WARM_UP_SLICES)
    });
    // Once its waits are gone a host runs ahead until the queue is full, and that is no fault.
    let is_only_consequence =
        cause == Cause::LaunchQueueFull && !whole.habits().feeds_several_streams;
    is_structural && has_place && lasts && !is_only_consequence && candidates.may_fix(cause)
}

/// A general cause does not outrank a specific one that wins half or more of the same time.
pub fn prefer_specific_causes(candidates: &mut Candidates) {
    candidates.fixes.sort_by_key(|fix| fix.times.steady_ns);
    let mut index = 0;
    while index < candidates.fixes.len() {
        match more_specific(candidates, index) {
            Some(specific) => {
                let ReplayedFix { causes, target, .. } = candidates.fixes.remove(index);
                let general = RelatedFix { causes, target, is_alternative: true };
                candidates.fixes[specific - 1].related.push(general);
            }
            None => index += 1,
        }
    }
}

/// The place of a later fix that is to be preferred to the one at `index`.
fn more_specific(candidates: &Candidates, index: usize) -> Option<usize> {
    let general = &candidates.fixes[index];
    if is_hosts_fault(general) {
        return None;
    }
    let (place, specific) =
        candidates.fixes.iter().enumerate().skip(index + 1).find(|(_, other)| {
            depth(other) < depth(general)
                && other.causes != general.causes
                && Ratio::HALF.is_reached(candidates.gain(other), candidates.gain(general))
        })?;
    let both = candidates.replays.fixed(&[general.edits(), specific.edits()].concat());
    let added = general.times.steady_ns - both.steady_ns;
    let wins_same_time = !Ratio::HALF.is_reached(added, candidates.gain(specific));
    wins_same_time.then_some(place)
}

/// The host does something that no program needs to, whatever else would hide it.
fn is_hosts_fault(fix: &ReplayedFix) -> bool {
    matches!(fix.target, Target::Task(task) if task.reason.is_some_and(|reason| reason.is_fault()))
}

fn depth(fix: &ReplayedFix) -> Option<Depth> {
    let own = fix.causes.iter().map(|cause| cause.rule().depth).min();
    if is_hosts_fault(fix) { Some(Depth::Wait) } else { own }
}

/// While a producer sets the pace, other causes gain little. The one that gains most once the
/// wait for the producer is gone is named in that wait's finding.
pub fn add_what_a_producer_hides(candidates: &mut Candidates) {
    let Candidates { replays, path, fixes, .. } = &*candidates;
    let Some(place) = fixes.iter().position(|fix| fix.causes == [Cause::HostWork]) else { return };
    if !replays.overview().producers.exist() {
        return;
    }
    let (wait, least) = (&fixes[place], candidates.percent(WORTH_FIXING));
    let is_hidden = |&(cause, _): &(Cause, Ns)| {
        let mut own = fixes.iter().filter(|fix| fix.causes.contains(&cause));
        candidates.may_fix(cause) && own.all(|fix| candidates.gain(fix) < least)
    };
    let hidden = path.causes().into_iter().filter(is_hidden).take(MOST_BEHIND_PRODUCER);
    let further_gains = hidden.map(|(cause, _)| {
        let both = replays.fixed(&[(Cause::HostWork, wait.target), (cause, Target::Everywhere)]);
        (wait.times.steady_ns - both.steady_ns, cause)
    });
    if let Some((_, cause)) = further_gains.max().filter(|&(more, _)| more >= least) {
        let (causes, target) = (vec![cause], Target::Everywhere);
        candidates.fixes[place].related.push(RelatedFix { causes, target, is_alternative: false });
    }
}
