//! `cuwhy env`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Print the variables that inject the tracer without `cuwhy run`
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy env` is not built yet")
}
