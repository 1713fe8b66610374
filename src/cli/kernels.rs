//! `cuwhy kernels`.

use std::process::ExitCode;

use anyhow::Result;

use super::args::{Input, TableFormat};
use crate::analysis::Analysis;
use crate::output::report::DataQuality;
use crate::output::report::kernels::{KernelTables, Kernels};

/// Show where the GPU's time goes
///
/// Prints the GPU's time in a step, or in the steady state if nothing repeats: by class of work, by
/// the line and the module that launched it, and by kernel.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy kernels trace.sqlite          The classes, and the costliest lines
  cuwhy kernels trace.sqlite --csv    Every kernel at every line")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: TableFormat,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (trace, scope) = &args.input.load()?;
    let tables = KernelTables::new(&Analysis::new(trace, scope), args.output.top_or(10));
    let quality = DataQuality::new(trace, scope);
    args.output.print(&[&tables, &quality], || Kernels::new(&tables, scope), tables.rows())?;
    Ok(ExitCode::SUCCESS)
}
