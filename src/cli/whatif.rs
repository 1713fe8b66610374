//! `cuwhy whatif`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Predict the run time with some causes removed
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy whatif` is not built yet")
}
