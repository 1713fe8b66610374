//! `cuwhy explain`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Describe a cause: its rule, its evidence and its fix
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy explain` is not built yet")
}
