//! Looks at one process's threads.
//!
//! A running thread is seen when its timer fires, and a blocked one at the sampler's ticks. Both
//! come at the same rate, so neither is favoured.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::interpreter::Interpreter;
use super::limits::{Limitation, Limitations};
use super::log::SampleLog;
use super::memory::{Pages, RemoteMemory};
use super::modules::ElfFiles;
use super::pace::{Pace, clock};
use super::perf::{Snapshot, Timer};
use super::procfs::{Blocked, Schedule, ThreadFiles, ThreadStatus};
use super::registers::Registers;
use super::timeline::{Observation, Timeline};
use super::unwind::{NativeStacks, Unwinding};
use super::workers::LoaderWorkers;
use crate::capture::cpython::Memory;
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::samples::{self, Span};
use crate::capture::supervisor::maps;
use crate::trace::{MILLISECOND, Ns, SECOND, ThreadState};

/// Longer than a thread is throttled for.
const HELD_BACK: Ns = 250 * MILLISECOND;
/// A thread's timer counts only its CPU time, so after this many periods the tick samples it.
const TIMER_OVERDUE_PERIODS: Ns = 2;
const WRITE_PERIOD: Ns = SECOND;
/// After this long, a sample is in the spool.
pub const LAG: Ns = HELD_BACK + WRITE_PERIOD + 150 * MILLISECOND;

/// What the sampling of all processes shares.
#[derive(Default)]
pub struct SharedState {
    pub pace: Pace,
    pub limits: Limitations,
    pub files: ElfFiles,
}

pub struct SampledProcess {
    header: ProcessHeader,
    threads: BTreeMap<u32, SampledThread>,
    servers: super::servers::ServerThreads,
    workers: LoaderWorkers,
    view: ProcessView,
    written: Ns,
    is_gone: bool,
}

/// What it takes to look at any thread of the process.
struct ProcessView {
    memory: RemoteMemory,
    clock: libc::clockid_t,
    epoch: Ns,
    log: SampleLog,
    stacks: NativeStacks,
    interpreter: Option<Interpreter>,
}

struct SampledThread {
    procfs: ThreadFiles,
    /// Its state in the interpreter.
    python: Option<u64>,
    /// Started when the thread is first seen to run.
    timer: Option<Timer>,
    is_timer_refused: bool,
    schedule: Option<Schedule>,
    /// What the last tick saw, if the thread was blocked then.
    blocked: Option<Observation>,
    timeline: Timeline,
}

impl SampledProcess {
    /// A number may be reused, or be another namespace's, so the process must show its records.
    pub fn attach(header: &ProcessHeader) -> Option<Self> {
        let (pid, name) = (header.pid(), header.path.file_name()?);
        maps::read(pid).iter().find(|region| region.path.ends_with(name))?;
        let view = ProcessView {
            memory: RemoteMemory { pid },
            clock: header.clock(),
            epoch: header.epoch(),
            log: SampleLog::new(samples::beside(&header.path), header.ring()),
            stacks: NativeStacks::new(pid),
            interpreter: None,
        };
        let (header, threads) = (header.clone(), BTreeMap::new());
        Some(Self {
            header,
            threads,
            servers: Default::default(),
            workers: Default::default(),
            written: view.now(),
            view,
            is_gone: false,
        })
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    pub fn span_count(&self) -> usize {
        self.view.log.span_count
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone
    }

    /// For how long it has been outside CUDA, while it is sampled.
    pub fn silence(&self) -> Option<Ns> {
        (!self.threads.is_empty()).then(|| self.header.silence(self.view.now()).unwrap_or(Ns::MAX))
    }

    pub fn timers(&self) -> impl Iterator<Item = &Timer> {
        self.threads.values().filter_map(|thread| thread.timer.as_ref())
    }

    /// Takes up new threads, as many as there is room for, and writes what is due.
    pub fn update(&mut self, header: &ProcessHeader, mut room: usize, common: &SharedState) {
        let now = self.view.now();
        let (memory, interpreter) = (self.view.memory, &mut self.view.interpreter);
        if interpreter.is_none() {
            *interpreter = header.python().and_then(|words| Interpreter::find(memory, words));
        }
        if let Some(interpreter) = interpreter {
            interpreter.update();
            self.servers.update(now, memory.pid, interpreter, &mut self.view.log);
            if std::mem::take(&mut interpreter.frames.has_awaited_workers) {
                self.workers.search(header, self.threads.keys().copied(), &mut self.view.log);
            }
        }
        let mut handles =
            BTreeMap::from_iter(self.servers.lasting.iter().map(|&tid| (tid, tid.into())));
        handles.insert(memory.pid, 0);
        handles.extend(header.threads());
        for (&tid, &handle) in &handles {
            if let Entry::Vacant(slot) = self.threads.entry(tid) {
                if room == 0 {
                    common.limits.add(Limitation::TooManyThreads);
                } else if let Ok(procfs) = ThreadFiles::open(memory.pid, tid) {
                    room -= 1;
                    if !(procfs.sees_calls && memory.is_readable()) && procfs.status().is_ok() {
                        common.limits.add(Limitation::NoMemory);
                    }
                    if procfs.schedule().is_none() && procfs.status().is_ok() {
                        common.limits.add(Limitation::NoSchedule);
                    }
                    slot.insert(SampledThread::new(procfs));
                }
            }
            if let Some((thread, python)) = self.threads.get_mut(&tid).zip(interpreter.as_ref()) {
                // A program that embeds Python may have started it on another thread.
                let is_free =
                    |&state: &u64| handles.values().all(|&h| python.thread(h) != Some(state));
                let main = || python.oldest_thread().filter(is_free);
                thread.python = if handle == 0 { main() } else { python.thread(handle) };
            }
        }
        if now.abs_diff(self.written) >= WRITE_PERIOD as u64 {
            self.written = now;
            self.write(now - HELD_BACK, common);
        }
    }

    /// Leaves the process alone until the next `update`.
    pub fn pause(&mut self, common: &SharedState) {
        self.write(Ns::MAX, common);
        self.threads.clear();
        self.is_gone |= !std::path::Path::new(&format!("/proc/{}", self.view.memory.pid)).exists();
    }

    pub fn read_timers(&mut self, common: &mut SharedState) {
        for thread in self.threads.values_mut() {
            // Only those that are there now, or a slow sampler would never leave this thread.
            let snapshots = std::iter::from_fn(|| thread.timer.as_mut()?.next());
            for snapshot in Vec::from_iter(snapshots) {
                if let Some(seen) = self.view.running(thread.python, Some(&snapshot), common) {
                    thread.timeline.add(snapshot.time, seen, common.pace.period());
                    thread.blocked = None;
                }
            }
        }
    }

    pub fn tick(&mut self, common: &mut SharedState) {
        if !self.threads.is_empty() {
            let now = self.view.now() - self.view.epoch;
            self.workers.tick(now, common.pace.period(), &mut self.view.log);
        }
        self.threads.retain(|&tid, thread| {
            let is_alive = thread.tick(tid, &mut self.view, common).is_ok();
            if !is_alive {
                self.view.record(tid, &mut thread.timeline, Ns::MAX);
            }
            is_alive
        });
    }

    fn write(&mut self, until: Ns, common: &SharedState) {
        for (&tid, thread) in &mut self.threads {
            self.view.record(tid, &mut thread.timeline, until);
        }
        if self.view.log.write().is_err() {
            common.limits.add(Limitation::Unwritten);
            self.is_gone = true;
        }
    }
}

impl SampledThread {
    fn new(procfs: ThreadFiles) -> Self {
        let (python, timer, is_timer_refused, schedule, blocked, timeline) = Default::default();
        Self { procfs, python, timer, is_timer_refused, schedule, blocked, timeline }
    }

    fn tick(
        &mut self,
        tid: u32,
        view: &mut ProcessView,
        common: &mut SharedState,
    ) -> std::io::Result<()> {
        let (now, period, schedule) = (view.now(), common.pace.period(), self.procfs.schedule());
        let before = std::mem::replace(&mut self.schedule, schedule);
        let blocked = self.blocked.take();
        if let Some((before, schedule)) = before.zip(schedule) {
            if let Some(seen) = blocked
                && before == schedule
            {
                self.blocked = Some(seen);
                self.timeline.prolong(now, view.with_holder(seen));
                return Ok(());
            }
            self.timeline.starve(now, schedule.delayed - before.delayed, period);
        }
        let seen = match self.procfs.status()? {
            ThreadStatus::Blocked(call) => {
                let seen = view.blocked(self.python, &call, common);
                // Had it woken meanwhile, the stacks would be of something else.
                self.blocked = (self.procfs.schedule() == schedule).then_some(seen);
                self.blocked.map(|seen| view.with_holder(seen))
            }
            ThreadStatus::Runnable => {
                self.keep_timer(tid, view.clock, common);
                let is_timer_due = self.timer.is_some()
                    && self
                        .timeline
                        .end()
                        .is_some_and(|end| now - end < TIMER_OVERDUE_PERIODS * period);
                if is_timer_due { None } else { view.running(self.python, None, common) }
            }
            ThreadStatus::Unknown => None,
        };
        if let Some(seen) = seen {
            // After a wait for a core, the timeline already reaches `now`.
            self.timeline.add(now + 1, seen, period);
        }
        Ok(())
    }

    fn keep_timer(&mut self, tid: u32, clock: libc::clockid_t, common: &SharedState) {
        let period = common.pace.period();
        if self.is_timer_refused || self.timer.as_ref().is_some_and(|timer| timer.period == period)
        {
            return;
        }
        self.timer = None;
        match Timer::start(tid, period, clock) {
            Ok(timer) => self.timer = Some(timer),
            Err(error) => {
                self.is_timer_refused = true;
                if error.raw_os_error() != Some(libc::ESRCH) {
                    common.limits.add(Limitation::NoPerf);
                }
            }
        }
    }
}

impl ProcessView {
    fn now(&self) -> Ns {
        clock(self.clock)
    }

    /// `None` if the frames would not hold still.
    fn python(&mut self, thread: Option<u64>) -> Option<u32> {
        match self.interpreter.as_mut().zip(thread) {
            Some((interpreter, thread)) => interpreter.frames.stack(thread, &mut self.log),
            None => Some(0),
        }
    }

    fn running(
        &mut self,
        thread: Option<u64>,
        snapshot: Option<&Snapshot>,
        common: &mut SharedState,
    ) -> Option<Observation> {
        // Python's frames are read now, and must belong with the snapshot's.
        let is_stale =
            snapshot.is_some_and(|snapshot| self.now() - snapshot.time > common.pace.period());
        let python = self.python(thread);
        if is_stale && python != Some(0) {
            return None;
        }
        let collects = self
            .interpreter
            .as_ref()
            .zip(thread)
            .is_some_and(|(python, thread)| python.is_collecting(thread));
        let native = snapshot.map_or(0, |snapshot| {
            let has_python = python != Some(0);
            // Frames beyond the copy are far out, and so likely to be there still.
            let beyond = (!has_python && !is_stale).then(|| Pages::new(self.memory));
            let read = &mut |address: u64| {
                let beyond = beyond.as_ref().filter(|_| address >= snapshot.registers.stack);
                snapshot.word(address).or_else(|| beyond?.word(address))
            };
            let unwinding =
                Unwinding { files: &mut common.files, log: &mut self.log, read, has_python };
            self.stacks.unwind(snapshot.registers, unwinding)
        });
        let state = if collects { ThreadState::Collecting } else { ThreadState::Running };
        Some(Observation { state, python: python.unwrap_or(0), native, holder: 0 })
    }

    fn blocked(
        &mut self,
        thread: Option<u64>,
        call: &Blocked,
        common: &mut SharedState,
    ) -> Observation {
        let python = self.python(thread).unwrap_or(0);
        let pages = Pages::new(self.memory);
        let (read, has_python) = (&mut |address| pages.word(address), python != 0);
        let unwinding =
            Unwinding { files: &mut common.files, log: &mut self.log, read, has_python };
        let native = self
            .stacks
            .unwind(Registers::of_blocked(call.instruction, call.stack_pointer), unwinding);
        let is_gil =
            self.interpreter.as_ref().zip(call.futex).is_some_and(|(python, at)| python.is_gil(at));
        let state = if is_gil { ThreadState::Gil } else { call.state };
        Observation { state, python, native, holder: 0 }
    }

    /// The holder moves on while the waiter does not.
    fn with_holder(&mut self, seen: Observation) -> Observation {
        if seen.state != ThreadState::Gil {
            return seen;
        }
        let holder = self.interpreter.as_ref().and_then(Interpreter::holder);
        Observation { holder: self.python(holder).unwrap_or(0), ..seen }
    }

    fn record(&mut self, tid: u32, timeline: &mut Timeline, until: Ns) {
        while let Some(span) = timeline.take_until(until) {
            let Observation { state, python, native, holder } = span.seen;
            let state = samples::state_number(state);
            let start = (span.start - self.epoch).max(1) as u64;
            let length = (span.end - span.start) as u64;
            self.log.span(Span {
                start,
                length,
                tid,
                state,
                python,
                native,
                holder,
                is_worker: false,
            });
        }
    }
}
