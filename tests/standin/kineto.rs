//! A stand-in for the part of PyTorch that `torch.profiler` uses. It is linked to the stand-in
//! libcupti, and calls it in the order that Kineto does.

use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use cupti_sys::*;

const KINDS: [u32; 2] = [CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
const BUFFER_SIZE: usize = 1 << 16;
/// What its own clock always shows.
const TICKS: u64 = 77;

static KERNELS: AtomicU32 = AtomicU32::new(0);

#[link(name = "libcupti.so.13", modifiers = "+verbatim")]
unsafe extern "C" {
    safe fn cuptiSubscribe(handle: &mut usize, callback: CUpti_CallbackFunc, data: usize) -> u32;
    safe fn cuptiEnableCallback(is_on: u32, handle: usize, domain: u32, id: u32) -> u32;
    safe fn cuptiActivityRegisterTimestampCallback(clock: extern "C" fn() -> u64) -> u32;
    safe fn cuptiActivityRegisterCallbacks(
        request: CUpti_BuffersCallbackRequestFunc,
        complete: CUpti_BuffersCallbackCompleteFunc,
    ) -> u32;
    safe fn cuptiActivityEnable(kind: u32) -> u32;
    safe fn cuptiActivityDisable(kind: u32) -> u32;
    safe fn cuptiActivityFlushAll(flags: u32) -> u32;
    safe fn cuptiGetTimestamp(time: &mut u64) -> u32;
    fn cuptiActivityGetNextRecord(buffer: *mut u8, valid: usize, record: &mut *mut u32) -> u32;
}

extern "C" fn clock() -> u64 {
    TICKS
}

/// Like Kineto's, its buffers are not zeroed.
unsafe extern "C" fn request(buffer: *mut *mut u8, size: *mut usize, _: *mut usize) {
    // SAFETY: CUPTI passes places for the answers.
    unsafe { (*buffer, *size) = (vec![u64::MAX; BUFFER_SIZE / 8].leak().as_mut_ptr().cast(), BUFFER_SIZE) };
}

unsafe extern "C" fn complete(_: CUcontext, _: u32, buffer: *mut u8, size: usize, valid: usize) {
    assert_eq!(size, BUFFER_SIZE, "it was given another's buffer");
    let mut record = null_mut();
    // SAFETY: CUPTI has filled this much, and a record starts with its kind.
    unsafe {
        while cuptiActivityGetNextRecord(buffer, valid, &mut record) == CUPTI_SUCCESS {
            KERNELS.fetch_add((*record == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL).into(), SeqCst);
        }
    }
}

/// Returns whether it records the GPU.
#[unsafe(no_mangle)]
extern "C" fn start_profiling() -> u32 {
    let (mut handle, mut time) = (0, 0);
    if cuptiSubscribe(&mut handle, None, 0) != CUPTI_SUCCESS
        || cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_RESOURCE, 1) != CUPTI_SUCCESS
    {
        return 0;
    }
    cuptiActivityRegisterTimestampCallback(clock);
    cuptiActivityRegisterCallbacks(Some(request), Some(complete));
    assert_eq!(KINDS.map(|kind| cuptiActivityEnable(kind)), [CUPTI_SUCCESS; 2]);
    cuptiGetTimestamp(&mut time);
    assert_eq!(time, TICKS, "its records would have another clock's times");
    1
}

/// Returns the number of kernels that it recorded.
#[unsafe(no_mangle)]
extern "C" fn stop_profiling() -> u32 {
    assert_eq!(KINDS.map(|kind| cuptiActivityDisable(kind)), [CUPTI_SUCCESS; 2]);
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    KERNELS.swap(0, SeqCst)
}
