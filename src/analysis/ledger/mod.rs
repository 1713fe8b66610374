//! One rank's part in its job: each time that it went to meet others, and what it did on the way.
//! A summary carries it, so that ranks are analysed where they ran. `stored` declares its form.

mod burdens;
mod fate;
mod sources;
mod stored;
mod version_1;
mod visits;

use anyhow::{Result, ensure};

use crate::trace::{Awaiting, Interval, Ns, Pattern};

/// About a year.
const LATEST: Ns = 1 << 55;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// In the order of the host's calls.
    pub visits: Vec<Visit>,
    pub requests: Vec<Request>,
    pub burdens: Vec<Burden>,
    /// The mean, where something repeats.
    pub step_ns: Option<Ns>,
    /// The share of the steady state in which the host did not wait for the GPU or for MPI.
    pub host_share: f32,
    /// The time in MPI's calls, in the span.
    pub mpi_ns: Ns,
    /// Time 0 on the host's wall clock.
    pub zero_ns: Option<Ns>,
    pub fate: Fate,
    pub groups: Vec<Group>,
}

/// One of NCCL's communicators that the rank is in. The fields are those of a `Membership`.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub communicator: u64,
    pub size: Option<u32>,
    pub member: Option<u32>,
    pub parent: Option<u64>,
    pub key: Option<i32>,
}

/// A collective kernel, or a blocking call of MPI.
#[derive(Clone, Debug, Default)]
pub struct Visit {
    /// Each has its place in `requests`, and its number in its communicator.
    pub calls: Vec<(u32, Option<u64>)>,
    pub start: Ns,
    pub duration: Ns,
    pub state: State,
    /// The latest earlier visit that its input depends on, and the time from that one's end until
    /// the input was ready.
    pub feeder: Option<u32>,
    pub own_ns: Ns,
    /// The visit before it in its stream, and how much later that ended than the input was ready.
    pub follows: Option<(u32, Ns)>,
    /// The part of `own_ns` that was spent waiting for other ranks in other ways.
    pub idle_ns: Ns,
    /// The part in which the GPU worked, and a hash of that work.
    pub work_ns: Ns,
    pub work: u32,
    /// The largest parts, by their places in the ledger's `burdens`.
    pub burdens: Vec<(u32, Ns)>,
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

/// What a call asks for. The fields are those of an `Exchange`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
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

/// Something that takes time on the way to a visit.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Burden {
    /// Absent for the GPU's work.
    pub cause: Option<String>,
    /// The host's reason, or the name of that work.
    pub detail: Option<String>,
    pub site: Option<String>,
}

/// Where the rank was last seen.
#[derive(Clone, Debug, Default)]
pub struct Fate {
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

impl Visit {
    pub fn end(&self) -> Ns {
        self.start + self.duration
    }

    pub fn interval(&self) -> Interval {
        Interval::new(self.start, self.end())
    }

    pub fn is_timed(&self) -> bool {
        matches!(self.state, State::Steady | State::Outside)
    }

    /// How long its input was ready while the visit before it still ran.
    pub fn queued_ns(&self) -> Ns {
        self.follows.map_or(0, |(_, later)| later.max(0))
    }

    pub fn earlier(&self) -> impl Iterator<Item = u32> + use<> {
        self.feeder.into_iter().chain(self.follows.map(|(visit, _)| visit))
    }

    fn times(&self) -> impl Iterator<Item = Ns> {
        let own =
            [self.start, self.duration, self.own_ns, self.idle_ns, self.work_ns, self.exposed_ns];
        own.into_iter().chain(self.burdens.iter().chain(&self.follows).map(|&(_, ns)| ns))
    }
}

impl Ledger {
    pub fn encode(self) -> String {
        stored::encode(self)
    }

    pub fn decode(text: &str) -> Result<Self> {
        let ledger = stored::decode(text)?;
        ensure!(ledger.is_sound(), "its ledger holds impossible values");
        Ok(ledger)
    }

    fn is_sound(&self) -> bool {
        let is_time = |ns: Ns| (-LATEST..LATEST).contains(&ns);
        let is_sound = |(at, visit): (usize, &Visit)| {
            visit.times().all(is_time)
                && visit.duration >= 0
                && !visit.calls.is_empty()
                && visit.earlier().all(|earlier| (earlier as usize) < at)
                && visit.calls.iter().all(|&(it, _)| (it as usize) < self.requests.len())
                && visit.burdens.iter().all(|&(it, _)| (it as usize) < self.burdens.len())
        };
        self.visits.iter().enumerate().all(is_sound)
            && [self.mpi_ns, self.fate.last_seen].into_iter().chain(self.step_ns).all(is_time)
            && self.zero_ns.is_none_or(|zero| (0..1 << 62).contains(&zero))
    }
}
