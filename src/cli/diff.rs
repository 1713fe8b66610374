//! `cuwhy diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::args::{self, Format, RoundArgs, Top};
use crate::analysis::rounds::{self, Rounds};
use crate::output::report::diff::{DiffReport, RunDiff};
use crate::output::report::why_no_gpu_records;
use crate::plumbing::progress::Progress;
use crate::tools::diff::{Basis, Diff};
use crate::tools::doctor::{self, Checkup};
use crate::trace::{Filter, Scope, Trace};

/// Compare two runs or two machines
///
/// Says what explains the difference between two traces from any sources. Work is matched by
/// name, shape and order. Two runs with a loop are compared per step, without their start-up.
/// Given two files from `cuwhy doctor --json`, it compares those machines.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy diff before.sqlite after.sqlite --range step
  cuwhy diff linux.sqlite windows.nsys-rep
  cuwhy diff my-doctor.json their-doctor.json")]
pub struct Args {
    /// The run to compare against
    a: PathBuf,
    /// The run in question
    b: PathBuf,
    /// Only the time inside the NVTX ranges or PyTorch annotations of this name, in both
    #[arg(long, value_name = "NAME")]
    range: Option<String>,
    /// Compare their start-up too, if both have as many steps
    #[arg(long, conflicts_with = "range")]
    whole: bool,
    /// Only these GPUs, in both
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    device: Vec<u32>,
    #[command(flatten)]
    rounds: RoundArgs,
    #[command(flatten)]
    cutting: args::CuttingArgs,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    top: Top,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match [&args.a, &args.b].map(|path| Checkup::is_stored_in(path)) {
        [true, true] => {
            let comparison = doctor::compare(&Checkup::read(&args.a)?, &Checkup::read(&args.b)?);
            args.format.print(&[&comparison], || &comparison)?;
        }
        [false, false] => compare_traces(&args)?,
        [is_first, _] => {
            let (checkup, other) = if is_first { (&args.a, &args.b) } else { (&args.b, &args.a) };
            ensure!(other.exists(), "{} does not exist", other.display());
            bail!(
                "{} is from `cuwhy doctor`, and can only be compared with another such",
                checkup.display()
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn compare_traces(args: &Args) -> Result<()> {
    let filter = Filter {
        range: args.range.clone(),
        devices: args.device.clone(),
        cutting: args.cutting.to_cutting(),
        ..args.rounds.to_filter()
    };
    let (a, b) = (load(&args.a, &filter)?, load(&args.b, &filter)?);
    let bar = Progress::new("Analysing", None);
    let runs = [&a, &b].map(|(trace, scope)| (trace, scope));
    let is_steady = !args.whole && (args.range.is_none() || filter.step.is_some());
    let basis = Basis::new(runs, runs.map(|(trace, scope)| Rounds::find(trace, scope)), is_steady);
    let [a, b] = [0, 1].map(|side| basis.run(side, runs[side].0));
    let diff = Diff::new([&a, &b], &basis);
    drop(bar);
    let names = [&args.a, &args.b].map(|path| path.display().to_string());
    let report = DiffReport { diff: &diff, names, top: args.top.rows().unwrap_or(10) };
    args.format.print(&[&report], || RunDiff::new(&report))
}

fn load(path: &Path, filter: &Filter) -> Result<(Trace, Scope)> {
    let (trace, shown) = (args::load(path)?.0.trace, path.display());
    if let Some(reason) = why_no_gpu_records(&trace) {
        bail!("cannot compare {shown}. {reason}");
    }
    let scope = rounds::scope(&trace, filter).with_context(|| shown.to_string())?;
    ensure!(scope.ops(&trace).next().is_some(), "{shown} has no GPU operation in the span");
    Ok((trace, scope))
}
