//! Follows a stuck thread's wait to where it ends.
//!
//! Nothing records that a wait for a value passed or that a callback returned, and a kernel's
//! record may be missing. So several theories of what is stopped are tried, the one that needs the
//! fewest assumptions first, until one accounts for the thread.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::HangKind;
use super::graph::{NodeRole, WaitGraph, WaitId, WaitKind};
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
    /// So are callbacks whose turn has come. One behind an unfinished kernel may not have begun.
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
pub type Hop = (Option<WaitKind>, WaitId);

pub struct WaitPath {
    pub thread: usize,
    pub verdict: HangKind,
    pub theory: Theory,
    pub causes: Vec<Cause>,
    /// After the thread itself.
    pub hops: Vec<Hop>,
    /// The work that is stopped although nothing stands before it.
    pub head: Option<WaitId>,
    /// Work that might release the head, and the rule of CUDA's that keeps it from running.
    pub held_back: Option<(WaitId, WaitKind)>,
    /// The kernels that the thread waits for, oldest first. Any of them would hold it by running.
    pub awaited: Vec<WaitId>,
}

pub struct Theories<'g> {
    run: &'g StalledRun<'g>,
    graph: &'g WaitGraph,
    waiters: Vec<Vec<(WaitKind, WaitId)>>,
    stuck: [Vec<bool>; THEORIES.len()],
}

impl<'g> Theories<'g> {
    pub fn new(run: &'g StalledRun, graph: &'g WaitGraph) -> Self {
        let mut waiters = vec![Vec::new(); graph.nodes.len()];
        for (id, node) in graph.nodes.iter().enumerate() {
            node.waits.iter().for_each(|&(link, target)| waiters[target].push((link, id)));
        }
        let mut theories = Self { run, graph, waiters, stuck: Default::default() };
        let may_be_held = theories.left_stuck(|_| true, Theory::HostFunctions, None);
        let is_running = |id| graph.unended.contains(&id) && !may_be_held[id];
        let role = |id: WaitId| graph.nodes[id].role;
        let is_behind_kernel =
            theories.left_stuck(|id| role(id) == NodeRole::Kernel, Theory::Kernels, None);
        let is_suspect = |theory, id| match theory {
            Theory::Running => is_running(id),
            Theory::HostFunctions => role(id) != NodeRole::HostFunction || !is_behind_kernel[id],
            _ => true,
        };
        theories.stuck =
            THEORIES.map(|theory| theories.left_stuck(|id| is_suspect(theory, id), theory, None));
        theories
    }

    /// Which nodes are stuck under the theory that a chain rests on. A running kernel says
    /// nothing of other streams, so there all that may be stuck counts.
    pub fn stuck_in(&self, chain: Option<&WaitPath>) -> &[bool] {
        let theory = chain.map(|chain| chain.theory).filter(|&theory| theory != Theory::Running);
        &self.stuck[theory.unwrap_or(Theory::Kernels) as usize]
    }

    /// Lets everything run that can, and says which nodes are left. A node stops by itself only if
    /// it is a suspect and the theory says so. Links of the kind `without` are ignored.
    fn left_stuck(
        &self,
        is_suspect: impl Fn(WaitId) -> bool,
        theory: Theory,
        without: Option<WaitKind>,
    ) -> Vec<bool> {
        let nodes = &self.graph.nodes;
        let counts = |link| link != WaitKind::Release && Some(link) != without;
        let stops = |id: WaitId| match nodes[id].role {
            _ if !is_suspect(id) => false,
            NodeRole::Value => theory != Theory::Cycles || nodes[id].writers().next().is_some(),
            NodeRole::MetValue => theory == Theory::UnmetWrites,
            NodeRole::HostFunction => matches!(theory, Theory::HostFunctions | Theory::Kernels),
            NodeRole::Kernel if theory == Theory::Collectives => {
                self.run.is_collective(nodes[id].call)
            }
            NodeRole::Kernel => matches!(theory, Theory::Running | Theory::Kernels),
            _ => false,
        };
        let mut is_stopped: Vec<bool> = (0..nodes.len()).map(stops).collect();
        let mut left: Vec<usize> = (nodes.iter().zip(&is_stopped))
            .map(|(node, &stopped)| {
                node.waits.iter().filter(|(link, _)| counts(*link)).count() + usize::from(stopped)
            })
            .collect();
        let mut done: Vec<WaitId> = (0..nodes.len()).filter(|&id| left[id] == 0).collect();
        while let Some(id) = done.pop() {
            for &(link, waiter) in &self.waiters[id] {
                let releases = link == WaitKind::Release && theory != Theory::UnmetWrites;
                if counts(link) || releases && std::mem::take(&mut is_stopped[waiter]) {
                    left[waiter] -= 1;
                    if left[waiter] == 0 {
                        done.push(waiter);
                    }
                }
            }
        }
        left.into_iter().map(|left| left > 0).collect()
    }

    pub fn follow(&self, thread: usize, threads: &[Stuck]) -> WaitPath {
        let (start, waits_for) = (self.graph.threads[thread], threads[thread].waits_for);
        let mut chain = WaitPath {
            thread,
            verdict: HangKind::Unknown,
            theory: Theory::Kernels,
            causes: Vec::new(),
            hops: Vec::new(),
            head: None,
            held_back: None,
            awaited: Vec::new(),
        };
        let Some(theory) = THEORIES.into_iter().find(|&theory| self.stuck[theory as usize][start])
        else {
            chain.causes.push(match waits_for {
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
        // A path that follows the program's own order is preferred to one through a load or queue.
        let asked =
            self.reach_by(|link| !matches!(link, WaitKind::Load | WaitKind::Queue), stuck, [start]);
        let path = if asked.came_by.contains_key(&first) { &asked } else { &reach }.path(first);
        let (hops, cycle) = self.route(stuck, path, theory == Theory::Cycles);
        let head = hops[hops.len() - 1].1;
        (chain.theory, chain.hops, chain.head) = (theory, hops, Some(head));
        let is_kernel = |id: &WaitId| self.graph.nodes[*id].role == NodeRole::Kernel;
        chain.awaited = reach.came_by.into_keys().filter(is_kernel).collect();
        chain.awaited.sort_unstable();

        chain.verdict = match (cycle, self.graph.nodes[head].role) {
            (None, NodeRole::Kernel) => HangKind::Running,
            (None, _) => HangKind::Blocked,
            (Some(start), _) => {
                let links = Vec::from_iter(chain.hops[start + 1..].iter().filter_map(|hop| hop.0));
                let rules = ORDERING_RULES.iter().filter(|(link, _)| links.contains(link));
                chain.causes = rules.map(|&(_, cause)| cause).collect();
                let is_guess = links.contains(&WaitKind::Queue)
                    && self.run.rules.settings_of(self.graph.nodes[head].call).hardware_queues > 1;
                if chain.causes.is_empty() && !links.contains(&WaitKind::Lock) {
                    chain.causes.push(Cause::EventWait);
                }
                if is_guess { HangKind::Blocked } else { HangKind::Deadlock }
            }
        };
        if cycle.is_none() && self.graph.nodes[head].role == NodeRole::HostFunction {
            chain.causes.push(Cause::HostFunction);
        } else if cycle.is_none() {
            self.find_held_back(&mut chain, head);
        }
        self.blame_threads(&mut chain, waits_for, threads);
        chain
    }

    /// Adds the calls on the chain that wait without having been asked to.
    fn blame_threads(&self, chain: &mut WaitPath, waits_for: Awaited, threads: &[Stuck]) {
        let others = chain.hops.iter().filter_map(|&(_, node)| match self.graph.nodes[node].role {
            NodeRole::Thread(index) => Some(threads[index].waits_for),
            _ => None,
        });
        let implicit: Vec<_> =
            others.chain([waits_for]).filter_map(Awaited::implicit_wait).collect();
        chain.causes.extend(implicit);
        if chain.causes.is_empty() && chain.verdict != HangKind::Running {
            let is_pageable = self.run.is_pageable(threads[chain.thread].call);
            chain.causes.push(match waits_for {
                _ if chain.theory == Theory::UnmetWrites => Cause::Unexplained,
                Awaited::Own(_) | Awaited::CopyThenWait if is_pageable => Cause::PageableCopy,
                Awaited::Own(cause) => cause,
                _ => Cause::ExplicitSync,
            });
        }
    }

    /// Looks for work that could write what the head waits for, and would run but for a rule that
    /// the program did not ask for.
    fn find_held_back(&self, chain: &mut WaitPath, head: WaitId) {
        let left_stuck = |without| self.left_stuck(|id| id == head, chain.theory, without);
        let stuck = left_stuck(None);
        for &(rule, cause) in ORDERING_RULES.iter().filter(|(rule, _)| *rule != WaitKind::Event) {
            let stuck_anyway = left_stuck(Some(rule));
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

    fn may_write(&self, node: WaitId) -> bool {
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
            let fallback = if is_cyclic { reach.heads.first() } else { None };
            let Some(&next) = wanted.or(fallback) else { return (hops, None) };
            hops.push((Some(WaitKind::Release), reach.origin(next)));
            hops.extend(reach.path(next));
            if let Some(&start) = heads.get(&next) {
                return (hops, Some(start));
            }
        }
    }

    /// The shortest paths through stuck nodes that follow no `Release` link.
    fn reach(&self, stuck: &[bool], from: impl IntoIterator<Item = WaitId>) -> Reach {
        self.reach_by(|_| true, stuck, from)
    }

    fn reach_by(
        &self,
        follows: impl Fn(WaitKind) -> bool,
        stuck: &[bool],
        from: impl IntoIterator<Item = WaitId>,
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
const ORDERING_RULES: [(WaitKind, Cause); 4] = [
    (WaitKind::Load, Cause::ModuleLoad),
    (WaitKind::Legacy, Cause::LegacyStream),
    (WaitKind::Queue, Cause::SharedQueue),
    (WaitKind::Event, Cause::EventWait),
];

struct Reach {
    came_by: FxHashMap<WaitId, Option<(WaitKind, WaitId)>>,
    /// The nodes that wait for no other, oldest first.
    heads: Vec<WaitId>,
}

impl Reach {
    /// The hops to a node, without the one that the search began at.
    fn path(&self, mut to: WaitId) -> Vec<Hop> {
        let mut hops = Vec::new();
        while let Some(&Some((link, from))) = self.came_by.get(&to) {
            hops.push((Some(link), to));
            to = from;
        }
        hops.reverse();
        hops
    }

    fn origin(&self, mut of: WaitId) -> WaitId {
        while let Some(&Some((_, from))) = self.came_by.get(&of) {
            of = from;
        }
        of
    }
}
