//! `cuwhy diff`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Compare two runs or two machines
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy diff` is not built yet")
}
