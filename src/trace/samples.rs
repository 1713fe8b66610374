//! What the host's threads were doing between CUDA calls.

use super::{Interval, Ns, ProcessId, StackId, ThreadId, Trace};
use crate::plumbing::ratio::Ratio;

/// A stretch of one thread's time. It stands for one look at the thread or for several that found
/// the same; a source that logs calls gives their exact times. One thread's samples never overlap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub start: Ns,
    pub end: Ns,
    pub thread: ThreadId,
    pub state: ThreadState,
    pub stack: Option<StackId>,
    /// While it waits for the GIL, the stack of the thread that holds it.
    pub holder: Option<StackId>,
}

/// One look at a process that loads data for a traced one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerSample {
    /// The same for all the workers of a process that were looked at together.
    pub start: Ns,
    pub parent: ProcessId,
    pub pid: u32,
    pub stack: StackId,
    /// It could run, but had no core.
    pub is_starved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ThreadState {
    Running,
    /// Running in the tracer's or CUPTI's code, which the untraced program does not.
    Tracing,
    /// Running Python's garbage collector.
    Collecting,
    /// It could run, but had no core or was throttled.
    Starved,
    /// Waiting for Python's interpreter lock.
    Gil,
    /// In a call that reads or writes a file, a pipe or a socket, or polls one.
    Io,
    /// Sleeping for a set time.
    Sleeping,
    /// Waiting for another thread or process: a lock, a condition, a join, a child.
    Waiting,
}

impl ThreadState {
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Io | Self::Sleeping | Self::Waiting)
    }
}

impl Sample {
    /// A sample reaches halfway to its neighbours, so one that sticks far out of a stretch of time
    /// may have been taken outside it.
    pub fn lies_in(&self, time: Interval) -> bool {
        /// It was taken near its middle, so half would be too little to be sure.
        const INSIDE: Ratio = Ratio::new(2, 3);
        INSIDE.is_reached(self.interval().intersection(time).duration(), self.interval().duration())
    }

    pub fn interval(&self) -> Interval {
        Interval::new(self.start, self.end)
    }
}

impl Trace {
    /// A thread's samples that overlap `time`, in order.
    pub fn samples_during(&self, thread: ThreadId, time: Interval) -> &[Sample] {
        let first = self
            .samples
            .partition_point(|sample| (sample.thread, sample.end) <= (thread, time.start));
        let later = &self.samples[first..];
        &later[..later.partition_point(|sample| sample.thread == thread && sample.start < time.end)]
    }

    pub fn time_in_state(
        &self,
        thread: ThreadId,
        time: Interval,
        counts: impl Fn(ThreadState) -> bool,
    ) -> Ns {
        let samples =
            self.samples_during(thread, time).iter().filter(|sample| counts(sample.state));
        samples.map(|sample| sample.interval().intersection(time).duration()).sum()
    }
}
