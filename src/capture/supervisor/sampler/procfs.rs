//! What /proc says about one thread.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use libc::*;

use crate::trace::{Ns, ThreadState};

pub struct ThreadFiles {
    /// `syscall`, or `stat` where that is forbidden.
    status: File,
    pub sees_calls: bool,
    /// Not every kernel has it.
    schedule: Option<File>,
}

/// The scheduler's sums, which stay as they are while a thread is blocked.
#[derive(Clone, Copy, PartialEq)]
pub struct Schedule {
    pub ran: Ns,
    /// How long it has waited for a core. A wait is added when it ends.
    pub delayed: Ns,
    turns: Ns,
}

#[derive(Debug, PartialEq)]
pub enum ThreadStatus {
    /// On a core, or waiting for one.
    Runnable,
    Blocked(Blocked),
    Unknown,
}

#[derive(Debug, PartialEq)]
pub struct Blocked {
    pub state: ThreadState,
    pub futex: Option<u64>,
    /// The system call, with zeros for arguments if the thread is in none.
    pub number: c_long,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub instruction: u64,
}

impl ThreadFiles {
    pub fn open(pid: u32, tid: u32) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{pid}/task/{tid}/{name}"));
        // Permission is checked on reading.
        let calls = open("syscall").and_then(|file| file.read_at(&mut [0], 0).map(|_| file));
        let sees_calls = calls.is_ok();
        let status = calls.or_else(|_| open("stat"))?;
        Ok(Self { status, sees_calls, schedule: open("schedstat").ok() })
    }

    pub fn schedule(&self) -> Option<Schedule> {
        let mut buffer = [0; 80];
        let text = read(self.schedule.as_ref()?, &mut buffer).ok()?;
        let mut numbers = text.split_ascii_whitespace().map(|number| number.parse().ok());
        let mut next = || numbers.next().flatten();
        // A kernel that keeps no such sums shows zeros.
        Some(Schedule { ran: next()?, delayed: next()?, turns: next().filter(|&n| n != 0)? })
    }

    pub fn status(&self) -> io::Result<ThreadStatus> {
        let mut buffer = [0; 256];
        let text = read(&self.status, &mut buffer)?;
        Ok(match self.sees_calls {
            true if text.starts_with("running") => ThreadStatus::Runnable,
            true => blocked(&text).map_or(ThreadStatus::Unknown, ThreadStatus::Blocked),
            false if text.rsplit(')').next().is_some_and(|fields| fields.starts_with(" R")) => {
                ThreadStatus::Runnable
            }
            false => ThreadStatus::Unknown,
        })
    }
}

/// The processes that a thread has started.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/children"));
    Vec::from_iter(listed.unwrap_or_default().split_whitespace().filter_map(|pid| pid.parse().ok()))
}

fn read<'a>(file: &File, buffer: &'a mut [u8]) -> io::Result<std::borrow::Cow<'a, str>> {
    let length = file.read_at(buffer, 0)?;
    Ok(String::from_utf8_lossy(&buffer[..length]))
}

/// The call's number, its six arguments if it is in one, the stack pointer and the instruction.
fn blocked(line: &str) -> Option<Blocked> {
    let mut words = line.split_ascii_whitespace();
    let number = words.next()?.parse().ok()?;
    let values = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let values: Vec<_> = values.collect::<Option<_>>()?;
    let &[stack_pointer, instruction] = values.last_chunk().filter(|last| last[0] != 0)?;
    let futex = (number == SYS_futex).then_some(values[0]);
    Some(Blocked {
        state: state_in(number, [values[0], values[1]]),
        futex,
        number,
        arguments: values.first_chunk().copied().unwrap_or_default(),
        stack_pointer,
        instruction,
    })
}

#[expect(non_upper_case_globals, reason = "they are the C library's names")]
fn state_in(call: c_long, [first, second]: [u64; 2]) -> ThreadState {
    /// Blocked outside any call, a thread waits for a page of a file or of swap.
    const PAGE_FAULT: c_long = -1;
    let polls = |descriptors: u64| match descriptors as u32 {
        0 => ThreadState::Sleeping,
        _ => ThreadState::Io,
    };
    match call {
        SYS_nanosleep | SYS_clock_nanosleep => ThreadState::Sleeping,
        SYS_pselect6 => polls(first),
        SYS_ppoll => polls(second),
        #[cfg(target_arch = "x86_64")]
        SYS_select => polls(first),
        #[cfg(target_arch = "x86_64")]
        SYS_poll => polls(second),
        #[cfg(target_arch = "x86_64")]
        SYS_open | SYS_creat | SYS_stat | SYS_lstat | SYS_access | SYS_rename | SYS_renameat
        | SYS_mkdir | SYS_rmdir | SYS_unlink | SYS_readlink | SYS_epoll_wait | SYS_sendfile
        | SYS_sync_file_range => ThreadState::Io,
        PAGE_FAULT | SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write
        | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_recvfrom | SYS_recvmsg
        | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_connect | SYS_accept
        | SYS_accept4 | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_openat | SYS_openat2
        | SYS_close | SYS_fsync | SYS_fdatasync | SYS_sync | SYS_syncfs | SYS_msync | SYS_fstat
        | SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_getdents64 | SYS_readlinkat
        | SYS_renameat2 | SYS_mkdirat | SYS_unlinkat | SYS_ftruncate | SYS_fallocate
        | SYS_splice | SYS_copy_file_range | SYS_io_getevents | SYS_io_submit
        | SYS_io_uring_enter => ThreadState::Io,
        _ => ThreadState::Waiting,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_and_its_arguments_give_the_state() {
        let line =
            |call: c_long, first: u64| format!("{call} {first:#x} 0x0 0x0 0x0 0x0 0x0 0x70 0x40\n");
        let state = |call, first| blocked(&line(call, first)).unwrap().state;
        assert_eq!(state(SYS_pselect6, 0), ThreadState::Sleeping);
        assert_eq!(state(SYS_pselect6, 4), ThreadState::Io);
        assert_eq!(state(SYS_wait4, 4), ThreadState::Waiting);
        let (state, futex) = (ThreadState::Waiting, Some(0x99));
        let wait = Blocked {
            state,
            futex,
            number: SYS_futex,
            arguments: [0x99, 0, 0, 0, 0, 0],
            stack_pointer: 0x70,
            instruction: 0x40,
        };
        assert_eq!(blocked(&line(SYS_futex, 0x99)), Some(wait));
        assert_eq!(blocked("-1 0x70 0x40\n").unwrap().state, ThreadState::Io);
        assert_eq!([blocked("-1 0x0 0x0\n"), blocked("0 0x1"), blocked("")], [None, None, None]);
    }
}
