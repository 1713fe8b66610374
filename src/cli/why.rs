//! `cuwhy why`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Show the chain of waits that decided when one operation started
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy why` is not built yet")
}
