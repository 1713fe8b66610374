//! Finds the processes that belong to the program.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::maps;
use crate::capture::spool::folder::is_spool;
use crate::capture::spool::{format, variables};

/// `root` and its descendants, and those of the `traced` processes that have lost their parent.
pub fn family(
    root: Option<u32>,
    traced: impl Iterator<Item = u32>,
    spool: &Path,
) -> FxHashSet<u32> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for pid in all() {
        if let Some(parent) = parent_of(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut pending: Vec<_> = traced.filter(|&pid| writes_to(pid, spool)).chain(root).collect();
    let mut family = FxHashSet::default();
    while let Some(pid) = pending.pop() {
        family.insert(pid);
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
    family
}

/// `root` and its descendants.
pub fn tree(root: u32) -> FxHashSet<u32> {
    family(Some(root), std::iter::empty(), Path::new(""))
}

pub fn all() -> impl Iterator<Item = u32> {
    numbered_entries("/proc".into())
}

fn numbered_entries(folder: PathBuf) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The fields of /proc/PID/stat that follow the name; none for a process that is gone.
struct Stat(String);

impl Stat {
    const PARENT: usize = 1;
    const FLAGS: usize = 6;
    /// Its own and its children's, as user and in the kernel.
    const CPU_TIMES: std::ops::Range<usize> = 11..15;
    const CAUGHT_SIGNALS: usize = 31;

    fn of(pid: u32) -> Self {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        Self(String::from_utf8_lossy(&stat).rsplit(')').next().unwrap_or_default().trim().into())
    }

    fn number(&self, field: usize) -> Option<u64> {
        self.0.split_whitespace().nth(field)?.parse().ok()
    }

    fn is_in_state(&self, letters: &[char]) -> bool {
        self.0.starts_with(letters)
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    Stat::of(pid).number(Stat::PARENT)?.try_into().ok()
}

/// Whether the process is a copy of its parent that has started no other program.
pub fn is_forked(pid: u32) -> bool {
    const PF_FORKNOEXEC: u64 = 0x40;
    Stat::of(pid).number(Stat::FLAGS).is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
}

/// What the process has done so far: the hundredths of a second that it ran, and the bytes that it
/// read and wrote.
pub fn work_done(pid: u32) -> [u64; 2] {
    let io = std::fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
    let bytes = io.lines().take(2).filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
    let stat = Stat::of(pid);
    [Stat::CPU_TIMES.filter_map(|field| stat.number(field)).sum(), bytes.sum()]
}

/// It has ended, and only waits to be reaped.
pub fn is_zombie(pid: u32) -> bool {
    Stat::of(pid).is_in_state(&['Z']) && threads(pid).count() == 1
}

#[cfg(target_arch = "x86_64")]
pub fn is_alive(pid: u32) -> bool {
    parent_of(pid).is_some() && !is_zombie(pid)
}

/// In Unix time, and up to a hundredth of a second early.
pub fn start_time(pid: u32) -> Option<crate::trace::Ns> {
    use crate::trace::{MILLISECOND, SECOND};
    const TICKS_SINCE_BOOT: usize = 19;
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    let boot = crate::plumbing::units::unix_now() - uptime.tv_sec * SECOND - uptime.tv_nsec;
    Some(boot + Stat::of(pid).number(TICKS_SINCE_BOOT)? as i64 * 10 * MILLISECOND)
}

/// By a signal or by a debugger.
pub fn is_stopped(pid: u32) -> bool {
    Stat::of(pid).is_in_state(&['T', 't'])
}

/// Whether it is stopped, or has a handler for a signal that others send. Python always has one for
/// SIGINT, so that one says nothing.
pub fn awaits_signals(pid: u32) -> bool {
    const REQUESTS: [i32; 6] =
        [libc::SIGALRM, libc::SIGHUP, libc::SIGIO, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];
    let caught = Stat::of(pid).number(Stat::CAUGHT_SIGNALS).unwrap_or(0);
    is_stopped(pid) || REQUESTS.iter().any(|signal| caught >> (signal - 1) & 1 != 0)
}

/// Whether a process outside the family has one of the pipes open. One that the program inherited
/// from another user's process is open in cuwhy too.
pub fn shares_a_pipe(family: &FxHashSet<u32>, pipes: &[&PathBuf]) -> bool {
    let others = all().filter(|pid| !pipes.is_empty() && !family.contains(pid));
    others.flat_map(open_files).any(|file| pipes.contains(&&file))
}

/// What its descriptors lead to.
pub fn open_files(pid: u32) -> impl Iterator<Item = PathBuf> {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|descriptor| descriptor.path().read_link().ok())
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    numbered_entries(format!("/proc/{pid}/task").into())
}

pub fn thread_name(pid: u32, tid: u32) -> String {
    let name = std::fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(&name).trim_end().into()
}

pub fn is_tracers_thread(pid: u32, tid: u32) -> bool {
    thread_name(pid, tid).starts_with("cuwhy-")
}

/// Whether the process is alive and was started with this spool. Its number alone is no proof: it
/// may have been reused, or belong to another namespace.
pub fn writes_to(pid: u32, spool: &Path) -> bool {
    let wanted = [variables::SPOOL.as_bytes(), b"=", spool.as_os_str().as_encoded_bytes()].concat();
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|variable| variable == wanted)
}

/// The spools that this user's processes write, each with one of them: of all processes, or of
/// `root` and its descendants.
pub fn spools(root: Option<u32>) -> BTreeMap<PathBuf, u32> {
    let chosen = root.map(tree);
    let spool = |pid: u32| {
        let owner = std::fs::metadata(format!("/proc/{pid}")).ok()?.uid();
        if root.is_none() && owner != rustix::process::geteuid().as_raw() {
            return None;
        }
        let mut files = maps::read(pid).into_iter().map(|region| region.path);
        let records = files
            .find(|path| path.extension().is_some_and(|ending| ending == format::EXTENSION))?;
        Some((records.parent().filter(|folder| is_spool(folder))?.to_owned(), pid))
    };
    all()
        .filter(|pid| chosen.as_ref().is_none_or(|tree| tree.contains(pid)))
        .filter_map(spool)
        .collect()
}
