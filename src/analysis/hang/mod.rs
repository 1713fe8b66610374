//! Explains a stall from the calls that were logged, which is all that a hung process leaves.
//!
//! `backlog` finds the work that is not known to have finished, `stuck` the threads that wait,
//! `graph` who waits for whom, and `chain` where that ends. `crash` and `faults` explain the errors
//! that calls returned.

#[cfg(test)]
mod agreement;
mod backlog;
pub mod chain;
pub mod crash;
#[cfg(test)]
mod crash_tests;
mod faults;
pub mod graph;
pub mod memory;
pub mod run;
pub mod status;
pub mod stuck;
#[cfg(test)]
mod tests;
pub mod values;

pub use faults::{Fault, FaultKind, faults};
use graph::WaitGraph;
use run::StalledRun;
pub use stuck::Stuck;

use crate::analysis::cause::Cause;
use crate::trace::{CallKind, Trace};

/// Each chain takes a pass over the graph, and nobody reads more.
const MAX_CHAINS: usize = 8;

pub struct HangDiagnosis<'t> {
    pub run: StalledRun<'t>,
    pub graph: WaitGraph,
    pub threads: Vec<Stuck>,
    /// The gravest first.
    pub chains: Vec<chain::WaitPath>,
    /// The root first. Empty if only a running kernel explains the stall.
    pub causes: Vec<Cause>,
    /// For each node, whether it is stopped by the first chain's theory.
    pub is_stopped: Vec<bool>,
}

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HangKind {
    /// Submitted work waits for itself.
    Deadlock,
    /// A stream waits for the host: for a value, or for a callback to return.
    Blocked,
    /// A kernel has not ended. It may yet.
    Running,
    /// No unfinished work explains the wait.
    Unknown,
    /// No CUDA call is open.
    OutsideCuda,
}

impl HangKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deadlock => "deadlock",
            Self::Blocked => "blocked",
            Self::Running => "running",
            Self::Unknown => "unknown",
            Self::OutsideCuda => "outside-cuda",
        }
    }
}

/// Whether a stalled run's GPU may still be working, or about to call the host back.
pub fn has_unfinished_work(trace: &Trace) -> bool {
    let Some(stall) = trace.stall() else { return false };
    let run = StalledRun::new(trace, stall);
    // Events take no time, and have no record to show that they passed.
    let takes_time = |kind: CallKind| {
        kind.submits()
            || matches!(kind, CallKind::HostFunction | CallKind::WaitValue | CallKind::WaitExternal)
    };
    backlog::unfinished(&run).into_iter().any(|call| takes_time(run.kind(call)))
}

/// `None` unless the run ended, or still is, in a stall.
pub fn diagnose(trace: &Trace) -> Option<HangDiagnosis<'_>> {
    let run = StalledRun::new(trace, trace.stall()?);
    let (graph, threads) = WaitGraph::build(&run, &backlog::unfinished(&run), stuck::find(&run));
    let theories = chain::Theories::new(&run, &graph);
    let mut chains: Vec<_> =
        (0..threads.len().min(MAX_CHAINS)).map(|index| theories.follow(index, &threads)).collect();
    chains.sort_by_key(|chain| (chain.verdict, chain.causes.is_empty()));

    // A thread that waits for no reason in sight is more likely a victim than a second cause.
    let is_explained = chains.first().is_some_and(|chain| chain.verdict != HangKind::Unknown);
    let explained =
        chains.iter().filter(|chain| !is_explained || chain.verdict != HangKind::Unknown);
    let mut causes: Vec<Cause> = Vec::new();
    for &cause in explained.flat_map(|chain| &chain.causes) {
        if !causes.contains(&cause) {
            causes.push(cause);
        }
    }
    if chains.is_empty() {
        causes.push(Cause::Unexplained);
    }
    if causes.len() > 1 {
        causes.retain(|&cause| cause != Cause::ExplicitSync);
    }

    let is_stopped = theories.stuck_in(chains.first()).to_vec();
    Some(HangDiagnosis { run, graph, threads, chains, causes, is_stopped })
}
