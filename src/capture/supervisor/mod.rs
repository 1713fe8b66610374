//! Starts a program with the tracer injected, and watches it.

mod assertion;
mod bounded;
mod impasse;
mod keeper;
mod naming;
mod processes;
mod rhythm;
mod ring;
mod sampler;
mod signals;
mod silence;
mod spool;
mod untraced;
mod watch;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use bounded::{Ending, Runner};
pub use keeper::{Keeping, News, Status};
pub use naming::Naming;
pub use processes::spools;
pub use ring::Reaper;
pub use sampler::{LAG as SAMPLE_LAG, Sampler};
pub use signals::pass_on_sigpipe;
pub use spool::{PRELOAD, Spool, allows_execution, preloads};
pub use watch::{Ended, Event, Watch, supervise};

use crate::capture::spool::variables;
use crate::trace::Ns;

/// What the tracer is asked to do.
#[derive(Debug, Default)]
pub struct Options {
    pub cupti: Option<PathBuf>,
    pub delay: Option<Ns>,
    pub duration: Option<Ns>,
    pub waits_for_start: bool,
    pub hangs_only: bool,
    pub mpi: bool,
    pub limit: Option<u64>,
    /// Old records can be removed while it runs.
    pub has_ring: bool,
}

/// The rank that a launcher gave cuwhy itself.
pub fn rank() -> Option<u32> {
    variables::rank_and_size().map(|(rank, _)| rank)
}

/// Whether an MPI launcher started cuwhy, or is part of the command.
pub fn is_mpi_job(command: &[OsString]) -> bool {
    let is_launcher = |word: &OsString| {
        let name = Path::new(word).file_stem().unwrap_or_default();
        ["mpirun", "mpiexec", "orterun", "prterun"].iter().any(|launcher| name == *launcher)
    };
    variables::has_mpi_launcher() || command.iter().any(is_launcher)
}

/// The injection of another profiler, which the driver would load instead of ours.
pub fn other_injection() -> Option<PathBuf> {
    let library = PathBuf::from(std::env::var_os(variables::CUDA_INJECTION)?);
    library.file_name().is_some_and(|name| name != variables::LIBRARY_NAME).then_some(library)
}

/// Whether this machine or container shows any sign of an NVIDIA driver.
pub fn has_driver() -> bool {
    // Desktop and server GPUs, WSL, and Jetson before and from Orin.
    const DEVICES: [&str; 4] = ["/dev/nvidiactl", "/dev/dxg", "/dev/nvhost-ctrl-gpu", "/dev/nvgpu"];
    DEVICES.iter().any(|device| Path::new(device).exists())
}
