//! Decides what is done with a job, and prints and saves the outcome.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Args;
use super::record::record;
use crate::capture::supervisor::Naming;
use crate::capture::supervisor::attach::{self, Job, Look, Observer, Visit};
use crate::cli::args::TableFormat;
use crate::cli::output::{OutputFile, note};
use crate::cli::{report, run};
use crate::formats::store;
use crate::output::report::look::{Candidates, FromOutside, GpuProcesses};
use crate::plumbing::progress::Progress;
use crate::plumbing::{scratch, units};
use crate::trace::{Ns, SECOND, Trace};

/// A few hundred samples, which tell shares to some points.
const USUAL_SAMPLING: Ns = 5 * SECOND;

pub fn run(args: Args) -> Result<ExitCode> {
    let Some(pid) = args.pid else {
        let all = attach::gpu_processes();
        return args
            .format
            .print(&[&Candidates(&all)], || GpuProcesses::new(&all))
            .map(|()| ExitCode::SUCCESS);
    };
    let (file, force) = (trace_file(&args)?, args.force && args.output.is_some());
    // A copy of cuwhy in a container cannot name a file outside, so it gets one that is open.
    let mut handover = tempfile::tempfile().context("cannot create a temporary file")?;
    let status = match attach::visit(pid)? {
        Visit::Arrived(inner_pid) => return examine(&args, inner_pid, &mut handover),
        Visit::Needless => examine(&args, pid, &mut handover)?,
        Visit::Over(0) => ExitCode::SUCCESS,
        Visit::Over(failure) => return Ok(failure.into()),
    };
    if handover.stream_position()? > 0 {
        handover.rewind()?;
        OutputFile::create(&file, force, &[])?
            .write(|out| Ok(io::copy(&mut handover, out).map(drop)?))?;
        note(&format!("wrote {}", file.display()));
    }
    Ok(status)
}

fn trace_file(args: &Args) -> Result<PathBuf> {
    let file = match &args.output {
        Some(template) => Some(Naming::new(template).file(None)),
        None => {
            Naming::defaults().map(|it| it.file(None)).find(|it| it.symlink_metadata().is_err())
        }
    };
    let file = file.context("every default name is taken; choose one with -o")?;
    if !args.host_only {
        run::check_target(&file, args.force)?;
    }
    Ok(file)
}

fn examine(args: &Args, pid: u32, trace_file: &mut File) -> Result<ExitCode> {
    let (job, mut observer) = (Job::of(pid)?, Observer::default());
    ensure!(
        args.host_only || !job.on_gpu.is_empty(),
        "neither process {pid} nor a child of it has started CUDA. `cuwhy attach` lists those that \
         have, and --host-only shows the threads of any process"
    );
    let sample = |observer: &mut Observer| {
        let _bar = Progress::new("Sampling", None);
        observer.sample(&job, Duration::from_nanos(args.duration.unwrap_or(USUAL_SAMPLING) as u64))
    };
    let bar = Progress::new("Looking", None);
    let standstill = observer.find_standstill(&job, Duration::from_nanos(args.hang_after as u64));
    drop(bar);
    if let Some(look) = standstill {
        return print(args, &look);
    }
    if args.host_only {
        return print(args, &sample(&mut observer));
    }
    let Some((trace, window)) = record(args, &job, &mut observer)? else {
        note(
            "the job made no CUDA call while it was recorded. Its threads were then sampled from outside.",
        );
        return print(args, &sample(&mut observer));
    };
    save(&trace, trace_file)?;
    let what = units::duration(window.duration());
    let ending = if job.is_running() { "runs on" } else { "has ended" };
    note(&format!(
        "recorded {what} of {} (pid {}), which {ending}.",
        job.command.join(" "),
        args.pid.unwrap_or(pid)
    ));
    let format = TableFormat::of(args.format.json);
    report::print(&crate::Trace(trace.into()), &args.rounds.to_filter(), args.full, &format)
}

fn print(args: &Args, look: &Look) -> Result<ExitCode> {
    ensure!(!look.threads.is_empty(), "the job has ended");
    args.format.print(&[look], || FromOutside::new(look)).map(|()| ExitCode::SUCCESS)
}

fn save(trace: &Trace, to: &mut File) -> Result<()> {
    let folder = scratch::guard(|| scratch::private("cuwhy-").tempdir())?;
    let path = folder.path().join("trace.sqlite");
    store::write(trace, &path, false)?;
    io::copy(&mut File::open(path)?, to).map(drop).context("cannot write the trace")
}
