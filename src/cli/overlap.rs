//! `cuwhy overlap`.

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Show how much work ran at the same time
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode> {
    bail!("`cuwhy overlap` is not built yet")
}
