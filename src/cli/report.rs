//! `cuwhy report`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Verdict, findings ranked by gain, summary tables and a small timeline
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy report` is not built yet")
}
