//! Finds a thread that holds no lock of the C library, the loader, the allocator or the driver.
//!
//! The evidence is its whole stack: none of them is at work there. A signal handler fails that
//! test too, since the C library's trampoline lies under it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use libc::{SYS_clock_nanosleep, SYS_futex, SYS_nanosleep, SYS_poll, SYS_restart_syscall, c_long};
use rustc_hash::FxHashSet;

use super::hold::{ERESTART_RESTARTBLOCK, ERESTARTSYS, Held, hold};
use super::images::Image;
use super::stub::{self, Library, Stub};
use super::{access, job};
use crate::capture::cpython::Memory;
use crate::capture::supervisor::maps::{self, Region};
use crate::capture::supervisor::processes;
use crate::capture::supervisor::sampler::log::SampleLog;
use crate::capture::supervisor::sampler::memory::{Pages, RemoteMemory};
use crate::capture::supervisor::sampler::modules::ElfFiles;
use crate::capture::supervisor::sampler::procfs::{ThreadFiles, ThreadStatus};
use crate::capture::supervisor::sampler::unwind::{NativeStacks, Unwinding};

/// A PyTorch loop is in the interpreter at about one stop in eight.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_micros(200);
/// A job that is bound by the GPU may hardly ever leave the driver. After this long, the driver's
/// own thread will do, while it waits for events.
const PATIENCE_WITH_THE_PROGRAM: Duration = Duration::from_millis(200);
/// For the stub, `pthread_create` and an allocator under it.
const STACK_NEEDED: u64 = 64 << 10;

/// The C library holds no lock while it waits in one of these.
const WAITING_FUNCTIONS: [&str; 10] = [
    "poll",
    "nanosleep",
    "clock_nanosleep",
    "usleep",
    "sleep",
    "syscall",
    "pthread_cond_wait",
    "pthread_cond_timedwait",
    "pthread_cond_clockwait",
    "__poll_chk",
];
const WAITING_CALLS: [c_long; 5] =
    [SYS_futex, SYS_poll, SYS_nanosleep, SYS_clock_nanosleep, SYS_restart_syscall];

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Code {
    Program,
    Libc,
    /// One of the `WAITING_FUNCTIONS`.
    LibcWait,
    Driver,
    /// The loader's, an allocator's, a profiler's, or from no file that can be read.
    Unsafe,
}

/// How a thread was found.
#[derive(Clone, Copy, Default)]
struct Circumstances {
    is_main: bool,
    is_asleep: bool,
    may_be_drivers: bool,
}

struct Search<'a> {
    memory: RemoteMemory,
    regions: &'a [Region],
    images: &'a [Image],
    stacks: NativeStacks,
    log: SampleLog,
    files: &'a mut ElfFiles,
}

/// Sends a thread of the process to the stub.
pub fn enter(pid: u32, library: &Library, spool: &Path, files: &mut ElfFiles) -> Result<()> {
    if let Some(debugger) = access::status(pid, "TracerPid").filter(|tracer| tracer != "0") {
        bail!("a debugger or another tracer holds it (pid {debugger})");
    }
    let features = access::status(pid, "x86_Thread_features").unwrap_or_default();
    ensure!(
        !features.contains("shstk"),
        "it has a shadow stack, which forbids the way back from cuwhy's code"
    );
    let (memory, regions) = (RemoteMemory { pid }, &maps::read(pid));
    let wanted = [&stub::FUNCTIONS[..], &WAITING_FUNCTIONS, &["malloc"]].concat();
    let images =
        &Vec::from_iter(regions.iter().filter_map(|region| Image::read(memory, region, &wanted)));
    let stub = Stub::new(images, library, spool)?;
    let (stacks, log) = (NativeStacks::new(pid), SampleLog::new(PathBuf::new(), None));
    let mut search = Search { memory, regions, images, stacks, log, files };

    let (start, mut tried, mut refusal, mut was_stopped) =
        (Instant::now(), FxHashSet::default(), None, false);
    while start.elapsed() < PATIENCE {
        ensure!(processes::is_alive(pid), "it has ended");
        let may_be_drivers = start.elapsed() > PATIENCE_WITH_THE_PROGRAM;
        for tid in candidates(pid, may_be_drivers, &mut tried) {
            let send = |held: &Held| {
                search.is_safe(held, tid == pid, may_be_drivers).then(|| stub.send(memory, held))
            };
            match hold(tid, send) {
                Ok(Some(Some(outcome))) => return outcome,
                Ok(_) => was_stopped = true,
                Err(error) => refusal = Some(error),
            }
        }
        std::thread::sleep(PAUSE);
    }
    match refusal {
        Some(error) if !was_stopped => bail!(
            "ptrace was refused ({error}). A seccomp filter may forbid it; a container needs --cap-add SYS_PTRACE"
        ),
        _ => bail!(
            "no safe point came within {PATIENCE:?}: its threads stayed inside the C library, an \
             allocator or the driver. It was left as it is. Try again, or use --host-only"
        ),
    }
}

/// Sleeping threads come first, since to borrow one costs the job nothing. Each sleep is tried once.
/// The main thread is not disturbed in its sleep, which a signal must be able to end.
fn candidates(pid: u32, may_be_drivers: bool, tried: &mut FxHashSet<(u64, bool)>) -> Vec<u32> {
    let (mut asleep, mut running) = (Vec::new(), Vec::new());
    for tid in processes::threads(pid).filter(|&tid| !processes::is_tracers_thread(pid, tid)) {
        match ThreadFiles::open(pid, tid).and_then(|files| files.status()) {
            _ if !may_be_drivers && job::is_drivers_thread(pid, tid) => {}
            Ok(ThreadStatus::Runnable) => running.push(tid),
            Ok(ThreadStatus::Blocked(call))
                if tid != pid && WAITING_CALLS.contains(&call.number) =>
            {
                asleep.extend(tried.insert((call.stack_pointer, may_be_drivers)).then_some(tid));
            }
            _ => {}
        }
    }
    [asleep, running].concat()
}

impl Search<'_> {
    fn is_safe(&mut self, held: &Held, is_main: bool, may_be_drivers: bool) -> bool {
        // If a handler runs meanwhile, the first kind still fails with EINTR as it should, and
        // whoever waits on a futex asks again anyway.
        let is_asleep = match held.interrupted_call() {
            None => false,
            Some((_, ERESTART_RESTARTBLOCK) | (libc::SYS_futex, ERESTARTSYS)) if !is_main => true,
            Some(_) => return false,
        };
        let (instruction, stack_pointer) = (held.registers.rip, held.registers.rsp);
        if !(is_asleep || self.code_at(instruction) == Code::Program)
            || !self.has_room(stack_pointer, is_main)
        {
            return false;
        }
        let pages = Pages::new(self.memory);
        let read = &mut |address| pages.word(address);
        let mut unwinding =
            Unwinding { files: self.files, log: &mut self.log, read, has_python: false };
        let frames = self.stacks.walk(held.snapshot().registers, &mut unwinding);
        let stack = Vec::from_iter(frames.iter().map(|(frame, _)| self.code_at(frame.address - 1)));
        holds_no_lock(&stack, Circumstances { is_main, is_asleep, may_be_drivers })
    }

    /// The main thread's own stack grows as it is used. A coroutine's has an end that is not known.
    fn has_room(&self, stack_pointer: u64, is_main: bool) -> bool {
        let lowest = if is_main {
            stack_pointer.saturating_sub(4096)
        } else {
            stack_pointer.saturating_sub(STACK_NEEDED)
        };
        let region = self.regions.iter().find(|region| region.addresses.contains(&stack_pointer));
        region.is_some_and(|it| {
            it.addresses.contains(&lowest) && (it.path.as_os_str() == "[stack]") == is_main
        })
    }

    fn code_at(&self, address: u64) -> Code {
        /// The loader, CUPTI, and UCX, which patches `mmap`.
        const UNSAFE: [&str; 5] = ["ld-", "libcupti", "libcuwhy", "libucm", "libucs"];
        match self.images.iter().find(|image| image.code.contains(&address)) {
            Some(image)
                if image.is_libc() && image.is_inside_one_of(&WAITING_FUNCTIONS, address) =>
            {
                Code::LibcWait
            }
            Some(image) if image.is_libc() => Code::Libc,
            Some(image) if image.is_named(&UNSAFE) || image.symbol("malloc").is_some() => {
                Code::Unsafe
            }
            Some(image) if image.is_named(&["libcuda.", "libcudart", "libnvidia-"]) => Code::Driver,
            Some(_) => Code::Program,
            None => Code::Unsafe,
        }
    }
}

/// `stack` is innermost first. It must reach the frames with which the C library starts a thread.
fn holds_no_lock(stack: &[Code], found: Circumstances) -> bool {
    use Code::*;
    let above_start = match stack {
        [rest @ .., Libc, Libc, Program] | [rest @ .., Libc, Program] if found.is_main => rest,
        [rest @ .., Libc, Libc] if !found.is_main => rest,
        _ => return false,
    };
    let in_libc = above_start.iter().take_while(|code| matches!(code, Libc | LibcWait)).count();
    let (inner, callers) = above_start.split_at(in_libc);
    let is_idle = inner.is_empty() || found.is_asleep && inner.last() == Some(&LibcWait);
    let all_are = |wanted| !callers.is_empty() && callers.iter().all(|&code| code == wanted);
    is_idle && (all_are(Program) || found.may_be_drivers && found.is_asleep && all_are(Driver))
}

#[test]
fn only_a_whole_stack_of_the_programs_own_code_is_safe() {
    use Code::*;
    let thread = Circumstances::default();
    let (main, asleep) =
        (Circumstances { is_main: true, ..thread }, Circumstances { is_asleep: true, ..thread });
    let late = Circumstances { may_be_drivers: true, ..asleep };
    for (what, stack, found, is_safe) in [
        ("computing", &[Program, Program, Libc, Libc, Program][..], main, true),
        ("computing on an old glibc", &[Program, Libc, Program], main, true),
        ("in malloc", &[Libc, Program, Libc, Libc, Program], main, false),
        ("in a signal handler", &[Program, Libc, Program, Libc, Libc, Program], main, false),
        ("in an exit handler", &[Program, Libc, Libc, Libc, Program], main, false),
        ("in a constructor", &[Program, Unsafe, Libc, Program, Libc, Libc], thread, false),
        ("called back by the driver", &[Program, Driver, Program, Libc, Libc], thread, false),
        ("not unwound to its end", &[Program, Program], thread, false),
        ("waiting for a condition", &[Libc, LibcWait, Program, Libc, Libc], asleep, true),
        ("waiting inside the resolver", &[LibcWait, Libc, Program, Libc, Libc], asleep, false),
        ("waiting inside the driver", &[LibcWait, Driver, Program, Libc, Libc], late, false),
        ("the driver's thread at first", &[LibcWait, Driver, Libc, Libc], asleep, false),
        ("the driver's thread later", &[LibcWait, Driver, Libc, Libc], late, true),
    ] {
        assert_eq!(holds_no_lock(stack, found), is_safe, "{what}");
    }
}
