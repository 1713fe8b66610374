//! `cuwhy overlap`.

use std::process::ExitCode;

use anyhow::Result;

use super::args::{Input, TableFormat};
use crate::analysis::stats::Usage;
use crate::output::report::overlap::{Overlap, Overlaps};
use crate::output::report::{DataQuality, Headline};

/// Show how much work ran at the same time
///
/// Prints the time at each level of concurrency, how kernels, uploads and downloads overlap, and a
/// stream-by-stream matrix.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy overlap trace.sqlite --range step      Only in the ranges named `step`
  cuwhy overlap trace.sqlite --stream 13,14    Do these two streams overlap?
  cuwhy overlap trace.sqlite --csv             Every pair of streams")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: TableFormat,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (trace, scope) = &args.input.load()?;
    let usage = &Usage::new(trace, scope);
    let overlap = Overlap::new(trace, scope, usage, args.output.top_or(10));
    let (headline, quality) = (Headline { trace, scope, usage }, DataQuality::new(trace, scope));
    args.output.print(
        &[&headline, &quality, &overlap],
        || Overlaps::new(&overlap, scope),
        overlap.rows(),
    )?;
    Ok(ExitCode::SUCCESS)
}
