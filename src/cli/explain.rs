//! `cuwhy explain`.

use std::process::ExitCode;

use anyhow::Result;

use super::args::Format;
use crate::causes::Cause;
use crate::report::explanation::{CauseList, Explained};

/// Describe a cause: its rule, its evidence and its fix
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy explain                 List the causes
  cuwhy explain legacy-stream   One cause, with code before and after its fix")]
pub struct Args {
    /// A cause, as findings name it
    cause: Option<Cause>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.cause {
        Some(cause) => args.format.print(&[&Explained(cause)])?,
        None => args.format.print(&[&CauseList])?,
    }
    Ok(ExitCode::SUCCESS)
}
