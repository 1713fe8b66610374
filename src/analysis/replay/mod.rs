//! A discrete-event simulation of a run. It is given a model without a single moment in time.

mod floor;

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub use floor::{Floor, ObservedWork};
use rustc_hash::FxHashSet;

use crate::analysis::graph::{Adjacency, EdgeId, NodeId, Plan, Pool, Shape};
use crate::trace::Ns;

/// When each node ends, counted from the first moment of the trace.
pub struct Schedule {
    ends: Vec<Ns>,
    /// When each operation that needs hardware asked for it.
    asked: Vec<Ns>,
}

/// What one piece's replay has decided about a node, and the next piece's must keep.
#[derive(Clone, Copy, Debug)]
pub struct Settled {
    pub end: Ns,
    /// When it asked for its hardware, which keeps its place in the queue. `None`: as it started.
    pub asked: Option<Ns>,
}

impl Schedule {
    pub fn end(&self, node: NodeId) -> Ns {
        self.ends[node.index()]
    }

    pub fn settled(&self, plan: &Plan, node: NodeId) -> Settled {
        Settled { end: self.end(node), asked: plan.claim(node).map(|_| self.asked[node.index()]) }
    }
}

pub fn replay(shape: &Shape, plan: &Plan, settled: &[(NodeId, Settled)]) -> Schedule {
    let mut simulation = Simulation::new(shape, plan);
    settled.iter().for_each(|(node, _)| simulation.awaited[node.index()] = ENDED);
    simulation.woken.extend(shape.nodes().filter(|node| simulation.awaited[node.index()] == 0));
    for &(node, Settled { end, asked }) in settled {
        simulation.end_at(node, end);
        if plan.claim(node).is_some() {
            simulation.ready.push(ReadyOp::new(asked.unwrap_or(end - plan.duration(node)), node));
        }
    }
    simulation.start_woken();
    simulation.dispatch();
    let added = || plan.added_edges().iter().map(|&(node, from)| (node, from.node, ()));
    let added_sources = LazyCell::new(|| Adjacency::new(shape.node_count(), added));
    for node in shape.nodes() {
        while !simulation.has_ended(node) {
            simulation.break_cycle(node, &added_sources);
        }
    }
    Schedule { ends: simulation.times, asked: simulation.asked }
}

/// In place of a count of awaited sources.
const ENDED: u32 = u32::MAX;

/// An operation and the time at which it asks for its hardware, packed so that one comparison
/// orders them. The earliest is the greatest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadyOp(Reverse<i128>);

impl ReadyOp {
    fn new(ready: Ns, node: NodeId) -> Self {
        Self(Reverse(i128::from(ready) << 64 | node.index() as i128))
    }

    fn unpack(self) -> (Ns, NodeId) {
        ((self.0.0 >> 64) as Ns, NodeId::new(self.0.0 as u32 as usize))
    }
}

struct Simulation<'a> {
    shape: &'a Shape,
    plan: &'a Plan,
    followers: &'a Adjacency<EdgeId>,
    /// Along the edges that a fix has added, each with its lag.
    added: Option<Adjacency<Ns>>,
    /// A node's end. Until that is known, the time at which its ended sources let it start.
    times: Vec<Ns>,
    /// How many of each node's sources have yet to end.
    awaited: Vec<u32>,
    /// Nodes that await no more.
    woken: Vec<NodeId>,
    /// Only operations that need hardware must be taken in the order of time.
    ready: BinaryHeap<ReadyOp>,
    asked: Vec<Ns>,
    pools: Vec<Pool>,
}

impl<'a> Simulation<'a> {
    fn new(shape: &'a Shape, plan: &'a Plan) -> Self {
        let (count, followers) = (shape.node_count(), shape.followers());
        let added =
            || plan.added_edges().iter().map(|&(node, from)| (from.node, node, from.offset));
        let mut awaited = vec![0; count];
        for &(node, edge) in followers.all() {
            awaited[node.index()] += u32::from(plan.lag(edge).is_some());
        }
        added().for_each(|(_, node, _)| awaited[node.index()] += 1);
        Self {
            shape,
            plan,
            followers,
            added: added().next().map(|_| Adjacency::new(count, added)),
            times: vec![0; count],
            awaited,
            woken: Vec::new(),
            ready: BinaryHeap::new(),
            asked: vec![0; plan.op_count()],
            pools: vec![Pool::default(); shape.pool_count],
        }
    }

    fn has_ended(&self, node: NodeId) -> bool {
        self.awaited[node.index()] == ENDED
    }

    fn start_woken(&mut self) {
        while let Some(node) = self.woken.pop() {
            let ready = self.times[node.index()];
            match self.plan.claim(node) {
                Some(_) => self.ready.push(ReadyOp::new(ready, node)),
                None => self.start_at(node, ready),
            }
        }
    }

    fn dispatch(&mut self) {
        while let Some((ready, node)) = self.ready.pop().map(ReadyOp::unpack) {
            let Some(claim) = self.plan.claim(node) else { continue };
            let duration = self.plan.duration(node);
            self.asked[node.index()] = ready;
            // One that is settled only keeps its hardware from others.
            let settled = self.has_ended(node).then(|| self.times[node.index()] - duration);
            let pool = &mut self.pools[usize::from(claim.pool)];
            let start = pool.admit(node, claim, (ready, duration), |room| {
                let admitted = room.map(|(free, _)| ready.max(free + Ns::from(claim.handover)));
                settled.or(admitted).unwrap_or(ready)
            });
            if settled.is_none() {
                self.start_at(node, start);
                self.start_woken();
            }
        }
    }

    #[inline]
    fn start_at(&mut self, node: NodeId, start: Ns) {
        self.end_at(node, start.saturating_add(self.plan.duration(node)));
    }

    #[inline]
    fn end_at(&mut self, node: NodeId, end: Ns) {
        let Self { times, awaited, woken, .. } = self;
        (times[node.index()], awaited[node.index()]) = (end, ENDED);
        let mut release = |follower: NodeId, lag: Ns| {
            let (time, awaited) = (&mut times[follower.index()], &mut awaited[follower.index()]);
            if *awaited != ENDED {
                (*time, *awaited) = (end.saturating_add(lag).max(*time), *awaited - 1);
                if *awaited == 0 {
                    woken.push(follower);
                }
            }
        };
        for &(follower, edge) in self.followers.of(node) {
            if let Some(lag) = self.plan.lag(edge) {
                release(follower, lag);
            }
        }
        for &(follower, lag) in self.added.as_ref().map_or(&[][..], |added| added.of(node)) {
            release(follower, lag);
        }
    }

    /// Doubtful records can make nodes wait for each other. One of them then goes first.
    fn break_cycle(&mut self, mut node: NodeId, added: &Adjacency<()>) {
        let newest_awaited = |node: NodeId| {
            let edges = self.shape.edges(node).filter(|&edge| self.plan.lag(edge).is_some());
            let sources = edges.map(|edge| self.shape.source(edge));
            let added = added.of(node).iter().map(|&(source, ())| source);
            sources.chain(added).filter(|&source| !self.has_ended(source)).max()
        };
        let mut seen = FxHashSet::default();
        while let (true, Some(source)) = (seen.insert(node), newest_awaited(node)) {
            node = source;
        }
        self.start_at(node, self.times[node.index()]);
        self.start_woken();
        self.dispatch();
    }
}
