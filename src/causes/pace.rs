//! How long a replayed run and its steps take.

use super::case::Case;
use super::overtaking::replay_requests;
use crate::analysis::rounds::Boundary;
use crate::graph::{Dependency, Graph, NodeId, Plan};
use crate::quantile::quantile;
use crate::replay::{Floor, Schedule, replay};
use crate::trace::{CallId, Id, Interval, Ns, ThreadId};

/// What a replay gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub span_ns: Ns,
    /// All steps together; the p99 of requests; the span less its start-up where there is no loop.
    pub steady_ns: Ns,
}

/// The ends of the steady state, as each stream's last operation before them: a fix may change
/// which stream finishes a step.
pub struct Gauge {
    ends: Option<[Vec<NodeId>; 2]>,
    /// Without a loop: the call with which start-up ends, if there is any start-up.
    first_call: Option<NodeId>,
    span_floor: Floor,
    steady_floor: Option<Floor>,
    /// The time outside the steps. A fix that only moves work there gains nothing.
    outside: Option<Ns>,
    /// The last operation of each request, without which it is not answered.
    last_ops: Vec<Option<NodeId>>,
}

impl Gauge {
    pub fn new(case: &Case) -> Self {
        let Case { trace, scope, graph, rounds, .. } = case;
        let finishers = |bound: Boundary, since: Ns| {
            let mut last = vec![None; trace.streams.len()];
            let begun = trace.ops.entries().take_while(|(_, op)| op.start <= bound.time);
            for (id, op) in begun.filter(|(_, op)| (since..=bound.time).contains(&op.end)) {
                let is_timed = graph.binding(graph.op_node(id)).is_some();
                if is_timed && scope.contains_stream(op.stream) {
                    last[op.stream.index()] = Some(id);
                }
            }
            let all = last.into_iter().flatten().chain(bound.op).filter(|_| bound.op.is_some());
            Vec::from_iter(all.map(|op| graph.op_node(op)))
        };
        let ends = rounds.steps.as_ref().map(|steps| {
            let (first, last) = (steps.bounds[0], steps.bounds[steps.count()]);
            [finishers(first, Ns::MIN), finishers(last, first.time)]
        });
        let span_floor = Floor::new(graph, scope);
        let steady_floor = (ends.is_some() && span_floor.applies())
            .then(|| Floor::new(graph, &scope.within(rounds.steady)));
        let has_start_up = !rounds.repeats() && rounds.steady.start > scope.span.hull().start;
        let first_call = has_start_up.then(|| first_call(case)).flatten();
        let gauge = Self {
            ends,
            first_call,
            span_floor,
            steady_floor,
            outside: None,
            last_ops: last_ops(case),
        };
        let recorded = rounds.steps.as_ref().map(|_| gauge.run(graph, &graph.plan));
        Self { outside: recorded.map(|it| it.span_ns - it.steady_ns), ..gauge }
    }

    pub fn run(&self, graph: &Graph, plan: &Plan) -> Outcome {
        let schedule = match graph.requests.is_empty() {
            true => replay(&graph.shape, plan),
            false => replay_requests(graph, plan),
        };
        let Outcome { span_ns, steady_ns } = self.read(graph, plan, &schedule);
        let span_ns = span_ns.max(self.span_floor.under(plan, &schedule));
        let floor = self.steady_floor.as_ref().map_or(0, |floor| floor.under(plan, &schedule));
        let steady_ns = if self.ends.is_some() || self.first_call.is_some() {
            steady_ns.max(floor)
        } else {
            span_ns
        };
        Outcome { span_ns, steady_ns: self.p99(graph, &schedule).unwrap_or(steady_ns) }
    }

    fn p99(&self, graph: &Graph, schedule: &Schedule) -> Option<Ns> {
        let time = |(&[start, end], op): (&[NodeId; 2], &Option<NodeId>)| {
            schedule.end(end).max(schedule.end(op.unwrap_or(end))) - schedule.end(start)
        };
        quantile(graph.requests.iter().zip(&self.last_ops).map(time), 99)
    }

    fn read(&self, graph: &Graph, plan: &Plan, schedule: &Schedule) -> Outcome {
        let span = schedule.span(&graph.shape);
        let start_up = self
            .first_call
            .map_or(0, |it| span.length_before(schedule.end(it) - plan.duration(it)));
        let steady_ns = self.ends.as_ref().map_or(span.length() - start_up, |[first, last]| {
            let latest = |nodes: &[NodeId]| nodes.iter().map(|&node| schedule.end(node)).max();
            let (start, end) = (latest(first), latest(last));
            let hull = span.hull();
            span.length_within(Interval::new(start.unwrap_or(hull.start), end.unwrap_or(hull.end)))
        });
        let least = self.outside.map_or(0, |outside| span.length() - outside);
        Outcome { span_ns: span.length(), steady_ns: steady_ns.max(least) }
    }
}

/// The node that begins with the steady state's first call.
fn first_call(Case { trace, scope, graph, rounds, .. }: &Case) -> Option<NodeId> {
    let later =
        trace.calls.ids().skip(trace.calls.len() - trace.calls_from(rounds.steady.start).len());
    let mut own = later.filter(|&id| !trace.calls[id].is_nested && scope.contains_call(trace, id));
    let node = graph.call_node(own.next()?);
    let first_half = graph.edges(node).find(|(_, edge)| edge.kind == Dependency::SameCall);
    Some(first_half.map_or(node, |(_, edge)| edge.from))
}

fn last_ops(Case { trace, graph, rounds, .. }: &Case) -> Vec<Option<NodeId>> {
    let last = |&(thread, time): &(ThreadId, Interval)| {
        let [first, last] =
            [time.start, time.end].map(|at| trace.calls.partition_point(|it| it.start < at));
        let own =
            (first..last).rev().map(CallId::new).filter(|&id| trace.calls[id].thread == thread);
        own.filter_map(|id| graph.submitted(id)).find(|&op| trace.ops[op].end <= time.end)
    };
    rounds
        .requests
        .iter()
        .flat_map(|it| &it.all)
        .map(|it| last(it).map(|op| graph.op_node(op)))
        .collect()
}
