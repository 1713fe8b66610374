//! Code beside a model that launches a few kernels for each of many tensors. That has a cheaper fix
//! than a graph of the whole step.

use std::collections::BTreeSet;

use super::candidates::{Candidates, WORTH_FIXING};
use crate::analysis::attribution::path::largest_sums;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::blame::{Phase, Target};
use crate::analysis::libraries::names::{KernelName, Meaning};
use crate::analysis::libraries::signs::Sign;
use crate::plumbing::ratio::Ratio;
use crate::trace::CallId;

/// Each costs a replay of the whole trace.
const MOST_LOOPS: usize = 2;
/// Code that launches each of its kernels this often in a step loops over tensors.
const LEAST_REPEATS: usize = 8;
/// A loop with this share of what a graph gains is reported in the graph's place.
const STANDS_OUT: Ratio = Ratio::new(1, 3);

/// Adds a fix for each such loop.
pub fn add(candidates: &mut Candidates) {
    let is_graph = |causes: &[Cause]| causes == [Cause::LaunchBound];
    let Some(place) = candidates.fixes.iter().position(|fix| is_graph(&fix.causes)) else { return };
    let mut loops =
        candidates.replay(find(candidates).into_iter().map(|target| (Cause::LaunchBound, target)));
    loops.retain(|fix| candidates.gain(fix) >= candidates.percent(WORTH_FIXING));
    let whole_gain = candidates.gain(&candidates.fixes[place]);
    if loops.first().is_some_and(|fix| STANDS_OUT.is_reached(candidates.gain(fix), whole_gain)) {
        let graph = candidates.fixes.remove(place);
        loops.iter_mut().for_each(|fix| fix.everywhere = Some(graph.times));
        loops[0].related = graph.related;
    }
    candidates.fixes.extend(loops);
}

/// The costliest first.
fn find(candidates: &Candidates) -> Vec<Target> {
    let launches = candidates.path.blames(Cause::LaunchBound, Target::Everywhere);
    if launches.iter().all(|(_, blamed)| blamed.time_with(Sign::Model) == 0) {
        return Vec::new();
    }
    let beside_model = launches.iter().filter_map(|(blame, blamed)| {
        let target = match blame.phase {
            Some(Phase::Forward | Phase::Backward) => return None,
            Some(phase @ Phase::Optimizer) => Target::Phase(phase),
            None => Target::Site(blame.site?),
        };
        Some((target, blamed.time))
    });
    let costly = largest_sums(beside_model).into_iter().take(MOST_LOOPS);
    let costly = costly.filter(|&(_, time)| time >= candidates.percent(WORTH_FIXING));
    costly
        .map(|(target, _)| target)
        .filter(|&target| loops(candidates.replays.whole(), target))
        .collect()
}

fn loops(whole: &Background, target: Target) -> bool {
    let (trace, Some(steps)) = (whole.trace, &whole.rounds.steps) else { return false };
    let is_there = |call: CallId| match target {
        Target::Site(site) => whole.sites.of(call) == Some(site),
        _ => whole.host.signs(whole.sites.stack(call)).has(Sign::Optimizer),
    };
    let hull = steps.hull();
    let steady = trace.ops.iter().filter(|op| (hull.start..hull.end).contains(&op.start));
    let (mut count, mut works) = (0, BTreeSet::new());
    for op in steady.filter(|op| op.call.is_some_and(is_there)) {
        count += 1;
        works.insert(op.work);
    }
    let names = BTreeSet::from_iter(works.into_iter().map(|work| trace.works[work].kernel_name()));
    // These kernels take many tensors at once already.
    let takes_many =
        names.iter().flatten().filter(|&&name| KernelName::Optimizer.is_in(&trace.texts[name]));
    !Ratio::HALF.is_reached(takes_many.count(), names.len())
        && count >= LEAST_REPEATS * names.len() * steps.unflagged_count
}
