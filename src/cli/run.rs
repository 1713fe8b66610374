//! `cuwhy run`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write, stderr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use super::check::{Gate, RuleArgs};
use super::job::{self, Merged, Outcome};
use super::output::note;
use super::tracing::{TracingArgs, positive_seconds};
use crate::import::Capture;
use crate::import::spool::headers::{self, ProcessHeader};
use crate::import::spool::{self, Supervision};
use crate::record::{self, Ended, Event, Naming, Spool, Watch};
use crate::report::{self, Page};
use crate::trace::{Filter, Ns, Scope, Trace};
use crate::{Check, progress, store, units};

/// The processes of each rank. Those of none are with the first.
type Groups = BTreeMap<Option<u32>, Vec<ProcessHeader>>;

const EXAMPLES: &str = "\
Examples:
  cuwhy run -- ./program arg
  cuwhy run -o train.sqlite --delay 60 --duration 5 -- python train.py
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

pub fn run(mut args: Args) -> Result<ExitCode> {
    record::survive_file_size_limit();
    let gate = gate(&mut args)?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    if let Some(other) = record::other_injection() {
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
    let ended = match supervise(&args, command, &spool) {
        Ok(ended) => ended,
        Err(error) => {
            spool.remove();
            return Err(error);
        }
    };
    if ended.supervision.is_over {
        spool.remove_library();
    }
    let outcome = conclude(&args, &naming, &spool, &ended.supervision, gate);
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
    args.check.then(|| Gate::new(&args.rules, args.range.clone(), &trace, args.force)).transpose()
}

/// Becomes the program, and so returns only if that cannot start.
fn untraced(args: &Args, mut command: Command, reason: &str) -> Result<ExitCode> {
    use std::os::unix::process::CommandExt;
    ensure!(!args.check, "{reason}. There would be nothing to check");
    note(&format!("{reason}. The program runs untraced."));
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
    let folder = tempfile::Builder::new().prefix("cuwhy-").suffix(".spool").tempdir().ok()?;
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

fn supervise(args: &Args, mut command: Command, spool: &Spool) -> Result<Ended> {
    let options = args.tracing.options(&args.command);
    if options.mpi && !spool.can_preload() {
        note("MPI calls are not recorded: the spool's path has a space or a colon. Use --spool.");
    }
    command.envs(spool.variables(&options)?);
    let supervision = Supervision {
        command: args.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        hangs_only: options.hangs_only,
        rank: record::rank(),
        ..Supervision::default()
    };
    let watch = Watch {
        hang_after: args.hang_after,
        kill_on_hang: args.kill_on_hang || args.kill_on_host_hang,
        kill_on_host_hang: args.kill_on_host_hang,
        samples: !args.no_sampling && !options.hangs_only,
    };
    record::supervise(command, spool, supervision, &watch, &mut tell)
}

fn tell(event: Event) {
    match event {
        Event::Stalled { headers, supervision } => {
            // The stacks of a silence need no records, which can take long to read.
            let headers = if supervision.stall.is_some() { headers } else { &[] };
            if let Err(error) = tell_stall(headers, supervision) {
                note(&format!("the program has stalled, but {error:#}"));
            }
            let is_in_cuda = supervision.stall.as_ref().is_some_and(|it| !it.is_in_mpi);
            let flag = if is_in_cuda { "--kill-on-hang" } else { "--kill-on-host-hang" };
            note(&format!("the program is left running; Ctrl-C or {flag} ends it"));
        }
        Event::Resumed => note("the program is making progress again"),
        Event::IgnoresInterruption => note("the program has not ended; interrupt again to kill it"),
        Event::WaitingFor(count) => note(&format!(
            "the program has ended; waiting for {} that it left running (Ctrl-C stops)",
            units::count(count, "traced process")
        )),
    }
}

fn tell_stall(headers: &[ProcessHeader], supervision: &Supervision) -> Result<()> {
    let groups = by_rank(headers.to_vec());
    if groups.len() > 1 {
        let job = Merged::new(summaries(&groups, supervision, Path::new(""), &None))?;
        return Ok(report::write_text(&mut stderr(), page(), &[&job.report(None)])?);
    }
    let trace = spool::read_processes(headers, supervision)?;
    Ok(report::write_text(&mut stderr(), page(), &[&report::hang::Trouble::new(&trace)])?)
}

/// Each rank is read by itself, which costs less than to pick it out of the whole.
fn summaries(
    groups: &Groups,
    supervision: &Supervision,
    file: &Path,
    range: &Option<String>,
) -> Vec<Outcome> {
    let of_rank = |headers: &Vec<ProcessHeader>| match spool::read_processes(headers, supervision) {
        Ok(trace) => summarise(&named(trace, file), range),
        Err(error) => vec![Err(error)],
    };
    groups.values().flat_map(of_rank).collect()
}

fn named(trace: Trace, file: &Path) -> crate::Trace {
    crate::Trace(Capture { name: file.into(), ..trace.into() })
}

fn summarise(trace: &crate::Trace, range: &Option<String>) -> Vec<Outcome> {
    job::summarise_trace(trace, &scope_of(&trace.0.trace, range).filter)
}

fn page() -> Page {
    Page::for_stream(&stderr())
}

/// Writes the traces and prints their reports. Returns the exit status.
fn conclude(
    args: &Args,
    naming: &Naming,
    spool: &Spool,
    supervision: &Supervision,
    mut gate: Option<Gate>,
) -> Result<u8> {
    let headers = headers::read(spool.folder())?;
    if !headers.iter().any(ProcessHeader::used_cuda) && supervision.untraced.is_empty() {
        note(if record::has_driver() {
            "the program never started CUDA. If it starts it in a container or with a cleared \
             environment, run cuwhy there, or pass on the variables of `cuwhy env`."
        } else {
            "the program never started CUDA, and no NVIDIA driver is visible here. Check that \
             `nvidia-smi` works; a container needs `--gpus all`."
        });
    }
    let groups = by_rank(headers.clone());
    let is_job = groups.len() > 1;
    let files = if naming.has_rank() { groups.clone() } else { Groups::from([(None, headers)]) };
    let (mut written, mut checked, mut ranks, mut names) = (Ok(()), Ok(()), Vec::new(), Vec::new());
    for (&rank, headers) in &files {
        let file = naming.file(rank);
        let bar = progress::Task::new("Writing the trace", None);
        let trace = named(spool::read_processes(headers, supervision)?, &file);
        let force = args.force && args.output.is_some();
        let analyse = || {
            ranks.extend(match (is_job, rank) {
                (false, _) => Vec::new(),
                (true, Some(_)) => summarise(&trace, &args.range),
                (true, None) => summaries(&groups, supervision, &file, &args.range),
            });
            (!is_job || args.full).then(|| text_of(&trace.0.trace, args))
        };
        let (stored, text) = rayon::join(|| store::write(&trace.0.trace, &file, force), analyse);
        drop(bar);
        if let Some(text) = text {
            rank.filter(|_| is_job).inspect(|rank| note(&format!("rank {rank}:")));
            _ = stderr().write_all(&text);
        }
        written = written.and(stored.inspect(|()| names.push(file.display().to_string())));
        checked = checked.and(gate.as_mut().map_or(Ok(()), |gate| gate.judge(&trace, &file)));
    }
    if is_job {
        _ = report::write_text(&mut stderr(), page(), &[&Merged::new(ranks)?.report(None)]);
    }
    match &names[..] {
        [] => {}
        [first, _, _, .., last] => note(&format!("wrote {first} to {last}")),
        _ => names.iter().for_each(|name| note(&format!("wrote {name}"))),
    }
    written?;
    let show = |report: &Check| Ok(report::write_text(&mut stderr(), page(), &[report])?);
    let status = checked.and_then(|()| gate.map_or(Ok(0), |gate| gate.finish(show)));
    Ok(status.inspect_err(|error| note(&format!("cannot check: {error:#}"))).unwrap_or(2))
}

fn scope_of(trace: &Trace, range: &Option<String>) -> Scope {
    Scope::new(trace, &Filter { range: range.clone(), ..Filter::default() }).unwrap_or_else(
        |error| {
            note(&format!("{error}. The report covers the whole run."));
            Scope::whole(trace)
        },
    )
}

/// In one piece, so that the reports of several ranks do not mix.
fn text_of(trace: &Trace, args: &Args) -> Vec<u8> {
    let scope = scope_of(trace, &args.range);
    let mut text = Vec::new();
    _ = match args.full {
        true => report::summary::write(&mut text, page(), trace, &scope, None),
        false => report::brief::write(&mut text, page(), trace, &scope),
    };
    text
}

/// A launcher inside the run, such as `torchrun`, gives its processes ranks of their own.
fn by_rank(headers: Vec<ProcessHeader>) -> Groups {
    let rank = |header: &ProcessHeader| header.rank().or_else(record::rank);
    let users = headers.iter().filter(|header| header.works() && rank(header).is_some());
    let mut groups: BTreeMap<_, _> = users.map(|header| (rank(header), Vec::new())).collect();
    let first = groups.keys().next().copied().unwrap_or(None);
    groups.entry(first).or_default();
    for header in headers {
        let group = Some(rank(&header)).filter(|rank| groups.contains_key(rank)).unwrap_or(first);
        groups.entry(group).or_default().push(header);
    }
    groups
}
