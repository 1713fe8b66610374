//! `cuwhy whatif`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::args::{self, Format, Input};
use crate::analysis::findings::whatif::Removal;
use crate::analysis::rulebook::PinnedRates;
use crate::plumbing::progress::Progress;
use crate::tools::doctor::Checkup;

/// Predict the run time with some causes removed
///
/// The run is replayed from its dependencies. A trace cannot show which data a kernel needs, so
/// each estimate says what it assumes.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy whatif trace.sqlite --fix pageable-copy,small-readback
  cuwhy whatif trace.sqlite --steady --fix data-loading,launch-bound
  cuwhy whatif trace.sqlite --fix explicit-sync --at solver.cu:71
  cuwhy whatif trace.sqlite --fix pageable-copy --rates doctor.json")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The causes to remove, which `cuwhy explain` lists, or reasons of host-work such as data-loading
    #[arg(long, required = true, value_name = "CAUSE,…", value_delimiter = ',')]
    fix: Vec<Removal>,
    /// Leave start-up out, and give the gain in each step, as the report does
    #[arg(long)]
    steady: bool,
    /// Remove them at this call site only, named as the report names it
    #[arg(long, value_name = "FILE:LINE")]
    at: Option<String>,
    /// Take the rate of pinned copies from this output of `cuwhy doctor --json`
    #[arg(long, value_name = "FILE")]
    rates: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let rates = args.rates.map(|path| Checkup::read(&path)?.pinned_rates()).transpose()?;
    let rates = rates.map(|(upload, download)| PinnedRates { upload, download });
    let trace = args::load(&args.input.trace)?;
    let scope = trace.scope(&args.input.filter.to_filter())?;
    let bar = Progress::new("Replaying", None);
    let removals = Vec::from_iter(args.fix.iter().map(|&removal| (removal, args.at.as_deref())));
    let estimate = scope.whatif_with(&removals, rates, args.steady)?;
    drop(bar);
    args.format.print(&[&estimate], || &estimate)?;
    Ok(ExitCode::SUCCESS)
}
