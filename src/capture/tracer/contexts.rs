//! Waits for the GPU in every context of the process, as a recorded block of Python ends.

use std::ffi::{c_int, c_uint};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cupti_sys::{CUDA_SUCCESS, CUpti_CallbackData, CUresult};

use crate::sys::{self, lock};
use crate::{devices, host};

/// The living contexts of `cuCtxCreate`. The driver can list only the primary ones.
static CREATED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// The one of them that is being waited for, or 0.
static AWAITED: AtomicUsize = AtomicUsize::new(0);

/// Calls a driver function, and tells whether it exists and succeeded.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: these are the function's parameters in cuda.h, and it writes only its answers.
        devices::driver().is_some_and(|driver| unsafe {
            let function: Option<unsafe extern "C" fn($($type),*) -> CUresult> =
                sys::function(driver, stringify!($name));
            function.is_some_and(|function| function($($argument),*) == CUDA_SUCCESS)
        })
    };
}

/// # Safety
/// `data` is that of a `cuCtxCreate`, in any version, which has just succeeded.
#[cold]
pub unsafe fn note_created(data: &CUpti_CallbackData) {
    if host::current().is_some() {
        // SAFETY: its first parameter points to the new context.
        let context = unsafe { data.functionParams.cast::<*const usize>().read().read() };
        lock(&CREATED).push(context);
    }
}

/// Holds a context's destruction back while it is waited for, but not for ever: the wait may need
/// a lock of the driver's that this thread has.
pub fn note_ending(context: usize) {
    const PATIENCE: Duration = Duration::from_secs(2);
    lock(&CREATED).retain(|&other| other != context);
    let start = Instant::now();
    while context != 0 && AWAITED.load(SeqCst) == context && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// It creates no context, and leaves the calling thread's current one as it is.
pub fn wait_for_all() {
    // This thread's own may be older than the tracer.
    _ = call!(cuCtxSynchronize());
    let mut count = 0;
    _ = call!(cuDeviceGetCount(&mut count => &mut c_int));
    (0..count).for_each(wait_for_primary);
    let created = lock(&CREATED).clone();
    for context in created {
        AWAITED.store(context, SeqCst);
        let is_alive = lock(&CREATED).contains(&context);
        if is_alive {
            wait_for(context);
        }
        AWAITED.store(0, SeqCst);
    }
}

/// The driver waits for the device's green contexts too.
fn wait_for_primary(ordinal: c_int) {
    let (mut device, mut flags, mut is_active, mut context) = (0, 0, 0, 0);
    let is_retained = call!(cuDeviceGet(&mut device => &mut c_int, ordinal => c_int))
        && call!(cuDevicePrimaryCtxGetState(
            device => c_int, &mut flags => &mut c_uint, &mut is_active => &mut c_int
        ))
        && is_active != 0
        && call!(cuDevicePrimaryCtxRetain(&mut context => &mut usize, device => c_int));
    if is_retained {
        wait_for(context);
        _ = call!(cuDevicePrimaryCtxRelease_v2(device => c_int));
    }
}

fn wait_for(context: usize) {
    if call!(cuCtxPushCurrent_v2(context => usize)) {
        _ = call!(cuCtxSynchronize());
        _ = call!(cuCtxPopCurrent_v2(&mut 0 => &mut usize));
    }
}
