//! What happened on the host: processes, threads, API calls and annotations.

use super::{
    ApiId, ArgumentsId, CallId, ContextId, Direction, EventId, Interval, Memory, Ns, ProcessId,
    StackId, StreamId, TextId, ThreadId,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
    /// As its launcher, MPI or NCCL numbered it.
    pub rank: Option<u32>,
    /// The variables that steer CUDA, and no others; `None` if the source does not record them.
    pub environment: Option<Vec<(String, String)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u64,
    pub name: Option<String>,
}

/// One call of the runtime or the driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub start: Ns,
    /// For an open call, the last moment at which it was known to be open.
    pub end: Ns,
    pub thread: ThreadId,
    pub api: ApiId,
    pub correlation: u32,
    /// The stream that it names, from its arguments, its synchronization row or its operation.
    pub stream: Option<StreamId>,
    /// The event that it records, waits for or queries.
    pub event: Option<EventId>,
    pub arguments: Option<ArgumentsId>,
    pub stack: Option<StackId>,
    /// It never returned.
    pub is_open: bool,
    /// It lies inside another call of its thread, as a driver call inside a runtime call.
    pub is_nested: bool,
    /// It went into a graph under stream capture, so it submitted nothing.
    pub is_captured: bool,
}

impl Call {
    pub fn interval(&self) -> Interval {
        Interval::new(self.start, self.end)
    }

    pub fn duration(&self) -> Ns {
        self.end - self.start
    }
}

/// The rarer arguments and the result of a call, interned. Other sources than cuwhy's own
/// recordings have only the status and a device sync's context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arguments {
    /// The CUDA status that it returned, if not success. "Not ready" from a query is kept too.
    pub status: Option<i32>,
    /// The context that it names, or else the one that was current on the thread.
    pub context: Option<ContextId>,
    /// What a launch launches, so that a kernel which never finished has a name.
    pub kernel: Option<TextId>,
    /// What it waits on, writes to, allocates or frees; a copy's destination.
    pub address: Option<u64>,
    /// A copy's source.
    pub source: Option<u64>,
    pub bytes: Option<u64>,
    /// The value waited for or written; the setting that a configuration call makes; zero for
    /// the release that ended a primary context.
    pub value: Option<u64>,
    pub flags: Option<u32>,
    /// The kind of host memory that a copy touches.
    pub host_memory: Option<Memory>,
    pub direction: Option<Direction>,
    /// A hash of all the bytes that an upload read, where the tracer had time to take it.
    pub content: Option<u64>,
    /// The two ends of a peer copy.
    pub to_context: Option<ContextId>,
    pub from_context: Option<ContextId>,
}

/// A CUDA event. A wait pairs with the latest earlier record of the same `EventId`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Event {
    pub process: ProcessId,
    pub number: u64,
    /// The source says which record each wait meant; otherwise the pairing is inferred from order.
    pub pairing_is_recorded: bool,
}

/// A named stretch of one host thread's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub start: Ns,
    pub end: Ns,
    pub thread: ThreadId,
    pub name: TextId,
    pub kind: RangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeKind {
    /// An NVTX range or mark, or Kineto's `user_annotation`.
    Annotation,
    /// A framework's operator, such as `aten::item`.
    Operator,
}

/// Time that the driver or the profiler reported as its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overhead {
    pub start: Ns,
    pub end: Ns,
    pub kind: OverheadKind,
    pub thread: Option<ThreadId>,
    /// The outermost call that it happened in, by correlation or else by thread and time.
    pub call: Option<CallId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverheadKind {
    ModuleLoad,
    FunctionLoad,
    Compilation,
    CommandBufferFull,
    /// A host function that ran as a node of a graph.
    HostNode,
    /// Buffer requests, flushes and instrumentation.
    Profiler,
    Other,
}

impl OverheadKind {
    /// From the name that nsys or Kineto gives the record. Whatever is not the driver's is theirs.
    pub fn from_cupti_name(name: &str) -> Self {
        let has = |word| name.contains(word) && !name.starts_with("dlopen");
        match name {
            "Unknown" | "Unrecognized" => Self::Other,
            _ if has("Module Loading") => Self::ModuleLoad,
            _ if has("Function Loading") => Self::FunctionLoad,
            _ if has("Compiler") || has("JIT") => Self::Compilation,
            _ if has("Command Buffer Full") => Self::CommandBufferFull,
            _ => Self::Profiler,
        }
    }
}

/// Frames, innermost first. Python frames, where there are any, come before the native ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stack {
    pub frames: Vec<Frame>,
}

impl Stack {
    /// The innermost frame that belongs to the user, not to CUDA or a framework.
    pub fn user_frame(&self) -> Option<&Frame> {
        self.frames.iter().find(|frame| frame.is_user)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub function: Option<TextId>,
    pub file: Option<TextId>,
    pub line: Option<u32>,
    /// The expression that runs. Only the Python frames of calls have one.
    pub columns: Option<Columns>,
    pub module: Option<TextId>,
    /// From the function's symbol if it has one, else from the module's base.
    pub offset: Option<u64>,
    pub is_python: bool,
    pub is_user: bool,
}

impl Frame {
    /// The same for all frames in one line.
    pub fn whole_line(&self) -> Self {
        Self { columns: None, offset: None, ..*self }
    }

    /// The same for all frames in one function.
    pub fn whole_function(&self) -> Self {
        Self { line: None, ..self.whole_line() }
    }

    /// The place that a report names: the line, or without one the instruction.
    pub fn site(&self) -> Self {
        if self.line.is_some() { self.whole_line() } else { *self }
    }
}

/// A part of a line, in bytes from its start. The end may lie beyond the line's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Columns {
    pub start: u16,
    pub end: u16,
}

impl Columns {
    pub fn new(start: u16, end: u16) -> Option<Self> {
        (start < end).then_some(Self { start, end })
    }
}

impl Process {
    pub fn variable(&self, name: &str) -> Option<&str> {
        let mut variables = self.environment.iter().flatten();
        variables.find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}
