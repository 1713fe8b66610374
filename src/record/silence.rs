//! Notices a program that has stopped using CUDA and gets nowhere else. docs/hangs.md has the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::processes;
use super::sampler::{Dumper, Look};
use crate::import::spool::headers::{self, ProcessHeader};
use crate::trace::{Awaiting, Ns, Silence, ThreadDump};

/// How often the processes' work is counted during a silence.
const COUNTING: Duration = Duration::from_millis(300);
/// A process works if it runs for over this part of the time, or moves this many bytes a second.
const BUSY: f64 = 0.1;
const MOVING: f64 = 64e3;
/// A terminal's Ctrl-C reaches the program as soon as cuwhy, so its stacks are taken beforehand:
/// after this long, and then at ever longer distances up to the next.
const FIRST_LOOK: Duration = Duration::from_millis(700);
const RAREST_LOOKS: Duration = Duration::from_secs(10);

pub struct Listener {
    hang_after: Duration,
    dumper: Dumper,
    /// The last progress in CUDA, and when it was noticed.
    progress: (Option<Ns>, Instant),
    counted: (BTreeMap<u32, [u64; 2]>, Instant),
    worked: Instant,
    /// When the program last moved much data.
    moved: Option<Instant>,
    /// What the last look found, if it still holds.
    found: Option<Silence>,
    looked: Instant,
    locks: BTreeSet<(u32, u64)>,
}

impl Listener {
    pub fn new(hang_after: Ns) -> Self {
        let (now, (dumper, found, locks)) = (Instant::now(), Default::default());
        let (hang_after, counted) =
            (Duration::from_nanos(hang_after as u64), (BTreeMap::new(), now));
        Self {
            hang_after,
            dumper,
            progress: (None, now),
            counted,
            worked: now,
            moved: None,
            found,
            looked: now,
            locks,
        }
    }

    /// The silence that the program is in.
    pub fn silence(&self) -> Option<Silence> {
        let duration = self.progress.1.elapsed().as_nanos() as Ns;
        self.found.clone().map(|found| Silence { duration, ..found })
    }

    /// Whether that is a hang which has lasted long enough to be told.
    pub fn is_overdue(&self) -> bool {
        self.found.as_ref().is_some_and(|it| it.is_hang)
            && self.looked - self.progress.1 >= self.hang_after
    }

    pub fn listen(&mut self, headers: &[ProcessHeader], family: impl Fn() -> FxHashSet<u32>) {
        let (now, progress) = (Instant::now(), headers::last_progress(headers));
        let is_using = headers.iter().any(|header| header.is_unfinished() && header.has_called());
        let is_in_cuda = || headers::stall(headers, COUNTING.as_nanos() as Ns / 2).is_some();
        if progress != self.progress.0 || !is_using || is_in_cuda() {
            (self.progress, self.worked, self.found) = ((progress, now), now, None);
            self.counted.0.clear();
            self.locks.clear();
            return;
        }
        if now - self.counted.1.max(self.progress.1) >= COUNTING.min(self.hang_after / 3) {
            self.count_work(family());
        }
        let (silent, quiet) = (now - self.progress.1, now - self.worked);
        let since_look = now - self.looked.max(self.progress.1);
        let becomes_due =
            |time: Duration| time >= self.hang_after && time < self.hang_after + since_look;
        let first_look = FIRST_LOOK.min(self.hang_after / 2);
        let is_quiet = quiet >= first_look;
        let patience = if is_quiet { quiet / 2 } else { self.hang_after / 2 };
        if becomes_due(silent)
            || becomes_due(quiet)
            || since_look >= patience.min(RAREST_LOOKS).max(first_look)
        {
            self.look(headers, family(), is_quiet, quiet >= self.hang_after.min(silent));
        }
    }

    /// Where the threads of the traced processes stand.
    pub fn dump(&mut self, headers: &[ProcessHeader]) -> Vec<ThreadDump> {
        let running = headers.iter().filter(|header| header.may_be_running());
        running
            .flat_map(|it| self.dumper.look_at(it.pid(), headers))
            .map(|look| look.thread)
            .collect()
    }

    fn count_work(&mut self, family: FxHashSet<u32>) {
        let counts =
            BTreeMap::from_iter(family.into_iter().map(|pid| (pid, processes::work_done(pid))));
        let (before, at) = std::mem::replace(&mut self.counted, (counts, Instant::now()));
        let seconds = at.elapsed().as_secs_f64();
        let exceeds = |kind: usize, rate: f64| {
            let grown = |(pid, now): (&u32, &[u64; 2])| {
                Some(now[kind].saturating_sub(before.get(pid)?[kind]))
            };
            self.counted.0.iter().filter_map(grown).any(|it| it as f64 > rate * seconds)
        };
        let (has_run, has_moved) = (exceeds(0, 100.0 * BUSY), exceeds(1, MOVING));
        let has_grown =
            !before.is_empty() && self.counted.0.keys().any(|pid| !before.contains_key(pid));
        self.moved = self.moved.max(has_moved.then(Instant::now));
        if has_run || has_moved || has_grown {
            self.worked = Instant::now();
            self.found.take_if(|_| self.locks.is_empty());
        }
    }

    fn look(
        &mut self,
        headers: &[ProcessHeader],
        family: FxHashSet<u32>,
        is_quiet: bool,
        has_lasted: bool,
    ) {
        // Whoever writes a checkpoint may hold several locks.
        let is_writing = self.moved.is_some_and(|at| at.elapsed() < self.hang_after / 2);
        self.looked = Instant::now();
        let mut looks = Vec::new();
        for pid in BTreeSet::from_iter(family) {
            let mut own = self.dumper.look_at(pid, headers);
            if processes::is_forked(pid) {
                mark_inherited(&mut own);
            }
            looks.extend(own);
        }
        let calls = BTreeMap::from_iter(headers.iter().flat_map(ProcessHeader::last_calls));
        // A framework's own threads call CUDA too, on behalf of the user's.
        let feeds = |look: &Look| {
            let (thread, is_traced) =
                (&look.thread, headers.iter().any(|it| it.pid() == look.thread.pid));
            (
                is_traced && thread.site.is_some(),
                calls.get(&thread.tid).copied(),
                thread.tid == thread.pid,
            )
        };
        let Some(feeder) = (0..looks.len()).max_by_key(|&at| feeds(&looks[at])) else { return };
        looks[..=feeder].rotate_right(1);
        let locks =
            BTreeSet::from_iter(looks.iter().filter_map(|it| Some((it.thread.tid, it.lock?))));
        let earlier = std::mem::take(&mut self.locks);
        let seems_locked = is_deadlock(&looks);
        // While other threads work, only waits that were there the last time too are believed.
        let is_locked = seems_locked && !is_writing && (is_quiet || locks == earlier);
        let is_hang = is_locked || is_quiet && has_lasted && !may_be_waiting_its_turn(&looks);
        self.locks = if seems_locked { locks } else { BTreeSet::new() };
        let threads = looks.into_iter().map(|look| look.thread).collect();
        self.found = (is_quiet || is_hang).then_some(Silence { duration: 0, is_hang, threads });
    }
}

/// `fork` copies a lock as it is, but only the thread that forks.
fn mark_inherited(process: &mut [Look]) {
    let programs = |it: &&mut Look| it.thread.site.is_some() || it.thread.tid == it.thread.pid;
    if let [only] = &mut Vec::from_iter(process.iter_mut().filter(programs))[..]
        && only.lock.is_some()
    {
        only.thread.waits_for = Awaiting::InheritedLock;
    }
}

/// The thread that fed the GPU is blocked, and a lock is awaited that nobody can release: an
/// inherited one, or one of two in the same process.
fn is_deadlock(looks: &[Look]) -> bool {
    let locks = BTreeSet::from_iter(looks.iter().filter_map(|it| Some((it.thread.pid, it.lock?))));
    let processes = BTreeSet::from_iter(locks.iter().map(|(pid, _)| pid));
    let is_inherited = looks.iter().any(|look| look.thread.waits_for == Awaiting::InheritedLock);
    match looks[0].thread.waits_for {
        Awaiting::Nothing | Awaiting::Io | Awaiting::Unknown => false,
        Awaiting::Lock if locks.len() > processes.len() => true,
        Awaiting::Thread if locks.len() > processes.len() => !looks.iter().any(|it| it.listens),
        _ => is_inherited,
    }
}

/// Something outside the program, or the passing of time, can still wake one of its threads.
fn may_be_waiting_its_turn(looks: &[Look]) -> bool {
    use Awaiting::*;
    let can_wake = |(at, look): (usize, &Look)| {
        let is_programs = at == 0 || look.thread.site.is_some();
        is_programs && matches!(look.thread.waits_for, Io | Time | Nothing | Unknown)
            || look.listens && looks[0].lock.is_none()
    };
    looks.iter().enumerate().any(can_wake)
}
