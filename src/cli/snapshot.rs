//! `cuwhy snapshot`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::args::TableFormat;
use super::output::{self, OutputFile};
use super::tracing::positive_seconds;
use crate::capture::spool::format::header;
use crate::capture::spool::headers;
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::supervision::Supervision;
use crate::capture::supervisor;
use crate::formats::{sources, spool, store};
use crate::plumbing::progress::Progress;
use crate::trace::{Filter, Interval, MILLISECOND, Ns, SECOND, Trace};

const USUAL_WINDOW: Ns = 30 * SECOND;
/// A process looks at its orders, and flushes its records, ten times a second.
pub const WAKING: Ns = 300 * MILLISECOND;
const PATIENCE: Duration = Duration::from_secs(3);
/// A job that has waited this long is reported as it stands.
const STALL: Ns = 2 * SECOND;

/// Report on the last seconds of a job that runs under `cuwhy run`, which goes on
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy snapshot                    What --keep holds, or the last 30 s
  cuwhy snapshot 4242 -o now.sqlite One of several jobs, and keep the trace
  cuwhy snapshot --record 10s       The next 10 s, also under --hangs-only")]
pub struct Args {
    /// Of cuwhy or of the program [default: your only traced job on this host]
    pid: Option<u32>,
    /// Take the time from now on, and wake a job that only watches for hangs
    #[arg(long, value_name = "TIME", value_parser = positive_seconds)]
    record: Option<Ns>,
    /// Also write the window as a trace
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace an existing trace
    #[arg(long)]
    force: bool,
    /// Print every table, not only what fits one screen
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    format: TableFormat,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.output.as_deref().map(|file| OutputFile::create(file, args.force, &[])).transpose()?;
    let folder = find(args.pid)?;
    let mut trace = take(&folder, args.record)?;
    sources::fingerprint(&mut trace);
    if let Some(file) = &args.output {
        store::write(&trace, file, args.force)?;
        output::note(&format!("wrote {}", file.display()));
    }
    super::report::print(&crate::Trace(trace.into()), &Filter::default(), args.full, &args.format)
}

fn find(pid: Option<u32>) -> Result<PathBuf> {
    let mut spools = supervisor::spools(pid);
    if spools.len() > 1 {
        let lines = spools.iter().map(|(folder, pid)| format!("\n  {pid}  {}", folder.display()));
        bail!("several jobs are traced; name a process of one:{}", String::from_iter(lines));
    }
    let whose = pid.map_or("no process of yours on this host".into(), |pid| {
        format!("neither process {pid} nor a child of it")
    });
    let (folder, _) = spools.pop_first().with_context(|| {
        format!(
            "{whose} is traced. Start the job with `cuwhy run --keep 30s`, and let it start CUDA"
        )
    })?;
    Ok(folder)
}

pub fn now(headers: &[ProcessHeader]) -> Ns {
    headers.iter().map(ProcessHeader::last_sign).max().unwrap_or(0)
}

fn take(folder: &Path, length: Option<Ns>) -> Result<Trace> {
    let (supervision, headers) = (Supervision::read(folder), headers::read(folder)?);
    let running = Vec::from_iter(headers.iter().filter(|it| it.may_be_running()));
    ensure!(!running.is_empty(), "the job has not started CUDA yet, or is no longer traced");
    if headers::stall(&headers, STALL).is_some() {
        return spool::read_processes(&headers, &Supervision { has_verdict: false, ..supervision });
    }
    let is_dormant = running.iter().any(|it| it.count(header::HANGS_ONLY) != 0);
    ensure!(
        !is_dormant || length.is_some(),
        "the job only watches for hangs; wake it with --record 10s"
    );
    ensure!(
        running.iter().all(|it| it.bytes_on_disk() < it.count(header::LIMIT)),
        "the job's recording has reached its size limit; `cuwhy report {}` reads what it has",
        folder.display()
    );
    let start = now(&headers) + WAKING;
    let window = match length {
        Some(length) => Interval::new(start, start + length),
        None => {
            Interval::new(now(&headers) - supervision.keep.unwrap_or(USUAL_WINDOW), now(&headers))
        }
    };
    if is_dormant {
        for process in &running {
            // It goes back to watching by itself, whatever becomes of this command.
            let until = (window.end + 2 * SECOND - process.epoch()) as u64;
            process
                .order(header::RECORD_UNTIL, until.max(process.count(header::RECORD_UNTIL)))
                .with_context(|| format!("cannot wake process {}", process.pid()))?;
        }
    }
    let _bar = Progress::new("Recording", None);
    let latest = await_records(folder, window)?;
    ensure!(!latest.is_empty(), "the job has ended, and printed its own report");
    let trace = spool::read_window(&latest, &supervision, window)?;
    ensure!(!trace.calls.is_empty(), "the job made no CUDA call that was recorded in that time");
    Ok(trace)
}

/// Waits until the window has passed, and its records and samples are in the spool.
pub fn await_records(folder: &Path, window: Interval) -> Result<Vec<ProcessHeader>> {
    let mut latest = headers::read(folder)?;
    let still_to_come = window.end.saturating_sub(now(&latest)).max(0);
    let deadline = Instant::now() + Duration::from_nanos(still_to_come as u64) + PATIENCE;
    let is_behind = |it: &ProcessHeader| {
        it.may_be_running()
            && it.time(header::FLUSHED).is_some_and(|at| at < window.end + supervisor::SAMPLE_LAG)
    };
    while latest.iter().any(is_behind) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
        latest = headers::read(folder)?;
    }
    Ok(latest)
}
