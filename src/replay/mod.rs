//! A discrete-event simulation of a run. It is given a model without a single moment in time.

mod floor;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub use floor::{Floor, Load};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{NodeId, Plan, Pool, Shape};
use crate::trace::Ns;

/// When each node ends, counted from the first moment of the trace.
pub struct Schedule {
    ends: Vec<Slot>,
}

impl Schedule {
    pub fn end(&self, node: NodeId) -> Ns {
        self.ends[node.index()].0
    }
}

/// `settled` are the nodes whose ends the replay of an earlier piece has decided.
pub fn replay(shape: &Shape, plan: &Plan, settled: &[(NodeId, Ns)]) -> Schedule {
    let count = shape.node_count();
    let mut run = Run {
        shape,
        plan,
        slots: vec![Slot::pending(NOBODY, NOBODY); count],
        forced: FxHashMap::default(),
        woken: Vec::new(),
        ready: BinaryHeap::new(),
        pools: vec![Pool::default(); shape.pool_count],
    };
    for &(node, end) in settled {
        run.slots[node.index()] = Slot(end);
        run.ready.extend(plan.claim(node).map(|_| Reverse((end - plan.duration(node), node))));
    }
    for node in shape.nodes() {
        run.woken.extend(run.slots[node.index()].end().is_none().then_some(node));
        run.examine_woken();
    }
    run.dispatch();
    for node in shape.nodes() {
        while run.slots[node.index()].end().is_none() {
            run.break_cycle(node);
        }
    }
    Schedule { ends: run.slots }
}

const NOBODY: u32 = (1 << 31) - 1;

/// A node's end or, while that is unknown, two links of 31 bits: the first node that waits for it,
/// and the next that waits for the same node as it does. So a replay needs one word for each node.
#[derive(Clone, Copy)]
struct Slot(Ns);

impl Slot {
    fn pending(waiter: u32, next: u32) -> Self {
        Self(Ns::MIN + (Ns::from(next) << 31) + Ns::from(waiter))
    }

    fn end(self) -> Option<Ns> {
        (self.0 >= Ns::MIN / 2).then_some(self.0)
    }

    fn waiter(self) -> u32 {
        self.0 as u32 & NOBODY
    }

    fn next(self) -> u32 {
        (self.0 >> 31) as u32 & NOBODY
    }
}

struct Run<'a> {
    shape: &'a Shape,
    plan: &'a Plan,
    slots: Vec<Slot>,
    /// The `next` links of nodes that were made to go first while they still waited.
    forced: FxHashMap<u32, u32>,
    woken: Vec<NodeId>,
    /// Only operations that need hardware must be taken in the order of time.
    ready: BinaryHeap<Reverse<(Ns, NodeId)>>,
    pools: Vec<Pool>,
}

impl Run<'_> {
    /// When the node's finished sources let it start, and the newest of the unfinished ones.
    #[inline]
    fn readiness(&self, node: NodeId) -> (Ns, Option<NodeId>) {
        let (mut ready, mut missing) = (0, None);
        let mut follow = |source: NodeId, lag: Ns| match self.slots[source.index()].end() {
            Some(end) => ready = end.saturating_add(lag).max(ready),
            None => missing = missing.max(Some(source)),
        };
        for edge in self.shape.edges(node) {
            if let Some(lag) = self.plan.lag(edge) {
                follow(self.shape.source(edge), lag);
            }
        }
        self.plan.added_edges(node).iter().for_each(|added| follow(added.node, added.offset));
        (ready, missing)
    }

    fn examine_woken(&mut self) {
        while let Some(node) = self.woken.pop() {
            match self.readiness(node) {
                (_, Some(missing)) => {
                    let awaited = self.slots[missing.index()];
                    self.slots[missing.index()] =
                        Slot::pending(node.index() as u32, awaited.next());
                    let own = &mut self.slots[node.index()];
                    *own = Slot::pending(own.waiter(), awaited.waiter());
                }
                (ready, None) if self.plan.claim(node).is_some() => {
                    self.ready.push(Reverse((ready, node)));
                }
                (ready, None) => self.finish(node, ready),
            }
        }
    }

    fn dispatch(&mut self) {
        while let Some(Reverse((ready, node))) = self.ready.pop() {
            let Some(claim) = self.plan.claim(node) else { continue };
            let asks = (ready, self.plan.duration(node));
            // One that is settled only keeps its hardware from others.
            let is_open = self.slots[node.index()].end().is_none();
            let start = self.pools[usize::from(claim.pool)].admit(node, claim, asks, |room| {
                let room = room.filter(|_| is_open);
                room.map_or(ready, |(free, _)| ready.max(free + Ns::from(claim.handover)))
            });
            if is_open {
                self.finish(node, start);
                self.examine_woken();
            }
        }
    }

    fn finish(&mut self, node: NodeId, start: Ns) {
        let end = Slot(start.saturating_add(self.plan.duration(node)));
        let mut waiter = std::mem::replace(&mut self.slots[node.index()], end).waiter();
        while waiter != NOBODY {
            let slot = self.slots[waiter as usize];
            waiter = match slot.end() {
                Some(_) => self.forced[&waiter],
                None => {
                    self.woken.push(NodeId::new(waiter as usize));
                    slot.next()
                }
            };
        }
    }

    /// Doubtful records can make nodes wait for each other. One of them then goes first.
    fn break_cycle(&mut self, mut node: NodeId) {
        let mut seen = FxHashSet::default();
        while let (true, (_, Some(missing))) = (seen.insert(node), self.readiness(node)) {
            node = missing;
        }
        self.forced.insert(node.index() as u32, self.slots[node.index()].next());
        self.finish(node, self.readiness(node).0);
        self.examine_woken();
        self.dispatch();
    }
}
