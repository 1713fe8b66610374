//! `cuwhy explain`.

use std::process::ExitCode;
use std::str::FromStr;

use anyhow::Result;

use super::args::Format;
use crate::analysis::cause::Cause;
use crate::analysis::reason::Reason;
use crate::output::report::explanation::{CauseList, Explained, Topic};

/// Describe a cause: its rule, its evidence and its fix
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy explain                 List the causes
  cuwhy explain legacy-stream   One cause, with code before and after its fix")]
pub struct Args {
    /// A cause, as findings name it, or one of the host's reasons
    #[arg(value_parser = cause_or_reason)]
    cause: Option<Topic>,
    #[command(flatten)]
    format: Format,
}

fn cause_or_reason(name: &str) -> Result<Topic, <Cause as FromStr>::Err> {
    let is_reason = Reason::ALL.iter().any(|reason| reason.name() == name);
    let cause = || if is_reason { Ok(Cause::HostWork) } else { name.parse() };
    Topic::all().find(|it| it.name() == name).map_or_else(|| cause().map(Topic::OnOneRank), Ok)
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.cause {
        Some(cause) => args.format.print(&[&Explained::new(cause)], || Explained::new(cause))?,
        None => args.format.print(&[&CauseList::new()], CauseList::new)?,
    }
    Ok(ExitCode::SUCCESS)
}
