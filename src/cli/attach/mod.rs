//! `cuwhy attach`.

#[cfg(target_arch = "x86_64")]
mod join;
#[cfg(target_arch = "x86_64")]
mod record;

use std::path::PathBuf;

#[cfg(target_arch = "x86_64")]
pub use self::join::run;
use super::args::{Format, RoundArgs};
use super::tracing::positive_seconds;
use crate::trace::Ns;

/// Record a job that was started without cuwhy, report, and let it go on
///
/// It first watches the job from outside. One that does not move is not entered: you get the
/// stacks of its threads instead.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy attach                      List your processes that use a GPU
  cuwhy attach 4711                 Record 20 steps, or say where it hangs
  cuwhy attach 4711 --duration 10s  Record that long instead
  cuwhy attach 4711 --host-only     Only sample its threads, from outside")]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub struct Args {
    /// Of the program, or of the launcher of its ranks [default: list the candidates]
    pid: Option<u32>,
    /// Record or sample for this long [default: until there are enough steps]
    #[arg(long, value_name = "TIME", value_parser = positive_seconds, requires = "pid")]
    duration: Option<Ns>,
    /// Load nothing into the process, which need not use a GPU
    #[arg(long, requires = "pid", conflicts_with_all = ["output", "cupti"])]
    host_only: bool,
    /// Give the stacks of a job that is not seen to move for this long
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = positive_seconds)]
    hang_after: Ns,
    /// The trace to write [default: cuwhy.sqlite, or the next free cuwhy-N.sqlite]
    #[arg(short, long, value_name = "FILE", requires = "pid")]
    output: Option<PathBuf>,
    /// Replace an existing trace
    #[arg(long)]
    force: bool,
    /// The libcupti to use, as the job sees it [default: the job's own, else the toolkit's]
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,
    #[command(flatten)]
    rounds: RoundArgs,
    /// Print every table, not only what fits one screen
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    format: Format,
}

#[cfg(not(target_arch = "x86_64"))]
pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!(
        "attach works only on x86-64. Start the job with `cuwhy run --keep 30s`, and use `cuwhy snapshot`"
    )
}
