//! Argument parsing, and the glue between commands and the layers below.

mod check;
mod diff;
mod doctor;
#[cfg(target_os = "linux")]
mod env;
mod explain;
mod export;
mod gaps;
mod ops;
mod overlap;
mod report;
#[cfg(target_os = "linux")]
mod run;
mod view;
mod whatif;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Debug, Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[cfg(target_os = "linux")]
    Run(run::Args),
    Report(report::Args),
    Ops(ops::Args),
    Gaps(gaps::Args),
    Overlap(overlap::Args),
    Why(why::Args),
    Whatif(whatif::Args),
    Explain(explain::Args),
    Diff(diff::Args),
    Check(check::Args),
    View(view::Args),
    Export(export::Args),
    Doctor(doctor::Args),
    #[cfg(target_os = "linux")]
    Env(env::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        #[cfg(target_os = "linux")]
        Command::Run(args) => run::run(args),
        Command::Report(args) => report::run(args),
        Command::Ops(args) => ops::run(args),
        Command::Gaps(args) => gaps::run(args),
        Command::Overlap(args) => overlap::run(args),
        Command::Why(args) => why::run(args),
        Command::Whatif(args) => whatif::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Check(args) => check::run(args),
        Command::View(args) => view::run(args),
        Command::Export(args) => export::run(args),
        Command::Doctor(args) => doctor::run(args),
        #[cfg(target_os = "linux")]
        Command::Env(args) => env::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("cuwhy: {error:#}");
        ExitCode::from(2)
    })
}
