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

/// The driver's own thread. It polls as the real one does, or else waits where nobody may borrow it.
#[unsafe(no_mangle)]
extern "C" fn standin_start_thread(polls: bool) {
    unsafe extern "C" {
        safe fn poll(files: usize, count: usize, milliseconds: i32) -> i32;
        safe fn pause() -> i32;
    }
    let (has_started, started) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().name("cuda-EvtHandlr".into()).spawn(move || {
        has_started.send(()).unwrap();
        loop {
            _ = if polls { poll(0, 0, 100) } else { pause() };
        }
    });
    thread.map(|_| started.recv().unwrap()).unwrap();
}

/// Spins for as many microseconds as its argument says.
#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(microseconds: u64) -> CUresult {
    let start = std::time::Instant::now();
    while start.elapsed().as_micros() < microseconds.into() {}
    CUDA_SUCCESS
}

/// Stream 13 is blocking, 14 is not, and 15 is being captured.
#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: usize, status: &mut u32) -> CUresult {
    *status = (stream == 15).into();
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetFlags(stream: usize, flags: &mut u32) -> CUresult {
    assert_ne!(stream, 15, "the question would cancel the capture");
    *flags = (stream == 14).into();
    CUDA_SUCCESS
}

/// Device memory lies at 0x1000_0000, and pinned memory at 0x2000_0000.
#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttributes(_: u32, _: usize, answers: &mut [&mut u32; 2], address: u64) -> CUresult {
    *answers[0] = match address >> 28 {
        1 => 2,
        2 => 1,
        _ => 0,
    };
    CUDA_SUCCESS
}
