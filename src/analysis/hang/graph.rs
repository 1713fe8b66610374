//! Who waits for whom among unfinished work and stuck threads.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::run::StalledRun;
use super::stuck::{Awaited, Stuck};
use super::values::Writes;
use crate::analysis::rulebook::LegacyBarrier;
use crate::trace::{CallId, CallKind, ContextId, EventId, IdVec, StreamId};

pub type WaitId = usize;

pub struct WaitNode {
    pub role: NodeRole,
    pub call: CallId,
    pub waits: Vec<(WaitKind, WaitId)>,
}

impl WaitNode {
    pub fn writers(&self) -> impl Iterator<Item = WaitId> {
        self.waits.iter().filter(|(link, _)| *link == WaitKind::Release).map(|&(_, node)| node)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRole {
    /// A kernel or a graph, which may run for ever.
    Kernel,
    HostFunction,
    /// A wait for a memory value or for another program. It passes once the target of any of its
    /// `Release` links has run.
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
pub struct WaitGraph {
    pub nodes: Vec<WaitNode>,
    /// Each stream's unfinished work, in order.
    pub streams: BTreeMap<StreamId, Vec<WaitId>>,
    pub threads: Vec<WaitId>,
    /// Kernels that have surely not ended. CUPTI gives records up to a context's first unfinished
    /// operation, and may withhold those of all later ones.
    pub unended: FxHashSet<WaitId>,
}

/// What the next piece of work in a context has to wait for.
#[derive(Default)]
struct ContextOrder {
    /// A wait of the whole context for an event, or a peer copy without Async.
    barrier: Option<WaitId>,
    load: Option<WaitId>,
    /// The streams that have had work since that load.
    since_load: BTreeSet<StreamId>,
    /// The latest work that blocks a hardware queue, and the streams that have such work.
    queue: Option<WaitId>,
    blocked_streams: FxHashSet<StreamId>,
}

struct WaitGraphBuilder<'f> {
    run: &'f StalledRun<'f>,
    graph: WaitGraph,
    orders: IdVec<ContextId, ContextOrder>,
    barrier: LegacyBarrier<'f>,
    records: FxHashMap<EventId, WaitId>,
    /// The threads so far whose calls may keep others out of the driver.
    lock_holders: Vec<WaitId>,
}

impl WaitGraph {
    /// Also decides what each thread waits for.
    pub fn build(
        run: &StalledRun,
        backlog: &[CallId],
        mut threads: Vec<Stuck>,
    ) -> (Self, Vec<Stuck>) {
        let mut builder = WaitGraphBuilder {
            run,
            graph: WaitGraph { threads: vec![0; threads.len()], ..WaitGraph::default() },
            orders: run.trace.contexts.ids().map(|_| ContextOrder::default()).collect(),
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
        let of_call: FxHashMap<CallId, WaitId> =
            self.streams.values().flatten().map(|&id| (self.nodes[id].call, id)).collect();
        let waits = self.nodes.iter().filter(|node| node.role == NodeRole::Value);
        let writes = Writes::to(run, waits.map(|node| node.call));
        for node in self.nodes.iter_mut().filter(|node| node.role == NodeRole::Value) {
            let writers = writes.releasing(node.call, |call| of_call.contains_key(&call));
            match writers.iter().map(|call| of_call.get(call)).collect::<Option<Vec<_>>>() {
                Some(pending) => {
                    node.waits.extend(pending.iter().map(|&&id| (WaitKind::Release, id)))
                }
                None => node.role = NodeRole::MetValue,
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
        let is_launch = |&id: &WaitId| run.kind(self.nodes[id].call) == CallKind::Launch;
        self.unended = oldest.into_values().filter(is_launch).collect();
    }

    fn last_in(&self, stream: StreamId) -> Option<WaitId> {
        self.streams.get(&stream)?.last().copied()
    }

    fn add(&mut self, role: NodeRole, call: CallId, waits: Vec<(WaitKind, WaitId)>) -> WaitId {
        self.nodes.push(WaitNode { role, call, waits });
        self.nodes.len() - 1
    }
}

impl WaitGraphBuilder<'_> {
    /// What CUDA's documented order puts before the next work in a stream.
    fn predecessors(&self, id: StreamId) -> Vec<(WaitKind, WaitId)> {
        let own = self.graph.last_in(id).map(|node| (WaitKind::StreamOrder, node));
        let barrier =
            self.barrier.ahead_of(id).iter().filter_map(|&other| self.graph.last_in(other));
        own.into_iter().chain(barrier.map(|node| (WaitKind::Legacy, node))).collect()
    }

    fn last_in_each(&self, streams: &BTreeSet<StreamId>) -> impl Iterator<Item = WaitId> {
        streams.iter().filter_map(|&stream| self.graph.last_in(stream))
    }

    /// What ends last in each stream of the contexts.
    fn last_in_contexts(&self, contexts: &[ContextId]) -> Vec<WaitId> {
        let streams = self.graph.streams.iter();
        let own =
            streams.filter(|(id, _)| contexts.contains(&self.run.trace.streams[**id].context));
        own.filter_map(|(_, work)| work.last().copied()).collect()
    }

    fn add_context_event(&mut self, id: CallId) {
        let Some(event) = self.run.trace.calls[id].event else { return };
        let contexts = self.run.contexts(id);
        let needs =
            |nodes: Vec<WaitId>| nodes.into_iter().map(|node| (WaitKind::Event, node)).collect();
        if self.run.kind(id) == CallKind::ContextRecordEvent {
            let waits = needs(self.last_in_contexts(&contexts));
            self.records.insert(event, self.graph.add(NodeRole::Passing, id, waits));
        } else if let Some(&record) = self.records.get(&event) {
            for context in contexts {
                let barrier = &mut self.orders[context].barrier;
                let waits = needs(barrier.iter().copied().chain([record]).collect());
                *barrier = Some(self.graph.add(NodeRole::Passing, id, waits));
            }
        }
    }

    fn add_work(&mut self, id: CallId) -> Option<WaitId> {
        let (run, call) = (self.run, &self.run.trace.calls[id]);
        let (stream, kind) = (call.stream?, run.kind(id));
        let context = run.trace.streams[stream].context;
        let mut waits = self.predecessors(stream);
        let record = match (kind, call.event) {
            (CallKind::StreamWaitEvent, Some(event)) => self.records.get(&event).copied(),
            _ => None,
        };
        let ordered_contexts = run.ordered_contexts(id);
        let mut needed = Vec::from_iter(record.into_iter().chain(self.orders[context].barrier));
        if !ordered_contexts.is_empty() {
            needed.extend(self.last_in_contexts(&ordered_contexts));
        }
        waits.extend(needed.into_iter().map(|node| (WaitKind::Event, node)));
        let by_program = waits.clone();
        if run.loads_its_kernel(id) {
            self.add_load(id, context);
        }
        let order = &self.orders[context];
        waits.extend(order.load.map(|node| (WaitKind::Load, node)));
        // Copies have queues of their own.
        let shares_queue = !matches!(kind, CallKind::Copy | CallKind::CopyAsync);
        let queues = run.rules.settings_of(id).hardware_queues;
        if shares_queue && order.blocked_streams.len() >= queues {
            waits.extend(order.queue.map(|node| (WaitKind::Queue, node)));
        }

        let role = match kind {
            CallKind::Launch | CallKind::GraphLaunch => NodeRole::Kernel,
            CallKind::HostFunction => NodeRole::HostFunction,
            CallKind::WaitValue | CallKind::WaitExternal => NodeRole::Value,
            CallKind::StreamWaitEvent if run.awaits_untraced_process(id) => NodeRole::Value,
            _ => NodeRole::Passing,
        };
        let node = self.graph.add(role, id, waits);
        self.graph.streams.entry(stream).or_default().push(node);
        ordered_contexts.iter().for_each(|&context| self.orders[context].barrier = Some(node));
        if let (CallKind::EventRecord, Some(event)) = (kind, call.event) {
            self.records.insert(event, node);
        }
        // Which queue a stream gets is unknown, unless there is only one.
        if role == NodeRole::Value {
            self.block_queue(id, stream, [node]);
        } else if shares_queue && queues == 1 && !by_program.is_empty() {
            self.block_queue(id, stream, by_program.iter().map(|&(_, node)| node));
        }
        self.orders[context].since_load.insert(stream);
        self.barrier.enter(stream);
        Some(node)
    }

    /// A lazy load lets its launch return, and then stands in the context like a barrier.
    fn add_load(&mut self, launch: CallId, context: ContextId) {
        let order = &self.orders[context];
        let before = self.last_in_each(&order.since_load).chain(order.load);
        let waits = before.map(|node| (WaitKind::Drain, node)).collect();
        let load = self.graph.add(NodeRole::Load, launch, waits);
        self.orders[context].load = Some(load);
        self.orders[context].since_load.clear();
    }

    fn block_queue(
        &mut self,
        call: CallId,
        stream: StreamId,
        until: impl IntoIterator<Item = WaitId>,
    ) {
        let order = &mut self.orders[self.run.trace.streams[stream].context];
        let waits = until.into_iter().chain(order.queue).map(|node| (WaitKind::Drain, node));
        order.queue = Some(self.graph.add(NodeRole::Queue, call, waits.collect()));
        order.blocked_streams.insert(stream);
    }

    fn add_thread(&mut self, index: usize, thread: &mut Stuck, is_work: bool) {
        let call = thread.call;
        let possible = thread.possibly_awaited(self.run);
        let mut options =
            possible.iter().map(|&waits_for| (waits_for, self.targets(call, waits_for)));
        let is_own =
            |waits_for| is_work && matches!(waits_for, Awaited::Own(_) | Awaited::CopyThenWait);
        let (waits_for, targets) = (options
            .find(|(waits_for, to)| is_own(*waits_for) || !to.is_empty()))
        .unwrap_or_else(|| match possible[..] {
            [only] => (only, Vec::new()),
            _ => (Awaited::Unknown, Vec::new()),
        });
        let link = if waits_for == Awaited::Lock { WaitKind::Lock } else { WaitKind::Awaited };
        let mut waits = Vec::from_iter(targets.into_iter().map(|node| (link, node)));

        // A call that blocks before it submits has put no work into its stream. If another thread
        // keeps it out of the driver, its work is added all the same: it may be the awaited write.
        if is_work && (is_own(waits_for) || waits_for == Awaited::Lock) {
            let work = self.add_work(call);
            match work {
                Some(work) if waits_for == Awaited::Lock => {
                    self.graph.nodes[work].waits.extend(&waits)
                }
                _ => waits.extend(work.map(|work| (WaitKind::Awaited, work))),
            }
        }
        let node = self.graph.add(NodeRole::Thread(index), call, waits);
        self.graph.threads[index] = node;
        thread.waits_for = waits_for;
        if !matches!(waits_for, Awaited::Wait | Awaited::Lock | Awaited::Error(_)) {
            self.lock_holders.push(node);
        }
    }

    fn targets(&self, id: CallId, waits_for: Awaited) -> Vec<WaitId> {
        use CallKind::{EventQuery, EventSync};
        let (run, call) = (self.run, &self.run.trace.calls[id]);
        match (waits_for, call.stream) {
            (Awaited::Wait, _) if matches!(run.kind(id), EventSync | EventQuery) => {
                call.event.and_then(|event| self.records.get(&event)).into_iter().copied().collect()
            }
            (Awaited::Wait, Some(stream)) => {
                self.predecessors(stream).into_iter().map(|(_, node)| node).collect()
            }
            (Awaited::Wait | Awaited::Context(_), _) => self.last_in_contexts(&run.contexts(id)),
            (Awaited::Queue, Some(stream)) => {
                let work = self.graph.streams.get(&stream).map_or(&[][..], Vec::as_slice);
                let may_be_full = work.len() >= run.rules.settings_of(id).shallowest_queue();
                if may_be_full { Vec::from_iter(work.last().copied()) } else { Vec::new() }
            }
            (Awaited::Lock, _) => {
                let is_near =
                    |&&node: &&WaitId| run.process(self.graph.nodes[node].call) == run.process(id);
                self.lock_holders.iter().find(is_near).into_iter().copied().collect()
            }
            _ => Vec::new(),
        }
    }
}
