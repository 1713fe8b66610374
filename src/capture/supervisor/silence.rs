//! Notices a program that has stopped using CUDA and gets nowhere else. docs/hangs.md has the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::sampler::{DumpedThread, Dumper, Waker};
use super::{deadlock, processes};
use crate::capture::spool::headers::{self, ProcessHeader};
use crate::trace::{Ns, Silence, ThreadDump};

/// How often the processes' work is counted during a silence.
const COUNTING: Duration = Duration::from_millis(300);
/// Under a short `--hang-after` it is counted more often, since one count shows no rate.
const LEAST_COUNTS: u32 = 3;
/// A process works if it runs for over this part of the time, or moves this many bytes a second.
const BUSY: f64 = 0.1;
const MOVING: f64 = 64e3;
/// The unit of /proc's CPU times.
const TICKS_PER_SECOND: f64 = 100.0;
/// A terminal's Ctrl-C reaches the program as soon as cuwhy, so its stacks are taken beforehand:
/// after this long, and then at ever longer distances up to the next.
const FIRST_LOOK: Duration = Duration::from_millis(700);
const RAREST_LOOKS: Duration = Duration::from_secs(10);

pub struct SilenceDetector {
    hang_after: Duration,
    dumper: Dumper,
    /// The last progress in CUDA, and when it was noticed.
    progress: (Option<Ns>, Instant),
    counted: (BTreeMap<u32, [u64; 2]>, Instant),
    worked: Instant,
    /// What the last look found, if it still holds.
    found: Option<Silence>,
    looked: Instant,
    /// The threads that the last look found deadlocked.
    deadlocked: BTreeSet<u32>,
    /// The thread that fed the GPU waits for the user to type.
    is_prompting: bool,
    /// Asks the records, which takes long. The answer holds until the next progress.
    may_gpu_be_working: fn(&[ProcessHeader]) -> bool,
    gpu_answer: Option<bool>,
}

impl SilenceDetector {
    pub fn new(hang_after: Ns, may_gpu_be_working: fn(&[ProcessHeader]) -> bool) -> Self {
        let now = Instant::now();
        Self {
            hang_after: Duration::from_nanos(hang_after as u64),
            dumper: Dumper::default(),
            progress: (None, now),
            counted: (BTreeMap::new(), now),
            worked: now,
            found: None,
            looked: now,
            deadlocked: BTreeSet::new(),
            is_prompting: false,
            may_gpu_be_working,
            gpu_answer: None,
        }
    }

    /// The silence that the program is in.
    pub fn silence(&self) -> Option<Silence> {
        let duration = self.progress.1.elapsed().as_nanos() as Ns;
        self.found.clone().map(|found| Silence { duration, ..found })
    }

    /// Whether that is a hang which has lasted long enough to be told.
    pub fn is_overdue(&self) -> bool {
        self.found.as_ref().is_some_and(|silence| silence.is_hang)
            && self.looked - self.progress.1 >= self.hang_after
    }

    /// Whether it is none, but has lasted as long, and the user may wonder.
    pub fn is_long(&self) -> bool {
        self.found.as_ref().is_some_and(|silence| !silence.is_hang)
            && self.looked.saturating_duration_since(self.worked) >= self.hang_after
            && self.deadlocked.is_empty()
            && !self.is_prompting
    }

    pub fn update(&mut self, headers: &[ProcessHeader], family: impl Fn() -> FxHashSet<u32>) {
        let (now, progress) = (Instant::now(), headers::last_progress(headers));
        let is_using = headers.iter().any(|header| header.is_unfinished() && header.has_called());
        let is_in_cuda = || headers::stall(headers, COUNTING.as_nanos() as Ns / 2).is_some();
        if progress != self.progress.0 || !is_using || is_in_cuda() {
            (self.progress, self.worked, self.found) = ((progress, now), now, None);
            self.counted.0.clear();
            self.deadlocked.clear();
            self.gpu_answer = None;
            return;
        }
        let counting_period = COUNTING.min(self.hang_after / LEAST_COUNTS);
        if now - self.counted.1.max(self.progress.1) >= counting_period {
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
            self.look(headers, family(), is_quiet, quiet >= self.hang_after);
        }
    }

    /// Where the threads of the traced processes stand.
    pub fn dump(&mut self, headers: &[ProcessHeader]) -> Vec<ThreadDump> {
        let running = headers.iter().filter(|header| header.may_be_running());
        running
            .flat_map(|process| self.dumper.dump(process.pid(), headers))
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
            self.counted.0.iter().filter_map(grown).any(|growth| growth as f64 > rate * seconds)
        };
        let (has_run, has_moved) = (exceeds(0, TICKS_PER_SECOND * BUSY), exceeds(1, MOVING));
        let has_grown =
            !before.is_empty() && self.counted.0.keys().any(|pid| !before.contains_key(pid));
        if has_run || has_moved || has_grown {
            self.worked = Instant::now();
            if self.deadlocked.is_empty() {
                self.found = None;
            }
        }
    }

    fn look(
        &mut self,
        headers: &[ProcessHeader],
        family: FxHashSet<u32>,
        is_quiet: bool,
        has_lasted: bool,
    ) {
        self.looked = Instant::now();
        let mut dumps = Vec::new();
        for pid in
            BTreeSet::from_iter(family.iter().copied().filter(|&pid| !processes::is_zombie(pid)))
        {
            let mut own = self.dumper.dump(pid, headers);
            if processes::is_forked(pid) {
                deadlock::mark_inherited(&mut own);
            }
            dumps.extend(own);
        }
        let calls = BTreeMap::from_iter(headers.iter().flat_map(ProcessHeader::last_calls));
        // A framework's own threads call CUDA too, on behalf of the user's.
        let feeds = |look: &DumpedThread| {
            let (thread, is_traced) =
                (&look.thread, headers.iter().any(|process| process.pid() == look.thread.pid));
            (
                is_traced && thread.site.is_some(),
                calls.get(&thread.tid).copied(),
                thread.tid == thread.pid,
            )
        };
        let Some(feeder) = (0..dumps.len()).max_by_key(|&at| feeds(&dumps[at])) else { return };
        dumps[..=feeder].rotate_right(1);
        let seems_locked = deadlock::waits_for_deadlock(&dumps);
        let deadlocked = dumps
            .iter()
            .filter(|dumped| seems_locked && dumped.is_deadlocked)
            .map(|dumped| dumped.thread.tid);
        let earlier = std::mem::replace(&mut self.deadlocked, deadlocked.collect());
        // While other threads work, only waits that were there the last time too are believed.
        let is_hang = seems_locked && (is_quiet || self.deadlocked == earlier)
            || has_lasted
                && deadlock::all_wait_for_each_other(&dumps, &family)
                && !*self.gpu_answer.get_or_insert_with(|| (self.may_gpu_be_working)(headers));
        self.is_prompting = dumps[0].waker == Some(Waker::Terminal);
        let threads = dumps.into_iter().map(|look| look.thread).collect();
        self.found = (is_quiet || is_hang).then_some(Silence { duration: 0, is_hang, threads });
    }
}
