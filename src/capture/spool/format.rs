//! The format of one process's spool file. The injected library and the importer both compile
//! this file, each with its own `records!` and `parts!`, to encode or to decode.
//!
//! A file is a header followed by chunks, all multiples of [`BLOCK`]. Numbers are little-endian.
//! Times are nanoseconds since the header's epoch, and zero means "never".

pub const EXTENSION: &str = "records";
/// Of the empty file that stands for a process which started CUDA and could write no records.
pub const UNTRACED_EXTENSION: &str = "untraced";
/// Of the folder that holds a flight recorder's chunks, each named by its number.
pub const RING_EXTENSION: &str = "ring";
pub const MAGIC: u64 = u64::from_le_bytes(*b"cuwhyspl");
pub const VERSION: u64 = 3;
/// The largest page size of any platform, so that every chunk can be mapped.
pub const BLOCK: usize = 64 << 10;

/// The 64-bit words of the header, which the process keeps up to date.
pub mod header {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    pub const PID: usize = 2;
    /// On the clock that CUPTI uses.
    pub const EPOCH: usize = 3;
    /// The same instant in Unix time.
    pub const WALL_EPOCH: usize = 4;
    /// The rank plus one, if a launcher gave the process one.
    pub const RANK: usize = 5;
    pub const HANGS_ONLY: usize = 6;
    /// When CUDA started and the tracer attached to it.
    pub const ATTACHED: usize = 7;
    /// When CUDA started and the tracer could not attach. A note says why.
    pub const REFUSED: usize = 8;
    /// When the exit handler ran.
    pub const EXITED: usize = 9;
    /// The last moment at which the process is known to have been alive.
    pub const HEARTBEAT: usize = 10;
    /// The last progress that no thread slot shows, such as the end of a GPU operation.
    pub const PROGRESS: usize = 11;
    /// When the flush in progress began.
    pub const FLUSHING: usize = 12;
    /// When the last flush that returned began.
    pub const FLUSHED: usize = 13;
    /// How many records CUPTI dropped.
    pub const DROPPED: usize = 14;
    /// When a record first found no room because the file could not grow.
    pub const FULL: usize = 15;
    /// How many records found no room.
    pub const UNWRITTEN: usize = 16;
    /// How many thread slots have ever been used.
    pub const SLOTS_USED: usize = 17;
    /// The process was forked and did not `exec`.
    pub const IS_FORKED: usize = 18;
    /// Set by a supervisor that is about to kill the process, to ask for a forced flush.
    pub const IS_DOOMED: usize = 19;
    /// When the last flush returned, which is forced and so withholds nothing.
    pub const LAST_FLUSH: usize = 20;
    /// The id of the clock that the epoch is on.
    pub const CLOCK: usize = 21;
    pub const IS_RECORDING: usize = 22;
    /// Six words for the sampler: the index of the interpreter's layout; the addresses of
    /// `_PyRuntime`, the types of code and of bytes, and `None`; and last, the interpreter.
    pub const PYTHON: usize = 23;
    /// The process has called NCCL or MPI.
    pub const HAS_EXCHANGED: usize = 29;
    /// Set from outside: until when a process that only watches for hangs records in full.
    pub const RECORD_UNTIL: usize = 30;
    /// Set by a supervisor that has all it wants.
    pub const IS_DISMISSED: usize = 31;
    /// How long the file is at least. Zero in the files of earlier tracers.
    pub const LENGTH: usize = 32;
    /// Recording pauses while the process has this many bytes on disk. A supervisor may lower it.
    pub const LIMIT: usize = 33;
    /// How many bytes it has taken, and how many of those its supervisor has removed.
    pub const WRITTEN: usize = 34;
    pub const RECLAIMED: usize = 35;
    /// Set by that supervisor before it removes anything: all that is later is still there.
    #[allow(dead_code, reason = "the tracer compiles this file too")]
    pub const KEPT_FROM: usize = 36;
    /// When recording last paused at the limit.
    pub const LIMITED: usize = 37;
    /// Each chunk of its log is a file in the folder beside this one.
    pub const HAS_RING: usize = 38;
    /// How many ranks the launcher that gave `RANK` has started, if that is known.
    pub const LAUNCHER_SIZE: usize = 39;
    /// The [`size_and_rank`](super::size_and_rank) of the process in `MPI_COMM_WORLD`.
    pub const MPI_RANK: usize = 40;
    /// The same in the first of its largest NCCL communicators.
    pub const NCCL_RANK: usize = 41;
    /// The value of `NCCL_RANK` in a process that is a member for each of several GPUs.
    #[allow(dead_code, reason = "to the importer it is a rank beyond the size")]
    pub const SEVERAL_RANKS: u64 = u64::MAX;
    /// One of MPI's launchers started it.
    pub const HAS_MPI_LAUNCHER: usize = 42;
    /// It has called an MPI whose handles the tracer cannot read.
    pub const HAS_UNKNOWN_MPI: usize = 43;
    /// When the last recorded GPU operation ended.
    pub const WORKED: usize = 44;
    pub const FIRST_SLOT: usize = 64;
}

/// A communicator's size and a rank in it, as one word.
#[allow(dead_code, reason = "the importer compiles this file too")]
pub fn size_and_rank(size: u32, rank: u32) -> u64 {
    u64::from(size) << 32 | u64::from(rank)
}

/// The words of a thread's slot in the header, from which a stall can be seen.
pub mod slot {
    /// When the call that the thread is in began.
    pub const OPEN: usize = 0;
    /// When its last call other than a query returned.
    pub const RETURNED: usize = 1;
    /// When the first of the failed queries since then returned.
    pub const FIRST_POLL: usize = 2;
    /// When the last of them returned.
    pub const LAST_POLL: usize = 3;
    /// Zero once the thread has ended. The words before this one are times.
    pub const TID: usize = 4;
    /// Its `pthread_t`, by which Python knows it.
    pub const HANDLE: usize = 5;
    /// When the MPI call that the thread is in began.
    pub const IN_MPI: usize = 6;
    /// A cache line.
    pub const WORDS: usize = 8;
}

/// A chunk starts with its size and its kind, as two 32-bit numbers. Records follow.
pub mod chunk {
    pub const HEADER: usize = 8;
    /// Written once. Only earlier tracers wrote it.
    #[allow(dead_code, reason = "the tracer compiles this file too")]
    pub const UNDATED_LOG: u32 = 1;
    /// Reused, so it holds only a thread's latest records.
    pub const RING: u32 = 2;
    /// Texts, modules, stacks and the like, which other records refer to.
    pub const DEFINITIONS: u32 = 3;
    /// Written once. Its last bytes are the time from which none of its records changed, or zero.
    pub const LOG: u32 = 4;
    pub const TRAILER: usize = 8;
}

/// A record starts with 32 bits, `length << 8 | tag`, that are written last: zero ends the chunk.
/// Its fields are LEB128 numbers; lists and texts have their length first, options a 0 or a 1.
/// Options that were appended to a record are absent from the files of earlier tracers.
pub const RECORD_HEADER: usize = 4;
pub const RECORD_ALIGNMENT: usize = 8;

/// The first field of records that are written when something begins and completed in place when
/// it ends. Its parts have fixed widths, at these offsets from the start of the record.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub status: u32,
    pub end: u64,
    /// The address that an allocation returned; for repeated queries, when the last one began;
    /// for a launch that failed, its stack; the event that was opened; the context that was ended.
    pub result: u64,
    /// `context << 32 | stream`, in CUPTI's numbers.
    pub stream: u64,
    /// How many identical queries after the first this record stands for; the pitch that an
    /// allocation of rows was given.
    pub repeats: u32,
}

impl Outcome {
    pub const STATUS: usize = 4;
    pub const END: usize = 8;
    pub const RESULT: usize = 16;
    pub const STREAM: usize = 24;
    pub const REPEATS: usize = 32;
    pub const LIMIT: usize = 36;
}

/// What a call in a loop begins with. Its parts have fixed widths, which are quicker to write.
#[derive(Clone, Copy, Default)]
pub struct Opening {
    pub start: u64,
    pub function: u32,
    pub correlation: u32,
    pub context: u32,
    pub stack: u32,
}

// Ids of texts, stacks and contexts are never zero, so zero means "none". Kinds are CUPTI's.
records! {
    1 Text<'a> { id: u32, bytes: &'a [u8] }
    2 Process<'a> { name: &'a [u8], tracer_version: &'a [u8], kernel_release: &'a [u8] }
    3 Variable<'a> { name: &'a [u8], value: &'a [u8] }
    /// Something the user should know, in a full sentence.
    4 Note<'a> { text: &'a [u8] }
    5 Driver<'a> { release: &'a [u8], cuda_version: u32 }
    6 Device<'a> {
        id: u32, name: &'a [u8], uuid: &'a [u8], memory_bytes: Option<u64>,
        major: Option<u32>, minor: Option<u32>, sm_count: Option<u32>,
        threads_per_sm: Option<u32>, blocks_per_sm: Option<u32>, registers_per_sm: Option<u32>,
        shared_memory_per_sm: Option<u32>, copy_engines: Option<u32>, is_integrated: Option<u32>
    }
    7 Context { id: u32, device: u32 }
    8 Stream { context: u32, id: u32, flag: u32 }
    /// Replaces any earlier module at the same addresses.
    9 Module<'a> {
        start: u64, end: u64, bias: u64, path: &'a [u8], build_id: &'a [u8], size: u64,
        modified: u64
    }
    /// `python` holds a file, a function and a line for each frame, and `columns` where the
    /// frame's expression starts and ends in that line, or two zeroes.
    10 Stack { id: u32, returns: Vec<u64>, python: Vec<u64>, columns: Option<Vec<u64>> }
    /// Recording began or paused.
    11 Window { time: u64, is_open: bool, is_by_program: bool }
    /// Owns the records that follow it in its chunk.
    12 Thread<'a> { tid: u32, name: &'a [u8] }
    13 Call {
        outcome: Outcome, start: u64, function: u32, depth: u32, correlation: u32, context: u32,
        stack: u32, kernel: u32, arguments: Option<Arguments>
    }
    14 Range<'a> { outcome: Outcome, start: u64, name: &'a [u8] }
    /// The driver announced a module load.
    15 Loaded { time: u64 }
    16 Overhead { start: u64, end: u64, kind: u32, tid: u32, correlation: u32 }
    17 Kernel {
        execution: Execution, name: u32, grid: [u32; 3], block: [u32; 3], registers: u32,
        static_shared: u32, dynamic_shared: u32, local: u32, configured_shared: u32,
        local_pool: u64
    }
    18 Transfer { execution: Execution, kind: u32, from: u32, to: u32, bytes: u64 }
    19 Memset { execution: Execution, memory: u32, bytes: u64 }
    20 Migration { start: u64, end: u64, kind: u32, device: u32, bytes: u64 }
    21 Cupti<'a> { path: &'a [u8] }
    /// A green context: a share of a GPU's SMs, inside that GPU's primary context.
    22 Green { id: u32, device: u32, primary: u32 }
    /// A call of NCCL or MPI. For NCCL, `member` and `size` follow from the `Communicator` records.
    23 Exchange<'a> {
        outcome: Outcome, start: u64, function: &'a [u8], stack: u32, communicator: Option<u64>,
        sequence: Option<u64>, member: Option<u32>, size: Option<u32>, peer: Option<u32>,
        bytes: Option<u64>, datatype: &'a [u8]
    }
    /// These two are a `Call` with no other around it, in the form that costs least to write.
    24 QuickLaunch { outcome: Outcome, opening: Opening, kernel: u32 }
    25 QuickCall { outcome: Outcome, opening: Opening, arguments: Option<Arguments> }
    /// A call of NCCL that makes or ends a communicator, with the fields of its payload. Without
    /// a function, a communicator's first use.
    26 Communicator<'a> {
        function: &'a [u8], id: Option<u64>, parent: Option<u64>, size: Option<u32>,
        member: Option<u32>, key: Option<u32>, excluded: Option<u32>
    }
}

parts! {
    Arguments {
        event: Option<u64>, address: Option<u64>, source: Option<u64>, bytes: Option<u64>,
        value: Option<u64>, flags: Option<u32>, host_memory: Option<u32>, direction: Option<u32>,
        content: Option<u64>, to_context: Option<u32>, from_context: Option<u32>
    }
    Execution {
        start: u64, end: u64, device: u32, context: u32, stream: u32, correlation: u32,
        graph_node: u64, channel: Option<u32>
    }
}
