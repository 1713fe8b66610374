//! Samples what the traced processes' threads do, from outside. It neither stops nor signals them,
//! so their system calls are never interrupted and a debugger can still attach.

mod blocks;
pub(super) mod dump;
mod frames;
pub(super) mod interpreter;
mod limits;
mod locks;
pub(super) mod log;
pub(super) mod memory;
pub(super) mod modules;
mod pace;
pub(super) mod perf;
mod process;
pub(super) mod procfs;
pub(super) mod registers;
mod servers;
mod timeline;
pub(super) mod unwind;
mod waits;
mod workers;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::capture::spool::headers::{self, ProcessHeader};
use crate::trace::Ns;
pub use dump::{DumpedThread, Dumper, ThreadOwner};
use limits::{Limitation, Limitations};
pub use process::LAG;
use process::{SampledProcess, SharedState};
pub use waits::Waker;

/// How often it looks for new processes and threads.
const RESCAN_PERIOD: Duration = Duration::from_millis(50);
/// Each takes three descriptors, and the supervisor needs some of the usual 1024 too.
const MOST_THREADS: usize = 256;

pub struct Sampler {
    /// Dropped to stop the thread.
    keep_going: Sender<()>,
    done: Receiver<()>,
    limits: Limitations,
}

impl Sampler {
    pub fn start(spool: &Path) -> Self {
        let ((keep_going, orders), (report, done)) = (mpsc::channel(), mpsc::channel());
        let (spool, limits) = (spool.to_owned(), Limitations::default());
        let common = SharedState { limits: limits.clone(), ..SharedState::default() };
        // A thread that cannot start never reports, which `finish` notices.
        _ = std::thread::Builder::new().name("cuwhy-sampler".into()).spawn(move || {
            SamplerLoop { spool, common, ..SamplerLoop::default() }.run(&orders);
            _ = report.send(());
        });
        Self { keep_going, done, limits }
    }

    /// Returns what it could not see, in sentences.
    pub fn finish(self) -> Vec<String> {
        // Reading a process's memory blocks for as long as a hung driver holds its lock.
        const PATIENCE: Duration = Duration::from_secs(3);
        drop(self.keep_going);
        if self.done.recv_timeout(PATIENCE).is_err() {
            self.limits.add(Limitation::Stopped);
        }
        self.limits.sentences()
    }
}

#[derive(Default)]
struct SamplerLoop {
    spool: PathBuf,
    common: SharedState,
    /// By the file of their records.
    processes: FxHashMap<PathBuf, SampledProcess>,
    /// Those that could not be found, with their heartbeat at that time.
    unseen: FxHashMap<PathBuf, Option<Ns>>,
}

impl SamplerLoop {
    fn run(mut self, orders: &Receiver<()>) {
        let (mut next_rescan, mut next_tick) = (Instant::now(), Instant::now());
        while orders.try_recv() == Err(TryRecvError::Empty) {
            if Instant::now() >= next_rescan {
                self.rescan();
                next_rescan = Instant::now() + RESCAN_PERIOD;
            }
            if self.processes.values().all(|process| process.thread_count() == 0) {
                _ = orders.recv_timeout(RESCAN_PERIOD);
                continue;
            }
            let timers = self.processes.values().flat_map(SampledProcess::timers);
            perf::wait(timers, next_tick.min(next_rescan));
            for process in self.processes.values_mut() {
                process.read_timers(&mut self.common);
            }
            let now = Instant::now();
            if now >= next_tick {
                let silence = self.processes.values().filter_map(SampledProcess::silence).max();
                self.common.pace.on_silence(silence.unwrap_or(Ns::MAX));
                self.processes.values_mut().for_each(|process| process.tick(&mut self.common));
                let period = Duration::from_nanos(self.common.pace.period() as u64);
                next_tick = (next_tick + period).max(now + period / 2);
            }
        }
        self.processes.values_mut().for_each(|process| process.pause(&self.common));
    }

    fn rescan(&mut self) {
        for header in headers::read(&self.spool).unwrap_or_default() {
            let is_wanted = header.is_recording() && header.may_be_running();
            if is_wanted && !self.processes.contains_key(&header.path) {
                self.attach(&header);
            }
            let sampled: usize = self.processes.values().map(SampledProcess::thread_count).sum();
            match self.processes.get_mut(&header.path) {
                Some(process) if is_wanted => {
                    process.update(&header, MOST_THREADS.saturating_sub(sampled), &self.common);
                }
                Some(process) => process.pause(&self.common),
                None => {}
            }
        }
        for (path, _) in self.processes.extract_if(|_, process| process.is_gone()) {
            self.unseen.insert(path, None);
        }
        self.common.pace.adjust(self.processes.values().map(SampledProcess::span_count).max());
    }

    fn attach(&mut self, header: &ProcessHeader) {
        if let Some(&heartbeat) = self.unseen.get(&header.path) {
            // Otherwise it had merely ended.
            if heartbeat.is_some() && heartbeat != header.heartbeat() {
                self.common.limits.add(Limitation::Hidden);
            }
        } else if let Some(process) = SampledProcess::attach(header) {
            self.processes.insert(header.path.clone(), process);
        } else {
            self.unseen.insert(header.path.clone(), header.heartbeat());
        }
    }
}
