//! The library's two threads. One flushes CUPTI, and can block with the program; the other only
//! shows that the process is alive.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::devices;
use crate::format::header;
use crate::session::{self, Session};
use crate::sys::{self, lock};
use crate::tracer::{self, Tracer};

const FLUSH_PERIOD: Duration = Duration::from_millis(100);
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(50);
const NO_THREADS: &str = "The tracer could not start its threads; raise the limit on processes.";

pub struct Flusher {
    requests: Mutex<FlushRequests>,
    changed: Condvar,
    /// When `--delay` and `--duration` allow recording.
    period: std::ops::Range<u64>,
    /// Forked workers, such as Python's, end with `_exit`, which leaves no chance to flush.
    pub is_in_forked_child: bool,
}

#[derive(Clone, Copy, Default)]
struct FlushRequests {
    made: u64,
    served: u64,
    is_exiting: bool,
    has_context: bool,
}

impl Flusher {
    pub fn new(tracer: &Tracer) -> Self {
        let (settings, spool) = (&tracer.settings, &tracer.spool);
        let origin = settings.supervised_since.map_or(i128::from(spool.now()), |since| {
            i128::from(since) - i128::from(spool.get(header::WALL_EPOCH))
        });
        let after = |ns: u64| (origin + i128::from(ns)).clamp(0, u64::MAX.into()) as u64;
        let start = if settings.delay == 0 { 0 } else { after(settings.delay) };
        let end = settings.duration.map_or(u64::MAX, |ns| after(settings.delay.saturating_add(ns)));
        let (requests, changed) = Default::default();
        Self { requests, changed, period: start..end, is_in_forked_child: is_forked_child() }
    }

    /// Whether the times that were asked for, and the room on disk, allow recording.
    pub fn allows(&self, tracer: &Tracer, now: u64) -> bool {
        let is_wanted = match tracer.settings.hangs_only {
            true => now < tracer.spool.get(header::RECORD_UNTIL),
            false => self.period.contains(&now),
        };
        is_wanted && tracer.spool.has_room()
    }

    /// From now on the driver can be asked about its devices.
    pub fn notice_context(&self) {
        self.request(|requests| requests.has_context = true);
    }

    /// A flush can block for ever, and the program must not. Returns whether it was done in time.
    pub fn flush(&self, patience: Duration) -> bool {
        self.wait(self.request(|_| {}), patience)
    }

    /// Whether its thread ends in time, after a dismissal or the last flush.
    pub fn has_ended(&self, patience: Duration) -> bool {
        self.request(|_| {});
        self.wait(u64::MAX, patience)
    }

    /// The last flush, which is forced and so gives up on operations that are still running.
    pub fn finish(&self, tracer: &Tracer) {
        const PATIENCE: Duration = Duration::from_secs(2);
        let ticket = self.request(|requests| requests.is_exiting = true);
        loop {
            let progress = tracer.spool.get(header::PROGRESS);
            if self.wait(ticket, PATIENCE) || tracer.spool.get(header::PROGRESS) == progress {
                return;
            }
        }
    }

    fn request(&self, change: impl FnOnce(&mut FlushRequests)) -> u64 {
        let mut requests = lock(&self.requests);
        change(&mut requests);
        requests.made += 1;
        self.changed.notify_all();
        requests.made
    }

    fn wait(&self, ticket: u64, patience: Duration) -> bool {
        self.wait_while(patience, |requests| requests.served < ticket).served >= ticket
    }

    fn wait_while(
        &self,
        patience: Duration,
        waits: impl Fn(&mut FlushRequests) -> bool,
    ) -> FlushRequests {
        let woken = self.changed.wait_timeout_while(lock(&self.requests), patience, waits);
        *woken.unwrap_or_else(PoisonError::into_inner).0
    }

    fn serve(&self, ticket: u64) {
        lock(&self.requests).served = ticket;
        self.changed.notify_all();
    }

    fn run(&self, tracer: &Tracer, session: &'static Session) {
        let spool = &tracer.spool;
        let mut knows_devices = false;
        loop {
            let now = spool.now();
            let edge = [self.period.start, self.period.end].into_iter().find(|&edge| edge > now);
            let pause =
                edge.map_or(FLUSH_PERIOD, |at| FLUSH_PERIOD.min(Duration::from_nanos(at - now)));
            let requests = self.wait_while(pause, |requests| requests.served >= requests.made);
            if requests.has_context && !knows_devices {
                knows_devices = true;
                devices::describe(tracer, &session.driver_release);
            }
            let is_last = requests.is_exiting || spool.get(header::IS_DOOMED) != 0;
            if !tracer.settings.hangs_only || spool.get(header::RECORD_UNTIL) != 0 {
                flush(tracer, session, is_last);
            }
            if is_last {
                spool.set(header::LAST_FLUSH, spool.now());
                return self.serve(u64::MAX);
            }
            if spool.get(header::IS_DISMISSED) != 0 {
                session.dismiss(tracer);
                spool.set(header::EXITED, spool.now());
                return self.serve(u64::MAX);
            }
            self.serve(requests.made);
            let allowed = self.allows(tracer, spool.now());
            if allowed != session.window().clock_allows {
                if !spool.has_room() {
                    spool.set(header::LIMITED, spool.now());
                    tracer.warn_unsupervised("The recording has reached its size limit, and ends here. The program runs on.");
                }
                session.change_window(tracer, false, |window| window.clock_allows = allowed);
            }
            if tracer.is_recording() {
                spool.prepare_spares();
                session.buffers.prepare();
            }
        }
    }
}

fn flush(tracer: &Tracer, session: &Session, is_last: bool) {
    let began = tracer.spool.now();
    tracer.spool.set(header::FLUSHING, began);
    let held = session.buffers.held();
    session.flush(is_last || session.buffers.holds_too_many());
    session.buffers.read_withheld(tracer, session, &held);
    tracer.spool.add(header::DROPPED, session.cupti.take_dropped());
    tracer.spool.set(header::FLUSHED, began);
    tracer.spool.set(header::FLUSHING, 0);
}

pub fn start(tracer: &'static Tracer, session: &'static Session) {
    let flusher = &session.flusher;
    let flushes = sys::spawn("cuwhy-flush", move || flusher.run(tracer, session));
    if !flushes {
        flusher.serve(u64::MAX);
    }
    keep_alive(tracer);
    if !flushes {
        tracer.note(NO_THREADS);
    }
    sys::atexit(on_exit);
}

pub fn order_recording(tracer: &Tracer, is_on: bool) {
    const PATIENCE: Duration = Duration::from_secs(2);
    /// The sampler notices a change this soon, and has then written all that it saw.
    const SAMPLER_DELAY: Duration = Duration::from_millis(70);
    tracer.spool.set(header::RECORD_UNTIL, if is_on { u64::MAX } else { 1 });
    if let Some((_, session)) = session::current() {
        // The flusher looks at its orders between two flushes.
        _ = session.flusher.flush(PATIENCE) && session.flusher.flush(PATIENCE);
        std::thread::sleep(SAMPLER_DELAY);
    }
}

/// From the first use of CUDA or MPI on.
pub fn keep_alive(tracer: &'static Tracer) {
    tracer.heartbeat.call_once(|| {
        tracer.spool.set(header::HEARTBEAT, tracer.spool.now());
        if !sys::spawn("cuwhy-heartbeat", || heartbeat(tracer)) {
            tracer.note(NO_THREADS);
        }
        sys::atexit(on_exit);
    });
}

/// CUDA's start registers it once more, to run before CUPTI's own handlers.
extern "C" fn on_exit() {
    crate::guarded(|| {
        let Some(tracer) = tracer::current().filter(|tracer| tracer.spool.get(header::EXITED) == 0)
        else {
            return;
        };
        if let Some((_, session)) = session::current() {
            session.flusher.finish(tracer);
        }
        let now = tracer.spool.now();
        tracer.spool.set(header::HEARTBEAT, now);
        tracer.spool.set(header::EXITED, now);
    });
}

fn heartbeat(tracer: &Tracer) {
    const OVERSLEPT_NS: u64 = 1_000_000_000;
    let spool = &tracer.spool;
    while !spool.is_released() {
        std::thread::sleep(HEARTBEAT_PERIOD);
        let now = spool.now();
        // The process was stopped, or the clock was set: that time is no stall.
        if now.saturating_sub(spool.get(header::HEARTBEAT)) > OVERSLEPT_NS {
            spool.note_progress(now);
        }
        spool.set(header::HEARTBEAT, now);
    }
}

fn is_forked_child() -> bool {
    const FORKED_WITHOUT_EXEC: u64 = 0x40;
    let stat = std::fs::read("/proc/self/stat").unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let flags = stat.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(6));
    flags.and_then(|flags| flags.parse::<u64>().ok()).is_some_and(|f| f & FORKED_WITHOUT_EXEC != 0)
}
