//! `cuwhy export`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Write a Perfetto trace or a cuwhy SQLite file
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy export` is not built yet")
}
