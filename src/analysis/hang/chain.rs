//! Follows a stuck thread's wait to where it ends.
//!
//! Nothing records that a wait for a value passed or that a callback returned, and a kernel's
//! record may be missing. So several theories of what is stopped are tried, the one that needs the
//! fewest assumptions first, until one accounts for the thread.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Verdict;
use super::graph::{Graph, NodeId, Role, WaitKind};
use super::run::StalledRun;
use super::stuck::{Awaited, Stuck};
use crate::analysis::cause::Cause;
use crate::trace::CallKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theory {
    /// Only waits whose logged writes cannot run are stopped.
    Cycles,
    /// Only kernels that have not ended, and that nothing can be keeping from their start.
    Running,
    /// Waits for which no write was logged are stopped too.
    Values,
    HostFunctions,
    /// Of the kernels, only those are running that wait for other GPUs.
    Collectives,
    Kernels,
    /// Even a wait whose write could run has not passed.
    UnmetWrites,
}

const THEORIES: [Theory; 7] = {
    use Theory::*;
    [Cycles, Running, Values, HostFunctions, Collectives, Kernels, UnmetWrites]
};

/// A node, and the link that leads to it; `None` where the node before only may wait for it.
pub type Hop = (Option<WaitKind>, NodeId);

pub struct WaitPath {
    pub thread: usize,
    pub verdict: Verdict,
    pub theory: Theory,
    pub causes: Vec<Cause>,
    /// After the thread itself.
    pub hops: Vec<Hop>,
    /// The work that is stopped although nothing stands before it.
    pub head: Option<NodeId>,
    /// Work that might release the head, and the rule of CUDA's that keeps it from running.
    pub held_back: Option<(NodeId, WaitKind)>,
    /// The kernels that the thread waits for, oldest first. Any of them would hold it by running.
    pub awaited: Vec<NodeId>,
}

pub struct Theories<'g> {
    run: &'g StalledRun<'g>,
    graph: &'g Graph,
    waiters: Vec<Vec<(WaitKind, NodeId)>>,
    stuck: [Vec<bool>; THEORIES.len()],
}

impl<'g> Theories<'g> {
    pub fn new(run: &'g StalledRun, graph: &'g Graph) -> Self {
        let mut waiters = vec![Vec::new(); graph.nodes.len()];
        for (id, node) in graph.nodes.iter().enumerate() {
            node.waits.iter().for_each(|&(link, target)| waiters[target].push((link, id)));
        }
        let mut theories = Self { run, graph, waiters, stuck: Default::default() };
        let may_be_held = theories.play(|_| true, Theory::HostFunctions, None);
        let is_running = |id| graph.unended.contains(&id) && !may_be_held[id];
        theories.stuck = THEORIES.map(|theory| {
            theories.play(|id| theory != Theory::Running || is_running(id), theory, None)
        });
        theories
    }

    /// Which nodes are stuck under the theory that a chain rests on. A running kernel says
    /// nothing of other streams, so there all that may be stuck counts.
    pub fn stuck_in(&self, chain: Option<&WaitPath>) -> &[bool] {
        let theory = chain.map(|chain| chain.theory).filter(|&theory| theory != Theory::Running);
        &self.stuck[theory.unwrap_or(Theory::Kernels) as usize]
    }

    /// Lets everything run that can, and gives what is left. Only suspects stop by themselves.
    fn play(
        &self,
        is_suspect: impl Fn(NodeId) -> bool,
        theory: Theory,
        without: Option<WaitKind>,
    ) -> Vec<bool> {
        let nodes = &self.graph.nodes;
        let counts = |link| link != WaitKind::Release && Some(link) != without;
        let stops = |id: NodeId| match nodes[id].role {
            _ if !is_suspect(id) => false,
            Role::Value => theory != Theory::Cycles || nodes[id].writers().next().is_some(),
            Role::MetValue => theory == Theory::UnmetWrites,
            Role::HostFunction => matches!(theory, Theory::HostFunctions | Theory::Kernels),
            Role::Kernel if theory == Theory::Collectives => self.run.is_collective(nodes[id].call),
            Role::Kernel => matches!(theory, Theory::Running | Theory::Kernels),
            _ => false,
        };
        let mut is_stopped: Vec<bool> = (0..nodes.len()).map(stops).collect();
        let mut left: Vec<usize> = (nodes.iter().zip(&is_stopped))
            .map(|(node, &stopped)| {
                node.waits.iter().filter(|(l, _)| counts(*l)).count() + usize::from(stopped)
            })
            .collect();
        let mut done: Vec<NodeId> = (0..nodes.len()).filter(|&id| left[id] == 0).collect();
        while let Some(id) = done.pop() {
            for &(link, waiter) in &self.waiters[id] {
                let releases = link == WaitKind::Release && theory != Theory::UnmetWrites;
                if counts(link) || releases && std::mem::take(&mut is_stopped[waiter]) {
                    left[waiter] -= 1;
                    done.extend((left[waiter] == 0).then_some(waiter));
                }
            }
        }
        left.into_iter().map(|left| left > 0).collect()
    }

    pub fn follow(&self, thread: usize, threads: &[Stuck]) -> WaitPath {
        let (start, hold) = (self.graph.threads[thread], threads[thread].hold);
        let mut chain = WaitPath {
            thread,
            verdict: Verdict::Unknown,
            theory: Theory::Kernels,
            causes: Vec::new(),
            hops: Vec::new(),
            head: None,
            held_back: None,
            awaited: Vec::new(),
        };
        let Some(theory) = THEORIES.into_iter().find(|&t| self.stuck[t as usize][start]) else {
            chain.causes.push(match hold {
                Awaited::Error(_) => Cause::ExplicitSync,
                Awaited::Context(Cause::ModuleLoad) => Cause::ModuleLoad,
                _ => Cause::Unexplained,
            });
            return chain;
        };
        let stuck = &self.stuck[theory as usize];
        let reach = self.reach(stuck, [start]);
        // Nothing but a release points forward in time, so there always is a head.
        let first = reach.heads[0];
        // A load or a queue on the way is beside the point where the program's own order gets there.
        let asked =
            self.reach_by(|link| !matches!(link, WaitKind::Load | WaitKind::Queue), stuck, [start]);
        let path = if asked.came_by.contains_key(&first) { &asked } else { &reach }.path(first);
        let (hops, cycle) = self.route(stuck, path, theory == Theory::Cycles);
        let head = hops[hops.len() - 1].1;
        (chain.theory, chain.hops, chain.head) = (theory, hops, Some(head));
        let is_kernel = |id: &NodeId| self.graph.nodes[*id].role == Role::Kernel;
        chain.awaited = reach.came_by.into_keys().filter(is_kernel).collect();
        chain.awaited.sort_unstable();

        chain.verdict = match (cycle, self.graph.nodes[head].role) {
            (None, Role::Kernel) => Verdict::Running,
            (None, _) => Verdict::Blocked,
            (Some(start), _) => {
                let links = Vec::from_iter(chain.hops[start + 1..].iter().filter_map(|hop| hop.0));
                chain.causes =
                    RULES.iter().filter(|(l, _)| links.contains(l)).map(|r| r.1).collect();
                let is_guess = links.contains(&WaitKind::Queue)
                    && self.run.rules.settings_of(self.graph.nodes[head].call).hardware_queues > 1;
                if chain.causes.is_empty() && !links.contains(&WaitKind::Lock) {
                    chain.causes.push(Cause::EventWait);
                }
                if is_guess { Verdict::Blocked } else { Verdict::Deadlock }
            }
        };
        if cycle.is_none() && self.graph.nodes[head].role == Role::HostFunction {
            chain.causes.push(Cause::HostFunction);
        } else if cycle.is_none() {
            self.find_held_back(&mut chain, head);
        }
        self.blame_threads(&mut chain, hold, threads);
        chain
    }

    /// Adds the calls on the chain that wait without having been asked to.
    fn blame_threads(&self, chain: &mut WaitPath, hold: Awaited, threads: &[Stuck]) {
        let others = chain.hops.iter().filter_map(|&(_, node)| match self.graph.nodes[node].role {
            Role::Thread(index) => Some(threads[index].hold),
            _ => None,
        });
        let surprises: Vec<_> = others.chain([hold]).filter_map(Awaited::surprise).collect();
        chain.causes.extend(surprises);
        if chain.causes.is_empty() && chain.verdict != Verdict::Running {
            let is_pageable = self.run.is_pageable(threads[chain.thread].call);
            chain.causes.push(match hold {
                _ if chain.theory == Theory::UnmetWrites => Cause::Unexplained,
                Awaited::Own(_) | Awaited::CopyThenWait if is_pageable => Cause::PageableCopy,
                Awaited::Own(cause) => cause,
                _ => Cause::ExplicitSync,
            });
        }
    }

    /// Looks for work that could write what the head waits for, and would run but for a rule that
    /// the program did not ask for.
    fn find_held_back(&self, chain: &mut WaitPath, head: NodeId) {
        let play = |without| self.play(|id| id == head, chain.theory, without);
        let stuck = play(None);
        for &(rule, cause) in RULES.iter().filter(|(rule, _)| *rule != WaitKind::Event) {
            let stuck_anyway = play(Some(rule));
            let freed = self.graph.streams.values().flatten().copied();
            let freed = freed.filter(|&id| stuck[id] && !stuck_anyway[id] && self.may_write(id));
            if let Some(work) = freed.min() {
                chain.hops.push((None, work));
                chain.hops.extend(self.reach(&stuck, [work]).path(head));
                chain.causes.push(cause);
                chain.held_back = Some((work, rule));
                return;
            }
        }
    }

    fn may_write(&self, node: NodeId) -> bool {
        let call = self.graph.nodes[node].call;
        let kind = self.run.kind(call);
        kind.submits() && !self.run.is_readback(call)
            || matches!(kind, CallKind::WriteValue | CallKind::HostFunction)
    }

    /// Extends a path from head to head through the writes that they need. Also gives the index
    /// of the hop at which a cycle starts, if the last hop comes back to it.
    fn route(
        &self,
        stuck: &[bool],
        mut hops: Vec<Hop>,
        is_cyclic: bool,
    ) -> (Vec<Hop>, Option<usize>) {
        let mut heads = FxHashMap::default();
        loop {
            let head = hops[hops.len() - 1].1;
            heads.insert(head, hops.len() - 1);
            let writers = Vec::from_iter(self.graph.nodes[head].writers());
            if writers.is_empty() || writers.iter().any(|&writer| !stuck[writer]) {
                return (hops, None);
            }
            let reach = self.reach(stuck, writers);
            let wanted = reach.heads.iter().find(|head| heads.contains_key(head) == is_cyclic);
            let Some(&next) = wanted.or(reach.heads.first().filter(|_| is_cyclic)) else {
                return (hops, None);
            };
            hops.push((Some(WaitKind::Release), reach.origin(next)));
            hops.extend(reach.path(next));
            if let Some(&start) = heads.get(&next) {
                return (hops, Some(start));
            }
        }
    }

    /// The shortest ways through stuck nodes, short of any release.
    fn reach(&self, stuck: &[bool], from: impl IntoIterator<Item = NodeId>) -> Reach {
        self.reach_by(|_| true, stuck, from)
    }

    fn reach_by(
        &self,
        follows: impl Fn(WaitKind) -> bool,
        stuck: &[bool],
        from: impl IntoIterator<Item = NodeId>,
    ) -> Reach {
        let mut queue = VecDeque::from_iter(from);
        let mut reach =
            Reach { came_by: queue.iter().map(|&id| (id, None)).collect(), heads: vec![] };
        while let Some(id) = queue.pop_front() {
            let waits = self.graph.nodes[id].waits.iter();
            let mut waits =
                waits.filter(|&&(link, to)| link != WaitKind::Release && stuck[to]).peekable();
            if waits.peek().is_none() {
                reach.heads.push(id);
            }
            for &(link, target) in waits.filter(|(link, _)| follows(*link)) {
                reach.came_by.entry(target).or_insert_with(|| {
                    queue.push_back(target);
                    Some((link, id))
                });
            }
        }
        reach.heads.sort_unstable();
        reach
    }
}

/// The links that can put a write behind its own wait, the least expected first.
const RULES: [(WaitKind, Cause); 4] = [
    (WaitKind::Load, Cause::ModuleLoad),
    (WaitKind::Legacy, Cause::LegacyStream),
    (WaitKind::Queue, Cause::SharedQueue),
    (WaitKind::Event, Cause::EventWait),
];

struct Reach {
    came_by: FxHashMap<NodeId, Option<(WaitKind, NodeId)>>,
    /// The nodes that wait for no other, oldest first.
    heads: Vec<NodeId>,
}

impl Reach {
    /// The hops to a node, without the one that the search began at.
    fn path(&self, mut to: NodeId) -> Vec<Hop> {
        let mut hops = Vec::new();
        while let Some(&Some((link, from))) = self.came_by.get(&to) {
            hops.push((Some(link), to));
            to = from;
        }
        hops.reverse();
        hops
    }

    fn origin(&self, mut of: NodeId) -> NodeId {
        while let Some(&Some((_, from))) = self.came_by.get(&of) {
            of = from;
        }
        of
    }
}
