//! The least time that a span can take. A replay can lose sight of that in two ways: a fix moves
//! work to before the start of a window, or lays work over time whose records are missing.

use super::Schedule;
use crate::analysis::graph::{Graph, NodeId, Plan, is_ordered};
use crate::trace::{Id, Interval, IntervalSet, Ns, Scope, Trace};

pub struct Floor {
    scope: Scope,
    observed: IntervalSet,
    /// The GPUs may have been full for this long with work that has no record.
    blind_ns: Ns,
}

/// One piece's operations that count towards a floor, by GPU.
pub struct ObservedWork(Vec<Vec<ObservedOp>>);

/// The part of an operation that lies in the observed time. `from` and `to` count back from the
/// operation's end, in shares of its duration, so they hold when a fix moves or shortens it.
struct ObservedOp {
    node: NodeId,
    from: f64,
    to: f64,
    /// An earlier piece has counted it.
    is_counted: bool,
}

impl Floor {
    /// `None` where neither can happen.
    pub fn new(trace: &Trace, scope: Scope) -> Option<Self> {
        // Work of the span was submitted, or queued, outside it.
        let is_inherited = || {
            scope.ops(trace).filter(|(_, op)| is_ordered(trace, op)).any(|(id, op)| {
                let queued = Interval::new(trace.submitted_at(id).min(op.start), op.start + 1);
                scope.clip(queued) < queued.duration()
            })
        };
        let has_past = trace.ops.first().is_some_and(|op| op.start < scope.span.hull().start);
        let is_window = scope.filter.from.is_some() || has_past && scope.filter.range.is_none();
        let blind_ns = scope.blind_ns(trace);
        let applies = !trace.devices.is_empty() && (blind_ns > 0 || is_window || is_inherited());
        applies.then(|| Self { observed: scope.observed(trace), scope, blind_ns })
    }

    pub fn load(&self, graph: &Graph) -> ObservedWork {
        let (trace, own) = (graph.trace, &graph.contents.own);
        let mut ops = Vec::from_iter(trace.devices.ids().map(|_| Vec::new()));
        for (id, op) in self.scope.ops(trace).filter(|(_, op)| is_ordered(trace, op)) {
            let submitted = trace.submitted_at(id);
            let first = self.observed.within(op.interval()).next();
            let (Some(first), true) = (first, submitted < own.end) else { continue };
            // An operation that spans many intervals stands for them with the share that they have.
            let share = |time: Ns| time as f64 / op.duration() as f64;
            let from = share(op.end - first.start);
            let to = from - share(self.observed.length_within(op.interval()));
            let (node, is_counted) = (graph.op_node(id), submitted < own.start);
            ops[trace.device_of(id).index()].push(ObservedOp { node, from, to, is_counted });
        }
        ObservedWork(ops)
    }

    /// The blind time, and the time for which the busiest GPU works on what the span holds.
    pub fn under(&self, busy_ns: &[Ns]) -> Ns {
        self.blind_ns + busy_ns.iter().copied().max().unwrap_or(0)
    }
}

impl ObservedWork {
    /// Adds, for each GPU, the time for which it is busy with this piece's work and no earlier
    /// one's.
    pub fn add_to(&self, busy_ns: &mut [Ns], plan: &Plan, schedule: &Schedule) {
        let time = |op: &ObservedOp| {
            let (end, duration) = (schedule.end(op.node), plan.duration(op.node) as f64);
            Interval::new(end - (op.from * duration) as Ns, end - (op.to * duration) as Ns)
        };
        for (ops, busy_ns) in self.0.iter().zip(busy_ns) {
            let counted = IntervalSet::from_iter(ops.iter().filter(|op| op.is_counted).map(time));
            *busy_ns += IntervalSet::from_iter(ops.iter().map(time)).length() - counted.length();
        }
    }
}
