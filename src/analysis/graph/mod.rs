//! Who waited for whom. Every call and every operation is a node; an edge says what a node had to
//! wait for, and the binding edge says which of those waits decided when it started.
//!
//! A long trace is cut into pieces (`cuts`, `contents`), each with a graph of its own; `shared` has
//! what they need to know of the whole. `build` makes a graph, and `model` is what a replay gets of
//! it.

mod adjacency;
mod build;
mod contents;
mod cuts;
mod ids;
mod lengths;
mod lookup;
mod model;
mod pool;
mod shared;
mod shortcuts;
mod sleeps;
mod span;
mod teardown;
mod walk;

use std::sync::Arc;

pub use adjacency::Adjacency;
pub use contents::Contents;
pub use cuts::Cuts;
pub use ids::{EdgeId, NodeId};
pub use lookup::{NEARBY, is_ordered};
pub use model::{Anchor, Plan, Shape};
pub use pool::Pool;
use rustc_hash::{FxHashMap, FxHashSet};
pub use shared::SharedFacts;
pub use shortcuts::Shortcuts;
use sleeps::Sleep;
pub use span::{RecordAnchor, RecordId};
pub use walk::Leg;

use crate::analysis::rulebook::Rulebook;
use crate::trace::{
    ApiId, CallId, ContextId, Id, IdVec, Interval, Ns, OpId, StreamId, ThreadId, Trace,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Op(OpId),
    /// A call, from the end of whatever it waited for to its return.
    Call(CallId),
    /// The first half of a call that goes on to wait for its own operation.
    Submit(CallId),
    /// A stream's entry with no GPU record: an event record or wait, a host function.
    Gate(CallId),
    /// A collective kernel is running, but its peers may not be yet.
    Arrival(OpId),
    /// Everything that some streams were given has ended.
    Join,
    /// A thread enters or leaves the chosen range, or a request.
    Mark(ThreadId),
    /// A thread wakes from one of the graph's `sleeps`.
    Sleep(u32),
    Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dependency {
    /// What the thread did before; the lag is the CPU time between the two.
    Pause,
    /// Another thread's call, which this thread slept until.
    Handoff,
    /// The two halves of one call.
    SameCall,
    /// The host waits for the GPU.
    HostWait,
    /// A launch waits for room in its stream's queue.
    QueueFull,
    /// A call waits for another thread's call.
    Lock,
    /// The call that submitted the operation.
    Submit,
    Stream,
    /// Order between the nodes of one graph launch.
    Graph,
    Legacy,
    Event,
    /// Nothing overlaps a peer copy without Async.
    PeerCopy,
    /// A blocking copy and the stream that it evidently serves.
    Data,
    /// A member of a join.
    Member,
    /// The context drains before a kernel is loaded.
    Load,
    /// The context drains before it is configured differently.
    Reconfigure,
    /// Another stream's work is ahead in the same hardware queue.
    Channel,
    CopyEngine,
    Multiprocessors,
    /// A collective kernel waits for the same kernel on another GPU.
    Peer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: NodeId,
    pub kind: Dependency,
    /// Timing suggests it; the trace does not record it.
    pub is_inferred: bool,
}

impl Edge {
    fn recorded(from: NodeId, kind: Dependency) -> Self {
        Self { from, kind, is_inferred: false }
    }

    fn inferred(from: NodeId, kind: Dependency) -> Self {
        Self { from, kind, is_inferred: true }
    }
}

/// A node that is neither an operation nor a call.
#[derive(Clone, Copy, Debug)]
struct ExtraNode {
    node: Node,
    end: Ns,
    last_op: Option<OpId>,
}

const UNBOUND: u16 = u16::MAX;

/// The graph of one piece of a trace. Its ids of operations and calls are those of the piece's
/// extract.
pub struct Graph<'t> {
    pub trace: &'t Trace,
    pub contents: Arc<Contents>,
    pub rules: Arc<Rulebook<'t>>,
    pub shape: Shape,
    /// The run as it was recorded.
    pub plan: Plan,
    /// Delays that no edge accounts for. They are part of the lags of their nodes' edges.
    pub stalls: FxHashMap<NodeId, Ns>,
    /// Launches that had to load their kernel, or were its first.
    pub loading_launches: FxHashSet<CallId>,
    /// Blocking copies in the legacy stream that evidently serve another stream.
    pub serving_copies: FxHashSet<OpId>,
    /// Operations and waits that come after an entry of their stream that has no record, such as
    /// a host function, a prefetch, or a wait for a value or for another program.
    pub gated: FxHashMap<NodeId, CallId>,
    /// Whether a context has more streams with work in the span than it has hardware queues.
    pub oversubscribed: IdVec<ContextId, bool>,
    /// What each function takes when nothing holds it up.
    pub usual: IdVec<ApiId, Ns>,
    /// The marks at which requests start.
    pub arrivals: Vec<NodeId>,
    /// The node of each of the contents' marks.
    marks: Vec<NodeId>,
    /// By the time of waking.
    sleeps: Vec<Sleep>,
    /// The wait that ends the span, and how long after the last operation it began.
    teardown: Option<(NodeId, Ns)>,
    first_op: IdVec<CallId, Option<OpId>>,
    kinds: Vec<(Dependency, bool)>,
    /// The position of each node's binding edge among its edges.
    binding: Vec<u16>,
    extras: Vec<ExtraNode>,
}

impl<'t> Graph<'t> {
    /// A plan to edit. A request arrives when it did, however soon its thread is ready for it.
    pub fn plan_to_fix(&self) -> Plan {
        let (mut plan, node) = (self.plan.clone(), self.origin());
        for &start in &self.arrivals {
            self.shape.edges(start).for_each(|edge| plan.limit_lag(edge, 0));
            plan.connect(start, Anchor { node, offset: self.end(start) - self.end(node) });
        }
        plan
    }

    /// It ends at a replay's time 0.
    pub fn origin(&self) -> NodeId {
        NodeId::new(self.trace.ops.len() + self.trace.calls.len())
    }

    /// `None` for a record that the piece lacks.
    pub fn node_of(&self, record: RecordId) -> Option<NodeId> {
        let Contents { ops, calls, marks, .. } = &*self.contents;
        Some(match record {
            RecordId::Op(op) => self.op_node(ops.in_extract(op)?),
            RecordId::Call(call) => self.call_node(calls.in_extract(call)?),
            RecordId::Mark(place) => self.marks[marks.binary_search(&place).ok()?],
            RecordId::Origin => self.origin(),
        })
    }

    /// `None` for a node that only this graph has.
    pub fn record(&self, id: NodeId) -> Option<RecordId> {
        match self.node(id) {
            Node::Op(op) => Some(RecordId::Op(self.whole_op(op))),
            Node::Call(call) => Some(RecordId::Call(self.whole_call(call))),
            Node::Mark(_) => {
                Some(RecordId::Mark(self.contents.marks[self.marks.binary_search(&id).ok()?]))
            }
            _ => None,
        }
    }

    /// Its id in the whole trace.
    #[inline]
    pub fn whole_op(&self, op: OpId) -> OpId {
        self.contents.ops.in_whole(op)
    }

    #[inline]
    pub fn whole_call(&self, call: CallId) -> CallId {
        self.contents.calls.in_whole(call)
    }

    /// Whether the node is the piece's own, and so counts here and in no other.
    #[inline]
    pub fn owns(&self, id: NodeId) -> bool {
        self.contents.own.contains(&self.submitted_at(id))
    }

    /// Whether an earlier piece owns it.
    #[inline]
    pub fn is_earlier(&self, id: NodeId) -> bool {
        self.submitted_at(id) < self.contents.own.start
    }

    #[inline]
    fn submitted_at(&self, id: NodeId) -> Ns {
        match self.node(id) {
            Node::Op(op) | Node::Arrival(op) => self.trace.submitted_at(op),
            Node::Call(call) | Node::Submit(call) | Node::Gate(call) => {
                self.trace.calls[call].start
            }
            _ => self.end(id),
        }
    }

    pub fn op_node(&self, op: OpId) -> NodeId {
        NodeId::new(op.index())
    }

    pub fn call_node(&self, call: CallId) -> NodeId {
        NodeId::new(self.trace.ops.len() + call.index())
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> Node {
        let (ops, calls) = (self.trace.ops.len(), self.trace.calls.len());
        match id.index() {
            index if index < ops => Node::Op(OpId::new(index)),
            index if index < ops + calls => Node::Call(CallId::new(index - ops)),
            _ => self.extra(id).node,
        }
    }

    pub fn op(&self, id: NodeId) -> Option<OpId> {
        match self.node(id) {
            Node::Op(op) | Node::Arrival(op) => Some(op),
            _ => None,
        }
    }

    /// The call that a node is part of, or that submitted it.
    pub fn call(&self, id: NodeId) -> Option<CallId> {
        match self.node(id) {
            Node::Op(op) | Node::Arrival(op) => self.trace.ops[op].call,
            Node::Call(call) | Node::Submit(call) | Node::Gate(call) => Some(call),
            Node::Join | Node::Mark(_) | Node::Sleep(_) | Node::Origin => None,
        }
    }

    /// The node's operation, or the last one that a gate or join waits for.
    pub fn last_op(&self, id: NodeId) -> Option<OpId> {
        match self.node(id) {
            Node::Op(op) | Node::Arrival(op) => Some(op),
            Node::Call(_) => None,
            _ => self.extra(id).last_op,
        }
    }

    /// The first operation that a call submitted.
    pub fn submitted(&self, call: CallId) -> Option<OpId> {
        self.first_op[call]
    }

    pub fn stream(&self, id: NodeId) -> Option<StreamId> {
        match self.op(id) {
            Some(op) => Some(self.trace.ops[op].stream),
            None => self.trace.calls[self.call(id)?].stream,
        }
    }

    /// When the node ended in the recording.
    #[inline]
    pub fn end(&self, id: NodeId) -> Ns {
        let (ops, calls) = (&*self.trace.ops, &*self.trace.calls);
        match id.index() {
            index if index < ops.len() => ops[index].end,
            index if index < ops.len() + calls.len() => calls[index - ops.len()].end,
            _ => self.extra(id).end,
        }
    }

    #[inline]
    pub fn start(&self, id: NodeId) -> Ns {
        self.end(id) - self.plan.duration(id)
    }

    pub fn interval(&self, id: NodeId) -> Interval {
        Interval::new(self.start(id), self.end(id))
    }

    #[inline]
    pub fn edge(&self, id: EdgeId) -> Edge {
        let (kind, is_inferred) = self.kinds[id.index()];
        Edge { from: self.shape.source(id), kind, is_inferred }
    }

    pub fn edges(&self, node: NodeId) -> impl Iterator<Item = (EdgeId, Edge)> {
        self.shape.edges(node).map(|id| (id, self.edge(id)))
    }

    /// The edge that decided when the node started.
    #[inline]
    pub fn binding(&self, node: NodeId) -> Option<EdgeId> {
        let position = self.binding[node.index()];
        (position != UNBOUND)
            .then(|| EdgeId(self.shape.first_edge[node.index()] + u32::from(position)))
    }

    pub fn stall(&self, node: NodeId) -> Ns {
        self.stalls.get(&node).copied().unwrap_or(0)
    }

    /// The time for which the node was ready and did not start.
    pub fn stalled(&self, node: NodeId) -> Interval {
        Interval::new(self.start(node) - self.stall(node), self.start(node))
    }

    /// The time from when the node could otherwise have started to when this edge let it.
    pub fn held(&self, node: NodeId, by: EdgeId) -> Interval {
        let (stall, edge) = (self.stall(node), self.edge(by));
        let others = self.edges(node).filter(|(_, other)| other.kind != edge.kind);
        let ready = others
            .filter_map(|(id, other)| Some(self.end(other.from) + self.plan.lag(id)? - stall))
            .max();
        let released = self.end(edge.from).min(self.start(node));
        Interval::new(ready.unwrap_or(released).min(released), released)
    }

    pub fn sleep(&self, node: NodeId) -> Option<&Sleep> {
        let Node::Sleep(index) = self.node(node) else { return None };
        self.sleeps.get(index as usize)
    }

    pub fn sleeps_on_gpu(&self, thread: ThreadId, time: Ns) -> bool {
        let woken = self.sleeps.partition_point(|sleep| sleep.woken + sleeps::SLACK < time);
        self.sleeps[woken..].iter().take(NEARBY).any(|sleep| {
            sleep.thread == thread && (sleep.interval.start..sleep.interval.end).contains(&time)
        })
    }

    fn extra(&self, id: NodeId) -> &ExtraNode {
        &self.extras[id.index() - self.trace.ops.len() - self.trace.calls.len()]
    }
}
