//! A stand-in for libcupti. The stand-in program feeds it through the `standin_` functions.
//!
//! `STANDIN_CUPTI` picks a behaviour: `11.8` or `13.5` for those versions' record sizes, `taken`
//! for another profiler's presence, `slow` to take long to subscribe, `dropping` to lose every tenth kernel.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, SystemTime};

use cupti_sys::*;

/// A function's place here is its callback id, in either domain.
const NAMES: &[&CStr] = &[
    c"INVALID",
    c"cuCtxSynchronize",
    c"cuCtxSynchronize_v2",
    c"cuDevicePrimaryCtxRetain",
    c"cuEventQuery",
    c"cuEventRecord",
    c"cuGraphLaunch",
    c"cuKernelGetFunction",
    c"cuLaunchHostFunc",
    c"cuLaunchHostFunc_v2",
    c"cuLaunchKernel",
    c"cuLaunchKernel_ptsz",
    c"cuMemAllocManaged",
    c"cuMemAlloc_v2",
    c"cuMemHostAlloc",
    c"cuMemcpyDtoHAsync_v2",
    c"cuMemFree_v2",
    c"cuMemcpy2DAsync_v2",
    c"cuMemcpyHtoDAsync_v2",
    c"cuMemcpyAsync",
    c"cuMemcpyBatchAsync_v2",
    c"cuMemcpyPeer",
    c"cuMemcpyWithAttributesAsync",
    c"cuMemcpy3DWithAttributesAsync",
    c"cuMemcpyPeerAsync",
    c"cuMemsetD8_v2",
    c"cuProfilerStart",
    c"cuProfilerStop",
    c"cuStreamBatchMemOp_v2",
    c"cuStreamBeginCapture_v2",
    c"cuStreamBeginRecaptureToGraph",
    c"cuStreamCreate",
    c"cuStreamDestroy_v2",
    c"cuStreamEndCapture",
    c"cuStreamSynchronize",
    c"cuStreamWaitEvent",
    c"cuStreamWaitValue32_v2",
    c"cuWaitExternalSemaphoresAsync",
    c"cudaDeviceSynchronize_v3020",
    c"cudaEventQuery_v3020",
    c"cudaExecutionCtxSynchronize_v13010",
    c"cudaFuncSetAttribute_v9000",
    c"cudaGetLastError_v3020",
    c"cudaLaunchKernel_v7000",
    c"cudaMalloc_v3020",
    c"cudaMemcpyAsync_v3020",
    c"cudaMemset_v3020",
    c"cudaSetDevice_v3020",
    c"cudaStreamSynchronize_v3020",
];

struct Buffer {
    address: usize,
    size: usize,
    used: usize,
    has_unfinished: bool,
}

static CALLBACK: Mutex<CUpti_CallbackFunc> = Mutex::new(None);
static IS_SUBSCRIBED: AtomicBool = AtomicBool::new(false);
static CLOCK: Mutex<Option<extern "C" fn() -> u64>> = Mutex::new(None);
static CALLBACKS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];
static KINDS: AtomicU64 = AtomicU64::new(0);
static HANDLERS: Mutex<(CUpti_BuffersCallbackRequestFunc, CUpti_BuffersCallbackCompleteFunc)> =
    Mutex::new((None, None));
static BUFFERS: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
static KERNELS: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);
static IS_SUBSCRIBING: AtomicBool = AtomicBool::new(false);
static BLOCKS_FLUSH: AtomicBool = AtomicBool::new(false);
static RENUMBERINGS: AtomicU32 = AtomicU32::new(0);
static THREADS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static OWN_STREAM: u32 = 100 + THREADS.fetch_add(1, SeqCst);
}

fn is(behaviour: &str) -> bool {
    static CHOSEN: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    CHOSEN.get_or_init(|| std::env::var("STANDIN_CUPTI").unwrap_or_default()) == behaviour
}

fn record_size(kind: CUpti_ActivityKind) -> usize {
    let [old, usual, new] = match kind {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => [200, 216, 248],
        CUPTI_ACTIVITY_KIND_MEMCPY => [88, 96, 112],
        CUPTI_ACTIVITY_KIND_MEMCPY2 => [96, 96, 96],
        CUPTI_ACTIVITY_KIND_MEMSET => [88, 88, 104],
        CUPTI_ACTIVITY_KIND_OVERHEAD => [40, 56, 56],
        CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER => [64, 104, 104],
        _ => [24, 24, 24],
    };
    if is("11.8") {
        old
    } else if is("13.5") {
        new
    } else {
        usual
    }
}

/// Defines functions that answer with a status.
macro_rules! export {
    ($(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            // SAFETY: callers pass what CUPTI's interface requires.
            unsafe { $body }
        }
    )*};
}

unsafe fn answer<T>(place: *mut T, value: T) -> u32 {
    // SAFETY: callers pass a place for the answer.
    unsafe { place.write(value) };
    CUPTI_SUCCESS
}

export! {
    fn cuptiSubscribe(handle: *mut usize, callback: CUpti_CallbackFunc, _: usize) {
        if is("taken") || IS_SUBSCRIBED.swap(true, SeqCst) {
            return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
        }
        if is("slow") {
            IS_SUBSCRIBING.store(true, SeqCst);
            std::thread::sleep(Duration::from_millis(200));
            IS_SUBSCRIBING.store(false, SeqCst);
        }
        *CALLBACK.lock().unwrap() = callback;
        answer(handle, 1)
    }
    fn cuptiUnsubscribe(_: usize) {
        CALLBACKS.iter().for_each(|domain| domain.store(0, SeqCst));
        IS_SUBSCRIBED.store(false, SeqCst);
        CUPTI_SUCCESS
    }
    fn cuptiEnableCallback(is_on: u32, _: usize, domain: u32, id: u32) {
        match is_on {
            0 => CALLBACKS[domain as usize].fetch_and(!(1 << id), SeqCst),
            _ => CALLBACKS[domain as usize].fetch_or(1 << id, SeqCst),
        };
        CUPTI_SUCCESS
    }
    fn cuptiGetCallbackName(domain: u32, id: u32, name: *mut *const c_char) {
        let is_runtime = domain == CUPTI_CB_DOMAIN_RUNTIME_API;
        match NAMES.get(id as usize).filter(|it| it.to_bytes().starts_with(b"cuda") == is_runtime) {
            Some(found) => answer(name, found.as_ptr()),
            None => CUPTI_ERROR_INVALID_PARAMETER,
        }
    }
    fn cuptiGetVersion(version: *mut u32) { answer(version, if is("11.8") { 18 } else { 130001 }) }
    fn cuptiGetTimestamp(time: *mut u64) {
        let own = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
        answer(time, CLOCK.lock().unwrap().map_or_else(own, |clock| clock()))
    }
    fn cuptiActivityRegisterTimestampCallback(clock: extern "C" fn() -> u64) {
        *CLOCK.lock().unwrap() = Some(clock);
        CUPTI_SUCCESS
    }
    fn cuptiGetContextId(context: usize, id: *mut u32) { answer(id, context as u32) }
    fn cuptiGetDeviceId(context: usize, id: *mut u32) { answer(id, context as u32 - 1) }
    fn cuptiGetStreamIdEx(context: usize, stream: usize, is_per_thread: u8, id: *mut u32) {
        answer(id, match stream {
            0 if is_per_thread != 0 => OWN_STREAM.with(|own| *own),
            0 => 6 + context as u32,
            _ => stream as u32 + RENUMBERINGS.load(SeqCst),
        })
    }
    fn cuptiActivityRegisterCallbacks(
        request: CUpti_BuffersCallbackRequestFunc, complete: CUpti_BuffersCallbackCompleteFunc
    ) {
        *HANDLERS.lock().unwrap() = (request, complete);
        CUPTI_SUCCESS
    }
    fn cuptiActivityConfigureUnifiedMemoryCounter(_: usize, _: u32) { CUPTI_SUCCESS }
    fn cuptiActivityEnable(kind: u32) { KINDS.fetch_or(1 << kind, SeqCst); CUPTI_SUCCESS }
    fn cuptiActivityDisable(kind: u32) { KINDS.fetch_and(!(1 << kind), SeqCst); CUPTI_SUCCESS }
    fn cuptiActivityGetNumDroppedRecords(_: usize, _: u32, dropped: *mut usize) {
        answer(dropped, DROPPED.swap(0, SeqCst))
    }
    fn cuptiActivityGetNextRecord(buffer: *mut u8, valid: usize, record: *mut *mut u8) {
        let last = *record;
        let next = if last.is_null() { buffer } else { last.add(record_size(*last.cast())) };
        if next >= buffer.add(valid) || *next.cast::<u32>() == 0 {
            return CUPTI_ERROR_MAX_LIMIT_REACHED;
        }
        answer(record, next)
    }
    fn cuptiActivityFlushAll(is_forced: u32) {
        while BLOCKS_FLUSH.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(10));
        }
        let is_ready = |buffer: &mut Buffer| is_forced != 0 || !buffer.has_unfinished;
        let ready: Vec<_> = BUFFERS.lock().unwrap().extract_if(.., is_ready).collect();
        let complete = HANDLERS.lock().unwrap().1;
        for buffer in ready {
            complete.unwrap()(null_mut(), 0, buffer.address as _, buffer.size, buffer.used);
        }
        CUPTI_SUCCESS
    }

    fn standin_renumber_streams() { RENUMBERINGS.fetch_add(1, SeqCst); CUPTI_SUCCESS }
    fn standin_is_subscribing() { IS_SUBSCRIBING.load(SeqCst).into() }
    fn standin_block_flush() { BLOCKS_FLUSH.store(true, SeqCst); CUPTI_SUCCESS }
    fn standin_has_runtime_callback(name: *const c_char) {
        let id = NAMES.iter().position(|known| *known == CStr::from_ptr(name)).unwrap();
        (CALLBACKS[CUPTI_CB_DOMAIN_RUNTIME_API as usize].load(SeqCst) >> id & 1) as u32
    }
    fn standin_call(name: *const c_char, data: *const c_void) {
        let name = CStr::from_ptr(name);
        let id = NAMES.iter().position(|known| *known == name).expect("a known function") as u32;
        let is_runtime = name.to_bytes().starts_with(b"cuda");
        let domain = if is_runtime { CUPTI_CB_DOMAIN_RUNTIME_API } else { CUPTI_CB_DOMAIN_DRIVER_API };
        if CALLBACKS[domain as usize].load(SeqCst) & 1 << id != 0 {
            let callback = CALLBACK.lock().unwrap().unwrap();
            callback(null_mut(), domain, id, data);
        }
        CUPTI_SUCCESS
    }
    fn standin_record(record: *const u8, length: usize, is_finished: bool) {
        let kind = *record.cast::<u32>();
        if KINDS.load(SeqCst) & 1 << kind == 0 {
            return CUPTI_SUCCESS;
        }
        let is_kernel = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        if is("dropping") && is_kernel && KERNELS.fetch_add(1, SeqCst) % 10 == 9 {
            DROPPED.fetch_add(1, SeqCst);
            return CUPTI_SUCCESS;
        }
        let (size, mut buffers) = (record_size(kind), BUFFERS.lock().unwrap());
        if buffers.last().is_none_or(|last| last.used + size > last.size) {
            let (mut address, mut size) = (null_mut(), 0);
            HANDLERS.lock().unwrap().0.unwrap()(&mut address, &mut size, &mut 0);
            buffers.push(Buffer { address: address as usize, size, used: 0, has_unfinished: false });
        }
        let buffer = buffers.last_mut().unwrap();
        let place = (buffer.address + buffer.used) as *mut u8;
        // Fields of later versions hold something, and the kind goes in last.
        place.add(4).write_bytes(0xee, size - 4);
        place.add(4).copy_from(record.add(4), length.min(size) - 4);
        AtomicU32::from_ptr(place.cast()).store(kind, SeqCst);
        buffer.used += size;
        buffer.has_unfinished |= !is_finished;
        CUPTI_SUCCESS
    }
}
