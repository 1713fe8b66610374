//! `cuwhy gaps`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// List idle time per device and per stream, with its causes
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy gaps` is not built yet")
}
