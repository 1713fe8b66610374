//! The processes of a job that cuwhy did not start, as /proc shows them.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use super::{access, visit};
use crate::capture::spool::variables;
use crate::capture::supervisor::{maps, processes};
use crate::trace::{Ns, file_name, without_secrets};

/// A process and its descendants.
pub struct Job {
    pub root: u32,
    pub command: Vec<String>,
    /// In Unix time.
    pub started: Option<Ns>,
    pub processes: Vec<u32>,
    /// Those in which CUDA has started.
    pub on_gpu: Vec<u32>,
}

pub struct GpuProcess {
    pub pid: u32,
    pub rank: Option<u32>,
    pub command: Vec<String>,
}

impl Job {
    pub fn of(root: u32) -> Result<Self> {
        let mut family = BTreeSet::from_iter(processes::tree(root));
        // The user may have named the shell in which cuwhy runs.
        family.retain(|&pid| pid != std::process::id() && processes::is_alive(pid));
        let on_gpu = Vec::from_iter(family.iter().copied().filter(|&pid| uses_gpu(pid)));
        for &pid in &on_gpu {
            access::check(pid)?;
            ensure!(
                visit::is_in_sight(pid),
                "process {pid} is in a container of its own; name that process"
            );
        }
        let processes = Vec::from_iter(family);
        Ok(Self {
            root,
            command: command(root),
            started: processes::start_time(root),
            processes,
            on_gpu,
        })
    }

    pub fn is_running(&self) -> bool {
        processes::is_alive(self.root)
    }
}

/// The user's; for root, everyone's.
pub fn gpu_processes() -> Vec<GpuProcess> {
    let user = rustix::process::geteuid();
    let is_own =
        |&pid: &u32| user.is_root() || access::file_owner(pid, "Uid") == Some(user.as_raw());
    let pids = BTreeSet::from_iter(processes::all().filter(is_own).filter(|&pid| uses_gpu(pid)));
    Vec::from_iter(pids.into_iter().map(|pid| GpuProcess {
        pid,
        rank: rank(pid),
        command: command(pid),
    }))
}

/// A forked worker has its parent's libraries and files, but none of the driver's threads. Old
/// drivers do not name those.
fn uses_gpu(pid: u32) -> bool {
    let has_device = || {
        let mut paths = processes::open_files(pid);
        paths.any(|path| path.as_os_str() == "/dev/nvidia-uvm" || path.as_os_str() == "/dev/dxg")
    };
    let is_driver =
        |region: &maps::Region| file_name(&region.path.to_string_lossy()).starts_with("libcuda.");
    (processes::threads(pid).any(|tid| is_drivers_thread(pid, tid))
        || !processes::is_forked(pid) && has_device())
        && maps::read(pid).iter().any(is_driver)
}

pub fn is_drivers_thread(pid: u32, tid: u32) -> bool {
    tid != pid && processes::thread_name(pid, tid).starts_with("cuda")
}

fn words(pid: u32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    Vec::from_iter(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from))
}

fn command(pid: u32) -> Vec<String> {
    without_secrets(&words(pid, "cmdline"))
}

/// The one that its launcher gave it.
pub fn rank(pid: u32) -> Option<u32> {
    let environment = words(pid, "environ");
    let variable = |name: &str| {
        environment.iter().find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    variables::rank_and_size_in(variable).map(|(rank, _)| rank)
}
