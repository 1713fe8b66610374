//! `cuwhy run`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Record a program and its children, then print the report
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy run` is not built yet")
}
