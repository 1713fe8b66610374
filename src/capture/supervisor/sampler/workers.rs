//! The processes that make a data loader's batches. They never call CUDA, so they have no tracer,
//! and their samples go into the log of the process that waits for them.

use std::collections::BTreeMap;

use super::dump::interpreter;
use super::interpreter::Interpreter;
use super::log::SampleLog;
use super::procfs::{self, ThreadFiles};
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::samples::{Span, state_number};
use crate::trace::{Ns, ThreadState};

/// Workers are many, and only their totals matter. So one look at them stands for so many ticks.
const TICKS_PER_LOOK: Ns = 8;
/// Each takes two descriptors.
const MOST_WORKERS: usize = 64;

#[derive(Default)]
pub struct LoaderWorkers {
    /// By pid.
    workers: BTreeMap<u32, Worker>,
    /// The other children, with how many searches have met each.
    others: BTreeMap<u32, u32>,
    last_look: Ns,
}

struct Worker {
    python: Interpreter,
    thread: u64,
    procfs: ThreadFiles,
    /// How much of its waiting for a core the samples have accounted for.
    delayed: Ns,
}

impl LoaderWorkers {
    /// Looks among the children of `threads`, and theirs, which a fork server makes.
    pub fn search(
        &mut self,
        parent: &ProcessHeader,
        threads: impl Iterator<Item = u32>,
        log: &mut SampleLog,
    ) {
        let mut children =
            Vec::from_iter(threads.flat_map(|tid| procfs::children(parent.pid(), tid)));
        children.retain(|pid| !self.workers.contains_key(pid));
        children.extend(children.clone().into_iter().flat_map(|pid| procfs::children(pid, pid)));
        let before = std::mem::take(&mut self.others);
        for pid in children {
            if self.workers.contains_key(&pid) || self.workers.len() >= MOST_WORKERS {
                continue;
            }
            // A worker may import for seconds before it works, and another child never will.
            let searches = before.get(&pid).map_or(1, |searches| searches + 1);
            let is_due = searches.isqrt().pow(2) == searches;
            match is_due.then(|| Worker::find(pid, parent, log)).flatten() {
                Some(worker) => _ = self.workers.insert(pid, worker),
                None => _ = self.others.insert(pid, searches),
            }
        }
    }

    /// `now` is since the parent's epoch.
    pub fn tick(&mut self, now: Ns, period: Ns, log: &mut SampleLog) {
        let length = TICKS_PER_LOOK * period;
        if now - self.last_look < length {
            return;
        }
        self.last_look = now;
        self.workers.retain(|&pid, worker| {
            if let Some(python) = worker.python.frames.worker_stack(worker.thread, log) {
                let state = state_number(worker.state(length));
                let (start, length) = ((now - length).max(1) as u64, length as u64);
                log.span(Span {
                    start,
                    length,
                    tid: pid,
                    state,
                    python,
                    is_worker: true,
                    ..Span::default()
                });
            }
            worker.procfs.status().is_ok()
        });
    }
}

impl Worker {
    fn find(pid: u32, parent: &ProcessHeader, log: &mut SampleLog) -> Option<Self> {
        let mut python = interpreter(pid, parent)?;
        let thread = python.oldest_thread()?;
        python.frames.worker_stack(thread, log)?;
        let procfs = ThreadFiles::open(pid, pid).ok()?;
        let delayed = procfs.schedule().map_or(0, |schedule| schedule.delayed);
        Some(Self { python, thread, procfs, delayed })
    }

    /// One look is `Starved` for each `length` that the worker has waited for a core.
    fn state(&mut self, length: Ns) -> ThreadState {
        if self.procfs.schedule().is_some_and(|schedule| schedule.delayed - self.delayed >= length)
        {
            self.delayed += length;
            return ThreadState::Starved;
        }
        ThreadState::Running
    }
}
