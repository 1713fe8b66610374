//! The flags that `run` and `env` share.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::capture::supervisor::{self, Options};
use crate::plumbing::units;
use crate::trace::Ns;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "What to record")]
pub struct TracingArgs {
    /// Start recording after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    delay: Option<Ns>,

    /// Stop recording after this long; the program runs on
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    duration: Option<Ns>,

    /// Record nothing until the program calls cudaProfilerStart
    #[arg(long)]
    wait_for_start: bool,

    /// Keep only what explains a hang, in bounded disk and memory
    #[arg(long, conflicts_with_all = ["delay", "duration", "wait_for_start"])]
    hangs_only: bool,

    /// Pause recording at this size, such as 500M [default: 2G, or a quarter of the free space]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    limit: Option<u64>,

    /// Record MPI's blocking calls, by preloading [default: under or around mpirun and mpiexec]
    #[arg(long, overrides_with = "no_mpi")]
    mpi: bool,

    /// Preload nothing, and so record no MPI calls
    #[arg(long)]
    no_mpi: bool,

    /// The libcupti to use [default: the program's own, else the toolkit's]
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,
}

impl TracingArgs {
    pub fn options(&self, command: &[OsString]) -> Options {
        Options {
            cupti: self.cupti.clone(),
            delay: self.delay,
            duration: self.duration,
            waits_for_start: self.wait_for_start,
            hangs_only: self.hangs_only,
            limit: self.limit,
            has_ring: false,
            mpi: !self.no_mpi && (self.mpi || supervisor::is_mpi_job(command)),
        }
    }
}

fn size(text: &str) -> Result<u64, String> {
    const LEAST: u64 = 4 << 20;
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    let bytes = bytes.filter(|&bytes| bytes >= LEAST);
    bytes.ok_or_else(|| "expected a size of 4M or more, such as 500M or 10G".into())
}

/// A bare number means seconds.
fn seconds(text: &str) -> Result<Ns, String> {
    let unit = if text.ends_with(char::is_alphabetic) { "" } else { "s" };
    let time = units::parse_duration(&format!("{text}{unit}")).ok().filter(|&time| time >= 0);
    time.ok_or_else(|| "expected a number of seconds, such as 30 or 0.5".into())
}

pub fn positive_seconds(text: &str) -> Result<Ns, String> {
    Some(seconds(text)?).filter(|&time| time > 0).ok_or_else(|| "must be more than zero".into())
}
