//! `cuwhy check`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Fail when a trace breaks a rule; for CI
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy check` is not built yet")
}
