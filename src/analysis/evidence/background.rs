//! What is known of the whole trace before any graph is built. Every piece's rules consult it.

use std::any::Any;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::closing::closing_waits;
use super::gpu_use::GpuUse;
use super::habits::Habits;
use super::host::Host;
use super::obstacles::Obstacles;
use super::sites::Sites;
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::graph::SharedFacts;
use crate::analysis::headroom::{self, Opportunity};
use crate::analysis::rounds::Rounds;
use crate::analysis::rulebook::PinnedRates;
use crate::trace::*;

/// The steady state is cut into so many parts, to tell what recurs from what happens once.
pub const SLICES: usize = 16;

/// Its ids of operations and calls are the whole trace's.
pub struct Background<'t> {
    pub trace: &'t Trace,
    pub scope: &'t Scope,
    pub shared: SharedFacts<'t>,
    pub rounds: Rounds,
    pub sites: Sites<'t>,
    pub host: Host<'t>,
    pub gpu_use: GpuUse<'t>,
    /// The span, less the time in which the GPU may have been busy without a record.
    pub observed: IntervalSet,
    /// When host functions ran as nodes of graphs.
    pub host_nodes: IntervalSet,
    /// After this the GPU waits for nothing that the host does.
    pub last_submission: Ns,
    /// The waits that close the span.
    pub closing: IdVec<CallId, bool>,
    pub collectives: IdVec<WorkId, bool>,
    /// The times that cut the steady state into parts with equally many operations.
    slices: Vec<Ns>,
    /// By whether they are the profiler's or else loads, and by thread.
    overheads: FxHashMap<(bool, Option<ThreadId>), IntervalSet>,
    habits: OnceLock<Habits>,
    kernel_time: OnceLock<Ns>,
    obstacles: OnceLock<Option<Obstacles>>,
    opportunities: OnceLock<Vec<Opportunity>>,
    pub memos: Memos,
}

/// What the causes' rules have worked out. Each rule may keep one value.
#[derive(Default)]
pub struct Memos(PerCause<OnceLock<Box<dyn Any + Send + Sync>>>);

impl Memos {
    pub fn get<T: Any + Send + Sync>(&self, cause: Cause, work_out: impl FnOnce() -> T) -> &T {
        let kept = self.0[cause as usize].get_or_init(|| Box::new(work_out()));
        kept.downcast_ref().expect("a rule keeps one type of value")
    }
}

impl<'t> Background<'t> {
    pub fn new(
        trace: &'t Trace,
        scope: &'t Scope,
        rounds: Rounds,
        given_rates: Option<PinnedRates>,
    ) -> Self {
        let served = rounds.requests.as_ref().map_or(&[][..], |requests| &requests.all);
        let (shared, (closing, last_submission)) = rayon::join(
            || SharedFacts::new(trace, scope, given_rates, served),
            || rayon::join(|| closing_waits(trace, scope), || last_submission(trace, scope)),
        );
        let mut sites = Sites::new(&shared);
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
        let exchanges =
            |work: &Work| matches!(work, Work::Kernel(kernel) if trace.is_collective(kernel.name));
        Self {
            trace,
            scope,
            shared,
            slices: slices(trace, rounds.steady),
            rounds,
            sites,
            host,
            observed: scope.observed(trace),
            gpu_use: GpuUse::new(trace),
            host_nodes,
            last_submission,
            closing,
            collectives: trace.works.iter().map(exchanges).collect(),
            overheads,
            habits: OnceLock::new(),
            kernel_time: OnceLock::new(),
            obstacles: OnceLock::new(),
            opportunities: OnceLock::new(),
            memos: Memos::default(),
        }
    }

    /// Which small part of the steady state a time lies in. Unlike a step, that is the same
    /// whichever loop of a nest is taken.
    pub fn slice_at(&self, time: Ns) -> usize {
        self.slices.partition_point(|&start| start <= time)
    }

    pub fn is_collective(&self, op: OpId) -> bool {
        self.collectives[self.trace.ops[op].work]
    }

    pub fn obstacles(&self) -> Option<Obstacles> {
        let find =
            || Obstacles::find(self.trace, self.rounds.steps.as_ref()?, &self.sites, &self.host);
        *self.obstacles.get_or_init(find)
    }

    /// What would shorten the steady state's operations, the largest saving first.
    pub fn opportunities(&self) -> &[Opportunity] {
        self.opportunities
            .get_or_init(|| headroom::find(self.trace, &self.scope.within(self.rounds.steady)))
    }

    /// For how much of the steady state the busiest GPU runs kernels.
    pub fn kernel_time(&self) -> Ns {
        *self.kernel_time.get_or_init(|| {
            let (trace, steady) = (self.trace, self.scope.within(self.rounds.steady));
            let mut by_device = vec![IntervalSet::default(); trace.devices.len()];
            for (id, op) in steady.ops(trace) {
                if matches!(trace.works[op.work], Work::Kernel(_) | Work::Graph { .. }) {
                    by_device[trace.device_of(id).index()].push(op.interval());
                }
            }
            by_device.iter().map(|busy| busy.intersect(&steady.span).length()).max().unwrap_or(0)
        })
    }

    pub fn habits(&self) -> &Habits {
        self.habits.get_or_init(|| Habits::new(self.trace, &self.rounds, &self.host))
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

fn last_submission(trace: &Trace, scope: &Scope) -> Ns {
    let submitted = |op: &Op| op.call.map_or(op.start, |call| trace.calls[call].end);
    scope.ops(trace).map(|(_, op)| submitted(op)).max().unwrap_or(Ns::MAX)
}

fn slices(trace: &Trace, steady: Interval) -> Vec<Ns> {
    let [first, end] =
        [steady.start, steady.end].map(|time| trace.ops.partition_point(|op| op.start < time));
    let ops = &(*trace.ops)[first..end];
    (1..SLICES).filter_map(|slice| Some(ops.get(slice * ops.len() / SLICES)?.start)).collect()
}
