//! What each of the program's threads keeps to itself, so that a call takes no lock.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use crate::clock::{self, Clock};
use crate::encode::Record;
use crate::format::{self, chunk, header, slot};
use crate::spool::{ChunkWriter, OpenRecord};
use crate::sys::{self, lock};
use crate::tracer::Tracer;
use crate::{calls, handles, nvtx, python, stacks};

thread_local! {
    // With no destructor: exit handlers make calls after the main thread's have run.
    static CURRENT: Cell<*const RefCell<Thread>> = const { Cell::new(null()) };
}

pub struct Thread {
    /// Where the C library keeps this thread's `errno`.
    errno: *mut c_int,
    pub log: ThreadLog,
    pub calls: calls::ThreadCalls,
    pub handles: handles::Cache,
    pub stacks: stacks::ThreadStacks,
    pub ranges: nvtx::OpenRanges,
}

/// A thread's part of the spool. A later thread takes it over when this one ends.
pub struct ThreadLog {
    pub tracer: &'static Tracer,
    clock: Clock,
    slot: &'static [AtomicU64; slot::WORDS],
    lasting: ChunkWriter,
    ring: ChunkWriter,
}

pub struct LogPool {
    has_ticks: bool,
    unused: Mutex<Vec<ThreadLog>>,
}

impl LogPool {
    pub fn new() -> Self {
        exit_key();
        Self { has_ticks: clock::has_ticks(), unused: Mutex::default() }
    }
}

/// A process has few such keys, so all the tracers that it has in its life share one.
fn exit_key() -> c_uint {
    static KEY: OnceLock<c_uint> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = c_uint::MAX;
        sys::pthread_key_create(&mut key, on_thread_exit);
        key
    })
}

/// Runs `body` and leaves `errno` as the program had it. Does nothing if the thread is in here
/// already, as it can be under a signal handler.
#[inline(always)]
pub fn with<T>(tracer: &'static Tracer, body: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    let thread = Some(CURRENT.get()).filter(|thread| !thread.is_null());
    let thread = thread.unwrap_or_else(|| sys::keeping_errno(|| adopt(tracer)));
    // SAFETY: made by `adopt` on this thread, and freed only as the thread ends.
    let thread = &mut *unsafe { &*thread }.try_borrow_mut().ok()?;
    // SAFETY: this thread's errno lives as long as the thread.
    let before = unsafe { *thread.errno };
    if !std::ptr::eq(thread.log.tracer, tracer) {
        thread.pass_to(tracer);
    }
    let result = body(thread);
    // SAFETY: as above.
    unsafe { *thread.errno = before };
    Some(result)
}

/// After a fork, the state belongs to the parent.
pub fn forget() {
    CURRENT.set(null());
}

impl Thread {
    fn new(tracer: &'static Tracer) -> Self {
        let unused = lock(&tracer.threads.unused).pop();
        let mut log = unused.unwrap_or_else(|| ThreadLog::new(tracer));
        log.set_name(&sys::thread_name());
        log.show_to_sampler();
        let (errno, (calls, handles, stacks, ranges)) = (sys::errno(), Default::default());
        Self { errno, log, calls, handles, stacks, ranges }
    }

    /// Each `cuwhy attach` brings a new tracer, to which the last one's ids mean nothing.
    #[cold]
    #[inline(never)]
    fn pass_to(&mut self, tracer: &'static Tracer) {
        *self = Self::new(tracer);
    }
}

#[cold]
fn adopt(tracer: &'static Tracer) -> *const RefCell<Thread> {
    let thread = Box::into_raw(Box::new(RefCell::new(Thread::new(tracer))));
    // SAFETY: the value is only handed back to `on_thread_exit`.
    unsafe { sys::pthread_setspecific(exit_key(), thread.cast()) };
    CURRENT.set(thread);
    thread
}

extern "C" fn on_thread_exit(thread: *mut c_void) {
    if CURRENT.get() != thread.cast_const().cast() {
        return;
    }
    forget();
    crate::guarded(|| {
        // SAFETY: `adopt` boxed it, and nothing points to it any more.
        let log = unsafe { Box::from_raw(thread.cast::<RefCell<Thread>>()) }.into_inner().log;
        for word in [slot::OPEN, slot::IN_MPI, slot::FIRST_POLL, slot::LAST_POLL, slot::TID] {
            log.mark(word, 0);
        }
        lock(&log.tracer.threads.unused).push(log);
    });
}

impl ThreadLog {
    fn new(tracer: &'static Tracer) -> Self {
        let words = tracer.spool.words();
        let slots = words[header::FIRST_SLOT..].as_chunks().0;
        // Threads beyond the last slot share it.
        let index = (words[header::SLOTS_USED].fetch_add(1, Relaxed) as usize).min(slots.len() - 1);
        Self {
            tracer,
            clock: Clock::new(tracer.threads.has_ticks),
            slot: &slots[index],
            lasting: ChunkWriter::new(chunk::LOG),
            ring: ChunkWriter::new(chunk::RING),
        }
    }

    fn show_to_sampler(&self) {
        for (index, word) in python::addresses().into_iter().flatten().enumerate() {
            self.tracer.spool.set(header::PYTHON + index, word);
        }
        self.mark(slot::HANDLE, sys::pthread_self() as u64);
        self.mark(slot::TID, sys::thread_id().into());
    }

    pub fn set_name(&mut self, name: &[u8]) {
        let owner = format::Thread { tid: sys::thread_id(), name: &name[..name.len().min(256)] };
        self.lasting.set_owner(&self.tracer.spool, &owner);
        self.ring.set_owner(&self.tracer.spool, &owner);
    }

    #[inline]
    pub fn now(&self) -> u64 {
        let spool = &self.tracer.spool;
        self.clock.now(|| spool.now())
    }

    #[inline]
    pub fn mark(&self, word: usize, time: u64) {
        self.slot[word].store(time, Relaxed);
    }

    /// Whether a record is for good. A rare one may be so even while recording is off.
    #[inline]
    pub fn lasts(&self, is_rare: bool) -> bool {
        self.tracer.is_recording() || is_rare && self.tracer.may_keep()
    }

    #[inline(always)]
    pub fn append(&mut self, record: &impl Record, lasts: bool) -> Option<OpenRecord> {
        let spool = &self.tracer.spool;
        self.writer(lasts).append(spool, record)
    }

    #[inline(always)]
    pub fn writer(&mut self, lasts: bool) -> &mut ChunkWriter {
        if lasts { &mut self.lasting } else { &mut self.ring }
    }

    /// Owns up to time that the tracer took from the program, where it is enough to show.
    pub fn record_overhead(&mut self, start: u64, end: u64) {
        const NOTICEABLE_NS: u64 = 20_000;
        if end.saturating_sub(start) >= NOTICEABLE_NS && self.tracer.is_recording() {
            let kind = cupti_sys::CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION;
            let tid = sys::thread_id();
            self.append(&format::Overhead { start, end, kind, tid, correlation: 0 }, true);
        }
    }
}
