//! Asks the driver about itself, its devices and its handles. Unlike CUPTI's own records, this
//! needs no flush.

use std::ffi::c_void;
use std::sync::OnceLock;

use cupti_sys::*;

use crate::tracer::Tracer;
use crate::{format, sys};

/// Calls a function whose first argument is the place for its answer.
macro_rules! ask {
    ($name:ident: $type:ident, $initial:expr $(, $argument:expr)*) => {{
        let mut answer = $initial;
        // SAFETY: the type was generated from this function, which writes only its answers.
        let status = driver().and_then(|driver| unsafe {
            let function: $type = sys::function(driver, stringify!($name));
            function.map(|function| function((&raw mut answer).cast() $(, $argument)*))
        });
        (status == Some(CUDA_SUCCESS)).then_some(answer)
    }};
}

pub fn driver() -> Option<*mut c_void> {
    sys::loaded_library(c"libcuda.so.1")
}

/// The handle that a green context has where a plain one is expected.
pub fn context_of_green(green: usize) -> Option<usize> {
    ask!(cuCtxFromGreenCtx: cuCtxFromGreenCtx_fn, 0_usize, green as CUgreenCtx)
}

/// The bytes from a device address to the end of its allocation.
pub fn bytes_from(address: u64) -> Option<u64> {
    let mut bytes = 0;
    let start =
        ask!(cuMemGetAddressRange_v2: cuMemGetAddressRange_v2_fn, 0_u64, &mut bytes, address)?;
    start.checked_add(bytes as u64)?.checked_sub(address)
}

/// The flags of a stream that is older than the tracer. During a capture, the driver may refuse a
/// question about its stream and cancel the capture, so none is asked then.
pub fn stream_flags(stream: usize) -> Option<u32> {
    const NOT_CAPTURING: u32 = 0;
    let ask = |name| {
        let mut answer = 0;
        // SAFETY: both functions have these parameters in cuda.h, and the stream is valid.
        let status = unsafe {
            let function: Option<unsafe extern "C" fn(usize, &mut u32) -> CUresult> =
                sys::function(driver()?, name);
            function?(stream, &mut answer)
        };
        (status == CUDA_SUCCESS).then_some(answer)
    };
    (ask("cuStreamIsCapturing")? == NOT_CAPTURING).then(|| ask("cuStreamGetFlags"))?
}

/// The kind of memory that is older than the tracer.
pub fn memory_kind(address: u64) -> Option<CUpti_ActivityMemoryKind> {
    type Ask = unsafe extern "C" fn(u32, &[u32; 2], &[*mut u32; 2], u64) -> CUresult;
    const MEMORY_TYPE_AND_IS_MANAGED: [u32; 2] = [2, 8];
    const UNREGISTERED: u32 = 0;
    const HOST: u32 = 1;
    // Copies are many, and looking a function up takes the loader's lock.
    static ASK: OnceLock<Option<Ask>> = OnceLock::new();
    if ASK.get().is_none() {
        // SAFETY: this is the function's type in cuda.h.
        _ = ASK.set(unsafe { sys::function(driver()?, "cuPointerGetAttributes") });
    }
    let [mut kind, mut is_managed] = [UNREGISTERED, 0];
    // SAFETY: it writes one number for each attribute, and accepts any address.
    let status = unsafe {
        (*ASK.get()?)?(
            2,
            &MEMORY_TYPE_AND_IS_MANAGED,
            &[&raw mut kind, &raw mut is_managed],
            address,
        )
    };
    (status == CUDA_SUCCESS).then_some(match kind {
        _ if is_managed != 0 => CUPTI_ACTIVITY_MEMORY_KIND_MANAGED,
        UNREGISTERED => CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE,
        HOST => CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
        _ => CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
    })
}

pub fn describe(tracer: &Tracer, release: &str) {
    if driver().is_none() {
        return;
    }
    let cuda_version = ask!(cuDriverGetVersion: cuDriverGetVersion_fn, 0_u32).unwrap_or(0);
    tracer.define(&format::Driver { release: release.as_bytes(), cuda_version });
    for id in 0..ask!(cuDeviceGetCount: cuDeviceGetCount_fn, 0_u32).unwrap_or(0) {
        let Some(device) = ask!(cuDeviceGet: cuDeviceGet_fn, 0_i32, id as i32) else { continue };
        let name = ask!(cuDeviceGetName: cuDeviceGetName_fn, [0_u8; 256], 256, device);
        let uuid = ask!(cuDeviceGetUuid_v2: cuDeviceGetUuid_v2_fn, [0_u8; 16], device);
        let get = |what| ask!(cuDeviceGetAttribute: cuDeviceGetAttribute_fn, 0_u32, what, device);
        tracer.define(&format::Device {
            id,
            name: name
                .as_ref()
                .and_then(|name| name.split(|&byte| byte == 0).next())
                .unwrap_or(&[]),
            uuid: uuid.as_ref().map_or(&[], |uuid| uuid),
            memory_bytes: ask!(cuDeviceTotalMem_v2: cuDeviceTotalMem_v2_fn, 0_u64, device),
            major: get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            minor: get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            sm_count: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            threads_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
            blocks_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
            registers_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
            shared_memory_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
            copy_engines: get(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT),
            is_integrated: get(CU_DEVICE_ATTRIBUTE_INTEGRATED),
        });
    }
}
