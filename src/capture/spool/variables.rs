//! The environment variables through which the CLI steers the library. Both compile this file.

pub const CUDA_INJECTION: &str = "CUDA_INJECTION64_PATH";
pub const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";
pub const SPOOL: &str = "CUWHY_SPOOL";
pub const CUPTI: &str = "CUWHY_CUPTI";
/// The environment that cuwhy was installed into, which may have a libcupti too.
pub const PREFIX: &str = "CUWHY_PREFIX";
pub const DELAY_NS: &str = "CUWHY_DELAY_NS";
pub const DURATION_NS: &str = "CUWHY_DURATION_NS";
pub const WAIT_FOR_START: &str = "CUWHY_WAIT_FOR_START";
pub const HANGS_ONLY: &str = "CUWHY_HANGS_ONLY";
pub const LIMIT_BYTES: &str = "CUWHY_LIMIT_BYTES";
pub const RING: &str = "CUWHY_RING";
pub const DEFAULT_LIMIT: u64 = 2 << 30;
/// When `cuwhy run` started the program, in Unix nanoseconds. Unset without a supervisor.
pub const STARTED_NS: &str = "CUWHY_STARTED_NS";
/// The abstract socket at which `cuwhy run` hears of processes that can write nothing.
pub const MAILBOX: &str = "CUWHY_MAILBOX";

/// Every variable above. A new recording inherits none of them.
#[allow(dead_code, reason = "only the CLI starts programs")]
pub const ALL: [&str; 13] = [
    CUDA_INJECTION,
    NVTX_INJECTION,
    SPOOL,
    CUPTI,
    PREFIX,
    DELAY_NS,
    DURATION_NS,
    WAIT_FOR_START,
    HANGS_ONLY,
    LIMIT_BYTES,
    RING,
    STARTED_NS,
    MAILBOX,
];

/// The library's name in the spool that it belongs to.
pub const LIBRARY_NAME: &str = "libcuwhy-inject.so";
/// The folder through which the Python package loads the library. No other process is traced by it.
pub const HOSTED: &str = "cuwhy-python";
/// In the spool of `cuwhy attach`, these variables, each as `NAME=value` and a NUL.
#[allow(dead_code, reason = "only x86-64 attaches")]
pub const ATTACH_SETTINGS: &str = "settings";
/// The thread that `cuwhy attach` starts in a job. It ends once the tracer has let go of CUPTI.
#[allow(dead_code, reason = "only x86-64 attaches")]
pub const ATTACHED_THREAD: &std::ffi::CStr = c"cuwhy-attach";
/// Beside a library that lies elsewhere, a link to its spool.
pub const SPOOL_LINK: &str = "spool";

/// Those of MPI's launchers that hold a process's rank, and how many ranks there are.
const OF_MPI: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("PALS_RANKID", "PMI_SIZE"),
];

pub fn has_mpi_launcher() -> bool {
    OF_MPI.iter().any(|(rank, _)| std::env::var_os(rank).is_some())
}

/// The rank that a launcher gave, and how many it started. The innermost launcher comes first:
/// `torchrun` and `mpirun` often run inside a Slurm job.
pub fn rank_and_size() -> Option<(u32, Option<u32>)> {
    rank_and_size_in(|name| std::env::var(name).ok())
}

/// The same, by the variables of any environment.
pub fn rank_and_size_in(variable: impl Fn(&str) -> Option<String>) -> Option<(u32, Option<u32>)> {
    let number = |name: &str| variable(name)?.trim().parse().ok();
    let mut launchers = [("RANK", "WORLD_SIZE")].into_iter().chain(OF_MPI);
    // Outside a step of `srun`, it is the number of the batch script itself.
    let of_slurm = || Some((number("SLURM_PROCID")?, number("SLURM_STEP_NUM_TASKS").or(Some(1))));
    launchers.find_map(|(rank, size)| Some((number(rank)?, number(size)))).or_else(of_slurm)
}
