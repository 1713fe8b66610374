//! Argument parsing, and the glue between commands and the layers below.

mod args;
#[cfg(target_os = "linux")]
mod attach;
mod check;
mod completions;
mod diff;
mod doctor;
#[cfg(target_os = "linux")]
mod env;
mod explain;
mod export;
mod gaps;
mod job;
mod kernels;
mod man;
mod ops;
mod output;
mod overlap;
mod progress;
mod report;
#[cfg(target_os = "linux")]
mod run;
#[cfg(target_os = "linux")]
mod snapshot;
#[cfg(target_os = "linux")]
mod tracing;
#[cfg(target_os = "linux")]
mod trial;
mod view;
#[cfg(target_os = "linux")]
mod watch;
mod whatif;
mod why;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Debug, Parser)]
#[command(version, about, max_term_width = 100)]
#[command(after_help = "\
Examples:
  cuwhy run -- ./program       Record a program and say where it loses time
  cuwhy trace.sqlite           The same for a trace from cuwhy, nsys or PyTorch
  cuwhy doctor                 Can this machine overlap work, and be traced?

Exit status: 0 done; 1 a check failed; 2 bad usage, unreadable input, or a trace
too incomplete to judge. `run` passes on the status of its program.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[cfg(target_os = "linux")]
    Run(run::Args),
    #[cfg(target_os = "linux")]
    Snapshot(snapshot::Args),
    #[cfg(target_os = "linux")]
    Attach(attach::Args),
    Report(report::Args),
    Ops(ops::Args),
    Gaps(gaps::Args),
    Overlap(overlap::Args),
    Kernels(kernels::Args),
    Why(why::Args),
    Whatif(whatif::Args),
    #[cfg(target_os = "linux")]
    Try(trial::Args),
    Explain(explain::Args),
    Diff(diff::Args),
    Check(check::Args),
    View(view::Args),
    Export(export::Args),
    Doctor(doctor::Args),
    #[cfg(target_os = "linux")]
    Env(env::Args),
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Watch,
    Completions(completions::Args),
    Man(man::Args),
}

pub fn main() -> ExitCode {
    crate::plumbing::progress::ON_START.get_or_init(|| progress::start);
    crate::plumbing::scratch::take_over_signals();
    let outcome = match Cli::parse_from(with_default_command(std::env::args_os().collect())).command
    {
        #[cfg(target_os = "linux")]
        Command::Run(args) => run::run(args),
        #[cfg(target_os = "linux")]
        Command::Snapshot(args) => snapshot::run(args),
        #[cfg(target_os = "linux")]
        Command::Attach(args) => attach::run(args),
        Command::Report(args) => report::run(args),
        Command::Ops(args) => ops::run(args),
        Command::Gaps(args) => gaps::run(args),
        Command::Overlap(args) => overlap::run(args),
        Command::Kernels(args) => kernels::run(args),
        Command::Why(args) => why::run(args),
        Command::Whatif(args) => whatif::run(args),
        #[cfg(target_os = "linux")]
        Command::Try(args) => trial::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Check(args) => check::run(args),
        Command::View(args) => view::run(args),
        Command::Export(args) => export::run(args),
        Command::Doctor(args) => doctor::run(args),
        #[cfg(target_os = "linux")]
        Command::Env(args) => env::run(args),
        #[cfg(target_os = "linux")]
        Command::Watch => watch::run(),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
    };
    outcome.unwrap_or_else(|error| {
        output::note(&format!("{error:#}"));
        ExitCode::from(2)
    })
}

/// `cuwhy TRACE` means `cuwhy report TRACE`. A bare word that names no file is left for the parser,
/// which suggests the command that was meant.
fn with_default_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let Some(first) = arguments.get(1) else { return arguments };
    let word = first.to_string_lossy();
    let is_command = Cli::command().find_subcommand(first).is_some()
        || ["help", "-h", "--help", "-V", "--version"].contains(&&*word);
    let is_for_report =
        word.starts_with('-') || word.contains(['.', '/', '\\']) || Path::new(first).exists();
    if is_for_report && !is_command {
        arguments.insert(1, "report".into());
    }
    arguments
}
