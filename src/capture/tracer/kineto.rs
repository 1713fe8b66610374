//! Lends CUPTI's activity records to Kineto, the library behind `torch.profiler`.
//!
//! CUPTI has one subscriber, one pair of buffer handlers and one clock. Kineto gives up on the GPU
//! if it cannot subscribe, and otherwise takes all three for good. So its calls to CUPTI come here:
//!
//! - It is told that it has subscribed. It needs no callback in order to record.
//! - From when it starts until it has its last buffer back, the records and the clock are its own.
//!   The tracer goes on logging calls, and the launches that lack a record mark the time as unknown.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use cupti_sys::*;

use crate::cupti::{Clock, Status};
use crate::imports::Library;
use crate::session::{self, Session};
use crate::sys::{self, lock};

/// The library that Kineto is linked into.
const LIBRARY: &CStr = c"libtorch_cpu.so";

/// It outlasts the tracer's dismissal, as the redirection does.
static LENDER: OnceLock<&'static Session> = OnceLock::new();
static LOAN: Mutex<Loan> = Mutex::new(Loan { kinds: Vec::new(), clock: None });
// CUPTI's buffer handlers read these three, also while a thread that holds `LOAN` flushes.
static IS_LENT: AtomicBool = AtomicBool::new(false);
/// The addresses of Kineto's buffers that CUPTI holds.
static BUFFERS: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static HANDLERS: Mutex<(CUpti_BuffersCallbackRequestFunc, CUpti_BuffersCallbackCompleteFunc)> =
    Mutex::new((None, None));

/// What Kineto has asked of CUPTI.
struct Loan {
    kinds: Vec<CUpti_ActivityKind>,
    clock: Option<Clock>,
}

/// Does nothing in a process without PyTorch, or whose PyTorch uses another libcupti.
pub fn intercept(session: &'static Session) {
    let Some(library) = Library::loaded(LIBRARY) else { return };
    if library.address_of("cuptiSubscribe") != session.cupti.address() {
        return;
    }
    LENDER.get_or_init(|| session);
    let replacement = |name: &[u8]| {
        Some(match name {
            b"cuptiSubscribe" => subscribe as *const (),
            b"cuptiUnsubscribe" => unsubscribe as _,
            b"cuptiEnableCallback" => enable_callback as _,
            b"cuptiEnableDomain" => enable_domain as _,
            b"cuptiActivityRegisterCallbacks" => register_handlers as _,
            b"cuptiActivityRegisterTimestampCallback" => register_clock as _,
            b"cuptiActivityEnable" => enable as _,
            b"cuptiActivityDisable" => disable as _,
            b"cuptiActivityFlushAll" => flush as _,
            _ => return None,
        })
    };
    // SAFETY: each function below has the signature of the one that it replaces.
    unsafe { library.redirect(replacement) };
}

pub fn has_records() -> bool {
    IS_LENT.load(SeqCst)
}

/// # Safety
/// The arguments are those of CUPTI's request for a buffer.
pub unsafe fn request_buffer(buffer: *mut *mut u8, size: *mut usize, records: *mut usize) {
    let Some(request) = lock(&HANDLERS).0 else { return };
    // SAFETY: the caller's promise. Kineto answers with a buffer of that size, or with null.
    unsafe {
        request(buffer, size, records);
        if !(*buffer).is_null() {
            // The tracer has promised CUPTI zeroed buffers.
            (*buffer).write_bytes(0, *size);
            lock(&BUFFERS).push(*buffer as usize);
        }
    }
}

/// Returns false, and does nothing, if the buffer is not Kineto's.
///
/// # Safety
/// The arguments are those with which CUPTI hands a buffer back.
pub unsafe fn return_buffer(
    context: CUcontext,
    stream: u32,
    buffer: *mut u8,
    size: usize,
    valid: usize,
) -> bool {
    let is_kinetos = lock(&BUFFERS).extract_if(.., |held| *held == buffer as usize).count() > 0;
    let complete = lock(&HANDLERS).1;
    if is_kinetos && let Some(complete) = complete {
        // SAFETY: the caller's promise.
        unsafe { complete(context, stream, buffer, size, valid) };
    }
    is_kinetos
}

impl Loan {
    fn begin(&self, session: &Session) -> Status {
        if !has_records() {
            session.set_lent(true);
            // No record of Kineto's may go into a buffer of the tracer's.
            _ = session.cupti.flush(true);
            IS_LENT.store(true, SeqCst);
        }
        self.clock.map_or(Ok(()), |clock| session.cupti.register_clock(clock))
    }

    /// Kineto has to flush its buffers itself: some versions drop those that came back before.
    fn end_if_done(&self, session: &Session) {
        if has_records() && self.kinds.is_empty() && lock(&BUFFERS).is_empty() {
            if self.clock.is_some() {
                _ = session.cupti.register_clock(tracers_clock);
            }
            IS_LENT.store(false, SeqCst);
            session.set_lent(false);
        }
    }
}

/// Stands in for CUPTI's own clock, which cannot be had back.
extern "C" fn tracers_clock() -> u64 {
    session::current().map_or_else(
        || sys::clock(sys::CLOCK_REALTIME),
        |(tracer, session)| session.activity.epoch + tracer.spool.now(),
    )
}

fn answer(body: impl FnOnce(&mut Loan, &Session) -> Status) -> CUptiResult {
    let status = sys::guarded(|| Some(body(&mut lock(&LOAN), LENDER.get()?)));
    status.map_or(CUPTI_ERROR_UNKNOWN, |status| status.err().unwrap_or(CUPTI_SUCCESS))
}

extern "C" fn subscribe(
    handle: &mut *const c_void,
    _: CUpti_CallbackFunc,
    _: *mut c_void,
) -> CUptiResult {
    *handle = (&raw const LOAN).cast();
    CUPTI_SUCCESS
}

extern "C" fn unsubscribe(_: CUpti_SubscriberHandle) -> CUptiResult {
    CUPTI_SUCCESS
}

extern "C" fn enable_callback(_: u32, _: CUpti_SubscriberHandle, _: u32, _: u32) -> CUptiResult {
    CUPTI_SUCCESS
}

/// Kineto asks for a whole domain only to shut CUPTI down from a callback, for which it would wait.
/// When it is refused, it leaves CUPTI running.
extern "C" fn enable_domain(_: u32, _: CUpti_SubscriberHandle, _: u32) -> CUptiResult {
    CUPTI_ERROR_NOT_SUPPORTED
}

extern "C" fn register_handlers(
    request: CUpti_BuffersCallbackRequestFunc,
    complete: CUpti_BuffersCallbackCompleteFunc,
) -> CUptiResult {
    *lock(&HANDLERS) = (request, complete);
    CUPTI_SUCCESS
}

extern "C" fn register_clock(clock: Option<Clock>) -> CUptiResult {
    answer(|loan, session| {
        loan.clock = clock;
        if has_records() { loan.begin(session) } else { Ok(()) }
    })
}

extern "C" fn enable(kind: CUpti_ActivityKind) -> CUptiResult {
    answer(|loan, session| {
        if loan.kinds.is_empty() {
            _ = loan.begin(session);
        }
        session.cupti.set_enabled(kind, true).inspect(|()| loan.kinds.push(kind))
    })
}

extern "C" fn disable(kind: CUpti_ActivityKind) -> CUptiResult {
    answer(|loan, session| {
        loan.kinds.retain(|&other| other != kind);
        let status = if has_records() { session.cupti.set_enabled(kind, false) } else { Ok(()) };
        loan.end_if_done(session);
        status
    })
}

extern "C" fn flush(flags: u32) -> CUptiResult {
    answer(|loan, session| {
        let is_forced = flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED != 0;
        let status = if has_records() { session.cupti.flush(is_forced) } else { Ok(()) };
        loan.end_if_done(session);
        status
    })
}
