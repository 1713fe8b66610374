//! `cuwhy report`.

use std::process::ExitCode;

use anyhow::Result;

use super::args::{Format, Input, Top};
use crate::report::summary;

/// Verdict, findings ranked by gain, summary tables and a small timeline
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    top: Top,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (trace, scope) = args.input.load()?;
    summary::with_sections(&trace, &scope, args.top.rows(), |sections| {
        args.format.print(sections)
    })?;
    Ok(ExitCode::SUCCESS)
}
