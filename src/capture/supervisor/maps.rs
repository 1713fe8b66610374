//! What a process has mapped, from /proc/PID/maps. The process cannot change its mappings while
//! that is read.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Clone, PartialEq)]
pub struct Region {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    pub is_private: bool,
    pub offset: u64,
    pub inode: u64,
    /// Empty, a name such as `[vdso]`, or a file's path, which ` (deleted)` may follow.
    pub path: PathBuf,
}

/// In the order of their addresses; none if the process is gone or hidden.
pub fn read(pid: u32) -> Vec<Region> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(region).collect()
}

fn region(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || std::str::from_utf8(fields.next()?).ok();
    let ((start, end), rights) = (next()?.split_once('-')?, next()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (offset, _device, inode) = (hex(next()?)?, next()?, next()?.parse().ok()?);
    Some(Region {
        addresses: hex(start)?..hex(end)?,
        is_executable: rights.contains('x'),
        is_private: rights.ends_with('p'),
        offset,
        inode,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}
