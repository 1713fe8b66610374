//! Who waits for whom among unfinished work and stuck threads.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::run::StalledRun;
use super::stuck::{Awaited, Stuck};
use super::values::Writes;
use crate::analysis::rulebook::LegacyBarrier;
use crate::trace::{CallId, CallKind, ContextId, EventId, IdVec, StreamId};

pub type NodeId = usize;

pub struct Node {
    pub role: Role,
    pub call: CallId,
    pub waits: Vec<(WaitKind, NodeId)>,
}

impl Node {
    pub fn writers(&self) -> impl Iterator<Item = NodeId> {
        self.waits.iter().filter(|(link, _)| *link == WaitKind::Release).map(|&(_, node)| node)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A kernel or a graph, which may run for ever.
    Kernel,
    HostFunction,
    /// A wait for a memory value or for another program. It passes once any of its `Release` links has run.
    Value,
    /// Such a wait whose write has finished.
    MetValue,
    /// Work that ends by itself once it starts.
    Passing,
    /// The loading of a launch's kernel.
    Load,
    /// A hardware queue, up to where this call's work stops it.
    Queue,
    /// An index into the stuck threads.
    Thread(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    StreamOrder,
    Event,
    Legacy,
    /// Work waits for a load that came before it in its context.
    Load,
    /// A load waits for all work before it.
    Drain,
    Queue,
    /// From a value wait to a write that would meet it.
    Release,
    /// From a thread to what holds its call.
    Awaited,
    /// To the thread whose call keeps this one out of the driver.
    Lock,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// Each stream's unfinished work, in order.
    pub streams: BTreeMap<StreamId, Vec<NodeId>>,
    pub threads: Vec<NodeId>,
    /// Kernels that have surely not ended. CUPTI gives records up to a context's first unfinished
    /// operation, and may withhold those of all later ones.
    pub unended: FxHashSet<NodeId>,
}

/// What the next piece of work in a context has to wait for.
#[derive(Default)]
struct Frontier {
    /// A wait of the whole context for an event, or a peer copy without Async.
    fence: Option<NodeId>,
    load: Option<NodeId>,
    since_load: BTreeSet<StreamId>,
    queue: Option<NodeId>,
    queue_stoppers: FxHashSet<StreamId>,
}

struct Builder<'f> {
    run: &'f StalledRun<'f>,
    graph: Graph,
    frontiers: IdVec<ContextId, Frontier>,
    barrier: LegacyBarrier<'f>,
    records: FxHashMap<EventId, NodeId>,
    /// The threads so far whose calls may keep others out of the driver.
    lock_holders: Vec<NodeId>,
}

impl Graph {
    /// Also settles what holds each thread.
    pub fn build(
        run: &StalledRun,
        backlog: &[CallId],
        mut threads: Vec<Stuck>,
    ) -> (Self, Vec<Stuck>) {
        let mut builder = Builder {
            run,
            graph: Graph { threads: vec![0; threads.len()], ..Graph::default() },
            frontiers: run.trace.contexts.ids().map(|_| Frontier::default()).collect(),
            barrier: LegacyBarrier::new(run.trace),
            records: FxHashMap::default(),
            lock_holders: Vec::new(),
        };
        let mut calls: BTreeMap<_, _> = backlog.iter().map(|&call| (call, (true, None))).collect();
        for (index, thread) in threads.iter().enumerate() {
            calls.entry(thread.call).or_insert((false, None)).1 = Some(index);
        }
        for (call, (is_work, thread)) in calls {
            match thread {
                Some(index) => builder.add_thread(index, &mut threads[index], is_work),
                None if run.kind(call).is_context_wide() => builder.add_context_event(call),
                None => drop(builder.add_work(call)),
            }
        }
        let mut graph = builder.graph;
        graph.link_values(run);
        if !run.lacks_records() {
            graph.find_unended(run);
        }
        (graph, threads)
    }

    fn link_values(&mut self, run: &StalledRun) {
        let of_call: FxHashMap<CallId, NodeId> =
            self.streams.values().flatten().map(|&id| (self.nodes[id].call, id)).collect();
        let waits = self.nodes.iter().filter(|node| node.role == Role::Value);
        let writes = Writes::to(run, waits.map(|node| node.call));
        for node in self.nodes.iter_mut().filter(|node| node.role == Role::Value) {
            let writers = writes.releasing(node.call, |call| of_call.contains_key(&call));
            match writers.iter().map(|call| of_call.get(call)).collect::<Option<Vec<_>>>() {
                Some(pending) => {
                    node.waits.extend(pending.iter().map(|&&id| (WaitKind::Release, id)))
                }
                None => node.role = Role::MetValue,
            }
        }
    }

    fn find_unended(&mut self, run: &StalledRun) {
        let mut oldest = FxHashMap::default();
        for &id in self.streams.values().flatten() {
            let call = self.nodes[id].call;
            if run.kind(call).submits() {
                let known = oldest.entry(run.context(call)).or_insert(id);
                *known = id.min(*known);
            }
        }
        let is_launch = |&id: &NodeId| run.kind(self.nodes[id].call) == CallKind::Launch;
        self.unended = oldest.into_values().filter(is_launch).collect();
    }

    fn last_in(&self, stream: StreamId) -> Option<NodeId> {
        self.streams.get(&stream)?.last().copied()
    }

    fn add(&mut self, role: Role, call: CallId, waits: Vec<(WaitKind, NodeId)>) -> NodeId {
        self.nodes.push(Node { role, call, waits });
        self.nodes.len() - 1
    }
}

impl Builder<'_> {
    /// What CUDA's documented order puts before the next work in a stream.
    fn predecessors(&self, id: StreamId) -> Vec<(WaitKind, NodeId)> {
        let own = self.graph.last_in(id).map(|node| (WaitKind::StreamOrder, node));
        let barrier = self.barrier.ahead_of(id).iter().filter_map(|&it| self.graph.last_in(it));
        own.into_iter().chain(barrier.map(|node| (WaitKind::Legacy, node))).collect()
    }

    fn last_in_each(&self, streams: &BTreeSet<StreamId>) -> impl Iterator<Item = NodeId> {
        streams.iter().filter_map(|&stream| self.graph.last_in(stream))
    }

    /// What ends last in each stream of the contexts.
    fn last_in_contexts(&self, contexts: &[ContextId]) -> Vec<NodeId> {
        let streams = self.graph.streams.iter();
        let own =
            streams.filter(|(id, _)| contexts.contains(&self.run.trace.streams[**id].context));
        own.filter_map(|(_, work)| work.last().copied()).collect()
    }

    fn add_context_event(&mut self, id: CallId) {
        let Some(event) = self.run.trace.calls[id].event else { return };
        let contexts = Vec::from_iter(self.run.contexts(id));
        let needs =
            |nodes: Vec<NodeId>| nodes.into_iter().map(|node| (WaitKind::Event, node)).collect();
        if self.run.kind(id) == CallKind::ContextRecordEvent {
            let waits = needs(self.last_in_contexts(&contexts));
            self.records.insert(event, self.graph.add(Role::Passing, id, waits));
        } else if let Some(&record) = self.records.get(&event) {
            for context in contexts {
                let fence = &mut self.frontiers[context].fence;
                let waits = needs(fence.iter().copied().chain([record]).collect());
                *fence = Some(self.graph.add(Role::Passing, id, waits));
            }
        }
    }

    fn add_work(&mut self, id: CallId) -> Option<NodeId> {
        let (run, call) = (self.run, &self.run.trace.calls[id]);
        let (stream, kind) = (call.stream?, run.kind(id));
        let context = run.trace.streams[stream].context;
        let mut waits = self.predecessors(stream);
        let record = call.event.and_then(|event| self.records.get(&event).copied());
        let record = record.filter(|_| kind == CallKind::StreamWaitEvent);
        let fenced = run.fenced_by(id);
        let needed = record.into_iter().chain(self.frontiers[context].fence);
        waits.extend(needed.map(|node| (WaitKind::Event, node)));
        if !fenced.is_empty() {
            waits.extend(
                self.last_in_contexts(&fenced).into_iter().map(|node| (WaitKind::Event, node)),
            );
        }
        let ordered = waits.clone();
        if run.loads_its_kernel(id) {
            self.add_load(id, context);
        }
        let frontier = &self.frontiers[context];
        waits.extend(frontier.load.map(|node| (WaitKind::Load, node)));
        // Copies have queues of their own.
        let shares_queue = !matches!(kind, CallKind::Copy | CallKind::CopyAsync);
        let queues = run.rules.settings_of(id).hardware_queues;
        if shares_queue && frontier.queue_stoppers.len() >= queues {
            waits.extend(frontier.queue.map(|node| (WaitKind::Queue, node)));
        }

        let role = match kind {
            CallKind::Launch | CallKind::GraphLaunch => Role::Kernel,
            CallKind::HostFunction => Role::HostFunction,
            CallKind::WaitValue | CallKind::WaitExternal => Role::Value,
            CallKind::StreamWaitEvent if run.awaits_untraced_process(id) => Role::Value,
            _ => Role::Passing,
        };
        let node = self.graph.add(role, id, waits);
        self.graph.streams.entry(stream).or_default().push(node);
        fenced.iter().for_each(|&context| self.frontiers[context].fence = Some(node));
        if let Some(event) = call.event.filter(|_| kind == CallKind::EventRecord) {
            self.records.insert(event, node);
        }
        // Which queue a stream gets is unknown, unless there is only one.
        if role == Role::Value {
            self.stop_queue(id, stream, [node]);
        } else if shares_queue && queues == 1 && !ordered.is_empty() {
            self.stop_queue(id, stream, ordered.iter().map(|&(_, node)| node));
        }
        self.frontiers[context].since_load.insert(stream);
        self.barrier.enter(stream);
        Some(node)
    }

    /// A lazy load lets its launch return, and then stands in the context like a barrier.
    fn add_load(&mut self, launch: CallId, context: ContextId) {
        let frontier = &self.frontiers[context];
        let before = self.last_in_each(&frontier.since_load).chain(frontier.load);
        let waits = before.map(|node| (WaitKind::Drain, node)).collect();
        let load = self.graph.add(Role::Load, launch, waits);
        self.frontiers[context].load = Some(load);
        self.frontiers[context].since_load.clear();
    }

    fn stop_queue(
        &mut self,
        call: CallId,
        stream: StreamId,
        until: impl IntoIterator<Item = NodeId>,
    ) {
        let frontier = &mut self.frontiers[self.run.trace.streams[stream].context];
        let waits = until.into_iter().chain(frontier.queue).map(|node| (WaitKind::Drain, node));
        frontier.queue = Some(self.graph.add(Role::Queue, call, waits.collect()));
        frontier.queue_stoppers.insert(stream);
    }

    fn add_thread(&mut self, index: usize, thread: &mut Stuck, is_work: bool) {
        let call = thread.call;
        let holds = thread.possible_holds(self.run);
        let mut options = holds.iter().map(|&hold| (hold, self.targets(call, hold)));
        let is_own = |hold| is_work && matches!(hold, Awaited::Own(_) | Awaited::CopyThenWait);
        let (hold, targets) = (options.find(|(hold, to)| is_own(*hold) || !to.is_empty()))
            .unwrap_or_else(|| match holds[..] {
                [only] => (only, Vec::new()),
                _ => (Awaited::Unknown, Vec::new()),
            });
        let link = if hold == Awaited::Lock { WaitKind::Lock } else { WaitKind::Awaited };
        let mut waits = Vec::from_iter(targets.into_iter().map(|node| (link, node)));

        // A call that is held before it submits leaves no work behind. One that another thread
        // keeps out does show what it would release.
        if is_work && (is_own(hold) || hold == Awaited::Lock) {
            let work = self.add_work(call);
            match work {
                Some(work) if hold == Awaited::Lock => self.graph.nodes[work].waits.extend(&waits),
                _ => waits.extend(work.map(|work| (WaitKind::Awaited, work))),
            }
        }
        let node = self.graph.add(Role::Thread(index), call, waits);
        self.graph.threads[index] = node;
        thread.hold = hold;
        if !matches!(hold, Awaited::Wait | Awaited::Lock | Awaited::Error(_)) {
            self.lock_holders.push(node);
        }
    }

    fn targets(&self, id: CallId, hold: Awaited) -> Vec<NodeId> {
        use CallKind::{EventQuery, EventSync};
        let (run, call) = (self.run, &self.run.trace.calls[id]);
        match (hold, call.stream) {
            (Awaited::Wait, _) if matches!(run.kind(id), EventSync | EventQuery) => {
                call.event.and_then(|event| self.records.get(&event)).into_iter().copied().collect()
            }
            (Awaited::Wait, Some(stream)) => {
                self.predecessors(stream).into_iter().map(|(_, node)| node).collect()
            }
            (Awaited::Wait | Awaited::Context(_), _) => {
                self.last_in_contexts(&Vec::from_iter(run.contexts(id)))
            }
            (Awaited::Queue, Some(stream)) => {
                let work = self.graph.streams.get(&stream).map_or(&[][..], Vec::as_slice);
                let [least, _] = run.rules.settings_of(id).launch_queue();
                work.last().filter(|_| work.len() >= least).into_iter().copied().collect()
            }
            (Awaited::Lock, _) => {
                let is_near =
                    |&&node: &&NodeId| run.process(self.graph.nodes[node].call) == run.process(id);
                self.lock_holders.iter().find(is_near).into_iter().copied().collect()
            }
            _ => Vec::new(),
        }
    }
}
