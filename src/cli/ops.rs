//! `cuwhy ops`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// List every GPU operation
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy ops` is not built yet")
}
