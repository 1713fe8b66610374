//! `cuwhy doctor`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Test whether this machine can overlap work and be traced
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy doctor` is not built yet")
}
