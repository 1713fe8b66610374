//! `cuwhy doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::args::Format;
use crate::output::report::doctor::Examination;
use crate::tools::doctor::{self, Checkup, probe};

const EXAMPLES: &str = "\
Examples:
  cuwhy doctor                       test this machine; needs only the driver
  cuwhy doctor --json > theirs.json  the same, as a file to send back
  cuwhy doctor theirs.json           read such a file
  cuwhy diff mine.json theirs.json   compare two machines

Exits 1 if the machine cannot overlap work, or has no GPU or driver.";

/// Test whether this machine can overlap work and be traced
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file written by `doctor --json`, to judge instead of this machine
    #[arg(conflicts_with = "device")]
    file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    /// The GPU to test, as CUDA numbers them
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// The libcupti to test tracing with, or its directory
    #[arg(long, value_name = "PATH", conflicts_with = "file", hide = !cfg!(target_os = "linux"))]
    cupti: Option<PathBuf>,
    /// Be one of the doctor's own child processes.
    #[arg(long, hide = true)]
    probe: Option<Probe>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Probe {
    Measure,
    Launch,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let passed = match args.probe {
        Some(Probe::Measure) => {
            probe::measure(args.device);
            true
        }
        Some(Probe::Launch) => probe::launch_once(args.device),
        None => check_up(&args)?,
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_up(args: &Args) -> Result<bool> {
    let checkup = match &args.file {
        Some(path) => Checkup::read(path)?,
        None => doctor::examine(args.device, args.cupti.as_deref())?,
    };
    let examination = Examination::new(&checkup);
    args.format.print(&[&examination], || &examination)?;
    Ok(examination.verdict.passed)
}
