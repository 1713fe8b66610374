//! What happened in one loss, and to whom.

use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::loss::{Loss, LossKind, is_hold};
use crate::analysis::graph::{Dependency, EdgeId, Node, NodeId};
use crate::trace::{CallId, CallKind, Id, Interval, Ns, OpId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    Op(OpId),
    Call(CallId),
    /// What a call has put into a stream to hold it.
    Gate(CallId),
    EarlierWork,
    RangeStart,
    RangeEnd,
    Sleep,
    Origin,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incident {
    /// The blocker was queued `behind` other work, and only `then` was more submitted.
    Waited {
        blocker: Actor,
        behind: Option<OpId>,
        then: Option<OpId>,
    },
    Paused(Actor),
    FollowedLaunch,
    Followed(Actor),
    Latent,
    RanAlone(Ns),
    StartedLibrary,
    /// To this length.
    Stretched(Ns),
    Returned(Actor),
    /// An operation that runs for so long.
    Submitted(Actor, Ns),
    Took,
    Behind(CallId),
    Late,
}

/// Actors and incidents have the whole trace's ids.
impl Piece<'_> {
    pub fn incident(&self, loss: &Loss) -> Incident {
        let (graph, node) = (&self.case.graph, loss.node);
        let source = |edge| self.actor(graph.edge(edge).from);
        let awaited = graph.binding(node).filter(|&it| graph.edge(it).kind == Dependency::HostWait);
        let own_work = graph.call(node).filter(|_| graph.op(node).is_none());
        let own_work = own_work.and_then(|call| graph.submitted(call)).map(|op| graph.op_node(op));
        let is_partial =
            loss.interval.duration() < self.case.scope.clip(graph.interval(node)) * 9 / 10;
        match loss.kind {
            LossKind::Held(edge) => self.wait(node, edge),
            LossKind::Gap(edge) => match graph.edge(edge).kind {
                Dependency::Pause | Dependency::Handoff => Incident::Paused(source(edge)),
                Dependency::Submit => Incident::FollowedLaunch,
                _ => Incident::Followed(source(edge)),
            },
            LossKind::Stall => graph
                .gated
                .get(&node)
                .map_or(Incident::Late, |&it| Incident::Behind(graph.whole_call(it))),
            _ if self.is_latent(loss) => Incident::Latent,
            _ if loss.cause == Cause::OneStream && graph.op(node).is_some() => {
                Incident::RanAlone(graph.plan.duration(node))
            }
            _ if self.is_library_start(loss) => Incident::StartedLibrary,
            _ if is_partial => Incident::Stretched(graph.plan.duration(node)),
            LossKind::Cost => match (awaited, own_work) {
                (Some(edge), _) => Incident::Returned(source(edge)),
                (_, Some(op)) => Incident::Submitted(self.actor(op), graph.plan.duration(op)),
                _ => Incident::Took,
            },
        }
    }

    /// A wait that did not block in this run.
    fn is_latent(&self, loss: &Loss) -> bool {
        let graph = &self.case.graph;
        let is_wait = |edge: EdgeId| graph.edge(edge).kind == Dependency::HostWait;
        loss.cause.rule().depth == crate::analysis::causes::rule::Depth::Wait
            && graph.shape.edges(loss.node).any(is_wait)
            && !graph.binding(loss.node).is_some_and(is_wait)
    }

    fn is_library_start(&self, loss: &Loss) -> bool {
        let is_free = |call| self.case.trace.api(call).kind == CallKind::Free;
        loss.cause == Cause::ModuleLoad && self.case.graph.call(loss.node).is_some_and(is_free)
    }

    /// The operation that ran for most of a wait, where `last` merely ended it.
    pub fn long_blocker(&self, last: OpId, wait: Interval) -> Option<OpId> {
        const MOST_STEPS: usize = 64;
        let (trace, graph) = (self.case.trace, &self.case.graph);
        let before = |&op: &OpId| graph.op(self.follow(graph.op_node(op))?.0);
        let chain = std::iter::successors(Some(last), before).take(MOST_STEPS);
        chain.take_while(|&op| trace.ops[op].end > wait.start).find(|&op| {
            2 * trace.ops[op].interval().intersection(wait).duration() > wait.duration()
        })
    }

    fn wait(&self, node: NodeId, edge: EdgeId) -> Incident {
        let (graph, from) = (&self.case.graph, self.case.graph.edge(edge).from);
        let blocker = graph.last_op(from).map(|op| graph.op_node(op));
        let root = blocker.and_then(|blocker| self.follow(blocker)).filter(|&(root, further)| {
            let is_cause = is_hold(graph.edge(further).kind)
                || graph.plan.duration(root) > 4 * graph.plan.duration(blocker.unwrap_or(from));
            is_cause && graph.op(root).is_some() && graph.end(root) > graph.held(node, edge).start
        });
        let long = graph.last_op(from).and_then(|last| {
            self.long_blocker(last, graph.held(node, edge)).filter(|&long| long != last)
        });
        let then = match (graph.node(node), graph.edge(edge).kind) {
            (Node::Call(call) | Node::Submit(call), Dependency::HostWait) => {
                self.next_submitted(call, call.index() + 1)
            }
            _ => None,
        };
        let behind = long.or(root.and_then(|(root, _)| graph.op(root)));
        let [behind, then] = [behind, then].map(|op| Some(graph.whole_op(op?)));
        Incident::Waited { blocker: self.actor(blocker.unwrap_or(from)), behind, then }
    }

    /// The next operation that the call's thread submitted, from the call at `first` on.
    pub fn next_submitted(&self, call: CallId, first: usize) -> Option<OpId> {
        const LATER_CALLS: usize = 512;
        let (calls, thread) = (&self.case.trace.calls, self.case.trace.calls[call].thread);
        let later = (first..calls.len()).take(LATER_CALLS).map(CallId::new);
        later
            .filter(|&later| calls[later].thread == thread)
            .find_map(|later| self.case.graph.submitted(later))
    }

    pub fn actor(&self, node: NodeId) -> Actor {
        let graph = &self.case.graph;
        match graph.node(node) {
            Node::Op(op) | Node::Arrival(op) => Actor::Op(graph.whole_op(op)),
            Node::Call(call) | Node::Submit(call) => Actor::Call(graph.whole_call(call)),
            Node::Gate(call) => Actor::Gate(graph.whole_call(call)),
            Node::Join => {
                graph.last_op(node).map_or(Actor::EarlierWork, |op| Actor::Op(graph.whole_op(op)))
            }
            Node::Mark(_) if self.case.scope.span.contains(graph.end(node)) => Actor::RangeStart,
            Node::Mark(_) => Actor::RangeEnd,
            Node::Sleep(_) => Actor::Sleep,
            Node::Origin => Actor::Origin,
        }
    }

    pub fn is_inferred(&self, loss: &Loss) -> bool {
        match loss.kind {
            LossKind::Held(edge) => self.case.graph.edge(edge).is_inferred,
            LossKind::Stall => loss.cause.has_fix(),
            LossKind::Cost => {
                self.is_library_start(loss)
                    || crate::analysis::causes::repeated_copy::is_inferred(&self.case, loss)
            }
            LossKind::Gap(_) => false,
        }
    }
}
