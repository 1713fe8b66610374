//! Watches a job from outside: whether it moves, and where its threads are.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::hold::{Held, hold};
use super::job::{self, Job};
use super::python::Python;
use crate::capture::supervisor::sampler::dump::OpenCall;
use crate::capture::supervisor::sampler::memory::{self, RemoteMemory};
use crate::capture::supervisor::sampler::perf::{self, Snapshot, Timer};
use crate::capture::supervisor::sampler::procfs::{Schedule, ThreadFiles, ThreadStatus};
use crate::capture::supervisor::sampler::{DumpedThread, Dumper, ThreadOwner};
use crate::capture::supervisor::{deadlock, processes};
use crate::trace::{Api, Awaiting, MILLISECOND, Ns, ThreadDump};

/// The stacks are taken anew after each.
const ROUND: Duration = Duration::from_millis(100);
/// A thread works if it runs for this long in a round. A heartbeat takes far less.
const WORK_IN_A_ROUND: Ns = MILLISECOND;
/// One round could be a stack that failed to show its CUDA call.
const ROUNDS_OF_WORK: u32 = 2;
/// Between two samples, at least.
const SAMPLE_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Moving,
    /// Threads wait for each other's locks.
    Deadlock,
    /// A thread stays in one call of CUDA, NCCL or MPI.
    InCall,
    /// A signal or a debugger has stopped a process.
    Stopped,
    Idle,
}

pub struct Look {
    pub verdict: Verdict,
    pub duration: Ns,
    /// How often the threads were looked at. Of a job that moves, each place of a thread is listed.
    pub samples: usize,
    pub threads: Vec<SeenThread>,
}

pub struct SeenThread {
    pub thread: ThreadDump,
    pub rank: Option<u32>,
    /// The call of CUDA, NCCL or MPI that it is in.
    pub call: Option<String>,
    /// It works for the user's code, and is no library's background thread.
    pub is_programs: bool,
    pub is_deadlocked: bool,
    pub samples: usize,
}

#[derive(Default)]
pub struct Observer {
    pub(super) dumper: Dumper,
    pythons: BTreeMap<u32, Option<Python>>,
}

/// The evidence about one process.
#[derive(Default)]
struct Motion {
    has_left_a_call: bool,
    rounds_of_work: u32,
    /// In the last round it waited in a call or in a deadlock, whatever its other threads did.
    is_waiting: bool,
    calls: Vec<OpenCall>,
    schedules: Vec<(u32, Option<Schedule>)>,
}

impl Observer {
    /// Returns `None` as soon as the job is seen to move, and else its stacks after `patience`.
    pub fn find_standstill(&mut self, job: &Job, patience: Duration) -> Option<Look> {
        let judged = if job.on_gpu.is_empty() { &job.processes } else { &job.on_gpu };
        let mut motions = BTreeMap::from_iter(judged.iter().map(|&pid| (pid, Motion::default())));
        let mut start = None;
        while start.is_none_or(|start: Instant| start.elapsed() < patience) {
            for (&pid, motion) in motions.iter_mut().filter(|(_, motion)| !motion.has_left_a_call) {
                let (threads, unseen) = self.dump(pid);
                motion.begin_round(pid, threads, &unseen);
            }
            // The first stacks take long, since the files are still to be read.
            start.get_or_insert_with(Instant::now);
            watch_calls(&mut motions);
            motions.iter_mut().for_each(|(&pid, motion)| motion.end_round(pid));
            let moves = |it: &Motion| it.has_left_a_call || it.rounds_of_work >= ROUNDS_OF_WORK;
            if motions.values().any(moves) && motions.values().all(|it| moves(it) || !it.is_waiting)
            {
                return None;
            }
        }
        let threads = self.threads(job);
        let verdict = if judged.iter().any(|&pid| processes::is_stopped(pid)) {
            Verdict::Stopped
        } else if threads.iter().any(|seen| seen.is_deadlocked) {
            Verdict::Deadlock
        } else if threads.iter().any(|seen| seen.is_programs && seen.call.is_some()) {
            Verdict::InCall
        } else {
            Verdict::Idle
        };
        Some(Look { verdict, duration: start?.elapsed().as_nanos() as Ns, samples: 1, threads })
    }

    /// The most frequent places come first.
    pub fn sample(&mut self, job: &Job, duration: Duration) -> Look {
        let (start, mut samples, mut places) =
            (Instant::now(), 0, IndexMap::<_, SeenThread>::new());
        while samples == 0 || start.elapsed() < duration && processes::is_alive(job.root) {
            let began = Instant::now();
            for seen in self.threads(job) {
                let ThreadDump { tid, waits_for, site, frames, .. } = &seen.thread;
                let inner = seen
                    .call
                    .clone()
                    .or_else(|| frames.first().filter(|_| site.is_none()).cloned());
                let key = (*tid, *waits_for, site.clone(), inner);
                places.entry(key).and_modify(|place| place.samples += 1).or_insert(seen);
            }
            samples += 1;
            // The job cannot map memory while its mappings are read.
            std::thread::sleep(SAMPLE_PAUSE.max(began.elapsed()));
        }
        let mut threads = Vec::from_iter(places.into_values());
        threads.sort_by_key(|seen| std::cmp::Reverse(seen.samples));
        Look {
            verdict: Verdict::Moving,
            duration: start.elapsed().as_nanos() as Ns,
            samples,
            threads,
        }
    }

    fn threads(&mut self, job: &Job) -> Vec<SeenThread> {
        let of_process = |&pid: &u32| {
            let rank = job.on_gpu.contains(&pid).then(|| job::rank(pid)).flatten();
            self.dump(pid).0.into_iter().map(move |dumped| SeenThread {
                rank,
                is_programs: is_programs(&dumped),
                call: dumped
                    .call
                    .as_ref()
                    .filter(|_| is_programs(&dumped))
                    .map(|call| call.name.clone()),
                is_deadlocked: dumped.is_deadlocked,
                thread: dumped.thread,
                samples: 1,
            })
        };
        job.processes.iter().flat_map(of_process).collect()
    }

    /// The main thread comes first. Gives also the running threads whose native frames were not seen.
    fn dump(&mut self, pid: u32) -> (Vec<DumpedThread>, BTreeSet<u32>) {
        let python = *self.pythons.entry(pid).or_insert_with(|| Python::find(pid));
        let unseen = RefCell::new(BTreeSet::new());
        let glance = |tid| {
            let snapshot = glance(pid, tid);
            unseen.borrow_mut().extend(snapshot.is_none().then_some(tid));
            snapshot
        };
        let mut threads =
            self.dumper.dump_with(pid, python.and_then(|it| it.interpreter(pid)), &glance);
        if processes::is_forked(pid) {
            deadlock::mark_inherited(&mut threads);
        }
        (threads, unseen.into_inner())
    }
}

impl Motion {
    fn begin_round(&mut self, pid: u32, threads: Vec<DumpedThread>, unseen: &BTreeSet<u32>) {
        self.is_waiting = !threads.is_empty() && deadlock::waits_for_deadlock(&threads);
        self.calls.clear();
        self.schedules.clear();
        for DumpedThread { thread, call, .. } in threads.into_iter().filter(is_programs) {
            let call = call.filter(|call| !is_query(call));
            let runs = thread.waits_for == Awaiting::Nothing;
            self.is_waiting |= call.is_some() || runs && unseen.contains(&thread.tid);
            self.calls.extend(call);
            let schedule = schedule(pid, thread.tid);
            self.schedules.extend((runs || schedule.is_some()).then_some((thread.tid, schedule)));
        }
    }

    /// The main thread need only wake. Where the kernel keeps no times, a thread was seen running.
    fn end_round(&mut self, pid: u32) {
        let has_worked = self.schedules.iter().any(|&(tid, before)| {
            let least = if tid == pid { 1 } else { WORK_IN_A_ROUND };
            before.zip(schedule(pid, tid)).is_none_or(|(before, now)| now.ran - before.ran >= least)
        });
        self.rounds_of_work =
            if self.is_waiting { 0 } else { self.rounds_of_work + u32::from(has_worked) };
    }
}

/// A framework's thread counts while it is in a call, as PyTorch's for the backward pass may be.
/// The driver's and NCCL's own threads have only the frames of a thread's start outside them.
fn is_programs(dumped: &DumpedThread) -> bool {
    const STARTING_FRAMES: usize = 3;
    let is_called = |call: &OpenCall| call.callers.len() > STARTING_FRAMES && !is_query(call);
    dumped.owner == ThreadOwner::Program || dumped.call.as_ref().is_some_and(is_called)
}

/// A query returns whether or not anything moves.
fn is_query(call: &OpenCall) -> bool {
    Api::named(&call.name).kind.is_query()
}

fn schedule(pid: u32, tid: u32) -> Option<Schedule> {
    ThreadFiles::open(pid, tid).ok()?.schedule()
}

/// A loop that is bound by the GPU stands in the same wait nearly all the time, as a hung one does.
/// But for some microseconds in each step it calls something else, which overwrites the return
/// addresses on its stack. So this reads them without a pause, for one round.
fn watch_calls(motions: &mut BTreeMap<u32, Motion>) {
    let end = Instant::now() + ROUND;
    let mut watched = Vec::from_iter(motions.iter_mut().filter(|(_, it)| !it.has_left_a_call));
    watched.retain(|(_, motion)| !motion.calls.is_empty());
    while !watched.is_empty() && Instant::now() < end {
        watched.retain_mut(|(pid, motion)| {
            motion.has_left_a_call =
                motion.calls.iter().any(|call| has_left(RemoteMemory { pid: **pid }, call));
            !motion.has_left_a_call
        });
    }
    std::thread::sleep(end.saturating_duration_since(Instant::now()));
}

fn has_left(memory: RemoteMemory, call: &OpenCall) -> bool {
    /// The runtime's frames and the user's first fit in this. Reading more would take longer.
    const WATCHED_BYTES: usize = 2048;
    let Some(start) = call.callers.first().map(|(stack_pointer, _)| stack_pointer - 8) else {
        return false;
    };
    let stack = memory.up_to(start, WATCHED_BYTES);
    call.callers.iter().any(|&(stack_pointer, address)| {
        memory::word(&stack, (stack_pointer - 8).wrapping_sub(start) as usize)
            .is_some_and(|now| now != address)
    })
}

/// A timer sees a running thread without stopping it. Where perf events are refused, it is stopped.
fn glance(pid: u32, tid: u32) -> Option<Snapshot> {
    const PERIOD: Ns = 100_000;
    /// On a busy machine, the thread must first get a core.
    const PATIENCE: Duration = Duration::from_millis(200);
    let Ok(mut timer) = Timer::start(tid, PERIOD, libc::CLOCK_MONOTONIC) else {
        return hold(tid, Held::snapshot).ok()?;
    };
    let (files, deadline) = (ThreadFiles::open(pid, tid).ok()?, Instant::now() + PATIENCE);
    loop {
        perf::wait([&timer].into_iter(), Instant::now() + Duration::from_millis(1));
        let snapshot = timer.next();
        if snapshot.is_some()
            || Instant::now() > deadline
            || files.status().ok()? != ThreadStatus::Runnable
        {
            return snapshot;
        }
    }
}
