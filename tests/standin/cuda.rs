//! Plays the parts of the CUDA runtime, the driver and NVTX: it loads the injected library as they
//! do, and tells the stand-in libcupti of each call and each operation.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::{transmute_copy, zeroed};
use std::ptr::{from_ref, null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::{Duration, SystemTime};

use cupti_sys::*;

pub const LEGACY: usize = 0;
pub const NOT_READY: u32 = 600;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

struct Cupti {
    call: extern "C" fn(*const c_char, &CUpti_CallbackData),
    record: extern "C" fn(*const c_void, usize, bool),
    stream_id: extern "C" fn(usize, usize, u8, &mut u32),
    block_flush: extern "C" fn(),
    renumber_streams: extern "C" fn(),
    disable: extern "C" fn(u32),
    timestamp: extern "C" fn(&mut u64),
}

static CUPTI: OnceLock<Cupti> = OnceLock::new();
static CORRELATIONS: AtomicU32 = AtomicU32::new(1);
static HANDLES: AtomicUsize = AtomicUsize::new(13);

thread_local! {
    /// A driver call shares that of the runtime call around it.
    static CORRELATION: Cell<u32> = const { Cell::new(0) };
    /// Context N is on device N - 1.
    pub static CONTEXT: Cell<usize> = const { Cell::new(1) };
}

fn function<F>(library: &CStr, is_loaded: bool, name: &CStr) -> Option<F> {
    const LAZY: i32 = 1;
    const NO_LOAD: i32 = 4;
    // SAFETY: each use names the function's true type.
    unsafe {
        let library = dlopen(library.as_ptr(), if is_loaded { LAZY | NO_LOAD } else { LAZY });
        let function = (!library.is_null()).then(|| dlsym(library, name.as_ptr()))?;
        (!function.is_null()).then(|| transmute_copy(&function))
    }
}

fn injected<F>(variable: &str, name: &CStr) -> Option<F> {
    function(&CString::new(std::env::var(variable).ok()?).ok()?, false, name)
}

pub fn start() {
    let beside = std::env::current_exe().unwrap().with_file_name("libcuda.so.1");
    let driver = if beside.exists() { beside } else { "libcuda.so.1".into() };
    function::<usize>(&CString::new(driver.to_str().unwrap()).unwrap(), false, c"cuDeviceGet")
        .unwrap();
    if let Some(inject) =
        injected::<extern "C" fn() -> i32>("CUDA_INJECTION64_PATH", c"InitializeInjection")
    {
        assert_eq!((inject(), inject()), (1, 1));
    }
    find_cupti();
    call(c"cuDevicePrimaryCtxRetain", &(), || 0);
}

#[allow(dead_code, reason = "only the stand-in job calls the driver itself")]
pub fn driver<F>(name: &CStr) -> F {
    function(c"libcuda.so.1", true, name).unwrap()
}

#[allow(dead_code, reason = "only the stand-in job asks")]
pub fn is_cupti_starting() -> bool {
    function::<extern "C" fn() -> u32>(c"libcupti.so.13", true, c"standin_is_subscribing").is_some_and(|ask| ask() != 0)
}

/// Reports to libcupti from now on, if somebody has loaded it.
pub fn find_cupti() {
    let cupti = || {
        let library = c"libcupti.so.13";
        Some(Cupti {
            call: function(library, true, c"standin_call")?,
            record: function(library, true, c"standin_record")?,
            stream_id: function(library, true, c"cuptiGetStreamIdEx")?,
            block_flush: function(library, true, c"standin_block_flush")?,
            renumber_streams: function(library, true, c"standin_renumber_streams")?,
            disable: function(library, true, c"cuptiActivityDisable")?,
            timestamp: function(library, true, c"cuptiGetTimestamp")?,
        })
    };
    if CUPTI.get().is_none() {
        _ = cupti().map(|cupti| CUPTI.set(cupti));
    }
}

/// Loads libcupti as a framework does that links to it.
pub fn load_cupti(path: &str) {
    function::<usize>(&CString::new(path).unwrap(), false, c"cuptiSubscribe").unwrap();
}

pub fn block_flush() {
    CUPTI.get().inspect(|cupti| (cupti.block_flush)());
}

#[allow(dead_code, reason = "only the stand-in program asks")]
pub fn has_runtime_callback(name: &CStr) -> bool {
    type Ask = extern "C" fn(*const c_char) -> u32;
    function::<Ask>(c"libcupti.so.13", true, c"standin_has_runtime_callback").unwrap()(name.as_ptr()) != 0
}

#[allow(dead_code, reason = "only the stand-in program asks")]
pub fn in_torch(name: &CStr) -> extern "C" fn() -> u32 {
    function(c"libtorch_cpu.so", false, name).unwrap()
}

/// What a profiler in the program leaves behind when it stops.
pub fn disable_kernel_records() {
    CUPTI.get().inspect(|cupti| (cupti.disable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

/// The time on CUPTI's clock.
fn record_time() -> u64 {
    let mut time = now();
    CUPTI.get().inspect(|cupti| (cupti.timestamp)(&mut time));
    time
}

pub fn sleep(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

pub fn blank<T>() -> T {
    // SAFETY: used for CUPTI's plain structs alone.
    unsafe { zeroed() }
}

pub fn call<P>(name: &CStr, parameters: &P, body: impl FnOnce() -> u32) -> u32 {
    call_for(name, null(), parameters, body)
}

#[inline(never)]
fn call_for<P>(
    name: &CStr,
    kernel: *const c_char,
    parameters: &P,
    body: impl FnOnce() -> u32,
) -> u32 {
    let outer = CORRELATION.get();
    CORRELATION.set(if outer == 0 { CORRELATIONS.fetch_add(1, SeqCst) } else { outer });
    let mut status = 0;
    let mut data = CUpti_CallbackData {
        functionParams: from_ref(parameters).cast(),
        functionName: name.as_ptr(),
        symbolName: kernel,
        context: CONTEXT.get() as _,
        contextUid: CONTEXT.get() as u32,
        correlationId: CORRELATION.get(),
        ..blank()
    };
    CUPTI.get().inspect(|cupti| (cupti.call)(name.as_ptr(), &data));
    status += body();
    (data.callbackSite, data.functionReturnValue) = (CUPTI_API_EXIT, (&raw mut status).cast());
    CUPTI.get().inspect(|cupti| (cupti.call)(name.as_ptr(), &data));
    CORRELATION.set(outer);
    status
}

pub fn record<R>(record: &R, is_finished: bool) -> u32 {
    CUPTI
        .get()
        .inspect(|cupti| (cupti.record)(from_ref(record).cast(), size_of::<R>(), is_finished));
    0
}

pub fn stream_id(stream: usize, is_per_thread: bool) -> u32 {
    let mut id = 0;
    CUPTI.get().inspect(|it| (it.stream_id)(CONTEXT.get(), stream, is_per_thread.into(), &mut id));
    id
}

/// An operation of the current call, which takes a microsecond.
macro_rules! operation {
    ($type:ident, $kind:ident, $stream:expr, { $($field:ident: $value:expr),* }) => {{
        let (start, began) = (record_time(), now());
        while now() < began + 1000 {}
        $type {
            kind: $kind,
            start,
            end: start + 1000,
            deviceId: CONTEXT.get() as u32 - 1,
            contextId: CONTEXT.get() as u32,
            streamId: $stream,
            correlationId: CORRELATION.get(),
            channelID: 3,
            channelType: CUPTI_CHANNEL_TYPE_COMPUTE,
            $($field: $value,)*
            ..blank()
        }
    }};
}

pub fn kernel(name: &'static CStr, stream: u32) -> CUpti_ActivityKernel8 {
    operation!(CUpti_ActivityKernel8, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, stream, {
        name: name.as_ptr(), gridX: 4, gridY: 1, gridZ: 1, blockX: 128, blockY: 2, blockZ: 1
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Launch {
    Plain,
    PerThread,
    Captured,
    Endless,
}

pub fn launch(name: &'static CStr, stream: usize, how: Launch) {
    let driver = if how == Launch::PerThread { c"cuLaunchKernel_ptsz" } else { c"cuLaunchKernel" };
    let parameters = cuLaunchKernel_params { hStream: stream as _, ..blank() };
    call(c"cudaLaunchKernel_v7000", &(), || {
        call_for(driver, name.as_ptr(), &parameters, || {
            let kernel = kernel(name, stream_id(stream, how == Launch::PerThread));
            match how {
                Launch::Captured => 0,
                Launch::Endless => {
                    record(&CUpti_ActivityKernel8 { start: 0, end: 0, ..kernel }, false)
                }
                _ => record(&kernel, true),
            }
        })
    });
    call(c"cudaGetLastError_v3020", &(), || 0);
}

/// A launch in the legacy stream that does `body` in place of starting a kernel.
pub fn launch_instead(name: &'static CStr, body: impl FnOnce() -> u32) {
    call_for(c"cuLaunchKernel", name.as_ptr(), &blank::<cuLaunchKernel_params>(), body);
}

pub fn launch_graph(nodes: &[&'static CStr], stream: usize) {
    call(
        c"cuGraphLaunch",
        &cuGraphLaunch_params { hGraph: 0x600 as _, hStream: stream as _ },
        || {
            for (node, name) in (1 << 32..).zip(nodes) {
                record(
                    &CUpti_ActivityKernel8 { graphNodeId: node, ..kernel(name, stream as u32) },
                    true,
                );
            }
            0
        },
    );
}

pub fn create_stream(flags: u32) -> usize {
    let stream = Cell::new(null_mut());
    call(
        c"cuStreamCreate",
        &cuStreamCreate_params { phStream: stream.as_ptr(), Flags: flags },
        || {
            stream.set(HANDLES.fetch_add(1, SeqCst) as _);
            0
        },
    );
    stream.get() as usize
}

pub fn destroy_stream(stream: usize) {
    call(c"cuStreamDestroy_v2", &cuStreamDestroy_v2_params { hStream: stream as _ }, || 0);
    HANDLES.store(stream, SeqCst);
    // The same handle now means the next stream.
    CUPTI.get().inspect(|cupti| (cupti.renumber_streams)());
}

pub fn allocate(address: u64, bytes: usize) -> u64 {
    let result = Cell::new(0);
    let parameters = cuMemAlloc_v2_params { dptr: result.as_ptr(), bytesize: bytes };
    call(c"cudaMalloc_v3020", &(), || {
        call(c"cuMemAlloc_v2", &parameters, || result.replace(address) as u32)
    });
    address
}

pub fn allocate_pinned(address: u64, bytes: usize) -> u64 {
    let result = Cell::new(0);
    let parameters =
        cuMemHostAlloc_params { pp: result.as_ptr().cast(), bytesize: bytes, Flags: 0 };
    call(c"cuMemHostAlloc", &parameters, || result.replace(address) as u32);
    address
}

pub fn allocate_managed(address: u64, bytes: usize) {
    let result = Cell::new(0);
    let parameters = cuMemAllocManaged_params { dptr: result.as_ptr(), bytesize: bytes, flags: 1 };
    call(c"cuMemAllocManaged", &parameters, || result.replace(address) as u32);
}

pub fn upload(from: *const u8, bytes: usize) {
    let parameters =
        cuMemcpyHtoDAsync_v2_params { srcHost: from.cast(), ByteCount: bytes, ..blank() };
    call(c"cudaMemcpyAsync_v3020", &(), || call(c"cuMemcpyHtoDAsync_v2", &parameters, || 0));
}

pub fn upload_rows(from: *const u8, width: usize, rows: usize) {
    let copy = CUDA_MEMCPY2D {
        srcMemoryType: CU_MEMORYTYPE_HOST,
        srcHost: from.cast(),
        dstMemoryType: CU_MEMORYTYPE_DEVICE,
        WidthInBytes: width,
        Height: rows,
        ..blank()
    };
    call(c"cuMemcpy2DAsync_v2", &cuMemcpy2DAsync_v2_params { pCopy: &copy, ..blank() }, || 0);
}

pub fn memset(address: u64, bytes: usize) {
    let parameters = cuMemsetD8_v2_params { dstDevice: address, uc: 0, N: bytes };
    call(c"cudaMemset_v3020", &(), || {
        call(c"cuMemsetD8_v2", &parameters, || {
            let memset = operation!(CUpti_ActivityMemset4, CUPTI_ACTIVITY_KIND_MEMSET, stream_id(0, false), {
                bytes: bytes as u64, memoryKind: CUPTI_ACTIVITY_MEMORY_KIND_DEVICE as u16
            });
            record(&memset, true)
        })
    });
}

/// A copy between the host and the device, whose times are for the caller to set.
#[allow(dead_code, reason = "only the stand-in device asks")]
pub fn transfer(bytes: usize, stream: u32, is_upload: bool, is_pinned: bool) -> CUpti_ActivityMemcpy5 {
    let host = if is_pinned { CUPTI_ACTIVITY_MEMORY_KIND_PINNED } else { CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE };
    let (kind, from, to) = match is_upload {
        true => (CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, host, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE),
        false => (CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, host),
    };
    operation!(CUpti_ActivityMemcpy5, CUPTI_ACTIVITY_KIND_MEMCPY, stream, {
        copyKind: kind as u8, bytes: bytes as u64, srcKind: from as u8, dstKind: to as u8
    })
}

fn downloaded(bytes: usize, stream: usize, to: CUpti_ActivityMemoryKind) -> u32 {
    let copy = operation!(CUpti_ActivityMemcpy5, CUPTI_ACTIVITY_KIND_MEMCPY, stream as u32, {
        copyKind: CUPTI_ACTIVITY_MEMCPY_KIND_DTOH as u8, bytes: bytes as u64,
        srcKind: CUPTI_ACTIVITY_MEMORY_KIND_DEVICE as u8, dstKind: to as u8
    });
    record(&copy, true)
}

/// `wait` runs inside the driver.
pub fn download(to: u64, from: u64, bytes: usize, stream: usize, wait: impl FnOnce()) {
    let parameters =
        cuMemcpyAsync_params { dst: to, src: from, ByteCount: bytes, hStream: stream as _ };
    call(c"cudaMemcpyAsync_v3020", &(), || {
        call(c"cuMemcpyAsync", &parameters, || {
            wait();
            downloaded(bytes, stream, CUPTI_ACTIVITY_MEMORY_KIND_PINNED)
        })
    });
}

pub fn download_rows(width: usize, rows: usize, stream: usize) {
    let copy = CUDA_MEMCPY2D {
        srcMemoryType: CU_MEMORYTYPE_DEVICE,
        dstMemoryType: CU_MEMORYTYPE_HOST,
        WidthInBytes: width,
        Height: rows,
        ..blank()
    };
    let parameters = cuMemcpy2DAsync_v2_params { pCopy: &copy, hStream: stream as _ };
    call(c"cuMemcpy2DAsync_v2", &parameters, || {
        downloaded(width * rows, stream, CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
    });
}

pub fn copy_to_peer(bytes: usize, stream: usize) {
    let parameters = cuMemcpyPeerAsync_params { ByteCount: bytes, hStream: stream as _, ..blank() };
    call(c"cuMemcpyPeerAsync", &parameters, || {
        let copy = operation!(CUpti_ActivityMemcpyPtoP4, CUPTI_ACTIVITY_KIND_MEMCPY2, stream as u32, {
            copyKind: CUPTI_ACTIVITY_MEMCPY_KIND_PTOP as u8, bytes: bytes as u64, dstDeviceId: 1,
            srcKind: CUPTI_ACTIVITY_MEMORY_KIND_DEVICE as u8,
            dstKind: CUPTI_ACTIVITY_MEMORY_KIND_DEVICE as u8
        });
        record(&copy, true)
    });
}

pub fn migrate(bytes: u64) {
    let migration = CUpti_ActivityUnifiedMemoryCounter2 {
        kind: CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER,
        counterKind: CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD,
        value: bytes,
        start: now() - 1000,
        end: now(),
        ..blank()
    };
    record(&migration, true);
}

pub fn load_function() {
    call(c"cuKernelGetFunction", &(), || {
        let start = now();
        sleep(1);
        let overhead = CUpti_ActivityOverhead2 {
            kind: CUPTI_ACTIVITY_KIND_OVERHEAD,
            overheadKind: CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING,
            start,
            end: now(),
            correlationId: CORRELATION.get(),
            ..blank()
        };
        record(&overhead, true)
    });
}

pub fn record_event(event: usize, stream: usize) {
    call(
        c"cuEventRecord",
        &cuEventRecord_params { hEvent: event as _, hStream: stream as _ },
        || 0,
    );
}

pub fn wait_for_event(event: usize, stream: usize) {
    let parameters =
        cuStreamWaitEvent_params { hStream: stream as _, hEvent: event as _, Flags: 0 };
    call(c"cuStreamWaitEvent", &parameters, || 0);
}

pub fn query(event: usize, status: u32) {
    let parameters = cuEventQuery_params { hEvent: event as _ };
    call(c"cudaEventQuery_v3020", &parameters, || call(c"cuEventQuery", &parameters, || status));
}

pub fn synchronize_stream(stream: usize, wait: impl FnOnce()) {
    call(c"cudaStreamSynchronize_v3020", &(), || {
        call(c"cuStreamSynchronize", &cuStreamSynchronize_params { hStream: stream as _ }, || {
            wait();
            0
        })
    });
}

pub fn synchronize() {
    call(c"cudaDeviceSynchronize_v3020", &(), || call(c"cuCtxSynchronize", &(), || 0));
}

static NVTX: [AtomicUsize; NVTX_CBID_CORE_SIZE as usize] = [const { AtomicUsize::new(0) }; _];

/// Runs `body` inside an NVTX range.
pub fn in_range(name: &CStr, body: impl FnOnce()) {
    unsafe extern "C" fn table(module: u32, table: *mut NvtxFunctionTable, size: *mut u32) -> i32 {
        let entries: Vec<_> = NVTX.iter().map(AtomicUsize::as_ptr).collect();
        // SAFETY: the tool passes places for both answers.
        unsafe { (*table, *size) = (entries.leak().as_mut_ptr().cast(), NVTX.len() as u32) };
        (module == NVTX_CB_MODULE_CORE).into()
    }
    extern "C" fn exports(_: u32) -> &'static NvtxExportTableCallbacks {
        &NvtxExportTableCallbacks { struct_size: 16, GetModuleFunctionTable: Some(table) }
    }
    type Hook = extern "C" fn(extern "C" fn(u32) -> &'static NvtxExportTableCallbacks) -> i32;
    let Some(hook) = injected::<Hook>("NVTX_INJECTION64_PATH", c"InitializeInjectionNvtx2") else {
        return body();
    };
    assert_eq!(hook(exports), 1);
    let entry = |id: u32| NVTX[id as usize].load(SeqCst);
    // SAFETY: these are the types of the two entries.
    let (push, pop): (extern "C" fn(*const c_char) -> i32, extern "C" fn() -> i32) = unsafe {
        (
            transmute_copy(&entry(NVTX_CBID_CORE_RangePushA)),
            transmute_copy(&entry(NVTX_CBID_CORE_RangePop)),
        )
    };
    push(name.as_ptr());
    body();
    pop();
}

fn payload_functions(version: u16) -> [isize; 63] {
    type Hook = extern "C" fn(&nvtxExtModuleInfo_t) -> i32;
    let hook: Hook = injected("NVTX_INJECTION64_PATH", c"InitializeInjectionNvtxExtension").unwrap();
    let mut slots = [0; 63];
    let mut segment =
        nvtxExtModuleSegment_t { segmentId: 0, slotCount: 63, functionSlots: slots.as_mut_ptr() };
    let extension = nvtxExtModuleInfo_t {
        moduleId: NVTX_EXT_PAYLOAD_MODULEID as u16,
        compatId: version,
        segmentsCount: 1,
        segments: &mut segment,
        ..blank()
    };
    assert_eq!(hook(&extension), 1);
    slots
}

/// Pushes a range through NVTX's payload extension, runs `body`, and pops the range likewise.
pub fn in_payload_range(name: [u8; 8], body: impl FnOnce()) {
    type Register = extern "C" fn(usize, &nvtxPayloadSchemaAttr_t) -> u64;
    type Event = extern "C" fn(usize, &nvtxPayloadData_t, usize) -> i32;
    let slots = payload_functions(NVTX_EXT_PAYLOAD_COMPATID as u16);
    // SAFETY: these are the types of the three slots.
    let (register, push, pop): (Register, Event, Event) = unsafe {
        (
            transmute_copy(&slots[NVTX3EXT_CBID_nvtxPayloadSchemaRegister as usize]),
            transmute_copy(&slots[NVTX3EXT_CBID_nvtxRangePushPayload as usize]),
            transmute_copy(&slots[NVTX3EXT_CBID_nvtxRangePopPayload as usize]),
        )
    };
    let message = nvtxPayloadSchemaEntry_t {
        flags: NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE.into(),
        type_: NVTX_PAYLOAD_ENTRY_TYPE_CSTRING.into(),
        arrayOrUnionDetail: 6,
        ..blank()
    };
    let schema = register(0, &nvtxPayloadSchemaAttr_t { entries: &message, numEntries: 1, ..blank() });
    let payload = nvtxPayloadData_t { schemaId: schema, size: 8, payload: name.as_ptr().cast() };
    push(0, &payload, 1);
    body();
    pop(0, &payload, 1);
}

/// Does what NCCL does in a call: a range whose payload has these fields, of 8 bytes each.
/// The payload of `ncclCommInitRank` and its kin comes only with the range's end, if at all.
pub fn in_nccl(function: &CStr, fields: &[(&CStr, u64)], body: impl FnOnce()) {
    type Register = extern "C" fn(usize, &nvtxPayloadSchemaAttr_t) -> u64;
    type Push = extern "C" fn(&nvtxEventAttributes_t) -> i32;
    const NCCL_VERSION_OF_PAYLOADS: u16 = 0x0103;
    let slots = payload_functions(NCCL_VERSION_OF_PAYLOADS);
    in_range(c"hooks", || {});
    // SAFETY: these are the types of the three entries.
    let (register, push, pop): (Register, Push, extern "C" fn() -> i32) = unsafe {
        (
            transmute_copy(&slots[NVTX3EXT_CBID_nvtxPayloadSchemaRegister as usize]),
            transmute_copy(&NVTX[NVTX_CBID_CORE_RangePushEx as usize].load(SeqCst)),
            transmute_copy(&NVTX[NVTX_CBID_CORE_RangePop as usize].load(SeqCst)),
        )
    };
    let entry = |(at, (name, _)): (u64, &(&CStr, u64))| nvtxPayloadSchemaEntry_t { name: name.as_ptr(), offset: 8 * at, ..blank() };
    let (entries, values) = (Vec::from_iter((0..).zip(fields).map(entry)), Vec::from_iter(fields.iter().map(|it| it.1)));
    let schema = nvtxPayloadSchemaAttr_t { entries: entries.as_ptr(), numEntries: entries.len(), ..blank() };
    let payload = nvtxPayloadData_t { schemaId: register(0, &schema), size: 8 * values.len(), payload: values.as_ptr().cast() };
    let mut attributes = nvtxEventAttributes_t { payloadType: 0xDFBD_0009_u32 as i32, reserved0: 1, ..blank() };
    attributes.payload.ullValue = &raw const payload as u64;
    (attributes.messageType, attributes.message.ascii) = (NVTX_MESSAGE_TYPE_ASCII as i32, function.as_ptr());
    let name = function.to_str().unwrap();
    let is_described_late = name.starts_with("ncclComm") && name != "ncclCommDestroy";
    attributes.reserved0 = (!is_described_late).into();
    push(&attributes);
    body();
    if is_described_late && !fields.is_empty() {
        type Pop = extern "C" fn(usize, &nvtxPayloadData_t, usize) -> i32;
        // SAFETY: this is the type of that slot.
        let pop: Pop = unsafe { transmute_copy(&slots[NVTX3EXT_CBID_nvtxRangePopPayload as usize]) };
        pop(0, &payload, 1);
    } else {
        pop();
    }
}
