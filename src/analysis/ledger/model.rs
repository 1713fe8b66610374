//! The ledger in memory.

use anyhow::{Result, ensure};

use super::messages::{Cost, Group, NumberedCall, Timed};
use crate::trace::{Awaiting, Interval, Ns, Pattern};

/// About a year. Sums of longer times could overflow when ranks are merged.
const LONGEST: Ns = 1 << 55;
/// Times on the wall clock, up to the year 2116.
pub const WALL_CLOCK: std::ops::Range<Ns> = 0..1 << 62;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// In the order of the host's calls.
    pub entries: Vec<Entry>,
    pub signatures: Vec<Signature>,
    pub costs: Vec<Cost>,
    /// The mean, where something repeats.
    pub step_ns: Option<Ns>,
    /// The share of the steady state in which the host did not wait for the GPU or for MPI.
    pub host_share: f32,
    /// The time in MPI's calls, in the span.
    pub mpi_ns: Ns,
    /// Time 0 on the host's wall clock.
    pub zero_ns: Option<Ns>,
    pub final_state: FinalState,
    pub groups: Vec<Group>,
}

/// A collective kernel, or a blocking call of MPI.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Several where NCCL runs a group of calls in one kernel.
    pub calls: Vec<NumberedCall>,
    pub start: Ns,
    pub duration: Ns,
    pub state: State,
    /// The latest earlier entry that its input depends on.
    pub depends_on: Option<u32>,
    /// Its own time: from the end of that entry until the input was ready. A rank that is late
    /// only because it waited in an earlier collective has no more own time than its peers.
    pub own_ns: Ns,
    /// The entry before it in its stream, and how much later that ended than the input was ready.
    pub follows: Option<Timed>,
    /// The part of `own_ns` spent waiting for other ranks, in collectives or messages.
    pub idle_ns: Ns,
    /// The part of `own_ns` in which the GPU worked.
    pub work_ns: Ns,
    /// A hash of that work, equal on ranks that run the same kernels with the same grids.
    pub work: u32,
    /// The largest parts of `own_ns`, as indices into the ledger's `costs`.
    pub costs: Vec<Timed>,
    /// How long nothing else ran on its GPU.
    pub exposed_ns: Ns,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Steady,
    /// In start-up, in the ending, or outside the chosen range.
    Outside,
    /// It is not known to have ended.
    Open,
    /// It went into a graph, or its times were not recorded.
    Untimed,
}

/// A function with its arguments and its line. The fields are those of an `Exchange`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub function: String,
    pub pattern: Pattern,
    pub communicator: Option<u64>,
    pub member: Option<u32>,
    pub size: Option<u32>,
    pub peer: Option<u32>,
    pub bytes: Option<u64>,
    pub datatype: Option<String>,
    pub site: Option<String>,
    pub is_inferred: bool,
}

/// How the rank ended, and where it was last seen.
#[derive(Clone, Debug, Default)]
pub struct FinalState {
    pub end: End,
    /// The call that it was in, or else what its thread waited for.
    pub call: Option<String>,
    pub waits_for: Awaiting,
    pub site: Option<String>,
    /// That line is only where it last called CUDA.
    pub is_earlier: bool,
    pub last_seen: Ns,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// The recording ends before the process does.
    #[default]
    Unseen,
    /// It was alive as the job stalled.
    Stalled,
    Exited,
    /// By a signal, or without cleaning up.
    Died,
    /// Of a CUDA error.
    Crashed,
}

impl Entry {
    pub fn end(&self) -> Ns {
        self.start + self.duration
    }

    pub fn interval(&self) -> Interval {
        Interval::new(self.start, self.end())
    }

    pub fn is_timed(&self) -> bool {
        matches!(self.state, State::Steady | State::Outside)
    }

    pub fn is_steady(&self) -> bool {
        self.state == State::Steady
    }

    /// Its own time, less the waiting in it.
    pub fn active_ns(&self) -> Ns {
        self.own_ns - self.idle_ns
    }

    /// How long its input was ready while the entry before it still ran.
    pub fn queued_ns(&self) -> Ns {
        self.follows.map_or(0, |before| before.ns.max(0))
    }

    /// The entries that must end before it can start.
    pub fn predecessors(&self) -> impl Iterator<Item = u32> + use<> {
        self.depends_on.into_iter().chain(self.follows.map(|before| before.index))
    }

    fn times(&self) -> impl Iterator<Item = Ns> {
        let own =
            [self.start, self.duration, self.own_ns, self.idle_ns, self.work_ns, self.exposed_ns];
        own.into_iter().chain(self.costs.iter().chain(&self.follows).map(|timed| timed.ns))
    }
}

impl Ledger {
    pub fn signatures_of(&self, entry: &Entry) -> impl Iterator<Item = &Signature> {
        entry.calls.iter().map(|call| &self.signatures[call.signature as usize])
    }

    /// Whether it sends or receives in its steady state, as a stage of a pipeline does.
    pub fn is_pipeline_stage(&self) -> bool {
        let steady = self.entries.iter().filter(|entry| entry.is_steady());
        steady.flat_map(|entry| self.signatures_of(entry)).any(|call| call.pattern.is_pairwise())
    }

    /// Refuses a ledger whose indices or times would break a merge.
    pub fn validated(self) -> Result<Self> {
        let is_time = |ns: Ns| (-LONGEST..LONGEST).contains(&ns);
        let is_sound = |(at, entry): (usize, &Entry)| {
            entry.times().all(is_time)
                && entry.duration >= 0
                && !entry.calls.is_empty()
                && entry.predecessors().all(|earlier| (earlier as usize) < at)
                && entry.calls.iter().all(|call| (call.signature as usize) < self.signatures.len())
                && entry.costs.iter().all(|cost| (cost.index as usize) < self.costs.len())
        };
        let mut times = [self.mpi_ns, self.final_state.last_seen].into_iter().chain(self.step_ns);
        ensure!(
            self.entries.iter().enumerate().all(is_sound)
                && times.all(is_time)
                && self.zero_ns.is_none_or(|zero| WALL_CLOCK.contains(&zero)),
            "its ledger holds impossible values"
        );
        Ok(self)
    }
}
