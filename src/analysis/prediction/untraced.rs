//! The run as it would have been without the tracer.

use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::Fix;
use crate::analysis::evidence::blame::Target;
use crate::analysis::graph::{Dependency, Node, Plan};
use crate::trace::{CallKind, Ns, Recorder, ThreadState};

/// The least part of a traced launch that is the tracer's and CUPTI's, in percent. Like the next
/// figure, it comes from `bench/overhead.py` on an H200.
const OF_A_LAUNCH: Ns = 45;
/// What tracing costs, in percent of the time that samples find in it: they miss the driver's own
/// hooks, and the caches that the program has to fill again.
const OF_SAMPLED: Ns = 125;
/// One sample stands for milliseconds, which may be all of a short loop.
const FEWEST_SAMPLES: usize = 5;
const LONGEST_LAUNCH: Ns = 15 * crate::trace::MICROSECOND;

impl Analysis<'_> {
    /// The mean time that cuwhy's tracer added to a call in the steady state. Samples also see what
    /// stacks and unlogged calls cost, but a short run has too few of them to be relied on alone.
    pub fn tracing_cost(&self) -> Option<Ns> {
        let (trace, scope, steady) = (self.trace(), self.scope(), self.rounds().steady);
        let tracing = trace.samples.iter().filter(|sample| sample.state == ThreadState::Tracing);
        let sampled = tracing.map(|sample| {
            let time = sample.interval().intersection(steady);
            (scope.clip(time) - self.whole.profiler_time(Some(sample.thread), time)).max(0)
        });
        let (seen, sampled) = (sampled.filter(|&time| time > 0))
            .fold((0, 0), |(seen, all), time| (seen + 1, all + time));
        let sampled = if seen < FEWEST_SAMPLES { 0 } else { sampled * OF_SAMPLED / 100 };
        let later = trace.calls_from(steady.start).iter().take_while(|it| it.start < steady.end);
        let calls = later.filter(|call| !call.is_nested && scope.span.contains(call.start));
        let launches = calls.clone().filter(|call| trace.apis[call.api].kind == CallKind::Launch);
        let is_calibrated = trace.origin.recorder == Recorder::Cuwhy;
        let some = launches.clone().take(4096).map(|call| call.duration());
        // A full queue holds most launches up, which is not the tracer's doing.
        let usual =
            crate::plumbing::quantile::quantile(some, 25).filter(|_| is_calibrated).unwrap_or(0);
        let least = usual.min(LONGEST_LAUNCH) * launches.count() as Ns * OF_A_LAUNCH / 100;
        sampled.max(least).checked_div(calls.count() as Ns).filter(|&cost| cost > 0)
    }
}

impl Piece<'_> {
    /// Takes out the tracer's recorded stalls, and `cost` out of each call that is left.
    pub fn without_tracer(&self, mut plan: Plan, cost: Ns) -> Plan {
        let (case, graph) = (&self.case, &self.case.graph);
        if self.labels.present[Cause::Profiler as usize] {
            let (cause, target) = (Cause::Profiler, Target::Everywhere);
            Fix { case, labels: &self.labels, cause, target }.remove_all(&mut plan);
        }
        for node in graph.shape.nodes().take_while(|_| cost > 0) {
            // The tracer's callbacks run before a call's clock starts, and after it stops.
            let is_removed = plan.duration(node) == 0 && graph.plan.duration(node) > 0;
            if !matches!(graph.node(node), Node::Call(_) | Node::Submit(_)) || is_removed {
                continue;
            }
            for (id, _) in graph.edges(node).filter(|(_, edge)| edge.kind == Dependency::Pause) {
                let outside = plan.lag(id).unwrap_or(0).clamp(0, cost / 2);
                plan.reduce_lag(id, outside);
                plan.shorten(node, (cost - outside).min(plan.duration(node) / 2));
            }
        }
        plan
    }
}
