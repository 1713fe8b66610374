//! The tracer's stay in a process that `cuwhy attach` has entered, from the late start until cuwhy
//! has gone. The library stays loaded afterwards, and serves the next stay too.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use crate::format::header;
use crate::session::{self, Session};
use crate::sys::{self, lock};
use crate::tracer::{self, Tracer};
use crate::{host, variables};

/// How often it asks whether cuwhy is still there.
const WATCH_PERIOD: Duration = Duration::from_millis(50);
/// CUPTI can block with the program, so the disk is let go of after this long anyway.
const PATIENCE: Duration = Duration::from_secs(2);

static STAY: Mutex<()> = Mutex::new(());

/// Made by the code that loaded this library. Every fork waits at it until it is opened.
pub struct Gate {
    pub wait: extern "C" fn(),
    pub waits_left: &'static AtomicI32,
}

unsafe extern "C" {
    safe fn flock(file: c_int, operation: c_int) -> c_int;
}

/// Runs on a thread of its own. `folder` is the spool, which also holds the settings.
pub fn stay(folder: &Path, gate: Gate) {
    // An exit would tear the driver down while CUPTI starts.
    sys::atexit(gate.wait);
    // The threads that CUPTI starts inherit this name, and outlast the stay.
    sys::set_thread_name(c"cuwhy-cupti");
    // The last stay may not have noticed yet that its cuwhy has gone.
    let _only_one = lock(&STAY);
    let settings = fs::read(folder.join(variables::ATTACH_SETTINGS)).ok();
    let tracer = settings.as_deref().filter(|_| is_supervised(folder)).and_then(start);
    sys::set_thread_name(variables::ATTACHED_THREAD);
    gate.waits_left.store(0, SeqCst);
    if settings.is_none() {
        return;
    }
    while is_supervised(folder) {
        sleep(WATCH_PERIOD);
    }
    let session = tracer.and_then(|tracer| Some((tracer, tracer.session.get()?.as_ref()?)));
    let has_left = || session.is_none_or(|(tracer, session)| dismiss(tracer, session));
    let mut is_over = has_left();
    tracer::retire();
    tracer.inspect(|tracer| tracer.spool.release());
    // A cuwhy that was killed has left it behind.
    _ = fs::remove_dir_all(folder);
    while !is_over {
        is_over = has_left();
    }
    session.inspect(|(_, session)| session.buffers.release());
}

pub fn is_staying() -> bool {
    STAY.try_lock().is_err()
}

/// cuwhy keeps the folder locked. Unlike its pid, that shows in every namespace, and is never reused.
fn is_supervised(folder: &Path) -> bool {
    const SHARED_WITHOUT_WAITING: c_int = 1 | 4;
    File::open(folder).is_ok_and(|folder| {
        flock(folder.as_raw_fd(), SHARED_WITHOUT_WAITING) != 0
            && io::Error::last_os_error().kind() == ErrorKind::WouldBlock
    })
}

fn start(settings: &[u8]) -> Option<&'static Tracer> {
    host::adopt(settings, true);
    let tracer = tracer::renew()?;
    if let Err(reason) = session::join() {
        tracer.refuse(&reason);
    }
    Some(tracer)
}

/// Returns whether the flusher has let go of CUPTI, or has made the last flush of an exit.
fn dismiss(tracer: &Tracer, session: &'static Session) -> bool {
    tracer.spool.set(header::IS_DISMISSED, 1);
    let has_ended = session.flusher.has_ended(PATIENCE);
    let has_never_run = tracer::current().is_some() && tracer.spool.get(header::LAST_FLUSH) == 0;
    if has_ended && has_never_run {
        session.dismiss(tracer);
    }
    has_ended
}
