//! What can end the system call in which a thread is blocked.

use std::path::PathBuf;

use libc::*;

use super::memory::{RemoteMemory, int};
use super::procfs::Blocked;
use crate::capture::cpython::Memory;
use crate::capture::supervisor::maps;
use crate::trace::ThreadState;

#[derive(Clone, Debug, PartialEq)]
pub enum Waker {
    /// Only another thread of its process.
    Thread,
    /// Only a child's end, or a process that shares a nameless semaphore with it.
    Relative,
    /// Only whoever has the other end of one of these, named as /proc does: `pipe:[4711]`.
    Pipes(Vec<PathBuf>),
    /// It sleeps.
    Clock,
    /// Another thread, or else its time limit.
    Deadline,
    /// The user at the keyboard.
    Terminal,
    /// A file, a socket, a signal, a file lock, or what is not known here.
    Outside,
}

impl Waker {
    #[expect(non_upper_case_globals, reason = "they are the C library's names")]
    pub fn of(pid: u32, call: &Blocked) -> Self {
        let [first, second, third, fourth, ..] = call.arguments;
        match call.number {
            _ if call.state == ThreadState::Sleeping => Self::Clock,
            SYS_futex if fourth != 0 => Self::Deadline,
            SYS_futex if second as c_int & FUTEX_PRIVATE_FLAG != 0 => Self::Thread,
            SYS_futex => of_shared_futex(pid, first),
            SYS_wait4 | SYS_waitid => Self::Relative,
            SYS_read | SYS_readv if is_terminal(pid, first as c_int) => Self::Terminal,
            SYS_read | SYS_readv | SYS_write | SYS_writev => of_files(pid, &[first as c_int]),
            #[cfg(target_arch = "x86_64")]
            SYS_poll if (third as c_int) < 0 => of_polled(pid, first, second),
            SYS_ppoll if third == 0 => of_polled(pid, first, second),
            _ => Self::Outside,
        }
    }
}

/// The C library joins threads with such a futex too, but that one lies in private memory.
fn of_shared_futex(pid: u32, address: u64) -> Waker {
    let regions = maps::read(pid);
    let Some(region) = regions.iter().find(|region| region.addresses.contains(&address)) else {
        return Waker::Outside;
    };
    let path = region.path.to_string_lossy();
    // A named semaphore is mapped under a draft's name, which is gone even while it has its own.
    let is_nameless = path == "/dev/zero (deleted)"
        || path.ends_with("(deleted)") && !is_in_dev_shm(region.inode);
    if region.is_private {
        Waker::Thread
    } else if is_nameless {
        Waker::Relative
    } else {
        Waker::Outside
    }
}

fn is_in_dev_shm(inode: u64) -> bool {
    use std::os::unix::fs::DirEntryExt;
    std::fs::read_dir("/dev/shm").into_iter().flatten().flatten().any(|entry| entry.ino() == inode)
}

fn descriptor(pid: u32, file: c_int) -> PathBuf {
    format!("/proc/{pid}/fd/{file}").into()
}

fn is_terminal(pid: u32, file: c_int) -> bool {
    let path = descriptor(pid, file).read_link().unwrap_or_default();
    ["/dev/pts/", "/dev/tty"].iter().any(|start| path.to_string_lossy().starts_with(start))
}

fn of_files(pid: u32, files: &[c_int]) -> Waker {
    let pipe = |&file: &c_int| {
        let name = descriptor(pid, file).read_link().ok()?;
        name.to_str()?.starts_with("pipe:").then_some(name)
    };
    files.iter().map(pipe).collect::<Option<_>>().map_or(Waker::Outside, Waker::Pipes)
}

fn of_polled(pid: u32, array: u64, count: u64) -> Waker {
    const MOST: u64 = 1024;
    if count > MOST {
        return Waker::Outside;
    }
    let memory = RemoteMemory { pid };
    let Some(entries) = memory.bytes(array, count as usize * size_of::<pollfd>()) else {
        return Waker::Outside;
    };
    of_files(
        pid,
        &Vec::from_iter(entries.chunks(size_of::<pollfd>()).filter_map(|entry| int(entry, 0))),
    )
}
