//! `cuwhy explain`.

use std::process::ExitCode;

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
    cause: Option<Explained>,
    #[command(flatten)]
    format: Format,
}

fn cause_or_reason(name: &str) -> Result<Explained, String> {
    let topic = match Topic::all().find(|topic| topic.name == name) {
        Some(topic) => topic,
        None if Reason::ALL.iter().any(|reason| reason.name() == name) => {
            Topic::of(Cause::HostWork)
        }
        None => Topic::of(name.parse()?),
    };
    Ok(Explained::new(topic))
}

pub fn run(args: Args) -> Result<ExitCode> {
    match &args.cause {
        Some(explained) => args.format.print(&[explained], || explained)?,
        None => args.format.print(&[&CauseList::new()], CauseList::new)?,
    }
    Ok(ExitCode::SUCCESS)
}
