//! A stand-in for the driver's answers about its two devices.

use cupti_sys::*;

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut i32) -> CUresult {
    *version = 13000;
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut i32) -> CUresult {
    *count = 2;
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut i32, ordinal: i32) -> CUresult {
    *device = ordinal;
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: &mut [u8; 13], _: i32, _: i32) -> CUresult {
    *name = *b"Stand-in GPU\0";
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: i32) -> CUresult {
    *uuid = [device as u8 + 1; 16];
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut i32, what: CUdevice_attribute, _: i32) -> CUresult {
    *value = match what {
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 8,
        CU_DEVICE_ATTRIBUTE_INTEGRATED => 0,
        _ => return CUDA_ERROR_INVALID_VALUE,
    };
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_: u32) -> CUresult {
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> CUresult {
    CUDA_SUCCESS
}
