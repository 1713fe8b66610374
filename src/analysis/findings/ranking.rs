//! Chooses which fixes to replay, and which of them are findings.

use super::candidates::{Candidates, LEAST_GAIN, LEAST_LOSS, ReplayedFix};
use super::splitting::split;
use super::{joining, tensor_loops};
use crate::analysis::attribution::path::CriticalPath;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::blame::Target;
use crate::plumbing::ratio::Ratio;

/// Each costs a replay of the whole trace.
const MOST_CAUSES: usize = 8;
const MOST_PAID_ONCE: usize = 4;
/// A cause that has no fix is reported if it has this much of the path.
const WORTH_KNOWING: Ratio = Ratio::percent(5);

/// Chooses the fixes for the steady state, best first. Causes that have no fix come last.
pub fn choose(candidates: &mut Candidates) {
    let (path, unfixed, whole) = (candidates.path, candidates.unfixed, candidates.replays.whole());
    let costly = path.causes().into_iter().filter(|&(cause, lost)| {
        candidates.may_fix(cause) && lost >= candidates.percent(LEAST_LOSS)
    });
    candidates.fixes =
        candidates.replay(costly.take(MOST_CAUSES).map(|(cause, _)| (cause, Target::Everywhere)));
    joining::keep_one_graph(candidates);
    joining::combine(candidates);
    let least = candidates.percent(LEAST_GAIN).max(1);
    candidates.fixes.retain(|fix| unfixed.steady_ns - fix.times.steady_ns >= least);
    // What the host did decides how specific its work is as a cause, so that is split first.
    if path.by_blame.keys().any(|blame| blame.task.reason.is_some()) {
        split(candidates, |fix| fix.causes == [Cause::HostWork]);
    }
    joining::prefer_specific_causes(candidates);
    split(candidates, |fix| fix.target == Target::Everywhere);
    tensor_loops::add(candidates);
    candidates.fixes.sort_by_key(|fix| (fix.times.steady_ns, fix.causes.clone(), fix.target));
    joining::add_what_a_producer_hides(candidates);
    let length = match whole.rounds.requests {
        Some(_) => path.length(),
        None => whole.scope.clip(whole.rounds.steady),
    };
    for (cause, lost) in path.causes() {
        if !cause.has_fix() && cause != Cause::NoRequest && WORTH_KNOWING.is_reached(lost, length) {
            candidates.fixes.push(ReplayedFix::new(vec![cause], Target::Everywhere, unfixed));
        }
    }
}

/// The fixes for what `path`, which lies outside the steady state, loses.
pub fn paid_once(candidates: &Candidates, path: &CriticalPath) -> Vec<ReplayedFix> {
    let Background { scope, rounds, .. } = candidates.replays.whole();
    let least = (scope.span_ns() / (100 / LEAST_GAIN)).max(1);
    let is_reported = |cause: Cause| {
        let mut fixes = candidates.fixes.iter();
        fixes.any(|fix| fix.target == Target::Everywhere && fix.causes.contains(&cause))
    };
    let counts = |cause: Cause| match &rounds.requests {
        Some(requests) => cause == Cause::HostWork && !requests.come_from_outside,
        // Without a loop, the host's work before the GPU's is the program's start-up.
        None if cause == Cause::HostWork => rounds.steps.is_some(),
        None => cause.has_fix() && !is_reported(cause),
    };
    let costly = path.causes().into_iter().filter(|&(cause, lost)| lost >= least && counts(cause));
    let mut fixes =
        candidates.replay(costly.take(MOST_PAID_ONCE).map(|(cause, _)| (cause, Target::Once)));
    // No piece from the steady state can tell what these gain.
    for fix in &fixes {
        candidates.replays.anticipate_functions((fix.causes[0], fix.target));
    }
    fixes.retain(|fix| candidates.unfixed.span_ns - fix.times.span_ns >= least);
    fixes
}
