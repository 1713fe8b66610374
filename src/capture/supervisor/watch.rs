//! Runs the program to its end, passing signals on and noticing stalls.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::sampler::Sampler;
use super::signals::{self, Signal, Signals};
use super::silence::SilenceDetector;
use super::spool::Spool;
use super::untraced::Mailbox;
use super::{assertion, processes};
use crate::capture::spool::format::header;
use crate::capture::spool::headers::{self, ProcessHeader};
use crate::capture::spool::supervision::Supervision;
use crate::capture::spool::variables;
use crate::trace::{Ns, SECOND, Silence, Stall};

const PERIOD: Duration = Duration::from_millis(100);
/// Whoever interrupts a program that has been waiting this long wants to know what for.
const INTERRUPTED_STALL: Ns = SECOND;
/// What a program does this soon after an interruption is its teardown, not its recovery.
const TEARDOWN: Duration = Duration::from_secs(10);
/// After an interruption, cuwhy waits this long for the processes that the program left running.
const WAIT_FOR_LEFTOVERS: Duration = Duration::from_secs(1);
/// A program that still runs this long after an interruption has ignored it.
const TIME_TO_DIE: Duration = Duration::from_millis(500);
const KILLED_ON_HANG: u8 = 124;

pub struct Watch {
    pub hang_after: Ns,
    pub kill_on_hang: bool,
    pub kill_on_host_hang: bool,
    pub samples: bool,
    /// End the program once the steps that were asked for are recorded.
    pub then_stops: bool,
    /// Whether any work that these processes submitted is not known to have finished.
    pub may_gpu_be_working: fn(&[ProcessHeader]) -> bool,
}

/// Decides what is kept of the run while it goes on, on a thread of its own. That takes an analysis
/// of the records, so the caller brings it.
pub trait Keeper: Sync {
    /// Runs until `stop`'s sender is dropped. Sets `is_done` once no more records are wanted.
    fn run(&self, spool: &Path, stop: Receiver<()>, is_done: &AtomicBool);
}

pub enum Event<'a> {
    /// The program has stalled, and is left running for now.
    Stalled {
        headers: &'a [ProcessHeader],
        supervision: &'a Supervision,
    },
    /// It has done nothing for as long, but something may still wake it.
    Silent(&'a Silence),
    Resumed,
    /// It was interrupted in a stall and has not ended; one more interruption kills it.
    IgnoresInterruption,
    /// It has ended, but this many of its traced processes have not.
    WaitingFor(usize),
}

pub struct Ended {
    pub status: u8,
    pub supervision: Supervision,
}

struct Watcher<'a> {
    watch: &'a Watch,
    spool: &'a Spool,
    tell: &'a mut dyn FnMut(Event),
    supervision: Supervision,
    mailbox: Option<Mailbox>,
    child: Child,
    status: Option<ExitStatus>,
    headers: Vec<ProcessHeader>,
    is_stall_told: bool,
    silences: SilenceDetector,
    /// Where the feeding thread stood in the silences that were told. A server has many alike.
    told_silences: Vec<Vec<String>>,
    interruption: Option<Interruption>,
    has_killed: bool,
    is_done: &'a AtomicBool,
}

struct Interruption {
    at: Instant,
    stall: Option<Stall>,
    silence: Option<Silence>,
    is_told: bool,
}

pub fn supervise(
    mut command: Command,
    spool: &Spool,
    mut supervision: Supervision,
    (watch, keeper): (&Watch, &impl Keeper),
    tell: &mut dyn FnMut(Event),
) -> Result<Ended> {
    let failure = format!("cannot run {}", command.get_program().display());
    let signals = Signals::take();
    signals.restore_in(&mut command);
    let started = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as Ns;
    supervision.started = Some(started);
    // The processes' files are of use without it.
    _ = spool.describe(&supervision);
    command.env(variables::STARTED_NS, started.to_string());
    // A sandbox may forbid sockets, and most processes can leave their name in the spool.
    let mailbox = Mailbox::open().ok();
    command.envs(mailbox.iter().map(|mailbox| (variables::MAILBOX, &mailbox.name)));
    let (stderr, is_done) = (assertion::start(), &AtomicBool::new(false));
    let mut watcher = Watcher {
        mailbox,
        child: command.spawn().context(failure)?,
        watch,
        spool,
        tell,
        supervision: Supervision { has_verdict: true, ..supervision },
        status: None,
        headers: Vec::new(),
        is_stall_told: false,
        silences: SilenceDetector::new(watch.hang_after, watch.may_gpu_be_working),
        told_silences: Vec::new(),
        interruption: None,
        has_killed: false,
        is_done,
    };
    let sampler = watch.samples.then(|| Sampler::start(spool.folder()));
    let (folder, (keep_going, stop)) = (spool.folder(), std::sync::mpsc::channel());
    let mut ended = std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().name("cuwhy-keeper".into());
        // Without it, each process still keeps to the limit.
        _ = thread.spawn_scoped(threads, move || keeper.run(folder, stop, is_done));
        let _keep_going = keep_going;
        watcher.run(&signals)
    })?;
    ended.supervision.limits.extend(sampler.into_iter().flat_map(Sampler::finish));
    ended.supervision.assertion = stderr.and_then(assertion::since);
    _ = spool.describe(&ended.supervision);
    signals.release();
    Ok(ended)
}

impl Watcher<'_> {
    fn run(&mut self, signals: &Signals) -> Result<Ended> {
        let mut is_wait_told = false;
        loop {
            let signal = signals.wait(PERIOD);
            if self.status.is_none() {
                self.status = self.child.try_wait()?;
            }
            self.read_news();
            if let Some(signal) = signal {
                self.on_signal(&signal);
            }
            if self.is_done.load(Ordering::Acquire)
                && self.watch.then_stops
                && self.status.is_none()
            {
                return self.stop();
            }
            self.follow_stall();
            let Some(status) = self.status else {
                self.tell_stall();
                self.follow_silence();
                continue;
            };
            let left =
                self.traced().filter(|&pid| processes::writes_to(pid, self.spool.folder())).count();
            let is_patient = self
                .interruption
                .as_ref()
                .is_none_or(|interruption| interruption.at.elapsed() < WAIT_FOR_LEFTOVERS);
            if left == 0 || !is_patient {
                // A process can write its last words between the reading above and its end.
                self.read_news();
                self.follow_stall();
                return Ok(self.verdict(status, left == 0));
            }
            if !self.has_killed
                && self.interruption.is_none()
                && !std::mem::replace(&mut is_wait_told, true)
            {
                (self.tell)(Event::WaitingFor(left));
            }
            self.tell_stall();
        }
    }

    fn read_news(&mut self) {
        self.headers = headers::read(self.spool.folder()).unwrap_or_default();
        // A process that is no longer traced would look stuck wherever it was last seen.
        self.headers.retain(|process| process.count(header::IS_DISMISSED) == 0);
        if let Some(mailbox) = &self.mailbox {
            mailbox.empty_into(&mut self.supervision.untraced);
        }
    }

    fn traced(&self) -> impl Iterator<Item = u32> {
        self.headers.iter().filter(|header| header.is_unfinished()).map(ProcessHeader::pid)
    }

    fn family(&self) -> rustc_hash::FxHashSet<u32> {
        let root = self.status.is_none().then(|| self.child.id());
        processes::family(root, self.traced(), self.spool.folder())
    }

    fn on_signal(&mut self, signal: &Signal) {
        if signal.asks_to_stop() {
            if self.interruption.as_ref().is_some_and(|earlier| earlier.is_told)
                && (self.supervision.stall.is_some() || self.silences.silence().is_some())
            {
                return self.kill();
            }
            let stall = headers::stall(&self.headers, self.watch.hang_after.min(INTERRUPTED_STALL));
            self.supervision.stall = self.supervision.stall.take().or(stall);
            let earlier =
                self.interruption.take().filter(|earlier| earlier.at.elapsed() < TEARDOWN);
            let (stall, silence) =
                earlier.map_or((None, None), |earlier| (earlier.stall, earlier.silence));
            let (stall, silence) =
                (self.supervision.stall.clone().or(stall), silence.or(self.silences.silence()));
            self.interruption =
                Some(Interruption { at: Instant::now(), stall, silence, is_told: false });
        }
        // A program that signals its own group has the signal already.
        if signal.sender.is_some_and(|sender| !self.family().contains(&sender)) {
            match self.status {
                None => signals::send(self.child.id(), signal.number),
                Some(_) => {
                    self.family().into_iter().for_each(|pid| signals::send(pid, signal.number))
                }
            }
        }
    }

    fn follow_stall(&mut self) {
        if self.has_killed {
            return;
        }
        let least = match self.supervision.stall {
            Some(_) => self.watch.hang_after.min(INTERRUPTED_STALL),
            None => self.watch.hang_after,
        };
        let (known, seen) = (self.supervision.stall.take(), headers::stall(&self.headers, least));
        let progress = headers::last_progress(&self.headers);
        self.supervision.stall = match known {
            Some(known) if progress > Some(known.since) => {
                if std::mem::take(&mut self.is_stall_told) && self.interruption.is_none() {
                    (self.tell)(Event::Resumed);
                }
                None
            }
            // A thread that gives up polling makes no progress, and is no longer stalled either.
            Some(_) if seen.is_none() => {
                self.is_stall_told = false;
                None
            }
            _ => seen,
        };
    }

    fn tell_stall(&mut self) {
        let (Some(stall), false) = (&self.supervision.stall, self.has_killed) else { return };
        let kills =
            if stall.is_in_mpi { self.watch.kill_on_host_hang } else { self.watch.kill_on_hang };
        let is_due = kills && stall.until - stall.since >= self.watch.hang_after;
        if !self.is_stall_told
            && self.interruption.is_none()
            && self
                .headers
                .iter()
                .any(|process| process.has_exchanged() || process.rank().is_some())
        {
            self.supervision.threads = self.silences.dump(&self.headers);
        }
        if is_due {
            return self.kill();
        }
        // A program that dies of the signal is diagnosed in its report.
        let interruption =
            self.interruption.as_mut().filter(|interruption| interruption.stall.is_some());
        if interruption.as_ref().is_some_and(|interruption| interruption.at.elapsed() < TIME_TO_DIE)
        {
            return;
        }
        if !std::mem::replace(&mut self.is_stall_told, true) {
            (self.tell)(Event::Stalled { headers: &self.headers, supervision: &self.supervision });
        }
        if interruption
            .is_some_and(|interruption| !std::mem::replace(&mut interruption.is_told, true))
        {
            (self.tell)(Event::IgnoresInterruption);
        }
    }

    /// `supervision` has the silence once it has been told.
    fn follow_silence(&mut self) {
        if self.has_killed || self.supervision.stall.is_some() {
            return;
        }
        let (root, traced) = (self.child.id(), Vec::from_iter(self.traced()));
        let family = || processes::family(Some(root), traced.iter().copied(), self.spool.folder());
        self.silences.update(&self.headers, family);
        let (silence, was_told) = (self.silences.silence(), self.supervision.silence.is_some());
        if self.silences.is_long()
            && let Some(long) = &silence
            && !self.told_silences.contains(&long.threads[0].frames)
        {
            self.told_silences.push(long.threads[0].frames.clone());
            (self.tell)(Event::Silent(long));
        }
        let is_hang =
            |silence: &Option<Silence>| silence.as_ref().is_some_and(|silence| silence.is_hang);
        let mut ignores_interruption = false;
        if let Some(interruption) = &mut self.interruption
            && is_hang(&interruption.silence)
            && is_hang(&silence)
            && interruption.at.elapsed() >= TIME_TO_DIE
        {
            ignores_interruption = !std::mem::replace(&mut interruption.is_told, true);
        }
        let is_due = self.silences.is_overdue() || ignores_interruption;
        self.supervision.silence =
            silence.filter(|silence| silence.is_hang && (was_told || is_due));
        if self.watch.kill_on_host_hang && self.silences.is_overdue() {
            return self.kill();
        }
        if was_told != self.supervision.silence.is_some() {
            // Whoever kills cuwhy next finds it in the spool.
            _ = self
                .spool
                .describe(&Supervision { has_verdict: false, ..self.supervision.clone() });
            if !was_told {
                (self.tell)(Event::Stalled {
                    headers: &self.headers,
                    supervision: &self.supervision,
                });
            } else if self.interruption.is_none() {
                (self.tell)(Event::Resumed);
            }
        }
        if ignores_interruption {
            (self.tell)(Event::IgnoresInterruption);
        }
    }

    /// Asks the program to end, and then insists. That is no failure of the program's.
    fn stop(&mut self) -> Result<Ended> {
        let (family, asked) = (self.family(), Instant::now());
        family.iter().for_each(|&pid| signals::send(pid, libc::SIGTERM));
        let survivors =
            || family.iter().filter(|&&pid| processes::writes_to(pid, self.spool.folder()));
        while survivors().next().is_some() && asked.elapsed() < TEARDOWN {
            std::thread::sleep(PERIOD / 5);
        }
        survivors().for_each(|&pid| signals::send(pid, libc::SIGKILL));
        _ = self.child.kill();
        let status = self.child.wait()?;
        Ok(Ended { status: 0, ..self.verdict(status, true) })
    }

    fn kill(&mut self) {
        self.has_killed = true;
        headers::ask_for_last_flush(&self.headers);
        self.family().into_iter().for_each(|pid| signals::send(pid, libc::SIGKILL));
    }

    fn verdict(&mut self, status: ExitStatus, is_over: bool) -> Ended {
        let mut supervision = Supervision { is_over, ..std::mem::take(&mut self.supervision) };
        supervision.process_count = self.headers.len();
        supervision.find_untraced(self.spool.folder());
        let interruption =
            self.interruption.take().filter(|interruption| interruption.at.elapsed() < TEARDOWN);
        let (stall, silence) = interruption
            .map_or((None, None), |interruption| (interruption.stall, interruption.silence));
        if !status.success() {
            supervision.stall = supervision.stall.or(stall);
        }
        let at_death = if status.signal().is_some() { self.silences.silence() } else { None };
        supervision.silence = silence.or(at_death);
        supervision.death = match status.signal() {
            _ if self.has_killed => Some("cuwhy ended the program because it hung".into()),
            Some(signal) => Some(format!("the program was killed by {}", signals::name(signal))),
            None => None,
        };
        let own = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
        supervision.exit_status = Some(own);
        Ended { status: if self.has_killed { KILLED_ON_HANG } else { own }, supervision }
    }
}
