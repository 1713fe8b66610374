//! The evidence that rules work from.

use std::any::Any;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::cause::{Cause, PerCause};
use super::closing::closing_waits;
use super::gpu_use::GpuUse;
use super::habits::Habits;
use super::host::Host;
use super::sites::Sites;
use crate::analysis::rounds::Rounds;
use crate::graph::{Graph, NodeId};
use crate::rulebook::{Machine, PinnedRates, Settings};
use crate::trace::*;

/// The steady state is cut into so many parts, to tell what recurs from what happens once.
pub const SLICES: usize = 16;

pub struct Case<'t> {
    pub trace: &'t Trace,
    pub scope: &'t Scope,
    pub graph: Graph<'t>,
    pub rounds: Rounds,
    /// The times that cut the steady state into parts with equally many operations.
    slices: Vec<Ns>,
    pub sites: Sites<'t>,
    pub host: Host<'t>,
    pub gpu_use: GpuUse<'t>,
    /// The span, less the time in which the GPU may have been busy without a record.
    pub observed: IntervalSet,
    /// When host functions ran as nodes of graphs.
    pub host_nodes: IntervalSet,
    closing: IdVec<CallId, bool>,
    collectives: IdVec<WorkId, bool>,
    overheads: FxHashMap<(bool, Option<ThreadId>), IntervalSet>,
    habits: OnceLock<Habits>,
    memos: PerCause<OnceLock<Box<dyn Any + Send + Sync>>>,
}

impl<'t> Case<'t> {
    pub fn new(
        trace: &'t Trace,
        scope: &'t Scope,
        rounds: Rounds,
        given_rates: Option<PinnedRates>,
    ) -> Self {
        let served = rounds.requests.as_ref().map_or(&[][..], |it| &it.all);
        let (graph, closing) = rayon::join(
            || Graph::new(trace, scope, given_rates, served),
            || closing_waits(trace, scope),
        );
        let mut sites = Sites::new(&graph);
        let host = Host::new(trace, &mut sites, rounds.requests.as_ref());
        let mut overheads = FxHashMap::<_, IntervalSet>::default();
        let mut host_nodes = IntervalSet::default();
        for overhead in &trace.overheads {
            use OverheadKind::*;
            if overhead.kind == HostNode {
                host_nodes.push(Interval::new(overhead.start, overhead.end));
            }
            if matches!(overhead.kind, Profiler | ModuleLoad | FunctionLoad | Compilation) {
                let set =
                    overheads.entry((overhead.kind == Profiler, overhead.thread)).or_default();
                set.push(Interval::new(overhead.start, overhead.end));
            }
        }
        let (habits, memos) = Default::default();
        let observed = scope.observed(trace);
        let exchanges =
            |work: &Work| matches!(work, Work::Kernel(it) if trace.is_collective(it.name));
        Self {
            trace,
            scope,
            graph,
            slices: slices(trace, rounds.steady),
            rounds,
            sites,
            host,
            observed,
            gpu_use: GpuUse::new(trace),
            host_nodes,
            closing,
            collectives: trace.works.iter().map(exchanges).collect(),
            overheads,
            habits,
            memos,
        }
    }

    /// Which small part of the steady state a time lies in. Unlike a step, that is the same
    /// whichever loop of a nest is taken.
    pub fn slice_at(&self, time: Ns) -> usize {
        self.slices.partition_point(|&start| start <= time)
    }

    /// The wait that closes the span, which no fix removes: the program needs its results.
    pub fn is_closing(&self, call: CallId) -> bool {
        self.closing[call]
    }

    /// Whether the node is of a server's thread that serves no requests.
    #[inline]
    pub fn is_background(&self, node: NodeId) -> bool {
        let Some(requests) = &self.rounds.requests else { return false };
        self.graph.call(node).is_some_and(|call| !requests.serves(self.trace.calls[call].thread))
    }

    /// Whether a request's work, or its wait, comes after an operation of such a thread.
    pub fn follows_background(&self, node: NodeId, from: NodeId) -> bool {
        self.is_background(from) && self.graph.op(from).is_some() && !self.is_background(node)
    }

    pub fn is_collective(&self, op: OpId) -> bool {
        self.collectives[self.trace.ops[op].work]
    }

    pub fn habits(&self) -> &Habits {
        self.habits.get_or_init(|| Habits::new(self.trace, self.rounds.steady, &self.host))
    }

    /// What a cause's rule has worked out about the whole trace. Each rule may keep one value.
    pub fn memo<T: Any + Send + Sync>(&self, cause: Cause, work_out: impl FnOnce() -> T) -> &T {
        let kept = self.memos[cause as usize].get_or_init(|| Box::new(work_out()));
        kept.downcast_ref().expect("a rule keeps one type of value")
    }

    pub fn is_pytorch(&self) -> bool {
        self.trace.origin.framework == Some(Framework::PyTorch)
    }

    /// Chooses between advice in CUDA's words and in PyTorch's.
    pub fn words(&self, cuda: &'static str, pytorch: &'static str) -> &'static str {
        if self.is_pytorch() { pytorch } else { cuda }
    }

    /// Of the node's process.
    pub fn settings(&self, node: NodeId) -> Settings {
        let of_op =
            self.graph.op(node).map(|op| self.trace.context_of(self.trace.ops[op].stream).process);
        let process = of_op.or(self.graph.call(node).map(|call| self.trace.process_of(call)));
        process.map_or(Settings::of(None), |process| self.graph.rules.settings[process])
    }

    pub fn machine(&self) -> &Machine<'t> {
        &self.graph.rules.machine
    }

    /// The kind of call that put something without a GPU record ahead of the node.
    pub fn gate_kind(&self, node: NodeId) -> Option<CallKind> {
        self.graph.gated.get(&node).map(|&entry| self.trace.api(entry).kind)
    }

    pub fn copies_pageable(&self, call: CallId) -> bool {
        self.graph.submitted(call).is_some_and(|op| self.trace.work(op).is_pageable())
    }

    /// How much of the interval the profiler reported as its own time on that thread.
    pub fn profiler_time(&self, thread: Option<ThreadId>, interval: Interval) -> Ns {
        self.overhead_time(true, thread, interval)
    }

    /// How much of the interval the driver reported as loading or compiling on that thread.
    pub fn loading_time(&self, thread: ThreadId, interval: Interval) -> Ns {
        self.overhead_time(false, Some(thread), interval)
    }

    fn overhead_time(&self, is_profiler: bool, thread: Option<ThreadId>, interval: Interval) -> Ns {
        let within = |thread| {
            self.overheads.get(&(is_profiler, thread)).map_or(0, |set| set.length_within(interval))
        };
        within(thread).max(within(None))
    }
}

fn slices(trace: &Trace, steady: Interval) -> Vec<Ns> {
    let [first, end] =
        [steady.start, steady.end].map(|time| trace.ops.partition_point(|op| op.start < time));
    let ops = &(*trace.ops)[first..end];
    (1..SLICES).filter_map(|slice| Some(ops.get(slice * ops.len() / SLICES)?.start)).collect()
}
