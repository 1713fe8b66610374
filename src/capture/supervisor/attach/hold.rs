//! Stops one thread for a moment, with ptrace, so that cuwhy may die at any instant.
//!
//! The kernel lets a thread go on when its tracer ends. A signal that the thread was about to take
//! is then still delivered, unless the tracer has collected it with `wait`. So this never waits in
//! that sense, and asks for the reason of the stop until there is one.

use std::time::{Duration, Instant};

use libc::*;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use crate::capture::supervisor::sampler::memory::RemoteMemory;
use crate::capture::supervisor::sampler::perf::{STACK_BYTES, Snapshot};
use crate::capture::supervisor::sampler::registers::Registers;

/// A thread stops only once it has a core, and not while it waits for a disk.
const TIME_TO_STOP: Duration = Duration::from_millis(500);

/// What the kernel leaves in `rax` when it means to make an interrupted system call again.
pub const ERESTARTSYS: i64 = -512;
const ERESTARTNOHAND: i64 = -514;
pub const ERESTART_RESTARTBLOCK: i64 = -516;

/// A stop makes these fail with EINTR although no handler ran, and before they have done anything.
/// Those for files do so on a socket with a time limit. See signal(7).
const FAILED_BY_A_STOP: [c_long; 20] = [
    SYS_epoll_wait,
    SYS_epoll_pwait,
    SYS_epoll_pwait2,
    SYS_rt_sigtimedwait,
    SYS_semop,
    SYS_semtimedop,
    SYS_io_getevents,
    SYS_io_uring_enter,
    SYS_accept,
    SYS_accept4,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_recvmmsg,
    SYS_sendto,
    SYS_sendmsg,
    SYS_sendmmsg,
    SYS_read,
    SYS_readv,
    SYS_write,
    SYS_writev,
];

pub struct Held {
    thread: Pid,
    pub registers: user_regs_struct,
}

/// `None` if the thread did not stop, or stopped for a reason of its own.
pub fn hold<T: Send>(tid: u32, body: impl FnOnce(&Held) -> T + Send) -> nix::Result<Option<T>> {
    // Only its tracer's end releases a thread that has yet to stop, so each hold has its own tracer.
    std::thread::scope(|threads| {
        let tracer = std::thread::Builder::new()
            .spawn_scoped(threads, || trace(Pid::from_raw(tid as i32), body));
        tracer.map_err(|_| nix::Error::EAGAIN)?.join().unwrap_or(Ok(None))
    })
}

fn trace<T>(thread: Pid, body: impl FnOnce(&Held) -> T) -> nix::Result<Option<T>> {
    const INTERRUPTED: c_int = SIGTRAP | PTRACE_EVENT_STOP << 8;
    ptrace::seize(thread, Options::empty())?;
    ptrace::interrupt(thread)?;
    let deadline = Instant::now() + TIME_TO_STOP;
    let reason = loop {
        match ptrace::getsiginfo(thread) {
            Ok(reason) => break reason,
            Err(_) if Instant::now() > deadline => return Ok(None),
            Err(_) => std::thread::sleep(Duration::from_micros(10)),
        }
    };
    let mut registers = ptrace::getregs(thread)?;
    if registers.rax as i64 == -i64::from(EINTR)
        && FAILED_BY_A_STOP.contains(&(registers.orig_rax as c_long))
    {
        // Now it fails only if a handler does run.
        registers.rax = ERESTARTNOHAND as u64;
        ptrace::setregs(thread, registers)?;
    }
    if reason.si_code != INTERRUPTED {
        return Ok(None);
    }
    let result = body(&Held { thread, registers });
    _ = ptrace::detach(thread, None);
    Ok(Some(result))
}

impl Held {
    /// The number and the result of a system call that the kernel will make again.
    pub fn interrupted_call(&self) -> Option<(c_long, i64)> {
        let (number, result) = (self.registers.orig_rax as c_long, self.registers.rax as i64);
        (number >= 0 && (ERESTART_RESTARTBLOCK..=ERESTARTSYS).contains(&result))
            .then_some((number, result))
    }

    pub fn snapshot(&self) -> Snapshot {
        let user_regs_struct { rip, rsp, rbp, .. } = self.registers;
        let stack =
            RemoteMemory { pid: self.thread.as_raw() as u32 }.up_to(rsp, STACK_BYTES as usize);
        Snapshot {
            time: 0,
            registers: Registers { instruction: rip, stack: rsp, frame: rbp, link: 0 },
            stack,
        }
    }

    /// Also into code. A page that came from a file becomes the process's own copy.
    pub fn write(&self, address: u64, words: &[[u8; 8]]) -> nix::Result<()> {
        let mut placed = (address..).step_by(8).zip(words);
        placed.try_for_each(|(at, word)| {
            ptrace::write(self.thread, at as _, c_long::from_ne_bytes(*word))
        })
    }

    pub fn set_registers(&self, registers: user_regs_struct) -> nix::Result<()> {
        ptrace::setregs(self.thread, registers)
    }
}
