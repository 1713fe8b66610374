//! One process's work as a sequence of symbols, in the order in which the host submitted it.

use std::hash::BuildHasher;
use std::ops::Range as Positions;

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::counting::NEARLY_ALL;
use crate::analysis::libraries::names::{KernelName, Meaning};
use crate::plumbing::ratio::Ratio;
use crate::trace::*;

/// A smaller upload holds parameters, not a piece of input.
const LEAST_INPUT_BYTES: u64 = 4096;
/// Each costs a pass over the trace, and more are mostly ranks or workers that run the same loop.
const MOST_PROCESSES: usize = 16;

/// The moment at which the GPU had finished the work of so many steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Boundary {
    pub time: Ns,
    /// The operation that ended then; `None` where no work precedes the first step.
    pub op: Option<OpId>,
}

/// A kernel, a copy, a memset or a whole graph.
#[derive(Clone, Copy)]
pub struct Submission {
    /// Of a graph, the node that ended last.
    pub op: OpId,
    /// Of this operation and all that were submitted before it, the one that ended last.
    pub latest: OpId,
    /// Its time on the GPU, or that of all of a graph's nodes.
    pub duration: Ns,
    /// Equal for the same kernel or kind of copy. Shapes and streams may vary between steps.
    pub symbol: u32,
    pub thread: Option<ThreadId>,
    /// What the host waited for since the submission before.
    pub wait: HostWait,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostWait {
    #[default]
    None,
    Stream,
    Device,
}

/// What a symbol stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OpKind {
    Kernel,
    /// A matrix product or a convolution. A library picks its kernel anew for each shape, so all
    /// have one symbol.
    Product,
    Graph,
    Upload,
    Download,
    Other,
}

impl OpKind {
    pub fn computes(self) -> bool {
        matches!(self, Self::Kernel | Self::Product | Self::Graph)
    }
}

#[derive(Clone)]
pub struct Sequence<'a> {
    pub trace: &'a Trace,
    pub process: ProcessId,
    pub items: Vec<Submission>,
    /// By symbol.
    pub kinds: Vec<OpKind>,
    /// Where the work that precedes the first submission ended.
    opening: Boundary,
}

impl<'a> Sequence<'a> {
    /// One for each of the processes that have most work in the scope.
    pub fn all(trace: &'a Trace, scope: &Scope) -> Vec<Self> {
        let mut ops: IdVec<ProcessId, Vec<OpId>> = vec![Vec::new(); trace.processes.len()].into();
        for (id, op) in scope.ops(trace) {
            if trace.streams[op.stream].kind != StreamKind::Migrations {
                ops[trace.context_of(op.stream).process].push(id);
            }
        }
        let mut waits: IdVec<ProcessId, Vec<CallId>> = vec![Vec::new(); ops.len()].into();
        for (id, call) in trace.calls.entries() {
            if trace.apis[call.api].kind.is_wait() && !call.is_nested {
                waits[trace.threads[call.thread].process].push(id);
            }
        }
        let mut busy = Vec::from_iter(ops.entries().filter(|(_, ops)| !ops.is_empty()));
        busy.sort_by_key(|(_, ops)| std::cmp::Reverse(ops.len()));
        busy.into_iter()
            .take(MOST_PROCESSES)
            .map(|(process, ops)| Self::new(trace, process, ops, &waits[process]))
            .collect()
    }

    fn new(trace: &'a Trace, process: ProcessId, ops: &[OpId], waits: &[CallId]) -> Self {
        let mut order = Vec::from_iter(ops.iter().map(|&op| (trace.ops[op].call, op)));
        // Work that was queued before the recording began has no place among the calls.
        let with_call = order.iter().filter(|(call, _)| call.is_some()).count();
        if Ratio::HALF.is_exceeded(with_call, order.len()) {
            order.retain(|(call, _)| call.is_some());
            order.par_sort_unstable();
        }
        let (first, end) = (order[0].1, |op: &OpId| trace.ops[*op].end);
        let earlier = ops.iter().copied().take_while(|&op| op < first);
        let opening = match earlier.filter(|op| end(op) <= trace.ops[first].start).max_by_key(end) {
            Some(op) => Boundary { time: end(&op), op: Some(op) },
            None => Boundary { time: submitted(trace, first), op: None },
        };

        let mut keys = IndexSet::<_, FxBuildHasher>::default();
        let mut intern = |key| keys.insert_full(key).0 as u32;
        let of_work: IdVec<WorkId, u32> =
            trace.works.iter().map(|work| intern(key(trace, work))).collect();
        let symbol_of = |op: OpId| of_work[trace.ops[op].work];
        let mut waits = waits.iter().peekable();
        let mut has_waited = FxHashSet::default();
        let (mut items, mut latest) = (Vec::with_capacity(order.len()), first);
        for group in order.chunk_by(|a, b| a.0.is_some() && a.0 == b.0) {
            let (call, nodes) = (group[0].0, group.iter().map(|&(_, op)| op));
            let mut wait = HostWait::None;
            while let Some(&earlier) = waits.next_if(|&&earlier| Some(earlier) < call) {
                match trace.api(earlier).kind {
                    CallKind::DeviceSync => wait = HostWait::Device,
                    _ => _ = has_waited.insert(trace.calls[earlier].thread),
                }
            }
            let thread = call.map(|call| trace.calls[call].thread);
            if thread.is_some_and(|thread| has_waited.remove(&thread)) {
                wait = wait.max(HostWait::Stream);
            }
            let op = nodes.clone().max_by_key(end).unwrap_or(first);
            latest = std::cmp::max_by_key(op, latest, end);
            let duration = nodes.clone().map(|op| trace.ops[op].duration()).sum();
            let symbol = if call.is_some_and(|call| trace.api(call).kind == CallKind::GraphLaunch) {
                // A sum, because the branches of a graph run in any order.
                let hashes = nodes.map(|op| FxBuildHasher.hash_one((symbol_of(op), 1)));
                intern((OpKind::Graph, hashes.fold(0, u64::wrapping_add)))
            } else {
                symbol_of(op)
            };
            items.push(Submission { op, latest, duration, symbol, thread, wait });
        }
        Self { trace, process, items, kinds: keys.iter().map(|key| key.0).collect(), opening }
    }

    /// The thread that submits most, alone, unless it submits nearly everything anyway.
    pub fn busiest_thread(&self) -> Option<Self> {
        let mut counts = FxHashMap::<ThreadId, usize>::default();
        for thread in self.items.iter().filter_map(|item| item.thread) {
            *counts.entry(thread).or_default() += 1;
        }
        let (count, busiest) = counts.into_iter().map(|(thread, count)| (count, thread)).max()?;
        (!NEARLY_ALL.is_reached(count, self.items.len())).then(|| {
            let own = self.items.iter().filter(|item| item.thread == Some(busiest));
            Self { items: own.copied().collect(), kinds: self.kinds.clone(), ..*self }
        })
    }

    pub fn kind(&self, item: &Submission) -> OpKind {
        self.kinds[item.symbol as usize]
    }

    /// The position of the first submission at `time` or later.
    pub fn position_at(&self, time: Ns) -> usize {
        self.items.partition_point(|item| submitted(self.trace, item.op) < time)
    }

    /// When the GPU had finished the submissions before `position`.
    pub fn boundary(&self, position: usize) -> Boundary {
        let Some(last) = position.checked_sub(1) else { return self.opening };
        let op = self.items[last].latest;
        let time = self.trace.ops[op].end;
        if time < self.opening.time { self.opening } else { Boundary { time, op: Some(op) } }
    }

    pub fn time(&self, positions: Positions<usize>) -> Ns {
        self.boundary(positions.end).time - self.boundary(positions.start).time
    }

    /// The stacks of these submissions, as far as they have one.
    pub fn stacks(&self, positions: Positions<usize>) -> impl Iterator<Item = StackId> {
        let items = if self.trace.stacks.is_empty() { &[] } else { &self.items[positions] };
        items.iter().filter_map(|item| self.trace.calls[self.trace.ops[item.op].call?].stack)
    }

    /// How many of these submissions compute, and for how long.
    pub fn computing(&self, positions: Positions<usize>) -> (usize, Ns) {
        let items = self.items[positions].iter().filter(|item| self.kind(item).computes());
        items.fold((0, 0), |(count, time), item| (count + 1, time + item.duration))
    }
}

pub fn submitted(trace: &Trace, op: OpId) -> Ns {
    let op = &trace.ops[op];
    op.call.map_or(op.start, |call| trace.calls[call].start.min(op.start))
}

/// Work has the same symbol if it has the same key.
fn key(trace: &Trace, work: &Work) -> (OpKind, u64) {
    match *work {
        Work::Kernel(kernel) if KernelName::Product.is_in(&trace.texts[kernel.name]) => {
            (OpKind::Product, 0)
        }
        Work::Kernel(kernel) => (OpKind::Kernel, kernel.name.index() as u64),
        Work::Copy(copy) => match copy.direction {
            Direction::HostToDevice
                if copy.bytes.is_none_or(|bytes| bytes >= LEAST_INPUT_BYTES) =>
            {
                (OpKind::Upload, 0)
            }
            Direction::DeviceToHost => (OpKind::Download, 0),
            direction => (OpKind::Other, direction as u64),
        },
        Work::Memset { .. } => (OpKind::Other, u64::MAX),
        Work::Graph { id } => (OpKind::Graph, id.into()),
    }
}
