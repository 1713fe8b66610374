//! Finds the processes that belong to the program.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::variables;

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
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok()
}

/// Whether the process is alive and was started with this spool. Its number alone is no proof: it
/// may have been reused, or belong to another namespace.
pub fn writes_to(pid: u32, spool: &Path) -> bool {
    let wanted = [variables::SPOOL.as_bytes(), b"=", spool.as_os_str().as_encoded_bytes()].concat();
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|variable| variable == wanted)
}
