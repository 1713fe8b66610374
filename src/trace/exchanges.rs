//! The calls through which ranks wait for each other: NCCL's, and MPI's blocking ones.

use super::{CallId, Interval, Ns, OpId, ProcessId, StackId, ThreadId};

#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    /// Of the host's call. For an open one, `end` is the last moment at which it was seen open.
    pub start: Ns,
    pub end: Ns,
    pub thread: ThreadId,
    /// `ncclAllReduce`, `MPI_Bcast`.
    pub function: String,
    /// The same number in every member.
    pub communicator: Option<u64>,
    /// How many came before it since the communicator was made: collectives, or else sends to or
    /// receives from this peer.
    pub sequence: Option<u64>,
    /// This process's rank in the communicator, and how many there are, where it was told.
    pub member: Option<u32>,
    pub size: Option<u32>,
    /// The other end or the root, in the communicator. Without one, in the job.
    pub peer: Option<u32>,
    /// One rank's share, where each has a share.
    pub bytes: Option<u64>,
    pub datatype: Option<String>,
    pub stack: Option<StackId>,
    pub is_open: bool,
    /// Only a kernel's or a range's name says what it is.
    pub is_inferred: bool,
    /// The launch that carries it, with the others of its group, and that kernel's record.
    pub call: Option<CallId>,
    pub op: Option<OpId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pattern {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Barrier,
    Broadcast,
    Scatter,
    Reduce,
    Gather,
    Scan,
    Send,
    Recv,
    /// Sends and receives whose peers are not known.
    SendRecv,
    /// For requests or a message, of no known collective.
    Wait,
    Unknown,
}

impl Pattern {
    /// No member can finish before all have come.
    pub fn joins_all(self) -> bool {
        use Pattern::*;
        matches!(
            self,
            AllReduce | AllGather | ReduceScatter | AllToAll | Barrier | SendRecv | Unknown
        )
    }

    pub fn is_pairwise(self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }
}

impl Exchange {
    pub fn new(Interval { start, end }: Interval, thread: ThreadId, function: String) -> Self {
        let (communicator, sequence, member, size, peer, bytes, datatype) = Default::default();
        Self {
            start,
            end,
            thread,
            function,
            communicator,
            sequence,
            member,
            size,
            peer,
            bytes,
            datatype,
            stack: None,
            is_open: false,
            is_inferred: false,
            call: None,
            op: None,
        }
    }

    /// The thread itself waits in it, and no kernel.
    pub fn is_on_host(&self) -> bool {
        self.function.starts_with("MPI_")
    }

    pub fn interval(&self) -> Interval {
        Interval::new(self.start, self.end)
    }
}

/// A process's place in one of NCCL's communicators.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Membership {
    pub process: ProcessId,
    pub communicator: u64,
    pub size: Option<u32>,
    pub member: Option<u32>,
    /// What it was split or shrunk from.
    pub parent: Option<u64>,
    /// A child's members are in the order of this, and then of their ranks in the parent.
    pub key: Option<i32>,
}
