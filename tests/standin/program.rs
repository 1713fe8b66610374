//! A "CUDA program" for machines with no GPU. Each argument is a step, `NAME` or `NAME=VALUE`.

mod cuda;

use std::io::Write;

use cuda::*;
use cupti_sys::*;

const KERNEL: &std::ffi::CStr = c"_Z6stage1l";
const COMMUNICATOR: &std::ffi::CStr = c"NCCL communicator ID";

unsafe extern "C" {
    safe fn fork() -> i32;
    safe fn setuid(user: u32) -> i32;
    safe fn wait(status: &mut i32) -> i32;
    safe fn raise(signal: i32) -> i32;
    safe fn signal(signal: i32, action: usize) -> usize;
    fn mprotect(start: *const u8, length: usize, access: i32) -> i32;
    safe fn _exit(status: i32) -> !;
}

fn main() {
    for step in std::env::args().skip(1) {
        let (name, value) = step.split_once('=').unwrap_or((&step, ""));
        let number = || value.parse::<u64>().expect("a number");
        match name {
            "own-cupti" => load_cupti(value),
            "become" => assert_eq!(setuid(number() as u32), 0),
            "start" => start(),
            "range" => in_range(c"early", || {}),
            "kernels" => kernels(number()),
            "launches" => (0..number()).for_each(|_| launch(KERNEL, LEGACY, Launch::Plain)),
            "memory" => {
                let status = std::fs::read_to_string("/proc/self/status").unwrap();
                let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
                println!("{}", resident.unwrap().trim_end_matches("kB"));
            }
            "default-signals" => _ = signal(2, 0),
            "everything" => in_range(c"work", everything),
            "rare-calls" => rare_calls(),
            "payloads" => in_range(c"outer", || {
                in_payload_range(*b"middle??", || in_range(c"inner", || kernels(1)));
                kernels(2);
            }),
            "nccl-init" => {
                let rank = std::env::var("RANK").unwrap().parse().unwrap();
                let fields = [(COMMUNICATOR, 77), (c"No. of ranks", number()), (c"Rank", rank)];
                in_nccl(c"ncclCommInitRank", &fields, || {});
            }
            "all-reduce" | "endless-all-reduce" => {
                let how = if name == "all-reduce" { Launch::Plain } else { Launch::Endless };
                let fields = [(COMMUNICATOR, 77), (c"Message size [bytes]", number())];
                in_nccl(c"ncclAllReduce", &fields, || launch(c"ncclDevKernel_AllReduce_Sum_f32_RING_LL", LEGACY, how));
            }
            "nccl" => nccl(value),
            // Steps of 10 ms. The one with the number after the comma has a pause of 200 ms.
            "train" => {
                let (count, slow) = value.split_once(',').unwrap_or((value, ""));
                for step in 0..count.parse::<u64>().unwrap() {
                    sleep(if step.to_string() == slow { 200 } else { 10 });
                    (0..20).for_each(|_| launch(c"_Z7forwardv", LEGACY, Launch::Plain));
                    kernels(5);
                }
            }
            "storm" => (0..number()).for_each(|_| (kernels(400), sleep(1)).1),
            "threads" => std::thread::scope(|scope| {
                for _ in 0..number() {
                    scope.spawn(|| (0..10).for_each(|_| launch(KERNEL, LEGACY, Launch::PerThread)));
                }
            }),
            "short-lived-stream" => {
                let stream = create_stream(number() as u32);
                (0..200).for_each(|_| launch(KERNEL, stream, Launch::Plain));
                destroy_stream(stream);
            }
            "context" => CONTEXT.set(number() as usize),
            "failed-launch" => launch_instead(KERNEL, || number() as u32),
            "loading-launch" => launch_instead(KERNEL, || call(c"cuKernelGetFunction", &(), || 0)),
            "stuck-launch" => launch_instead(KERNEL, || {
                loop {
                    sleep(1000)
                }
            }),
            "uploads" => uploads(value),
            "two-sites" => two_sites(),
            "frequent-waits" => frequent_waits(),
            "waiting-threads" => std::thread::scope(|scope| {
                for _ in 0..number() {
                    scope.spawn(|| (0..2000).for_each(|_| synchronize()));
                }
            }),
            "frequent-copies-then-stuck" => {
                let (stream, device) = (create_stream(0), allocate(0x1000_0000, 4096));
                for round in 0.. {
                    download(0x3000_0000, device, 4, stream, || {
                        while round > 300 && !has_runtime_callback(c"cudaMemcpyAsync_v3020") {
                            sleep(1000)
                        }
                    });
                }
            }
            "forked-kernels" => in_child(|| {
                start();
                kernels(number());
            }),
            "forked-idler" => in_child(|| std::process::exit(0)),
            "count-aloud" => count_aloud(),
            "endless-kernel" => launch(c"_Z4spinv", create_stream(0), Launch::Endless),
            "block-flush" => block_flush(),
            "import-torch" => _ = in_torch(c"start_profiling"),
            "start-profiling" => _ = in_torch(c"start_profiling")(),
            "stop-profiling" => println!("{}", in_torch(c"stop_profiling")()),
            "other-profiler" => disable_kernel_records(),
            "profiler-start" => _ = call(c"cuProfilerStart", &(), || 0),
            "profiler-stop" => _ = call(c"cuProfilerStop", &(), || 0),
            "wait" => synchronize_stream(LEGACY, || sleep(number())),
            "poll" => poll(number()),
            "query-once" => query(0xe0, NOT_READY),
            "stuck-copy" => stuck_copy(),
            "stuck-load" => {
                _ = call(c"cudaFuncSetAttribute_v9000", &(), || {
                    call(c"cuKernelGetFunction", &(), || {
                        loop {
                            sleep(1000)
                        }
                    })
                });
            }
            "sleep" => sleep(number()),
            "compute" => {
                let end = now() + number() * 1_000_000;
                while now() < end {}
            }
            "say" => println!("{value}"),
            "ignore" => _ = signal(number() as i32, 1),
            "raise" => _ = (signal(number() as i32, 0), raise(number() as i32)),
            "_exit" => _exit(number() as i32),
            "exit" => std::process::exit(number() as i32),
            _ => panic!("unknown step {step}"),
        }
    }
}

/// Any call of NCCL, as in `Send,id=88,bytes=64,peer=1`. Its kernel never ends if the last word is
/// `endless`, and it has none if that is `idle`.
fn nccl(call: &str) {
    let (function, words) = call.split_once(',').unwrap_or((call, ""));
    let field = |(name, value): (&str, &str)| {
        let name = match name {
            "id" => COMMUNICATOR,
            "parent" => c"Parent NCCL communicator ID",
            "size" => c"No. of ranks",
            "rank" => c"Rank",
            "device" => c"CUDA device",
            "key" => c"Key",
            "excluded" => c"num_exclude",
            "bytes" => c"Message size [bytes]",
            "peer" => c"Peer rank",
            _ => panic!("unknown field {name}"),
        };
        (name, value.parse::<i64>().unwrap() as u64)
    };
    let fields = Vec::from_iter(words.split(',').filter_map(|it| it.split_once('=')).map(field));
    let name = std::ffi::CString::new(format!("nccl{function}")).unwrap();
    in_nccl(&name, &fields, || {
        if !function.starts_with("Comm") && !words.ends_with("idle") {
            let how = if words.ends_with("endless") { Launch::Endless } else { Launch::Plain };
            launch(c"ncclDevKernel_Generic", LEGACY, how);
        }
    });
}

fn kernels(count: u64) {
    (0..count).for_each(|_| launch(KERNEL, LEGACY, Launch::Plain));
    synchronize();
}

/// As Python's forked workers do, the child ends without exit handlers.
fn in_child(body: impl FnOnce()) {
    if fork() == 0 {
        body();
        _exit(0);
    }
    wait(&mut 0);
}

fn everything() {
    let [blocking, free] = [CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING].map(create_stream);
    let (device, pinned) = (allocate(0x1000_0000, 4096), allocate_pinned(0x2000_0000, 4096));
    load_function();
    launch(KERNEL, blocking, Launch::Plain);
    memset(device, 4096);
    record_event(0xe0, blocking);
    wait_for_event(0xe0, free);
    download(pinned + 8, device, 4, free, || {});
    synchronize_stream(free, || {});
    download_rows(100, 3, blocking);
    copy_to_peer(2048, blocking);
    migrate(65536);

    let capture = cuStreamBeginCapture_v2_params { hStream: blocking as _, ..blank() };
    call(c"cuStreamBeginCapture_v2", &capture, || 0);
    record_event(0xe1, blocking);
    wait_for_event(0xe1, free);
    launch(c"_Z4leftv", blocking, Launch::Captured);
    launch(c"_Z5rightv", free, Launch::Captured);
    call(
        c"cuStreamEndCapture",
        &cuStreamEndCapture_params { hStream: blocking as _, ..blank() },
        || 0,
    );
    launch_graph(&[c"_Z4leftv", c"_Z5rightv"], blocking);

    let mut wait: CUstreamBatchMemOpParams = blank();
    wait.waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
    wait.waitValue.address = device;
    let batch = cuStreamBatchMemOp_v2_params {
        stream: free as _,
        count: 1,
        paramArray: &mut wait,
        flags: 0,
    };
    call(c"cuStreamBatchMemOp_v2", &batch, || 0);
    call(c"cuLaunchHostFunc", &cuLaunchHostFunc_params { hStream: free as _, ..blank() }, || 0);
    call(c"cudaSetDevice_v3020", &(), || 101);
    synchronize();
    CONTEXT.set(2);
    kernels(1);
}

/// Calls that need a second GPU, a graphics API, or a CUDA later than 13.0.
fn rare_calls() {
    CONTEXT.set(2);
    let far = allocate(0x4000_0000, 4096);
    CONTEXT.set(1);
    let stream = create_stream(CU_STREAM_NON_BLOCKING);
    let (near, pinned) = (allocate(0x1000_0000, 4096), allocate_pinned(0x2000_0000, 4096));
    let on = stream as CUstream;

    let peer = cuMemcpyPeer_params {
        dstDevice: far,
        dstContext: 2 as _,
        srcDevice: near,
        srcContext: 1 as _,
        ByteCount: 8,
    };
    call(c"cuMemcpyPeer", &peer, || 0);
    let linear = cuMemcpyWithAttributesAsync_params { dst: near, src: pinned, size: 16, hStream: on, ..blank() };
    call(c"cuMemcpyWithAttributesAsync", &linear, || 0);
    let mut op: CUDA_MEMCPY3D_BATCH_OP = blank();
    (op.dst.type_, op.dst.op.ptr.ptr) = (CU_MEMCPY_OPERAND_TYPE_POINTER, 0x3000_0000);
    (op.src.type_, op.src.op.ptr.ptr) = (CU_MEMCPY_OPERAND_TYPE_POINTER, near);
    op.extent = CUextent3D { width: 2, height: 3, depth: 4 };
    let cube = cuMemcpy3DWithAttributesAsync_params { op: &mut op, flags: 0, hStream: on };
    call(c"cuMemcpy3DWithAttributesAsync", &cube, || 0);
    call(c"cuLaunchHostFunc_v2", &cuLaunchHostFunc_v2_params { hStream: on, ..blank() }, || 0);
    let semaphore = cuWaitExternalSemaphoresAsync_params { stream: on, ..blank() };
    call(c"cuWaitExternalSemaphoresAsync", &semaphore, || 0);
    launch(KERNEL, stream, Launch::Plain);

    let recapture = cuStreamBeginRecaptureToGraph_params { hStream: on, ..blank() };
    call(c"cuStreamBeginRecaptureToGraph", &recapture, || 0);
    launch(c"_Z4leftv", stream, Launch::Captured);
    call(c"cuStreamEndCapture", &cuStreamEndCapture_params { hStream: on, ..blank() }, || 0);
    call(c"cudaExecutionCtxSynchronize_v13010", &(), || {
        call(c"cuCtxSynchronize_v2", &cuCtxSynchronize_v2_params { ctx: 2 as _ }, || 0)
    });
    synchronize();
}

/// Twelve uploads of a mebibyte, or of what `how` makes of it.
fn uploads(how: &str) {
    const BYTES: usize = 1 << 20;
    let fresh = || vec![7_u8; BYTES].leak();
    let buffer = fresh();
    let from = buffer.as_ptr();
    match how {
        "managed" => allocate_managed(from as u64, BYTES),
        "captured" => {
            call(c"cuStreamBeginCapture_v2", &blank::<cuStreamBeginCapture_v2_params>(), || 0);
        }
        "guarded" => {
            let page = from.wrapping_add(from.align_offset(1 << 16) + (1 << 16));
            // SAFETY: the page lies inside the buffer, which this program does not read again.
            assert_eq!(unsafe { mprotect(page, 1 << 16, 0) }, 0);
        }
        _ => {}
    }
    for round in 0..12 {
        match how {
            "changing" => {
                buffer[BYTES / 3] = round;
                upload(buffer.as_ptr(), BYTES);
            }
            "moving" => upload(fresh().as_ptr(), BYTES),
            "tiny" => upload(from, 8),
            "null" => upload(std::ptr::null(), BYTES),
            "oversize" => upload(from, usize::MAX - usize::from(round % 2) * (usize::MAX >> 1)),
            "rows" => upload_rows(from, 1024, 1024),
            _ => upload(from, BYTES),
        }
    }
    if how == "captured" {
        call(c"cuStreamEndCapture", &blank::<cuStreamEndCapture_params>(), || 0);
    }
}

fn two_sites() {
    for _ in 0..500 {
        memset(0x1000, 64); // first site
        memset(0x1000, 64); // second site
    }
}

/// Waits until the tracer does without the runtime's callback, and then in three other ways.
fn frequent_waits() {
    let wait = |status| call(c"cudaDeviceSynchronize_v3020", &(), || call(c"cuCtxSynchronize", &(), || status));
    let deadline = now() + 20_000_000_000;
    while has_runtime_callback(c"cudaDeviceSynchronize_v3020") {
        assert!(now() < deadline);
        wait(0); // usual wait
    }
    wait(0); // rare wait
    call(c"cuCtxSynchronize", &(), || 0); // driver's wait
    wait(700); // failed wait
}

/// Prints the time after each kernel has ended. Never ends.
fn count_aloud() {
    for count in 1.. {
        launch(KERNEL, LEGACY, Launch::Plain);
        std::io::stdout().write_all(format!("{}\n", now()).as_bytes()).unwrap();
        if count % 64 == 0 {
            sleep(1);
        }
    }
}

/// Asks about an event that is done and one that is not, in turns.
fn poll(milliseconds: u64) {
    let end = now() + milliseconds * 1_000_000;
    record_event(0xe0, LEGACY);
    while now() < end {
        query(0xe1, 0);
        query(0xe0, NOT_READY);
        std::thread::yield_now();
    }
    query(0xe0, 0);
}

fn stuck_copy() {
    let (stream, device) = (create_stream(CU_STREAM_NON_BLOCKING), allocate(0x1000_0000, 4096));
    let wait =
        cuStreamWaitValue32_v2_params { stream: stream as _, addr: device, value: 1, flags: 0 };
    call(c"cuStreamWaitValue32_v2", &wait, || 0);
    download(0x3000_0000, device + 8, 4, stream, || {
        loop {
            sleep(1000)
        }
    });
}
