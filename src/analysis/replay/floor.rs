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

/// The work that one piece has in a floor, by GPU.
pub struct Load(Vec<Vec<Part>>);

/// The observed part of an operation, in shares of its duration that are left until its end.
struct Part {
    node: NodeId,
    from: f64,
    to: f64,
    /// An earlier piece has counted it.
    is_counted: bool,
}

impl Floor {
    /// `None` where neither can happen.
    pub fn new(trace: &Trace, scope: Scope) -> Option<Self> {
        let is_inherited = || {
            scope.ops(trace).filter(|(_, op)| is_ordered(trace, op)).any(|(id, op)| {
                let way = Interval::new(trace.submitted_at(id).min(op.start), op.start + 1);
                scope.clip(way) < way.duration()
            })
        };
        let has_past = trace.ops.first().is_some_and(|op| op.start < scope.span.hull().start);
        let is_window = scope.filter.from.is_some() || has_past && scope.filter.range.is_none();
        let blind_ns = scope.blind_ns(trace);
        let applies = !trace.devices.is_empty() && (blind_ns > 0 || is_window || is_inherited());
        applies.then(|| Self { observed: scope.observed(trace), scope, blind_ns })
    }

    pub fn load(&self, graph: &Graph) -> Load {
        let (trace, own) = (graph.trace, &graph.contents.own);
        let mut parts = Vec::from_iter(trace.devices.ids().map(|_| Vec::new()));
        for (id, op) in self.scope.ops(trace).filter(|(_, op)| is_ordered(trace, op)) {
            let submitted = trace.submitted_at(id);
            let first = self.observed.within(op.interval()).next();
            let Some(first) = first.filter(|_| submitted < own.end) else { continue };
            // An operation that spans many intervals stands for them with the share that they have.
            let share = |time: Ns| time as f64 / op.duration() as f64;
            let from = share(op.end - first.start);
            let to = from - share(self.observed.length_within(op.interval()));
            let (node, is_counted) = (graph.op_node(id), submitted < own.start);
            parts[trace.device_of(id).index()].push(Part { node, from, to, is_counted });
        }
        Load(parts)
    }

    /// The blind time, and the time for which the busiest GPU works on what the span holds.
    pub fn under(&self, busy_ns: &[Ns]) -> Ns {
        self.blind_ns + busy_ns.iter().copied().max().unwrap_or(0)
    }
}

impl Load {
    /// Adds, for each GPU, the time for which it is busy with this piece's work and no earlier one's.
    pub fn add_to(&self, busy_ns: &mut [Ns], plan: &Plan, schedule: &Schedule) {
        let time = |part: &Part| {
            let (end, duration) = (schedule.end(part.node), plan.duration(part.node) as f64);
            Interval::new(end - (part.from * duration) as Ns, end - (part.to * duration) as Ns)
        };
        for (parts, busy_ns) in self.0.iter().zip(busy_ns) {
            let counted = IntervalSet::from_iter(parts.iter().filter(|it| it.is_counted).map(time));
            *busy_ns += IntervalSet::from_iter(parts.iter().map(time)).length() - counted.length();
        }
    }
}
