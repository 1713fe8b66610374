//! A stand-in driver with a GPU behind it: work takes time, runs in streams and moves real bytes.
//! An operation has its effect in the first call after its end, so races are lost as on a device.

#[expect(dead_code)]
mod cuda;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cuda::{LEGACY, blank, call, now};
use cupti_sys::*;

type Effect = Box<dyn FnOnce() + Send>;

struct Device {
    /// When each stream's work ends, and whether it is blocking.
    streams: BTreeMap<usize, (u64, bool)>,
    events: Vec<u64>,
    pending: Vec<(u64, Effect)>,
    /// Start, end, and the memory type.
    memory: Vec<(usize, usize, u32)>,
}

static DEVICE: Mutex<Device> =
    Mutex::new(Device { streams: BTreeMap::new(), events: Vec::new(), pending: Vec::new(), memory: Vec::new() });

const NONE: usize = usize::MAX;
/// The stream that is being captured.
static CAPTURED: AtomicUsize = AtomicUsize::new(NONE);

fn with<T>(body: impl FnOnce(&mut Device) -> T) -> T {
    body(&mut DEVICE.lock().unwrap())
}

fn plain(stream: usize) -> usize {
    if stream == 1 { LEGACY } else { stream }
}

fn wait_until(time: u64) -> u32 {
    std::thread::sleep(std::time::Duration::from_nanos(time.saturating_sub(now())));
    let mut due = with(|it| Vec::from_iter(it.pending.extract_if(.., |(end, _)| *end <= now())));
    due.sort_by_key(|(end, _)| *end);
    due.into_iter().for_each(|(_, effect)| effect());
    0
}

fn enqueue(stream: usize, microseconds: u64, effect: impl FnOnce() + Send + 'static) -> (u64, u64) {
    wait_until(0);
    let stream = plain(stream);
    with(|it| {
        let is_blocking = it.streams[&stream].1;
        let before = it.streams.iter().filter(|&(&other, &(_, blocks))| {
            other == stream || is_blocking && blocks && (stream == LEGACY || other == LEGACY)
        });
        let start = before.map(|(_, &(end, _))| end).fold(now(), u64::max) + 1000;
        let end = start + 1000 * microseconds;
        it.streams.insert(stream, (end, is_blocking));
        it.pending.push((end, Box::new(effect)));
        (start, end)
    })
}

fn idle() -> u32 {
    wait_until(with(|it| it.streams.values().map(|it| it.0).max().unwrap()))
}

fn memory_type(address: usize) -> Option<u32> {
    with(|it| it.memory.iter().find(|it| (it.0..it.1).contains(&address)).map(|it| it.2))
}

fn allocate(answer: *mut usize, bytes: usize, kind: u32) -> u32 {
    let start = vec![0_u64; bytes.div_ceil(8)].leak().as_ptr() as usize;
    with(|it| it.memory.push((start, start + bytes, kind)));
    // SAFETY: the caller gives a place for it.
    unsafe { *answer = start };
    0
}

/// One of pageable memory blocks, and takes ten times as long.
fn copy(to: usize, from: usize, bytes: usize, stream: usize, is_upload: bool) -> u32 {
    let is_pinned = memory_type(if is_upload { from } else { to }).is_some();
    let microseconds = 2 + bytes as u64 / if is_pinned { 10_000 } else { 1000 };
    // SAFETY: the caller names that many bytes at both ends.
    let (start, end) = enqueue(stream, microseconds, move || unsafe { std::ptr::copy(from as *const u8, to as _, bytes) });
    let record = cuda::transfer(bytes, cuda::stream_id(plain(stream), false), is_upload, is_pinned);
    cuda::record(&CUpti_ActivityMemcpy5 { start, end, ..record }, true);
    wait_until(if is_pinned { 0 } else { end })
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 $body)*

        fn find(wanted: &str, release: i32) -> Option<usize> {
            let all = [$((stringify!($name), $name as *const () as usize)),*];
            let named = |name: &str| all.iter().find(|it| it.0 == name).map(|it| it.1);
            named(&format!("{wanted}_v2")).filter(|_| release >= 13000).or(named(wanted))
        }
    };
}

functions! {
    cuGetProcAddress_v2(name: *const c_char, found: &mut usize, release: i32) {
        // SAFETY: it is a C string.
        *found = find(unsafe { CStr::from_ptr(name) }.to_str().unwrap(), release).unwrap();
        0
    }
    cuInit() {
        with(|it| it.streams.insert(LEGACY, (0, true)));
        cuda::start();
        0
    }
    cuDeviceGet(device: &mut i32) { *device = 0; 0 }
    cuCtxGetCurrent(context: &mut usize) { *context = 1; 0 }
    cuStreamCreate(stream: &mut usize, flags: u32) {
        *stream = cuda::create_stream(flags);
        with(|it| it.streams.insert(*stream, (0, flags == 0)));
        0
    }
    cuMemAlloc_v2(answer: *mut usize, bytes: usize) {
        call(c"cuMemAlloc_v2", &cuMemAlloc_v2_params { dptr: answer.cast(), bytesize: bytes }, || allocate(answer, bytes, 2))
    }
    cuMemHostAlloc(answer: *mut usize, bytes: usize) {
        let parameters = cuMemHostAlloc_params { pp: answer.cast(), bytesize: bytes, Flags: 0 };
        call(c"cuMemHostAlloc", &parameters, || allocate(answer, bytes, 1))
    }
    cuMemHostRegister_v2(start: usize, bytes: usize) { with(|it| it.memory.push((start, start + bytes, 1))); 0 }
    cuMemFree_v2(address: u64) { call(c"cuMemFree_v2", &[address], idle) }
    cuPointerGetAttribute(kind: &mut u32, _what: u32, address: usize) {
        memory_type(address).map_or(1, |it| { *kind = it; 0 })
    }
    // The one kernel takes its grid's size in microseconds, and then adds a word to another.
    cuLaunchKernel(_kernel: usize, grid: u32, _a: u32, _b: u32, _c: u32, _d: u32, _e: u32, _f: u32, stream: usize, words: &[usize; 2]) {
        let [to, from] = *words;
        if CAPTURED.load(SeqCst) == stream {
            return 0;
        }
        call(c"cuLaunchKernel", &cuLaunchKernel_params { hStream: stream as _, ..blank() }, || {
            // SAFETY: the caller names two words of device memory, which is never given back.
            let (start, end) = enqueue(stream, grid.into(), move || unsafe { *(to as *mut u64) += *(from as *const u64) + 1 });
            let record = cuda::kernel(c"_Z3addPmS_", cuda::stream_id(stream, false));
            cuda::record(&CUpti_ActivityKernel8 { start, end, channelID: stream as u32, ..record }, true)
        })
    }
    cuLaunchHostFunc(stream: usize, function: extern "C" fn(usize), data: usize) {
        assert_ne!(CAPTURED.load(SeqCst), stream, "a host function would become part of the graph");
        enqueue(stream, if data == 0 { 1000 } else { 1 }, move || function(data));
        0
    }
    cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        call(c"cuMemcpyHtoDAsync_v2", &[to, from, bytes, stream], || copy(to, from, bytes, stream, true))
    }
    cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        call(c"cuMemcpyDtoHAsync_v2", &[to, from, bytes, stream], || copy(to, from, bytes, stream, false))
    }
    cuMemcpyWithAttributesAsync(to: usize, from: usize, bytes: usize, attributes: usize, stream: usize) {
        call(c"cuMemcpyWithAttributesAsync", &[to, from, bytes, attributes, stream], || copy(to, from, bytes, stream, memory_type(to) == Some(2)))
    }
    // Each batch has two copies.
    cuMemcpyBatchAsync_v2(to: &[usize; 2], from: &[usize; 2], bytes: &[usize; 2], _count: usize, _a: usize, _b: usize, _c: usize, stream: usize) {
        call(c"cuMemcpyBatchAsync_v2", &cuMemcpyBatchAsync_v2_params { hStream: stream as _, ..blank() }, || {
            (0..2).map(|at| copy(to[at], from[at], bytes[at], stream, memory_type(to[at]) == Some(2))).sum()
        })
    }
    cuMemcpyBatchAsync(to: &[usize; 2], from: &[usize; 2], bytes: &[usize; 2], count: usize, a: usize, b: usize, c: usize, _failed: usize, stream: usize) {
        cuMemcpyBatchAsync_v2(to, from, bytes, count, a, b, c, stream)
    }
    cuStreamBeginRecaptureToGraph(stream: usize) { CAPTURED.store(stream, SeqCst); 0 }
    cuStreamEndCapture() { CAPTURED.store(NONE, SeqCst); 0 }
    cuStreamSynchronize(stream: usize) {
        call(c"cuStreamSynchronize", &[stream], || wait_until(with(|it| it.streams[&plain(stream)].0)))
    }
    cuCtxSynchronize() { call(c"cuCtxSynchronize", &(), idle) }
    cuEventCreate(event: &mut usize) { with(|it| { *event = it.events.len(); it.events.push(0) }); 0 }
    cuEventRecord(event: usize, stream: usize) {
        let (_, end) = enqueue(stream, 0, || {});
        with(|it| it.events[event] = end);
        0
    }
    cuEventQuery(event: usize) { if with(|it| it.events[event]) > now() { cuda::NOT_READY } else { wait_until(0) } }
    cuEventSynchronize(event: usize) { wait_until(with(|it| it.events[event])) }
    cuStreamWaitEvent(stream: usize, event: usize) {
        with(|it| {
            let end = &mut it.streams.get_mut(&plain(stream)).unwrap().0;
            *end = it.events[event].max(*end);
        });
        0
    }
}
