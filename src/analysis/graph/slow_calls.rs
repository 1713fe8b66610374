//! Calls that may block although they are no waits. Only their timing can say that they did.

use rustc_hash::FxHashSet;

use super::build::Builder;
use super::lookup::NEARBY;
use super::{Dependency, Edge, Graph, NodeId};
use crate::analysis::rulebook::{Loads, Machine, Rulebook};
use crate::trace::{
    CallId, CallKind, ContextId, IdVec, Interval, MICROSECOND, MILLISECOND, Ns, OpId, OverheadKind,
    ProcessId, ThreadId, ThreadState, Trace, Work,
};

/// A call this long may have been held up; a shorter one was only slow.
const SLOW: Ns = 100 * MICROSECOND;
/// A first launch this long has loaded its kernel, whatever the rules expect.
const SURELY_LOADING: Ns = 5 * MILLISECOND;
/// Work that waited for its context to drain starts within this time, a load included.
const AFTER_DRAIN: Ns = MILLISECOND;

pub struct SlowCalls {
    launches_block: IdVec<ProcessId, bool>,
    /// Long calls of the kinds that hold the driver's locks.
    lock_holders: IdVec<ProcessId, Vec<CallId>>,
    pub loads: Loads,
    recorded_full_queues: FxHashSet<CallId>,
    setups: IdVec<ContextId, Setup>,
    /// Why the launch being added may have to drain its context.
    trigger: Option<Dependency>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Setup {
    last_kernel: Option<OpId>,
    local_pool_bytes: u64,
    /// A load or a change of configuration that no kernel has followed yet.
    pending: Option<Dependency>,
    /// The latest drain, which holds back what is launched after it as well.
    barrier: Option<Edge>,
}

impl SlowCalls {
    pub fn new(graph: &Graph, launches_block: IdVec<ProcessId, bool>) -> Self {
        let trace = graph.trace;
        let full = trace.overheads.iter().filter(|it| it.kind == OverheadKind::CommandBufferFull);
        let loads = Loads::new(trace);
        let mut lock_holders = IdVec::from(vec![Vec::new(); trace.processes.len()]);
        for (id, call) in trace.calls.entries() {
            if call.duration() > SLOW && (holds_locks(graph, id) || loads.recorded.contains(&id)) {
                lock_holders[trace.process_of(id)].push(id);
            }
        }
        Self {
            launches_block,
            lock_holders,
            loads,
            recorded_full_queues: full.filter_map(|overhead| overhead.call).collect(),
            setups: vec![Setup::default(); trace.contexts.len()].into(),
            trigger: None,
        }
    }

    pub fn launches_block(&self, process: ProcessId) -> bool {
        self.launches_block[process]
    }
}

fn holds_locks(graph: &Graph, id: CallId) -> bool {
    use CallKind::*;
    let trace = graph.trace;
    !trace.calls[id].is_nested
        && match trace.api(id).kind {
            Allocate | Free | AllocateAsync | Load | Configure | Context | Other => true,
            Copy | CopyAsync => graph.submitted(id).is_some_and(|op| trace.work(op).is_pageable()),
            _ => false,
        }
}

/// The processes whose launches return only when their kernels have ended.
pub fn blocking_processes(trace: &Trace, rules: &Rulebook) -> IdVec<ProcessId, bool> {
    let mut counts = IdVec::from(vec![(0, 0); trace.processes.len()]);
    for op in trace.ops.iter().filter(|op| op.duration() > Machine::SKEW) {
        if let Some(id) = op.call.filter(|&id| trace.api(id).kind == CallKind::Launch) {
            let (all, outlasted) = &mut counts[trace.process_of(id)];
            *all += 1u64;
            *outlasted += u64::from(op.end <= trace.calls[id].end);
        }
    }
    let blocks = |(id, &(all, outlasted)): (ProcessId, &(u64, u64))| {
        rules.settings[id].launches_block || (all >= 2 && 10 * outlasted >= 9 * all)
    };
    counts.entries().map(blocks).collect()
}

impl Builder<'_> {
    /// For a call that submits no operation.
    pub fn add_implicit_waits(&mut self, id: CallId, node: NodeId, kind: CallKind) {
        use CallKind::*;
        let call = self.trace.calls[id];
        if !matches!(kind, Allocate | Free | Load | Configure | Context | Other) {
            return self.add_lock(id, node, call.interval());
        }
        if call.duration() < SLOW && matches!(kind, Allocate | Context | Other) {
            return;
        }
        let Some(context) = self.context_of(id).map(|it| self.rules.primary(it)) else { return };
        let Some(drained) = self.contexts[context].drained else { return };
        self.add_lock(id, node, Interval::new(drained.clamp(call.start, call.end), call.end));
        let waited = drained - call.start;
        let has_waited = drained <= call.end
            && match kind {
                // A free waits whenever there is work, so it will once a fix leaves it some.
                Free if self.rules.free_drains(id) => true,
                Load | Configure => waited > SLOW / 2,
                _ => waited > SLOW && call.end - drained < waited / 2,
            };
        if has_waited && let Some(frontier) = self.frontier(context) {
            self.graph.hold(node, Edge::inferred(frontier, Dependency::HostWait));
        } else if kind == Load && call.duration() > Machine::SKEW {
            self.slow.setups[context].pending = Some(Dependency::Load);
        } else if kind == Configure {
            self.slow.setups[context].pending = Some(Dependency::Reconfigure);
        }
    }

    /// For a call that submits an operation and does not wait for it.
    pub fn add_submission_waits(&mut self, id: CallId, node: NodeId, op: OpId) {
        let call = self.trace.calls[id];
        let is_explained = self.add_staging_wait(id, node, op)
            || self.add_queue_wait(id, node, op)
            || self.add_drain_wait(id, node, op);
        if !is_explained {
            self.add_lock(id, node, call.interval());
        }
    }

    /// Finds out whether a kernel differs from its context's earlier ones in a way that drains it.
    pub fn note_kernel(&mut self, id: CallId, op: OpId) {
        let trace = self.trace;
        self.slow.trigger = None;
        let Work::Kernel(kernel) = trace.work(op) else { return };
        let context = trace.streams[trace.ops[op].stream].context;
        let setup = &mut self.slow.setups[context];
        let last = setup.last_kernel.replace(op).map(|last| trace.work(last));
        let last =
            last.and_then(|work| if let Work::Kernel(last) = work { Some(last) } else { None });
        let name = trace.arguments_of(id).kernel.or(Some(kernel.name));
        let settings = self.rules.settings_of(id);
        let (is_first, loads) = self.slow.loads.launch(trace, id, (Some(context), name), settings);
        let loads = loads || is_first && trace.calls[id].duration() > SURELY_LOADING;
        let has_grown = last.is_some() && kernel.local_pool_bytes > setup.local_pool_bytes;
        setup.local_pool_bytes = kernel.local_pool_bytes;
        let differs =
            last.is_some_and(|l| l.configured_shared_bytes != kernel.configured_shared_bytes);
        if loads && !has_grown {
            self.graph.loading_launches.insert(id);
        }
        self.slow.trigger = match setup.pending.take() {
            _ if has_grown => Some(Dependency::Reconfigure),
            _ if loads => Some(Dependency::Load),
            None if differs => Some(Dependency::Reconfigure),
            pending => pending,
        };
        self.suspect_drain(id, op, context);
    }

    fn suspect_drain(&mut self, id: CallId, op: OpId, context: ContextId) {
        let (returned, start) = (self.trace.calls[id].end, self.trace.ops[op].start);
        let fits =
            |drained: Ns| drained > returned && (0..AFTER_DRAIN).contains(&(start - drained));
        let follows_own_stream = |drained: Ns| {
            self.lookup.previous[op].is_some_and(|before| self.trace.ops[before].end >= drained)
        };
        let drained = self.contexts[context].drained.filter(|&d| fits(d) && !follows_own_stream(d));
        if let (Some(kind), Some(_)) = (self.slow.trigger, drained) {
            let barrier = self.frontier(context).map(|frontier| Edge::inferred(frontier, kind));
            self.slow.setups[context].barrier = barrier;
        }
        let barrier = self.slow.setups[context].barrier;
        if let Some(barrier) = barrier.filter(|edge| fits(self.graph.end(edge.from))) {
            let is_inferred = !self.slow.loads.recorded.contains(&id);
            self.possible_waits.entry(op).or_default().drain =
                Some(Edge { is_inferred, ..barrier });
        }
    }

    fn add_drain_wait(&mut self, id: CallId, node: NodeId, op: OpId) -> bool {
        let (call, context) =
            (self.trace.calls[id], self.trace.streams[self.trace.ops[op].stream].context);
        let has_waited = |drained: &Ns| *drained <= call.end && drained - call.start > SLOW;
        let (Some(kind), Some(_)) =
            (self.slow.trigger, self.contexts[context].drained.filter(has_waited))
        else {
            return false;
        };
        let frontier = self.frontier(context);
        frontier
            .inspect(|&frontier| self.graph.hold(node, Edge::inferred(frontier, kind)))
            .is_some()
    }

    fn add_queue_wait(&mut self, id: CallId, node: NodeId, op: OpId) -> bool {
        let (call, ops) = (self.trace.calls[id], &self.trace.ops);
        let stream = &self.streams[ops[op].stream];
        let is_recorded = self.slow.recorded_full_queues.contains(&id);
        let pending = |depth: usize| {
            let position = stream.queue.len().checked_sub(depth);
            position.is_some_and(|position| ops[stream.queue[position]].end > call.start)
        };
        let (usual, [shallowest, depth]) =
            (self.graph.usual[call.api], self.rules.settings_of(id).launch_queue());
        if is_recorded || (call.duration() > usual + usual / 2 && pending(shallowest)) {
            let window = Interval::new(call.start.max(call.end - SLOW), call.end);
            let ended = stream.queue.partition_point(|&op| ops[op].end <= call.end);
            let own = ended.checked_sub(1).map(|position| stream.queue[position]);
            let own = own.filter(|&op| ops[op].end > window.start).map(|op| self.graph.op_node(op));
            let is_full = is_recorded || call.duration() > SLOW || pending(depth * 9 / 10);
            if let Some(from) = own.or_else(|| self.last_to_end(id, window)).filter(|_| is_full) {
                let edge = Edge { from, kind: Dependency::QueueFull, is_inferred: !is_recorded };
                let lag = (call.end - usual.min(call.duration()) - self.graph.end(from)).min(0);
                self.graph.connect(node, edge, Some(lag));
                return true;
            }
        }
        // The limit must hold in a replay where the host runs further ahead than it did.
        if stream.submitted.is_multiple_of(16) && stream.queue.len() == depth && !pending(depth) {
            let oldest = self.graph.op_node(stream.queue[0]);
            self.graph.connect(node, Edge::inferred(oldest, Dependency::QueueFull), Some(0));
        }
        false
    }

    /// A caching allocator keeps its own lock while it calls the driver, so other threads wait
    /// outside CUDA. Returns whether this pause was such a wait.
    pub fn add_allocator_lock(&mut self, node: NodeId, thread: ThreadId, pause: Interval) -> bool {
        let trace = self.trace;
        if pause.duration() < MILLISECOND {
            return false;
        }
        let holders = &self.slow.lock_holders[trace.threads[thread].process];
        let begun = holders.partition_point(|&holder| trace.calls[holder].start < pause.end);
        let mut others = holders[..begun].iter().rev().take(NEARBY).filter(|&&id| {
            matches!(trace.api(id).kind, CallKind::Allocate | CallKind::Free)
                && trace.calls[id].thread != thread
        });
        let shared =
            |&id: &CallId| trace.calls[id].interval().intersection(pause).duration().max(0);
        let is_covered = 10 * others.clone().map(shared).sum::<Ns>() >= 7 * pause.duration();
        let Some(&holder) = others.next().filter(|_| is_covered) else { return false };
        let lag = pause.end - trace.calls[holder].end;
        let waits = |state| matches!(state, ThreadState::Waiting | ThreadState::Gil);
        let is_held = (0..pause.duration() / 5).contains(&lag)
            && 2 * trace.time_in_state(thread, pause, waits) > pause.duration();
        if is_held {
            let edge = Edge::inferred(self.graph.call_node(holder), Dependency::Lock);
            self.graph.connect(node, edge, Some(lag));
        }
        is_held
    }

    /// Ties a node of a call, which dawdled for this time, to the other thread's call that held it.
    pub fn add_lock(&mut self, id: CallId, node: NodeId, stuck: Interval) {
        let (trace, call) = (self.trace, self.trace.calls[id]);
        let kind = trace.api(id).kind;
        if stuck.duration() < SLOW || (kind.is_wait() && self.graph.gated.contains_key(&node)) {
            return;
        }
        let holders = &self.slow.lock_holders[trace.process_of(id)];
        let begun = holders.partition_point(|&holder| trace.calls[holder].start < stuck.end);
        let is_copy = |id| trace.api(id).kind.submits();
        let may_be_slow = holds_locks(&self.graph, id) || kind.is_query();
        let covers = |&holder: &CallId| {
            let other = &trace.calls[holder];
            let shared = other.interval().intersection(stuck).duration();
            let later_by = stuck.end - other.end;
            let ends_with_it = match kind.is_wait() {
                true => later_by.abs() < stuck.duration() / 4,
                // Such a call takes long by itself, so only its end can show that it was held.
                false if may_be_slow => {
                    holder < id
                        && !is_copy(holder)
                        && (0..stuck.duration() / 10).contains(&later_by)
                }
                false => true,
            };
            // It may wait for this call's work in turn, and they cannot hold each other.
            let outlasts_own_work = holder > id
                && self.graph.submitted(id).is_some_and(|op| trace.ops[op].end <= other.end);
            other.thread != call.thread
                && 10 * shared >= 7 * stuck.duration()
                && ends_with_it
                && !outlasts_own_work
        };
        // Of several, the others are more likely held too.
        let nearby = holders[..begun].iter().rev().take(NEARBY).copied().filter(covers);
        let Some(holder) = nearby.min_by_key(|&holder| (is_copy(holder), holder)) else { return };
        let own = if may_be_slow { 0 } else { self.graph.usual[call.api] };
        let lag = (stuck.end - own - trace.calls[holder].end).min(0);
        let edge = Edge::inferred(self.graph.call_node(holder), Dependency::Lock);
        self.graph.connect(node, edge, Some(lag));
    }
}
