//! `cuwhy try`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::args::Format;
use super::output::note;
use crate::output::report::trials::Trials;
use crate::tools::trial::{self, Choice, FEWEST_STEPS, RunLength, TryOptions};

const WARNING: &str = "`try` runs the program many times, with waits and barriers taken out and \
    settings changed. It may then compute wrong values, and write them wherever it writes";

/// Measure the leading fixes on the unmodified program
///
/// It records the program once, runs it with and without each fix in turns, and compares what it
/// computed. The program gets no input, and its output is compared, not shown. For a PyTorch program
/// it also tries the framework's switches, stops each run early, and ends with the edits that gain.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy try -- ./solver
  cuwhy try -- python train.py
  cuwhy try --fix tf32 --fix compile --steps 40 -- torchrun train.py
  cuwhy try --yes --range work --fix explicit-sync@solver.cu:88 -- ./solver
  cuwhy try --verify 'cmp out.bin expected.bin' -- ./solver")]
pub struct Args {
    /// Try this fix or PyTorch switch, in place of the leading ones; may be given several times
    #[arg(long, value_name = "CAUSE[@FILE:LINE]|SWITCH")]
    fix: Vec<Choice>,
    /// Time the part from the first NVTX range of this name to the last
    #[arg(long, value_name = "NAME")]
    range: Option<String>,
    #[command(flatten)]
    rounds: super::args::RoundArgs,
    /// A shell command that succeeds if the run before it was right; it gets that run's stdout
    #[arg(long, value_name = "CMD")]
    verify: Option<String>,
    /// Timed runs of each variant [default: 5; of a PyTorch program up to 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=1000))]
    runs: Option<u32>,
    /// Stop each run of a PyTorch program after this many steps [default: once enough are steady,
    /// or all with --range or --verify]
    #[arg(long, value_name = "N|all", value_parser = length)]
    steps: Option<RunLength>,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// The libcupti for the recording, or its folder
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn length(text: &str) -> Result<RunLength, String> {
    match text.parse() {
        _ if text == "all" => Ok(RunLength::Whole),
        Ok(count @ FEWEST_STEPS..) => Ok(RunLength::Steps(count)),
        _ => Err(format!("expected `all`, or a number of {FEWEST_STEPS} or more")),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { fix: choices, range, rounds, verify, runs, steps, yes, cupti, format, command } =
        args;
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
    ensure!(yes || can_ask, "{WARNING}. Pass --yes to allow that");
    note(&format!("{WARNING}."));
    if !yes {
        eprint!("Go on? [y/N] ");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was run");
    }
    // Both may need the end of the program.
    let needs_end = range.is_some() || verify.is_some();
    let undoes = steps != Some(RunLength::Whole);
    let length = steps.unwrap_or(if needs_end { RunLength::Whole } else { RunLength::UntilSteady });
    let filter = crate::Filter { range, ..rounds.to_filter() };
    let options = TryOptions { command, choices, filter, verify, runs, length, undoes, cupti };
    let trials = Trials::new(trial::run(&options, note)?);
    format.print(&[&trials], || &trials)?;
    Ok(ExitCode::SUCCESS)
}
