//! Finds the processes that belong to the program.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::variables;
use crate::capture::spool::format;
use crate::formats::spool::is_spool;

/// `root` and its descendants, and those of the `traced` processes that have lost their parent.
pub fn family(
    root: Option<u32>,
    traced: impl Iterator<Item = u32>,
    spool: &Path,
) -> FxHashSet<u32> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for entry in Path::new("/proc").read_dir().into_iter().flatten().flatten() {
        let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
        if let Some((pid, parent)) = pid.zip(pid.and_then(parent_of)) {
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

fn parent_of(pid: u32) -> Option<u32> {
    status_field(pid, 1)?.try_into().ok()
}

/// Whether the process is a copy of its parent that has started no other program.
pub fn is_forked(pid: u32) -> bool {
    const PF_FORKNOEXEC: u64 = 0x40;
    status_field(pid, 6).is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
}

/// What the process has done so far: the hundredths of a second that it ran, and the bytes that it
/// read and wrote.
pub fn work_done(pid: u32) -> [u64; 2] {
    let io = std::fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
    let bytes = io.lines().take(2).filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
    [status_fields(pid).into_iter().skip(11).take(4).flatten().sum(), bytes.sum()]
}

fn status_field(pid: u32, field: usize) -> Option<u64> {
    *status_fields(pid).get(field)?
}

/// The fields of `stat` are counted from the state, which follows the name.
fn status_fields(pid: u32) -> Vec<Option<u64>> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.map(|field| field.parse().ok()).collect()
}

/// It has ended, and only waits to be reaped.
pub fn is_zombie(pid: u32) -> bool {
    state(pid) == Some('Z') && threads(pid).count() == 1
}

/// Whether it is stopped, or has a handler for a signal that asks for something other than its end.
pub fn awaits_signals(pid: u32) -> bool {
    const REQUESTS: [i32; 5] =
        [libc::SIGALRM, libc::SIGHUP, libc::SIGIO, libc::SIGUSR1, libc::SIGUSR2];
    const CAUGHT: usize = 31;
    let caught = status_field(pid, CAUGHT).unwrap_or(0);
    matches!(state(pid), Some('T' | 't')) || REQUESTS.iter().any(|it| caught >> (it - 1) & 1 != 0)
}

fn state(pid: u32) -> Option<char> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit(')').next()?.trim_start().chars().next()
}

/// Whether a process outside the family has one of the pipes open. One that the program inherited
/// from another user's process is open in cuwhy too.
pub fn shares_a_pipe(family: &FxHashSet<u32>, pipes: &[&PathBuf]) -> bool {
    let entries = Path::new("/proc").read_dir().into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let files = |pid| std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut open = all.filter(|pid| !pipes.is_empty() && !family.contains(pid)).flat_map(files);
    open.any(|file| file.path().read_link().is_ok_and(|it| pipes.contains(&&it)))
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn thread_name(pid: u32, tid: u32) -> String {
    let name = std::fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(&name).trim_end().into()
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
    let entries = Path::new("/proc").read_dir().into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let chosen = root.map(|root| family(Some(root), std::iter::empty(), Path::new("")));
    let spool = |pid: u32| {
        let owner = std::fs::metadata(format!("/proc/{pid}")).ok()?.uid();
        (root.is_some() || owner == rustix::process::geteuid().as_raw()).then_some(())?;
        let maps = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
        let paths = maps
            .split(|&byte| byte == b'\n')
            .filter_map(|line| Some(&line[memchr::memchr(b'/', line)?..]));
        let mut files = paths.map(|path| Path::new(OsStr::from_bytes(path)));
        let records =
            files.find(|path| path.extension().is_some_and(|it| it == format::EXTENSION))?;
        Some((records.parent().filter(|folder| is_spool(folder))?.to_owned(), pid))
    };
    all.filter(|pid| chosen.as_ref().is_none_or(|it| it.contains(pid))).filter_map(spool).collect()
}
