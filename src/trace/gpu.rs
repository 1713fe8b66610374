//! What ran on a GPU, and where.

use super::{
    CallId, ContextId, DeviceId, Interval, MICROSECOND, Ns, ProcessId, StreamId, TextId, WorkId,
};

/// One physical GPU, shared by every process that used it. What the source lacks is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    /// The number shown to the user.
    pub number: u32,
    pub name: Option<String>,
    pub compute_capability: Option<(u32, u32)>,
    pub sm_count: Option<u32>,
    pub threads_per_sm: Option<u32>,
    pub blocks_per_sm: Option<u32>,
    pub registers_per_sm: Option<u32>,
    pub shared_memory_per_sm: Option<u32>,
    pub copy_engines: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub is_discrete: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Context {
    pub process: ProcessId,
    pub device: DeviceId,
    pub number: u32,
    /// For a green context, the number of the primary context whose SMs it has a share of.
    pub primary: Option<u32>,
}

/// A context with its green ones. They share their memory, and their kernels run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextFamily {
    process: ProcessId,
    pub device: DeviceId,
    number: u32,
}

impl Context {
    pub fn family(&self) -> ContextFamily {
        let number = self.primary.unwrap_or(self.number);
        ContextFamily { process: self.process, device: self.device, number }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    pub context: ContextId,
    /// The profiler's number for it, unique within a process and context.
    pub number: u32,
    pub kind: StreamKind,
    /// The source does not state the kind: it is a guess from the stream's number.
    pub kind_is_inferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StreamKind {
    Legacy,
    /// Ordered against the legacy stream, as per-thread default streams are too.
    Blocking,
    NonBlocking,
    Unknown,
    /// No real stream: it holds a device's unified-memory migrations, which have no order.
    Migrations,
}

/// One execution of a piece of work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Op {
    pub start: Ns,
    pub end: Ns,
    pub stream: StreamId,
    pub work: WorkId,
    /// The outermost call that submitted it; all nodes of a graph share one.
    pub call: Option<CallId>,
    pub correlation: u32,
    /// Tells the nodes of one graph launch apart; zero outside graphs or where unknown.
    pub graph_node: u32,
    /// The hardware queue that carried it.
    pub channel: Option<u16>,
}

impl Op {
    pub fn interval(&self) -> Interval {
        Interval::new(self.start, self.end)
    }

    pub fn duration(&self) -> Ns {
        self.end - self.start
    }
}

/// What an operation did. Interned, since programs repeat themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Work {
    Kernel(Kernel),
    Copy(Transfer),
    Memset {
        bytes: u64,
        memory: Memory,
    },
    /// A whole graph launch, recorded without its nodes.
    Graph {
        id: u32,
    },
}

/// A kernel and its launch shape; zeroes where the source lacks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    /// Demangled and in full.
    pub name: TextId,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers_per_thread: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub local_bytes_per_thread: u32,
    /// The local memory that the context had reserved for all threads; it grows with the stack.
    pub local_pool_bytes: u64,
    /// The shared memory that each SM was configured with for this launch.
    pub configured_shared_bytes: u32,
}

impl Kernel {
    /// `None` where the source lacks the launch shape.
    pub fn blocks(&self) -> Option<u64> {
        volume(self.grid)
    }

    /// In each block.
    pub fn threads(&self) -> Option<u64> {
        volume(self.block)
    }
}

fn volume(sides: [u32; 3]) -> Option<u64> {
    Some(sides.into_iter().map(u64::from).fold(1, u64::saturating_mul)).filter(|&all| all > 0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Transfer {
    pub direction: Direction,
    /// `None` where the source does not say.
    pub bytes: Option<u64>,
    pub from: Memory,
    pub to: Memory,
    pub is_migration: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    Peer,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Memory {
    Pageable,
    Pinned,
    Device,
    Array,
    Managed,
    Unknown,
}

impl Work {
    pub fn kernel_name(&self) -> Option<TextId> {
        match self {
            Self::Kernel(kernel) => Some(kernel.name),
            _ => None,
        }
    }

    /// The same for all launch shapes of a kernel, and for all sizes of a copy or a memset.
    pub fn without_size(&self) -> Self {
        match *self {
            Self::Kernel(kernel) => Self::Kernel(Kernel::named(kernel.name)),
            Self::Copy(copy) => Self::Copy(Transfer { bytes: None, ..copy }),
            Self::Memset { .. } => Self::Memset { bytes: 0, memory: Memory::Unknown },
            graph @ Self::Graph { .. } => graph,
        }
    }

    /// Bytes per second. `None` where no hardware is so fast, as when a clock was too coarse for
    /// the operation, or the profiler made up its end.
    pub fn rate(&self, bytes: u64, duration: Ns) -> Option<f64> {
        use Direction::*;
        // Just above NVLink-C2C, and above the memory of a B300.
        let most = match self {
            Self::Copy(Transfer {
                direction: HostToDevice | DeviceToHost | HostToHost, ..
            }) => 1e12,
            // Older clocks tick once in a microsecond, and no operation gets up to speed in one.
            _ if duration <= MICROSECOND => 1e12,
            _ => 9e12,
        };
        Some(bytes as f64 * 1e9 / duration as f64).filter(|rate| (0.0..=most).contains(rate))
    }

    pub fn is_pageable(&self) -> bool {
        matches!(self, Self::Copy(copy) if copy.from == Memory::Pageable || copy.to == Memory::Pageable)
    }
}
