//! A "CUDA job" to attach to: `job WORK`. It prints `ready`, and makes steps until a file `stop`
//! appears. Each kind of work checks its own results, and the job fails if one is wrong.

#[expect(dead_code)]
mod cuda;

use std::ffi::{c_char, c_void};
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cuda::*;

unsafe extern "C" {
    safe fn fork() -> i32;
    safe fn waitpid(child: i32, status: &mut i32, flags: i32) -> i32;
    safe fn _exit(status: i32) -> !;
    safe fn signal(signal: i32, handler: extern "C" fn(i32)) -> usize;
    safe fn pthread_self() -> usize;
    safe fn pthread_kill(thread: usize, signal: i32) -> i32;
    safe fn pthread_sigmask(how: i32, new: usize, old: &mut [u64; 16]) -> i32;
    safe fn getuid() -> u32;
    safe fn setuid(user: u32) -> i32;
    safe fn poll(files: usize, count: usize, milliseconds: i32) -> i32;
    safe fn nanosleep(time: &[i64; 2], left: usize) -> i32;
    safe fn epoll_create1(flags: i32) -> i32;
    safe fn epoll_wait(poller: i32, events: &mut [u64; 2], count: i32, milliseconds: i32) -> i32;
    safe fn __errno_location() -> *mut i32;
    fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> i32;
}

fn main() {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        _exit(1)
    }));
    let work = std::env::args().nth(1).expect("a kind of work");
    start();
    let wait: extern "C" fn(u64) = driver(c"cuStreamSynchronize");
    // With a thread of the driver's at hand, cuwhy would seldom borrow any other.
    driver::<extern "C" fn(bool)>(c"standin_start_thread")(["gpu-bound", "hang", "old-handles"].contains(&&*work));
    let mut step: Box<dyn FnMut()> = match &*work {
        "registers" => Box::new(keep_registers),
        "allocate" => Box::new(allocate_and_check),
        "fork" => Box::new(fork_and_load),
        "load" => Box::new(load_and_unload),
        "signals" => Box::new(take_signals()),
        "calls" => Box::new(sit_in_calls()),
        "in-libc" => Box::new(stay_in_libc),
        "old-handles" => Box::new(use_old_handles()),
        "blocked-flush" => Box::new(|| (block_flush(), compute(Duration::from_millis(5))).1),
        "quick" => Box::new(|| compute(Duration::from_micros(100))),
        "gpu-bound" => Box::new(|| wait(20_000)),
        "hang" => Box::new(|| wait(u64::MAX)), // hangs
        _ => panic!("unknown work {work}"),
    };
    println!("ready");
    while !std::fs::exists("stop").unwrap() {
        find_cupti();
        step();
        (0..4).for_each(|_| launch(c"_Z6stage1l", LEGACY, Launch::Plain));
        synchronize();
    }
    println!("done");
}

fn compute(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        (0..1000).for_each(|turn| _ = black_box(turn)); // computes
    }
}

/// Spins with known values in the general and the vector registers, the flags, the red zone and errno.
fn keep_registers() {
    let patterns: [u64; 64] = std::array::from_fn(|at| 0x0123_4567_89ab_cdef_u64.wrapping_mul(at as u64 + 1));
    let (mut vectors, mut general, mut red_zone) = ([0_u64; 64], patterns, [0_u64; 16]);
    let (mut mask, mut later_mask, flags): ([u64; 16], _, u64);
    (mask, later_mask) = ([0; 16], [0; 16]);
    pthread_sigmask(0, 0, &mut mask);
    // SAFETY: the block declares what it changes, and may use the stack.
    unsafe {
        *__errno_location() = 77;
        std::arch::asm!(
            "push {vectors}", "push {red_zone}",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "vmovdqu ymm\\n, [{patterns} + 32 * \\n]",
            "mov rcx, [{patterns} + 8 * \\n]", "mov [rsp - 128 + 8 * \\n], rcx",
            ".endr",
            "mov ecx, 3000000", "std", "stc",
            "2:", "loop 2b",
            "mov {red_zone}, [rsp]", "mov {vectors}, [rsp + 8]",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "vmovdqu [{vectors} + 32 * \\n], ymm\\n",
            "mov rcx, [rsp - 128 + 8 * \\n]", "mov [{red_zone} + 8 * \\n], rcx",
            ".endr",
            "pushfq", "pop rcx", "cld", "add rsp, 16",
            patterns = in(reg) &patterns, vectors = in(reg) &mut vectors, red_zone = in(reg) &mut red_zone,
            out("rcx") flags, inout("rax") general[0], inout("rdx") general[1], inout("rsi") general[2],
            inout("rdi") general[3], inout("r8") general[4], inout("r9") general[5],
            inout("r10") general[6], inout("r11") general[7], clobber_abi("C"),
        );
        assert_eq!(*__errno_location(), 77);
    }
    pthread_sigmask(0, 0, &mut later_mask);
    const CARRY_AND_DIRECTION: u64 = 0x401;
    assert_eq!((vectors, general, &red_zone[..]), (patterns, patterns, &patterns[..16]));
    assert_eq!((flags & CARRY_AND_DIRECTION, later_mask), (CARRY_AND_DIRECTION, mask));
}

/// On short-lived threads too, so that the C library's locks for threads are contended.
fn allocate_and_check() {
    let churn = || {
        let blocks = Vec::from_iter((0..200).map(|at| vec![at as u8; 1 + at * at * 7]));
        assert!(blocks.iter().enumerate().all(|(at, block)| block.iter().step_by(512).all(|&it| it == at as u8)));
    };
    std::thread::scope(|threads| (threads.spawn(churn), churn()).1);
}

fn load_and_unload() {
    // SAFETY: this library of glibc's may be loaded and unloaded at any time.
    unsafe {
        let library = dlopen(c"libresolv.so.2".as_ptr(), 2);
        assert!(!library.is_null() && dlclose(library) == 0);
    }
    compute(Duration::from_micros(100));
}

/// As a data loader's worker does, the child loads a library and allocates.
fn fork_and_load() {
    let child = fork();
    if child == 0 {
        assert!(!is_cupti_starting());
        load_and_unload();
        _exit(black_box(vec![0_u8; 100_000])[7].into());
    }
    compute(Duration::from_micros(300));
    let mut status = -1;
    assert_eq!((waitpid(child, &mut status, 0), status), (child, 0));
}

/// Real-time signals are queued, so each must arrive exactly once. `setuid` signals every thread.
fn take_signals() -> impl FnMut() {
    const REAL_TIME: i32 = 40;
    static SENT: AtomicU64 = AtomicU64::new(0);
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        TAKEN.fetch_add(1, SeqCst);
    }
    signal(REAL_TIME, count);
    let (main, (mut near, mut far)) = (pthread_self(), UnixStream::pair().unwrap());
    std::thread::spawn(move || {
        while far.read_exact(&mut [0]).is_ok() {
            for _ in 0..100 {
                assert_eq!(pthread_kill(main, REAL_TIME), 0);
                SENT.fetch_add(1, SeqCst);
                compute(Duration::from_micros(10));
            }
            far.write_all(&[0]).unwrap();
        }
    });
    move || {
        near.write_all(&[0]).unwrap();
        compute(Duration::from_millis(2));
        near.read_exact(&mut [0]).unwrap();
        assert_eq!(setuid(getuid()), 0);
        assert_eq!(TAKEN.load(SeqCst), SENT.load(SeqCst));
    }
}

/// No call may fail or end early, and each thread must go on.
fn sit_in_calls() -> impl FnMut() {
    static ROUNDS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];
    let poller = epoll_create1(0);
    let waits: [fn(i32) -> i32; 3] = [
        |_| poll(0, 0, 20),
        |_| nanosleep(&[0, 20_000_000], 0),
        |poller| epoll_wait(poller, &mut [0; 2], 1, 20),
    ];
    for (wait, rounds) in waits.into_iter().zip(&ROUNDS) {
        std::thread::spawn(move || {
            loop {
                let start = Instant::now();
                assert_eq!(wait(poller), 0, "{}", std::io::Error::last_os_error());
                assert!(start.elapsed() >= Duration::from_millis(20));
                rounds.fetch_add(1, SeqCst);
            }
        });
    }
    let (wake, woken) = std::sync::mpsc::channel();
    std::thread::spawn(move || woken.iter().for_each(|()| _ = ROUNDS[3].fetch_add(1, SeqCst)));
    move || {
        let before = ROUNDS.each_ref().map(|rounds| rounds.load(SeqCst));
        wake.send(()).unwrap();
        while ROUNDS.iter().zip(before).any(|(rounds, before)| rounds.load(SeqCst) == before) {
            assert_eq!(epoll_wait(poller, &mut [0; 2], 1, 1), 0);
        }
    }
}

/// All of its work is in a signal handler, under which the C library could hold any lock.
fn stay_in_libc() {
    extern "C" fn work(_: i32) {
        while !std::fs::exists("stop").unwrap() {
            compute(Duration::from_millis(1));
        }
    }
    signal(10, work);
    pthread_kill(pthread_self(), 10);
}

/// Streams and memory that were made before any tracer came. The stand-in driver knows them.
fn use_old_handles() -> impl FnMut() {
    let streams = [0, 1, 0].map(create_stream);
    move || {
        streams.iter().for_each(|&stream| launch(c"_Z6stage1l", stream, Launch::Plain));
        download(0x2000_0000, 0x1000_0000, 8, streams[0], || {});
        download(0x3000_0000, 0x1000_0000, 16, streams[0], || {});
        compute(Duration::from_millis(5));
    }
}
