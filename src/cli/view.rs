//! `cuwhy view`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Write an offline HTML timeline
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy view` is not built yet")
}
