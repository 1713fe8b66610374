//! Whether cuwhy may trace a process, and if not, what is missing.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::capture::supervisor::processes;

/// A line of /proc/PID/status, without its name.
pub fn status(pid: u32, name: &str) -> Option<String> {
    let text = fs::read(format!("/proc/{pid}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    Some(text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?.trim().into())
}

/// The user (`Uid`) or the group (`Gid`) as which the process opens files.
pub fn file_owner(pid: u32, which: &str) -> Option<u32> {
    status(pid, which)?.split_whitespace().last()?.parse().ok()
}

pub fn check(pid: u32) -> Result<()> {
    let process = status(pid, "Tgid").with_context(|| format!("there is no process {pid}"))?;
    ensure!(process == pid.to_string(), "{pid} is a thread; its process is {process}");
    ensure!(processes::is_alive(pid), "process {pid} has ended");
    // The kernel asks for the same right here as it does for ptrace.
    if File::open(format!("/proc/{pid}/mem")).is_err() {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let others =
            file_owner(pid, "Uid").filter(|&owner| owner != rustix::process::geteuid().as_raw());
        bail!("cuwhy may not trace process {pid}: {}", missing_right(scope.trim(), others));
    }
    Ok(())
}

/// `others` is the process's user, if that is not cuwhy's.
fn missing_right(yama_scope: &str, others: Option<u32>) -> String {
    const CAPABILITY: &str =
        "the capability CAP_SYS_PTRACE (sudo; in a container, --cap-add SYS_PTRACE)";
    match (yama_scope, others) {
        ("3", _) => "kernel.yama.ptrace_scope is 3, which forbids that until the next boot".into(),
        (_, Some(user)) => {
            format!("it belongs to user {user}. Run cuwhy as that user, or with {CAPABILITY}")
        }
        ("1" | "2", _) => format!(
            "kernel.yama.ptrace_scope is {yama_scope}. That takes the setting 0, or {CAPABILITY}"
        ),
        _ => format!(
            "it has privileges that cuwhy lacks, is not dumpable, or is guarded by SELinux or \
             AppArmor. That takes {CAPABILITY}"
        ),
    }
}

/// Whether the path leads to one file for the process and for cuwhy, or to none for both.
pub fn sees_same_file(pid: u32, path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let inside =
        Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path));
    identity(&inside) == identity(path)
}

#[test]
fn the_setting_that_is_in_the_way_is_named() {
    assert!(missing_right("1", None).contains("ptrace_scope is 1. That takes the setting 0"));
    assert!(!missing_right("3", Some(7)).contains("CAP_SYS_PTRACE"));
    assert!(missing_right("1", Some(7)).contains("belongs to user 7"));
    assert!(!missing_right("", None).contains("yama"));
}
