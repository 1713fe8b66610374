//! Shows every wait, pause, cost and stall in the span to the rules, and notes which claims it.

use rustc_hash::FxHashMap;

use super::rule::{Delay, Rule, SlowCall, WaitEdge};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::labels::Labels;
use crate::analysis::evidence::loss::{Pause, SHORT_PAUSE, is_hold};
use crate::analysis::graph::{Dependency, EdgeId, Node, NodeId};
use crate::trace::{Call, CallId, CallKind, Id, MICROSECOND, Ns, ThreadId, Trace};

/// Rules are not asked about a call that took this little longer than usual.
const LEAST_EXCESS: Ns = 15 * MICROSECOND;

/// The rules that have a certain test, in order of precedence.
struct RuleList<Test>(Vec<(Cause, Test)>);

impl<Test: Copy> RuleList<Test> {
    fn new(test: impl Fn(&Rule) -> Option<Test>) -> Self {
        Self(Cause::ALL.iter().filter_map(|&cause| Some((cause, test(cause.rule())?))).collect())
    }

    fn ask<T>(&self, question: impl Fn(Test) -> Option<T>) -> Option<(Cause, T)> {
        self.ask_unless(|_| false, question)
    }

    fn ask_unless<T>(
        &self,
        yields: impl Fn(Cause) -> bool,
        question: impl Fn(Test) -> Option<T>,
    ) -> Option<(Cause, T)> {
        let mut claims = self.0.iter().filter_map(|&(cause, test)| Some((cause, question(test)?)));
        claims.find(|&(cause, _)| !yields(cause))
    }
}

/// Which cause gets a loss that several could claim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LabelBy {
    /// The one whose fix works.
    Fix,
    /// The first that has evidence, whatever the call or the pause is part of.
    Evidence,
}

impl LabelBy {
    fn yields(self, case: &Case, cause: Cause, call: Option<CallId>) -> bool {
        self == Self::Fix && call.is_some_and(|call| (cause.rule().yields)(case, call))
    }
}

struct Labeller<'a, 't> {
    case: &'a Case<'t>,
    by: LabelBy,
    labels: Labels,
    holds: RuleList<fn(&Case, &WaitEdge) -> bool>,
    slow_calls: RuleList<fn(&Case, &SlowCall) -> Option<Ns>>,
    pauses: RuleList<fn(&Case, &Pause) -> Option<Ns>>,
}

pub fn label(case: &Case, by: LabelBy) -> Labels {
    let (graph, shape) = (&case.graph, &case.graph.shape);
    let labels = Labels {
        edges: vec![None; shape.edge_count()],
        costs: vec![None; shape.node_count()],
        partial_costs: FxHashMap::default(),
        partial_pauses: FxHashMap::default(),
        stalls: FxHashMap::default(),
        present: Default::default(),
        last_seen: Default::default(),
    };
    let mut labeller = Labeller {
        case,
        by,
        labels,
        holds: RuleList::new(|rule| rule.holds),
        slow_calls: RuleList::new(|rule| rule.slow_call),
        pauses: RuleList::new(|rule| rule.pause),
    };
    shape.nodes().for_each(|node| labeller.label(node));
    let mut labels = labeller.labels;
    let stalls = RuleList::new(|rule| rule.stall);
    for &node in graph.stalls.keys() {
        let interval = graph.stalled(node);
        if let Some(op) = graph.op(node)
            && case.scope.clip(interval) > 0
        {
            let claim = stalls.ask(|test| test(case, &Delay { node, op, interval }).then_some(()));
            labels.stalls.insert(node, claim.map_or(Cause::Unexplained, |(cause, _)| cause));
        }
    }
    for (cause, stretched) in RuleList::new(|rule| rule.stretched).0 {
        for (op, extra) in stretched(case) {
            if by.yields(case, cause, case.trace.ops[op].call) {
                continue;
            }
            // An earlier cause may own the operation's time, and this one's fix still applies.
            labels.present[cause as usize] |= extra > 0;
            let (node, seen) = (graph.op_node(op), &mut labels.last_seen[cause as usize]);
            *seen = (*seen).max(graph.owns(node).then(|| graph.end(node)));
            if extra > 0 && labels.costs[node.index()].is_none() && is_chosen(case, node) {
                labels.set_cost(case, node, cause, extra);
            }
        }
    }
    let mut see = |cause: Cause, own_end: Option<Ns>| {
        labels.present[cause as usize] = true;
        labels.last_seen[cause as usize] = labels.last_seen[cause as usize].max(own_end);
    };
    let own_end = |node| graph.owns(node).then(|| graph.end(node));
    for node in shape.nodes() {
        let (waits, end) = (shape.edges(node).map(|id| labels.edges[id.index()]), own_end(node));
        waits.chain([labels.costs[node.index()]]).flatten().for_each(|cause| see(cause, end));
    }
    labels.stalls.iter().for_each(|(&node, &cause)| see(cause, own_end(node)));
    labels
}

/// Whose time a quick call is, and the short pause before it.
fn ordinary(case: &Case, call: CallId) -> Cause {
    match case.trace.api(call).kind {
        kind if kind.is_query() && is_polling(case.trace, call) => Cause::ExplicitSync,
        // Building a graph is set-up, which another graph cannot replace.
        _ if case.trace.calls[call].is_captured => Cause::HostWork,
        _ => Cause::LaunchBound,
    }
}

/// Whether its thread repeats the query, with only other queries between. An allocator asks once,
/// and goes on whatever the answer.
fn is_polling(trace: &Trace, id: CallId) -> bool {
    /// Other threads' calls lie between, and a loop may ask about many streams in turn.
    const REACH: usize = 256;
    let (calls, own) = (&*trace.calls, &trace.calls[id]);
    let is_repeated_in = |others: &mut dyn Iterator<Item = &Call>| {
        let own_calls = others.take(REACH).filter(|it| it.thread == own.thread && !it.is_nested);
        own_calls
            .take_while(|other| trace.apis[other.api].kind.is_query())
            .any(|other| (other.stream, other.event) == (own.stream, own.event))
    };
    is_repeated_in(&mut calls[..id.index()].iter().rev())
        || is_repeated_in(&mut calls[id.index() + 1..].iter())
}

/// Whether the node, or its wait, lies in the scope.
fn is_chosen(case: &Case, node: NodeId) -> bool {
    let (trace, graph, scope) = (case.trace, &case.graph, case.scope);
    match graph.node(node) {
        Node::Op(op) | Node::Arrival(op) => scope.contains_op(&trace.ops[op]),
        Node::Call(call) | Node::Submit(call) | Node::Gate(call) => {
            scope.contains_call(trace, call)
        }
        Node::Mark(_) => true,
        Node::Sleep(_) => scope.span.contains(graph.end(node)),
        Node::Join | Node::Origin => false,
    }
}

impl Labeller<'_, '_> {
    fn label(&mut self, node: NodeId) {
        let (case, graph) = (self.case, &self.case.graph);
        let is_chosen = is_chosen(case, node);
        let call = graph.call(node);
        // What a library does while it compiles, tunes or saves goes when that does.
        let is_episode = is_chosen
            && call
                .map(|call| &case.trace.calls[call])
                .is_some_and(|call| self.is_in_episode(call.thread, call.start));
        let mut wait = None;
        for (id, edge) in graph.edges(node) {
            let label = match edge.kind {
                Dependency::Pause | Dependency::Handoff => self.pause(node, id),
                _ if !is_chosen => None,
                Dependency::HostWait if is_episode => Some(Cause::HostWork),
                Dependency::Submit => Some(Cause::LaunchBound),
                Dependency::Stream if case.follows_background(node, edge.from) => {
                    Some(Cause::OneStream)
                }
                Dependency::Stream | Dependency::Graph => Some(Cause::Dispatch),
                kind if is_hold(kind) => {
                    let hold = WaitEdge {
                        node,
                        edge,
                        call,
                        kind: call.map(|call| case.trace.api(call).kind),
                    };
                    let yields = |cause| self.by.yields(case, cause, call);
                    let claim =
                        self.holds.ask_unless(yields, |test| test(case, &hold).then_some(()));
                    claim.map(|(cause, _)| cause)
                }
                _ => None,
            };
            if edge.kind == Dependency::HostWait {
                wait = wait.or(label);
            }
            self.labels.edges[id.index()] = label;
        }
        let whole = if is_episode { Some(Cause::HostWork) } else { wait };
        match (graph.node(node), whole) {
            (Node::Call(call) | Node::Submit(call), _) if is_chosen && !is_episode => {
                self.cost(node, call, wait)
            }
            (_, Some(cause)) => {
                let observed = case.whole.observed.length_within(graph.interval(node));
                self.labels.set_cost(case, node, cause, observed);
            }
            _ => {}
        }
    }

    fn is_in_episode(&self, thread: ThreadId, time: Ns) -> bool {
        self.by == LabelBy::Fix && self.case.whole.host.episode_at(thread, time).is_some()
    }

    fn pause(&mut self, node: NodeId, id: EdgeId) -> Option<Cause> {
        let (case, graph) = (self.case, &self.case.graph);
        let pause @ Pause { thread, interval } = case.pause_of(node, id)?;
        let inside = case.whole.observed.length_within(interval);
        if inside == 0 || !case.scope.contains_process(case.trace.threads[thread].process) {
            return None;
        }
        if self.by == LabelBy::Fix && interval.start >= case.whole.last_submission {
            return None;
        }
        let (cause, time) = match interval.duration() {
            _ if self.is_in_episode(thread, interval.start) => (Cause::HostWork, inside),
            ..=SHORT_PAUSE => {
                (graph.call(node).map_or(Cause::LaunchBound, |call| ordinary(case, call)), inside)
            }
            _ => match self.pauses.ask(|test| test(case, &pause))? {
                (Cause::LaunchBound, time) if self.by == LabelBy::Evidence => {
                    (Cause::HostWork, time)
                }
                claim => claim,
            },
        };
        if time.min(inside) < interval.duration() {
            self.labels.partial_pauses.insert(id, time.min(inside));
        }
        Some(cause)
    }

    fn cost(&mut self, node: NodeId, call: CallId, wait: Option<Cause>) {
        use CallKind::*;
        let (case, graph) = (self.case, &self.case.graph);
        let (kind, interval) = (case.trace.api(call).kind, graph.interval(node));
        let excess = interval.duration() - graph.usual[case.trace.calls[call].api];
        let is_suspect = excess > LEAST_EXCESS || matches!(kind, Allocate | Free | Load);
        let slow = SlowCall { node, call, kind, interval, excess };
        let yields = |cause| self.by.yields(case, cause, Some(call));
        let ask = || self.slow_calls.ask_unless(yields, |test| test(case, &slow));
        let claim = if is_suspect { ask() } else { None };
        let plain =
            wait.unwrap_or(if kind.is_wait() { Cause::WakeUp } else { ordinary(case, call) });
        let (cause, cost) = claim.unwrap_or((plain, interval.duration()));
        let observed = case.whole.observed.length_within(interval);
        self.labels.set_cost(case, node, cause, cost.min(observed));
    }
}
