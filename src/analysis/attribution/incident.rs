//! What happened in one loss, and to whom. The ids are the whole trace's.

use super::blocker::{awaited, long_blocker, next_submitted};
use crate::analysis::cause::Cause;
use crate::analysis::causes::repeated_copy;
use crate::analysis::causes::rule::Depth;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::loss::{Loss, LossKind, is_hold};
use crate::analysis::graph::{Dependency, EdgeId, Node, NodeId};
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallId, CallKind, Id, Ns, OpId};

/// A loss of less than this share of a call or an operation only made it longer.
const NEARLY_ALL: Ratio = Ratio::percent(90);
/// The operation before a blocker is worth naming if it is this much longer.
const MUCH_LONGER: Ratio = Ratio::new(4, 1);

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
    /// A wait that did not block in this run.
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

impl Actor {
    pub fn of(case: &Case, node: NodeId) -> Self {
        let graph = &case.graph;
        match graph.node(node) {
            Node::Op(op) | Node::Arrival(op) => Self::Op(graph.whole_op(op)),
            Node::Call(call) | Node::Submit(call) => Self::Call(graph.whole_call(call)),
            Node::Gate(call) => Self::Gate(graph.whole_call(call)),
            Node::Join => {
                graph.last_op(node).map_or(Self::EarlierWork, |op| Self::Op(graph.whole_op(op)))
            }
            Node::Mark(_) if case.scope.span.contains(graph.end(node)) => Self::RangeStart,
            Node::Mark(_) => Self::RangeEnd,
            Node::Sleep(_) => Self::Sleep,
            Node::Origin => Self::Origin,
        }
    }
}

impl Incident {
    pub fn of(case: &Case, loss: &Loss) -> Self {
        let (graph, node) = (&case.graph, loss.node);
        let source = |edge| Actor::of(case, graph.edge(edge).from);
        match loss.kind {
            LossKind::Held(edge) => Self::of_wait(case, node, edge),
            LossKind::Gap(edge) => match graph.edge(edge).kind {
                Dependency::Pause | Dependency::Handoff => Self::Paused(source(edge)),
                Dependency::Submit => Self::FollowedLaunch,
                _ => Self::Followed(source(edge)),
            },
            LossKind::Stall => match graph.gated.get(&node) {
                Some(&gate) => Self::Behind(graph.whole_call(gate)),
                None => Self::Late,
            },
            LossKind::Cost => Self::of_cost(case, loss),
        }
    }

    fn of_cost(case: &Case, loss: &Loss) -> Self {
        let (graph, node) = (&case.graph, loss.node);
        let is_wait = |edge: &EdgeId| graph.edge(*edge).kind == Dependency::HostWait;
        let (blocked, is_op) = (graph.binding(node).filter(is_wait), graph.op(node).is_some());
        let may_block = graph.shape.edges(node).any(|edge| is_wait(&edge));
        let observed = case.scope.clip(graph.interval(node));
        if loss.cause.rule().depth == Depth::Wait && may_block && blocked.is_none() {
            Self::Latent
        } else if loss.cause == Cause::OneStream && is_op {
            Self::RanAlone(graph.plan.duration(node))
        } else if is_library_start(case, loss) {
            Self::StartedLibrary
        } else if !NEARLY_ALL.is_reached(loss.interval.duration(), observed) {
            Self::Stretched(graph.plan.duration(node))
        } else if let Some(edge) = blocked {
            Self::Returned(Actor::of(case, graph.edge(edge).from))
        } else if !is_op && let Some(op) = graph.call(node).and_then(|call| graph.submitted(call)) {
            Self::Submitted(Actor::Op(graph.whole_op(op)), graph.plan.duration(graph.op_node(op)))
        } else {
            Self::Took
        }
    }

    fn of_wait(case: &Case, node: NodeId, edge: EdgeId) -> Self {
        let graph = &case.graph;
        let (from, held) = (graph.edge(edge).from, graph.held(node, edge));
        let last = graph.last_op(from);
        let behind = last.and_then(|last| {
            let long = long_blocker(graph, last, held).filter(|&long| long != last);
            long.or_else(|| {
                let (root, further) = awaited(graph, graph.op_node(last))?;
                let [long, short] = [root, graph.op_node(last)].map(|op| graph.plan.duration(op));
                let is_cause =
                    is_hold(graph.edge(further).kind) || MUCH_LONGER.is_exceeded(long, short);
                if is_cause && graph.end(root) > held.start { graph.op(root) } else { None }
            })
        });
        let then = match (graph.node(node), graph.edge(edge).kind) {
            (Node::Call(call) | Node::Submit(call), Dependency::HostWait) => {
                next_submitted(graph, call, call.index() + 1)
            }
            _ => None,
        };
        let [behind, then] = [behind, then].map(|op| Some(graph.whole_op(op?)));
        let blocker = Actor::of(case, last.map_or(from, |op| graph.op_node(op)));
        Self::Waited { blocker, behind, then }
    }
}

/// Whether timing suggests the loss, where the trace does not record it.
pub fn is_inferred(case: &Case, loss: &Loss) -> bool {
    match loss.kind {
        LossKind::Held(edge) => case.graph.edge(edge).is_inferred,
        LossKind::Stall => loss.cause.has_fix(),
        LossKind::Cost => is_library_start(case, loss) || repeated_copy::is_inferred(case, loss),
        LossKind::Gap(_) => false,
    }
}

/// Libraries start CUDA with `cudaFree(0)`.
fn is_library_start(case: &Case, loss: &Loss) -> bool {
    let is_free = |call| case.trace.api(call).kind == CallKind::Free;
    loss.cause == Cause::ModuleLoad && case.graph.call(loss.node).is_some_and(is_free)
}
