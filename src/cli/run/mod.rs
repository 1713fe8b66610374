//! `cuwhy run`.

mod conclude;
mod live;
mod status;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use self::live::Live;
use super::check::{Gate, RuleArgs};
use super::output::note;
use super::tracing::{TracingArgs, positive_seconds};
use crate::capture::supervisor::{self, Naming, Spool};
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
    output: Option<PathBuf>,

    /// Replace an existing trace
    #[arg(long)]
    force: bool,

    /// Record into this folder, and keep it [default: FILE.spool, removed once FILE is written]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,

    /// Wait out start-up, report on this many steady steps, and stop tracing
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..=1_000_000))]
    #[arg(conflicts_with_all = ["keep", "hangs_only", "duration"])]
    steps: Option<u32>,

    /// What the program does after those steps
    #[arg(long, value_name = "WHAT", default_value = "continue", requires = "steps")]
    then: Then,

    /// Keep only the last TIME, such as 30s, for `cuwhy snapshot`, a hang or the end
    #[arg(long, value_name = "TIME", value_parser = positive_seconds, conflicts_with = "hangs_only")]
    keep: Option<Ns>,

    /// Save and explain each step that takes this many times the median, such as 3x
    #[arg(long, value_name = "FACTOR", value_parser = factor, requires = "keep")]
    on_slow_step: Option<f64>,

    /// Save at most this many slow steps
    #[arg(long, value_name = "N", default_value = "10", requires = "on_slow_step")]
    most_saved: usize,

    /// Show no status line on a terminal
    #[arg(long)]
    no_status: bool,

    /// Diagnose a program that makes no progress for this long, in CUDA or outside it
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = positive_seconds)]
    hang_after: Ns,

    /// End the program then, with status 124, if it waits in CUDA
    #[arg(long)]
    kill_on_hang: bool,

    /// The same, and also if it hangs outside CUDA
    #[arg(long)]
    kill_on_host_hang: bool,

    /// Do not sample what the program's threads do between CUDA calls
    #[arg(long)]
    no_sampling: bool,

    /// Report on, and check, only the time inside the NVTX ranges of this name
    #[arg(long, value_name = "NAME")]
    range: Option<String>,

    #[command(flatten)]
    rounds: super::args::RoundArgs,

    /// Print every table of the report, not only what fits one screen
    #[arg(long)]
    full: bool,

    /// Then apply the rules below and in ./cuwhy.toml, as `cuwhy check` does
    #[arg(long)]
    check: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    tracing: TracingArgs,

    #[command(flatten)]
    rules: RuleArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Then {
    Continue,
    Stop,
}

fn factor(text: &str) -> Result<f64, String> {
    let factor = text
        .trim_end_matches(['x', '×'])
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 1.5);
    factor.ok_or_else(|| "expected a factor of 1.5 or more, such as 3x".into())
}

impl Args {
    fn filter(&self) -> crate::Filter {
        crate::Filter { range: self.range.clone(), ..self.rounds.to_filter() }
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let gate = gate(&mut args)?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    if let Some(other) = supervisor::other_injection() {
        return untraced(
            &args,
            command,
            &format!(
                "another profiler is injected ({}). Run cuwhy outside it, or unset CUDA_INJECTION64_PATH",
                other.display()
            ),
        );
    }
    let (naming, mut spool) = match prepare(&args) {
        Ok(prepared) => prepared,
        Err(error) if is_full(&error) => {
            return untraced(
                &args,
                command,
                &format!("{error:#}. Make room, or choose another disk with -o"),
            );
        }
        Err(error) => return Err(error),
    };
    let (ended, outcome) = match Live::new(&args, &naming, &spool, gate).supervise(command) {
        Ok(ended) => ended,
        Err(error) => {
            spool.remove();
            return Err(error);
        }
    };
    if ended.supervision.is_over {
        spool.remove_library();
    }
    match &outcome {
        Ok(_) if args.spool.is_none() && ended.supervision.is_over => spool.remove(),
        Ok(_) if args.spool.is_some() => {}
        Ok(_) => note(&format!("processes are still recording into {}", spool.folder().display())),
        Err(error) => note(&format!(
            "{error:#}. The recording is kept: `cuwhy report {}` reads it.",
            spool.folder().display()
        )),
    }
    let unchecked = if args.check { 2 } else { 0 };
    Ok(if ended.status == 0 { outcome.unwrap_or(unchecked) } else { ended.status }.into())
}

fn gate(args: &mut Args) -> Result<Option<Gate>> {
    ensure!(args.check || args.rules == RuleArgs::default(), "rules apply only with --check");
    for file in [&mut args.rules.junit, &mut args.rules.markdown].into_iter().flatten() {
        *file = Naming::new(file).file(None);
    }
    let trace = args.output.as_deref().map(|file| Naming::new(file).file(None)).unwrap_or_default();
    args.check.then(|| Gate::new(&args.rules, args.filter(), &trace, args.force)).transpose()
}

/// Becomes the program, and so returns only if that cannot start.
fn untraced(args: &Args, mut command: Command, reason: &str) -> Result<ExitCode> {
    use std::os::unix::process::CommandExt;
    ensure!(!args.check, "{reason}. There would be nothing to check");
    note(&format!("{reason}. The program runs untraced."));
    supervisor::pass_on_sigpipe(&mut command);
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn is_full(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(StorageFull | QuotaExceeded | FileTooLarge))
}

/// Refuses before the program starts whatever would keep its trace from being written.
fn prepare(args: &Args) -> Result<(Naming, Spool)> {
    let claim = |naming: Naming, force| {
        let file = naming.file(None);
        check_target(&file, force)?;
        let chosen = args.spool.as_deref().map(|folder| Naming::new(folder).file(None));
        let folder = chosen.unwrap_or_else(|| naming.spool());
        let spool = match Spool::claim(&folder, force || args.force && args.spool.is_some()) {
            Err(error) if is_full(&error) && args.spool.is_none() => claim_elsewhere().ok_or(error),
            spool => spool,
        };
        match spool {
            Err(error) if error.is::<io::Error>() => {
                Err(error.context(format!("cannot record into {}", folder.display())))
            }
            spool => Ok((naming, spool?)),
        }
    };
    if let Some(template) = &args.output {
        return claim(Naming::new(template), args.force);
    }
    let is_free = |naming: &Naming| {
        [naming.file(None), naming.spool()].iter().all(|path| path.symlink_metadata().is_err())
    };
    for naming in Naming::defaults().filter(is_free) {
        match claim(naming, false) {
            // Another run took the name first.
            Err(error) if args.spool.is_none() && !error.is::<io::Error>() => {}
            claimed => return claimed,
        }
    }
    bail!("every default name is taken; choose one with -o")
}

/// With the output's disk full, there can still be a report.
fn claim_elsewhere() -> Option<Spool> {
    let folder = crate::plumbing::scratch::private("cuwhy-").suffix(".spool").tempdir().ok()?;
    Spool::claim(folder.path(), false).ok().inspect(|_| _ = folder.keep())
}

fn check_target(file: &Path, force: bool) -> Result<()> {
    let shown = file.display();
    if file.symlink_metadata().is_ok() {
        ensure!(file.is_file(), "{shown} is not a regular file; choose another name");
        ensure!(force, "{shown} exists; choose another name, or pass --force to replace it");
    }
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty());
    tempfile::tempfile_in(folder.unwrap_or(Path::new(".")))
        .map(drop)
        .with_context(|| format!("cannot create {shown}"))
}
