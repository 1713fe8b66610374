//! Goes to where a process is: into its container, as `nsenter` does, and to its user's files.
//! All else can then take the process's paths and pids for its own.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};

use super::access;
use crate::capture::supervisor::maps;

/// Like `fork`, a visit returns in two processes.
pub enum Visit {
    /// cuwhy is beside the process already.
    Needless,
    /// This is a copy of cuwhy beside the process, which has this pid there.
    Arrived(u32),
    /// That copy has ended, with this exit status.
    Over(u8),
}

/// To be called while cuwhy has one thread.
pub fn visit(pid: u32) -> Result<Visit> {
    access::check(pid)?;
    let [user, pids, files] = ["user", "pid", "mnt"].map(|kind| other_namespace(pid, kind));
    let is_own = access::file_owner(pid, "Uid") == Some(unistd::geteuid().as_raw());
    if is_own && pids.is_none() && files.is_none() {
        return Ok(Visit::Needless);
    }
    let inner_pid =
        access::status(pid, "NSpid").and_then(|all| all.split_whitespace().last()?.parse().ok());
    let inner_pid = if pids.is_some() {
        inner_pid.context("this kernel does not tell a container's pids")?
    } else {
        pid
    };
    if let Some(status) = fork_and_wait()? {
        return Ok(Visit::Over(status));
    }
    // Or the container's processes could open what cuwhy has open outside.
    prctl::set_dumpable(false)?;
    let enter =
        || [&pids, &files].into_iter().flatten().try_for_each(|it| setns(it, CloneFlags::empty()));
    // Whoever made a rootless container has the right to enter it only from its user namespace.
    let entered = enter()
        .or_else(|refusal| setns(user.ok_or(refusal)?, CloneFlags::empty()).and_then(|()| enter()));
    ensure!(
        entered.is_ok() || is_in_sight(pid),
        "process {pid} is in a container that cuwhy may not enter. Run cuwhy inside it, or with the \
         capability CAP_SYS_ADMIN (sudo)"
    );
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    // Only a child gets a pid in the container.
    if pids.is_some()
        && let Some(status) = fork_and_wait()?
    {
        std::process::exit(status.into());
    }
    let own_pid = std::fs::read_link("/proc/self").unwrap_or_default();
    ensure!(
        own_pid.as_os_str() == &*std::process::id().to_string(),
        "process {pid} sees the /proc of another pid namespace; if it started a container, name a process inside"
    );
    // The job must be able to write into the spool, and must not steer root's writes there.
    access::file_owner(inner_pid, "Gid").map(|group| unistd::setfsgid(group.into()));
    access::file_owner(inner_pid, "Uid").map(|user| unistd::setfsuid(user.into()));
    // A change of user cancels this, so it comes last.
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    Ok(Visit::Arrived(inner_pid))
}

/// Whether the process has cuwhy's pids, and its code is in the files that cuwhy sees.
pub fn is_in_sight(pid: u32) -> bool {
    let mut code = maps::read(pid)
        .into_iter()
        .filter(|region| region.is_executable && region.path.is_absolute());
    other_namespace(pid, "pid").is_none()
        && code.all(|region| access::sees_same_file(pid, &region.path))
}

fn other_namespace(pid: u32, kind: &str) -> Option<File> {
    let own = std::fs::metadata(format!("/proc/self/ns/{kind}")).ok()?;
    let theirs = File::open(format!("/proc/{pid}/ns/{kind}")).ok()?;
    (theirs.metadata().ok()?.ino() != own.ino()).then_some(theirs)
}

/// `None` in the child, and its exit status in the parent.
fn fork_and_wait() -> Result<Option<u8>> {
    // SAFETY: there is no other thread, whose locks the child could inherit.
    let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else { return Ok(None) };
    Ok(Some(match waitpid(child, None)? {
        WaitStatus::Exited(_, status) => status as u8,
        WaitStatus::Signaled(_, signal, _) => 128 + signal as u8,
        _ => 2,
    }))
}
