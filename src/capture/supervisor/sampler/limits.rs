//! What the system kept the sampler from seeing, and how to get it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limitation {
    Hidden,
    NoMemory,
    NoPerf,
    NoSchedule,
    TooManyThreads,
    Unwritten,
    Stopped,
}

#[derive(Clone, Default)]
pub struct Limitations(Arc<Mutex<BTreeSet<Limitation>>>);

impl Limitations {
    pub fn add(&self, limit: Limitation) {
        self.all().insert(limit);
    }

    pub fn sentences(&self) -> Vec<String> {
        self.all().iter().map(|limit| limit.sentence().into()).collect()
    }

    fn all(&self) -> MutexGuard<'_, BTreeSet<Limitation>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Limitation {
    fn sentence(self) -> &'static str {
        match self {
            Self::Hidden => {
                "A process was not sampled, because cuwhy cannot see it in /proc. Run cuwhy as \
                 the same user, and on the same host and in the same container."
            }
            Self::NoMemory => {
                "Host samples lack Python lines and what threads waited for, because cuwhy may \
                 not read the program's memory. That takes kernel.yama.ptrace_scope of at most 1, \
                 or in a container --cap-add SYS_PTRACE."
            }
            Self::NoPerf => {
                "Host samples lack the native functions of running threads, because perf events \
                 were refused. They take kernel.perf_event_paranoid of at most 2, and in a \
                 container --cap-add PERFMON."
            }
            Self::NoSchedule => {
                "Host samples cannot tell a thread that runs from one that waits for a core, because \
                 this kernel has no /proc/PID/schedstat."
            }
            Self::TooManyThreads => {
                "Too many threads use CUDA for all to be sampled. Give each process a cuwhy run \
                 of its own."
            }
            Self::Unwritten => {
                "Later host samples are missing, because they could not be written. Make room, or \
                 choose another disk with --spool."
            }
            Self::Stopped => "The sampler stopped early, so later host samples are missing.",
        }
    }
}
