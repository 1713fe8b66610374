//! One summary among those of a job.

use super::summary::Summary;
use crate::trace::Ns;

#[derive(Clone, Debug)]
pub struct Rank {
    pub path: String,
    pub summary: Summary,
    /// The same for all the files of one rank.
    pub worker: usize,
    /// The same for the files of all ranks that cover one stretch of time.
    pub window: usize,
    pub lag: Option<Lag>,
}

impl Rank {
    pub fn number(&self) -> Option<u32> {
        self.summary.origin.rank
    }

    /// `hung`, `crashed`, `no-gpu-records`, `incomplete`, or nothing.
    pub fn trouble(&self) -> Option<&'static str> {
        if self.summary.hang.is_some() {
            Some("hung")
        } else if self.summary.crash.is_some() {
            Some("crashed")
        } else if !self.summary.has_gpu_records() {
            Some("no-gpu-records")
        } else {
            (!self.summary.quality.complete).then_some("incomplete")
        }
    }
}

/// How far a straggler is behind the median rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lag {
    pub measure: Measure,
    pub ns: Ns,
}

/// Ranks that wait for each other have equal spans, so the span alone does not find the slow one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Its own time before collectives. The other measures are for jobs that have none to match.
    Arrival,
    /// The span less the time spent only in collectives, where the others wait for a straggler.
    OwnTime,
    Span,
    /// Busy time, for jobs whose ranks wait for each other on the host.
    GpuWork,
}

impl Measure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Arrival => "arrival",
            Self::OwnTime => "own-time",
            Self::Span => "span",
            Self::GpuWork => "gpu-work",
        }
    }
}
