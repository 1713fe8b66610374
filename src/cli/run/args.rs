//! The flags of `cuwhy run`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::cli::args::RoundArgs;
use crate::cli::check::RuleArgs;
use crate::cli::tracing::{TracingArgs, positive_seconds};
use crate::trace::Ns;

const EXAMPLES: &str = "\
Examples:
  cuwhy run -- ./program arg
  cuwhy run --steps 20 --then stop -- python train.py
  cuwhy run --keep 30s --on-slow-step 3x -- python train.py
  cuwhy run --hangs-only --hang-after 120 --kill-on-hang -- ./long-job
  cuwhy run --range step --check --deny-blocking-async -- ./pipeline
  mpirun -n 4 cuwhy run -o 'trace-{rank}.sqlite' -- ./solver

The exit status is the program's, 128 + N if signal N killed it, or 124 if cuwhy ended a hang.";

/// Record a program and its children, then print the report
///
/// The report goes to stderr. The program keeps its input, output, signals and exit status.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The trace to write; {rank}, {host} and {pid} are filled in [default: cuwhy.sqlite, or the
    /// next free cuwhy-N.sqlite]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Replace an existing trace
    #[arg(long)]
    pub force: bool,

    /// Record into this folder, and keep it [default: FILE.spool, removed once FILE is written]
    #[arg(long, value_name = "DIR")]
    pub spool: Option<PathBuf>,

    /// Wait out start-up, report on this many steady steps, and stop tracing
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..=1_000_000))]
    #[arg(conflicts_with_all = ["keep", "hangs_only", "duration"])]
    pub steps: Option<u32>,

    /// What the program does after those steps
    #[arg(long, value_name = "WHAT", default_value = "continue", requires = "steps")]
    pub then: Then,

    /// Keep only the last TIME, such as 30s, for `cuwhy snapshot`, a hang or the end
    #[arg(long, value_name = "TIME", value_parser = positive_seconds, conflicts_with = "hangs_only")]
    pub keep: Option<Ns>,

    /// Save and explain each step that takes this many times the median, such as 3x
    #[arg(long, value_name = "FACTOR", value_parser = factor, requires = "keep")]
    pub on_slow_step: Option<f64>,

    /// Save at most this many slow steps
    #[arg(long, value_name = "N", default_value = "10", requires = "on_slow_step")]
    pub most_saved: usize,

    /// Show no status line on a terminal
    #[arg(long)]
    pub no_status: bool,

    /// Diagnose a program that makes no progress for this long, in CUDA or outside it
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = positive_seconds)]
    pub hang_after: Ns,

    /// End the program then, with status 124, if it waits in CUDA
    #[arg(long)]
    pub kill_on_hang: bool,

    /// The same, and also if it hangs outside CUDA
    #[arg(long)]
    pub kill_on_host_hang: bool,

    /// Do not sample what the program's threads do between CUDA calls
    #[arg(long)]
    pub no_sampling: bool,

    /// Report on, and check, only the time inside the NVTX ranges of this name
    #[arg(long, value_name = "NAME")]
    pub range: Option<String>,

    #[command(flatten)]
    pub rounds: RoundArgs,

    /// Print every table of the report, not only what fits one screen
    #[arg(long)]
    pub full: bool,

    /// Then apply the rules below and in ./cuwhy.toml, as `cuwhy check` does
    #[arg(long)]
    pub check: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub tracing: TracingArgs,

    #[command(flatten)]
    pub rules: RuleArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Then {
    Continue,
    Stop,
}

fn factor(text: &str) -> Result<f64, String> {
    // Healthy steps vary by less.
    const LEAST: f64 = 1.5;
    match text.trim_end_matches(['x', '×']).parse() {
        Ok(factor @ LEAST..f64::INFINITY) => Ok(factor),
        _ => Err(format!("expected a factor of {LEAST} or more, such as 3x")),
    }
}

impl Args {
    pub fn filter(&self) -> crate::Filter {
        crate::Filter { range: self.range.clone(), ..self.rounds.to_filter() }
    }
}
