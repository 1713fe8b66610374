//! What cuwhy's own environment says of the job and the machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::capture::spool::variables;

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
