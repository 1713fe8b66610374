//! The run as it would have been without the tracer.

use crate::analysis::attribution::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::Fix;
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::blame::Target;
use crate::analysis::graph::{Dependency, Node, Plan};
use crate::plumbing::quantile::quantile;
use crate::trace::{CallKind, MICROSECOND, Ns, Recorder, ThreadState};

/// The least part of a traced launch that is the tracer's and CUPTI's, in percent. Like the next
/// figure, it comes from `bench/overhead.py` on an H200.
const OF_A_LAUNCH: Ns = 45;
/// What tracing costs, in percent of the time that samples find in it: they miss the driver's own
/// hooks, and the caches that the program has to fill again.
const OF_SAMPLED: Ns = 125;
/// One sample stands for milliseconds, which may be all of a short loop.
const FEWEST_SAMPLES: usize = 5;
/// What a launch takes beyond this is the driver's work, which the tracer does not add to.
const LONGEST_LAUNCH: Ns = 15 * MICROSECOND;
/// So many launches are enough to show what one usually takes.
const LAUNCHES_TIMED: usize = 4096;

/// The mean time that cuwhy's tracer added to a call of the steps. Samples also see what stacks and
/// unlogged calls cost, but a short run has too few of them to be relied on alone.
pub fn tracing_cost(whole @ Background { trace, scope, rounds, .. }: &Background) -> Option<Ns> {
    rounds.steps.as_ref()?;
    let steady = rounds.steady;
    let tracing = trace.samples.iter().filter(|sample| sample.state == ThreadState::Tracing);
    let times = tracing.map(|sample| {
        let time = sample.interval().intersection(steady);
        scope.clip(time) - whole.profiler_time(Some(sample.thread), time)
    });
    let times = Vec::from_iter(times.filter(|&time| time > 0));
    let sampled = if times.len() < FEWEST_SAMPLES { 0 } else { times.iter().sum() };
    let later = trace.calls_from(steady.start).iter().take_while(|call| call.start < steady.end);
    let calls = later.filter(|call| !call.is_nested && scope.span.contains(call.start));
    let launches = calls.clone().filter(|call| trace.apis[call.api].kind == CallKind::Launch);
    // A full queue holds most launches up, which is not the tracer's doing.
    let usual = quantile(launches.clone().take(LAUNCHES_TIMED).map(|call| call.duration()), 25);
    let in_launches = match (usual, trace.origin.recorder) {
        (Some(usual), Recorder::Cuwhy) => usual.min(LONGEST_LAUNCH) * launches.count() as Ns,
        _ => 0,
    };
    let all = (sampled * OF_SAMPLED).max(in_launches * OF_A_LAUNCH) / 100;
    all.checked_div(calls.count() as Ns).filter(|&cost| cost > 0)
}

/// Takes out the tracer's recorded stalls, and `cost` out of each call that is left.
pub fn remove_tracer(Piece { case, labels }: &Piece, mut plan: Plan, cost: Ns) -> Plan {
    let graph = &case.graph;
    if labels.present[Cause::Profiler as usize] {
        let (cause, target) = (Cause::Profiler, Target::Everywhere);
        Fix { case, labels, cause, target }.remove_all(&mut plan);
    }
    if cost == 0 {
        return plan;
    }
    for node in graph.shape.nodes() {
        let is_removed = plan.duration(node) == 0 && graph.plan.duration(node) > 0;
        if !matches!(graph.node(node), Node::Call(_) | Node::Submit(_)) || is_removed {
            continue;
        }
        // The tracer's callbacks run before a call's clock starts, and after it stops.
        for (id, _) in graph.edges(node).filter(|(_, edge)| edge.kind == Dependency::Pause) {
            let outside = plan.lag(id).unwrap_or(0).clamp(0, cost / 2);
            plan.reduce_lag(id, outside);
            plan.shorten(node, (cost - outside).min(plan.duration(node) / 2));
        }
    }
    plan
}
