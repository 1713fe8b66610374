//! Looks at one process's threads.
//!
//! A running thread is seen when its timer fires, and a blocked one at the sampler's ticks. Both
//! come at the same rate, so neither is favoured.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::interpreter::Interpreter;
use super::limits::{Limit, Limits};
use super::log::Log;
use super::memory::{self, Pages, RemoteMemory};
use super::modules::Files;
use super::pace::{Pace, clock};
use super::perf::{Snapshot, Timer};
use super::registers::Registers;
use super::task::{Blocked, Schedule, Status, Task};
use super::timeline::{Look, Timeline};
use super::unwind::{Stacks, Walk};
use crate::capture::cpython::Memory;
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::samples::{self, STATES};
use crate::capture::supervisor::maps;
use crate::trace::{MILLISECOND, Ns, SECOND, ThreadState};

/// Longer than a thread is throttled for.
const HELD_BACK: Ns = 250 * MILLISECOND;
const WRITE_PERIOD: Ns = SECOND;
/// After this long, a sample is in the spool.
pub const LAG: Ns = HELD_BACK + WRITE_PERIOD + 150 * MILLISECOND;

/// What the sampling of all processes shares.
#[derive(Default)]
pub struct Common {
    pub pace: Pace,
    pub limits: Limits,
    pub files: Files,
}

pub struct Process {
    header: ProcessHeader,
    threads: BTreeMap<u32, Thread>,
    servers: super::servers::ServerThreads,
    view: View,
    written: Ns,
    is_gone: bool,
}

/// What it takes to look at any thread of the process.
struct View {
    memory: RemoteMemory,
    clock: libc::clockid_t,
    epoch: Ns,
    log: Log,
    stacks: Stacks,
    interpreter: Option<Interpreter>,
}

struct Thread {
    task: Task,
    /// Its state in the interpreter.
    python: Option<u64>,
    /// Started when the thread is first seen to run.
    timer: Option<Timer>,
    is_timer_refused: bool,
    schedule: Option<Schedule>,
    /// What the last tick saw, if the thread was blocked then.
    blocked: Option<Look>,
    timeline: Timeline,
}

impl Process {
    /// A number may be reused, or be another namespace's, so the process must show its records.
    pub fn attach(header: &ProcessHeader) -> Option<Self> {
        let (pid, name) = (header.pid(), header.path.file_name()?);
        maps::read(pid).iter().find(|region| region.path.ends_with(name))?;
        let view = View {
            memory: RemoteMemory { pid },
            clock: header.clock(),
            epoch: header.epoch(),
            log: Log::new(samples::beside(&header.path), header.ring()),
            stacks: Stacks::new(pid),
            interpreter: None,
        };
        let (header, threads) = (header.clone(), BTreeMap::new());
        Some(Self {
            header,
            threads,
            servers: Default::default(),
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
    pub fn update(&mut self, header: &ProcessHeader, mut room: usize, common: &Common) {
        let now = self.view.now();
        let (memory, interpreter) = (self.view.memory, &mut self.view.interpreter);
        if interpreter.is_none() {
            *interpreter = header.python().and_then(|words| Interpreter::find(memory, words));
        }
        interpreter.iter_mut().for_each(Interpreter::update);
        if let Some(interpreter) = interpreter {
            self.servers.update(now, memory.pid, interpreter, &mut self.view.log);
        }
        let mut handles =
            BTreeMap::from_iter(self.servers.lasting.iter().map(|&tid| (tid, tid.into())));
        handles.insert(memory.pid, 0);
        handles.extend(header.threads());
        for (&tid, &handle) in &handles {
            if let Entry::Vacant(place) = self.threads.entry(tid) {
                if room == 0 {
                    common.limits.add(Limit::TooManyThreads);
                } else if let Ok(task) = Task::open(memory.pid, tid) {
                    room -= 1;
                    if !(task.sees_calls && memory.is_readable()) && task.status().is_ok() {
                        common.limits.add(Limit::NoMemory);
                    }
                    if task.schedule().is_none() && task.status().is_ok() {
                        common.limits.add(Limit::NoSchedule);
                    }
                    place.insert(Thread::new(task));
                }
            }
            if let Some((thread, it)) = self.threads.get_mut(&tid).zip(interpreter.as_ref()) {
                // A program that embeds Python may have started it on another thread.
                let is_free = |&state: &u64| handles.values().all(|&h| it.thread(h) != Some(state));
                let main = || it.oldest_thread().filter(is_free);
                thread.python = if handle == 0 { main() } else { it.thread(handle) };
            }
        }
        if now.abs_diff(self.written) >= WRITE_PERIOD as u64 {
            self.written = now;
            self.write(now - HELD_BACK, common);
        }
    }

    /// Leaves the process alone until the next `update`.
    pub fn pause(&mut self, common: &Common) {
        self.write(Ns::MAX, common);
        self.threads.clear();
        self.is_gone |= !std::path::Path::new(&format!("/proc/{}", self.view.memory.pid)).exists();
    }

    pub fn read_timers(&mut self, common: &mut Common) {
        for thread in self.threads.values_mut() {
            // Only those that are there now, or a slow sampler would never leave this thread.
            let snapshots = std::iter::from_fn(|| thread.timer.as_mut()?.next());
            for snapshot in Vec::from_iter(snapshots) {
                if let Some(look) = self.view.running(thread.python, Some(&snapshot), common) {
                    thread.timeline.add(snapshot.time, look, common.pace.period());
                    thread.blocked = None;
                }
            }
        }
    }

    pub fn tick(&mut self, common: &mut Common) {
        self.threads.retain(|&tid, thread| {
            let is_alive = thread.tick(tid, &mut self.view, common).is_ok();
            if !is_alive {
                self.view.record(tid, &mut thread.timeline, Ns::MAX);
            }
            is_alive
        });
    }

    fn write(&mut self, until: Ns, common: &Common) {
        for (&tid, thread) in &mut self.threads {
            self.view.record(tid, &mut thread.timeline, until);
        }
        if self.view.log.write().is_err() {
            common.limits.add(Limit::Unwritten);
            self.is_gone = true;
        }
    }
}

impl Thread {
    fn new(task: Task) -> Self {
        let (python, timer, is_timer_refused, schedule, blocked, timeline) = Default::default();
        Self { task, python, timer, is_timer_refused, schedule, blocked, timeline }
    }

    fn tick(&mut self, tid: u32, view: &mut View, common: &mut Common) -> std::io::Result<()> {
        let (now, period, schedule) = (view.now(), common.pace.period(), self.task.schedule());
        let before = std::mem::replace(&mut self.schedule, schedule);
        let blocked = self.blocked.take();
        if let Some((before, schedule)) = before.zip(schedule) {
            if let Some(look) = blocked.filter(|_| before == schedule) {
                self.blocked = Some(look);
                self.timeline.prolong(now, view.with_holder(look));
                return Ok(());
            }
            self.timeline.starve(now, schedule.delayed - before.delayed, period);
        }
        let look = match self.task.status()? {
            Status::Blocked(call) => {
                let look = view.blocked(self.python, &call, common);
                // Had it woken meanwhile, the stacks would be of something else.
                self.blocked = (self.task.schedule() == schedule).then_some(look);
                self.blocked.map(|look| view.with_holder(look))
            }
            Status::Runnable => {
                self.keep_timer(tid, view.clock, common);
                let is_timer_due = self.timer.is_some()
                    && self.timeline.end().is_some_and(|end| now - end < 2 * period);
                if is_timer_due { None } else { view.running(self.python, None, common) }
            }
            Status::Unknown => None,
        };
        if let Some(look) = look {
            // After a wait for a core, the timeline already reaches `now`.
            self.timeline.add(now + 1, look, period);
        }
        Ok(())
    }

    fn keep_timer(&mut self, tid: u32, clock: libc::clockid_t, common: &Common) {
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
                    common.limits.add(Limit::NoPerf);
                }
            }
        }
    }
}

impl View {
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
        common: &mut Common,
    ) -> Option<Look> {
        // Python's frames are read now, and must belong with the snapshot's.
        let is_stale = snapshot.is_some_and(|it| self.now() - it.time > common.pace.period());
        let python = self.python(thread);
        if is_stale && python != Some(0) {
            return None;
        }
        let collects = self
            .interpreter
            .as_ref()
            .zip(thread)
            .is_some_and(|(it, thread)| it.is_collecting(thread));
        let native = snapshot.map_or(0, |snapshot| {
            let (copy, has_python) = (&snapshot.stack, python != Some(0));
            // Frames beyond the copy are far out, and so likely to be there still.
            let beyond = (!has_python && !is_stale).then(|| Pages::new(self.memory));
            let read = &mut |address: u64| {
                let offset = address.checked_sub(snapshot.registers.stack)?;
                memory::word(copy, offset as usize).or_else(|| beyond.as_ref()?.word(address))
            };
            let walk = Walk { files: &mut common.files, log: &mut self.log, read, has_python };
            self.stacks.unwind(snapshot.registers, walk)
        });
        let state = if collects { ThreadState::Collecting } else { ThreadState::Running };
        Some(Look { state, python: python.unwrap_or(0), native, holder: 0 })
    }

    fn blocked(&mut self, thread: Option<u64>, call: &Blocked, common: &mut Common) -> Look {
        let python = self.python(thread).unwrap_or(0);
        let pages = Pages::new(self.memory);
        let (read, has_python) = (&mut |address| pages.word(address), python != 0);
        let walk = Walk { files: &mut common.files, log: &mut self.log, read, has_python };
        let native =
            self.stacks.unwind(Registers::of_blocked(call.instruction, call.stack_pointer), walk);
        let is_gil =
            self.interpreter.as_ref().zip(call.futex).is_some_and(|(it, at)| it.is_gil(at));
        let state = if is_gil { ThreadState::Gil } else { call.state };
        Look { state, python, native, holder: 0 }
    }

    /// The holder moves on while the waiter does not.
    fn with_holder(&mut self, look: Look) -> Look {
        let interpreter = self.interpreter.as_ref().filter(|_| look.state == ThreadState::Gil);
        let holder = interpreter.and_then(Interpreter::holder);
        Look { holder: self.python(holder).unwrap_or(0), ..look }
    }

    fn record(&mut self, tid: u32, timeline: &mut Timeline, until: Ns) {
        while let Some(span) = timeline.take_until(until) {
            let Look { state, python, native, holder } = span.look;
            let state = STATES.iter().position(|&known| known == state).unwrap_or(0) as u32;
            let start = (span.start - self.epoch).max(1) as u64;
            let length = (span.end - span.start) as u64;
            self.log.span(samples::Span { start, length, tid, state, python, native, holder });
        }
    }
}
