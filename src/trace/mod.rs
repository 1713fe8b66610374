//! The one in-memory model that every source is read into and every analysis reads. It holds
//! data, and knows no library by name: `analysis::libraries` does.

mod api;
mod builder;
mod conditional;
mod exchanges;
mod extract;
mod gpu;
pub mod hidden;
mod host;
mod ids;
mod intervals;
mod names;
mod quality;
mod recording;
mod samples;
mod scope;
mod secrets;
mod shared;
#[cfg(test)]
pub mod sketch;
mod time;

pub use api::*;
pub use builder::*;
pub use conditional::*;
pub use exchanges::*;
pub use extract::*;
pub use gpu::*;
pub use host::*;
pub use ids::*;
pub use intervals::*;
pub use names::*;
pub use quality::*;
pub use recording::*;
pub use samples::*;
pub use scope::*;
pub use secrets::*;
pub use shared::*;
pub use time::*;

/// A whole trace. No record ends before it starts, and the order of records does not depend on
/// the order in which the source listed them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// Where the user says that the program's source is now. It is not stored.
    pub source_folder: Option<std::path::PathBuf>,
    pub origin: Origin,
    pub recording: Option<Recording>,
    pub quality: Quality,
    pub texts: Shared<IdVec<TextId, Box<str>>>,
    pub processes: IdVec<ProcessId, Process>,
    pub threads: IdVec<ThreadId, Thread>,
    pub devices: IdVec<DeviceId, Device>,
    pub contexts: IdVec<ContextId, Context>,
    pub streams: IdVec<StreamId, Stream>,
    pub events: Shared<IdVec<EventId, Event>>,
    pub works: Shared<IdVec<WorkId, Work>>,
    pub apis: IdVec<ApiId, Api>,
    pub arguments: Shared<IdVec<ArgumentsId, Arguments>>,
    pub stacks: Shared<IdVec<StackId, Stack>>,
    /// Sorted by start.
    pub ops: IdVec<OpId, Op>,
    /// Sorted by start, an outer call before those inside it.
    pub calls: IdVec<CallId, Call>,
    /// Sorted by start, an outer range before those inside it.
    pub ranges: Shared<Vec<Range>>,
    /// Sorted by start.
    pub overheads: Vec<Overhead>,
    /// Sorted by start.
    pub exchanges: Vec<Exchange>,
    /// Whether or not their calls are in the trace.
    pub memberships: Vec<Membership>,
    /// Sorted by thread, then by start.
    pub samples: Shared<Vec<Sample>>,
    /// Sorted.
    pub worker_samples: Shared<Vec<WorkerSample>>,
    /// Sorted, disjoint stretches whose GPU records are missing. They are never idle time.
    pub blind: Vec<Interval>,
    /// Something in the trace shows that the program works with more than one GPU.
    pub has_peers: bool,
}

/// Where a trace came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub recorder: Recorder,
    pub recorder_version: Option<String>,
    pub platform: Platform,
    pub os: Option<String>,
    pub driver_version: Option<String>,
    pub cuda_version: Option<String>,
    pub rank: Option<u32>,
    pub framework: Option<Framework>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recorder {
    #[default]
    Cuwhy,
    Nsys,
    Kineto,
    /// The profiler of JAX and TensorFlow.
    Xla,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    #[default]
    Unknown,
    Linux,
    Windows,
    Wsl,
}

/// What the program is written in. Its table in `analysis::libraries` has all that follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    PyTorch,
    Jax,
    CuPy,
}

impl Trace {
    /// The stall in which the run ended, or still is.
    pub fn stall(&self) -> Option<&Stall> {
        self.recording.as_ref()?.stall.as_ref()
    }

    pub fn silence(&self) -> Option<&Silence> {
        self.recording.as_ref()?.silence.as_ref()
    }

    /// Inside CUDA or outside it.
    pub fn is_hung(&self) -> bool {
        self.stall().is_some() || self.silence().is_some_and(|silence| silence.is_hang)
    }

    pub fn work(&self, op: OpId) -> &Work {
        &self.works[self.ops[op].work]
    }

    pub fn api(&self, call: CallId) -> &Api {
        &self.apis[self.calls[call].api]
    }

    /// When an operation's call began, or else the operation itself.
    #[inline]
    pub fn submitted_at(&self, op: OpId) -> Ns {
        let op = &self.ops[op];
        op.call.map_or(op.start, |call| self.calls[call].start)
    }

    /// The calls that start at `time` or later.
    pub fn calls_from(&self, time: Ns) -> &[Call] {
        self.calls.split_at(self.calls.partition_point(|call| call.start < time)).1
    }

    pub fn process_of(&self, call: CallId) -> ProcessId {
        self.threads[self.calls[call].thread].process
    }

    /// Empty where none were recorded.
    pub fn arguments_of(&self, call: CallId) -> Arguments {
        self.calls[call].arguments.map(|id| self.arguments[id]).unwrap_or_default()
    }

    pub fn transfer(&self, op: OpId) -> Option<&Transfer> {
        if let Work::Copy(transfer) = self.work(op) { Some(transfer) } else { None }
    }

    /// Whether GPU records are missing for any of this time.
    pub fn is_blind_during(&self, time: Interval) -> bool {
        let next = self.blind.get(self.blind.partition_point(|blind| blind.end <= time.start));
        next.is_some_and(|blind| blind.intersection(time).duration() > 0)
    }

    pub fn context_of(&self, stream: StreamId) -> &Context {
        &self.contexts[self.streams[stream].context]
    }

    pub fn pid_of(&self, stream: StreamId) -> u32 {
        self.processes[self.context_of(stream).process].pid
    }

    pub fn device_of(&self, op: OpId) -> DeviceId {
        self.context_of(self.ops[op].stream).device
    }
}
