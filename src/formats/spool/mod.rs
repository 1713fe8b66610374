//! Reads a spool: the folder in which the injected library keeps one file for each process.

mod calls;
pub mod file;
pub mod headers;
mod losses;
mod operations;
mod process;
mod ranks;
mod samples;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::format::header;
use self::headers::ProcessHeader;
use self::process::{Reader, Shared};
use crate::capture::spool::format;
use crate::trace::*;

pub const SUPERVISION_FILE: &str = "run.json";

/// With nobody watching, a process that died or still runs has stalled after this long.
const UNWATCHED_STALL: Ns = 2 * SECOND;

/// What `cuwhy run` knows and the processes do not.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Supervision {
    pub command: Vec<String>,
    pub hangs_only: bool,
    pub rank: Option<u32>,
    /// `stall` is the supervisor's last word. Without it, the processes' headers decide.
    pub has_verdict: bool,
    /// On the processes' own clock.
    pub stall: Option<Stall>,
    pub silence: Option<Silence>,
    /// Where the threads of a job's ranks stood during the stall.
    pub threads: Vec<ThreadDump>,
    pub exit_status: Option<u8>,
    pub assertion: Option<String>,
    /// How the program died, if it did not exit.
    pub death: Option<String>,
    /// The supervisor saw every process end.
    pub is_over: bool,
    /// When the program was started, in Unix time.
    pub started: Option<Ns>,
    /// What the sampler was not allowed to see, in sentences.
    pub limits: Vec<String>,
    /// How many processes wrote a file.
    pub process_count: usize,
    /// A name for each process that started CUDA and could write none.
    pub untraced: BTreeSet<String>,
    /// How much a flight recorder keeps.
    pub keep: Option<Ns>,
    /// The part to read, on the processes' clock. One that ends before `Ns::MAX` has no ending.
    #[serde(skip)]
    pub window: Option<Interval>,
    /// Native frames and samples are not wanted: finding their symbols takes too long.
    #[serde(skip)]
    pub is_glance: bool,
}

impl Supervision {
    /// For a part of a run that goes on.
    pub fn of_window(&self, window: Interval) -> Self {
        let Self { command, rank, .. } = self.clone();
        Self { command, rank, has_verdict: true, window: Some(window), ..Self::default() }
    }

    /// Adds the untraced processes that could at least leave their name in the spool.
    pub fn find_untraced(&mut self, folder: &Path) {
        let files = headers::untraced_files(folder).unwrap_or_default();
        let names = files.iter().filter_map(|file| Some(file.file_name()?.to_str()?.to_owned()));
        self.untraced.extend(names);
    }
}

pub fn is_spool(folder: &Path) -> bool {
    let is_supervised = || {
        let text = std::fs::read(folder.join(SUPERVISION_FILE)).unwrap_or_default();
        let json = serde_json::from_slice::<serde_json::Value>(&text);
        json.is_ok_and(|json| json.get("has_verdict").is_some())
    };
    let has_any = |files: Result<Vec<_>>| files.is_ok_and(|files| !files.is_empty());
    has_any(headers::process_files(folder))
        || has_any(headers::untraced_files(folder))
        || is_supervised()
}

/// A full disk or a death can leave it half written, and the processes' files do without it.
pub fn supervision(folder: &Path) -> Supervision {
    serde_json::from_slice(&std::fs::read(folder.join(SUPERVISION_FILE)).unwrap_or_default())
        .unwrap_or_default()
}

/// Ends the window before any launch whose work the GPU has not yet finished.
pub fn read_window(
    headers: &[ProcessHeader],
    supervision: &Supervision,
    window: Interval,
) -> Result<Trace> {
    let trace = read_processes(headers, &supervision.of_window(window))?;
    let (origin, last_call) = (
        headers.first().map_or(0, ProcessHeader::epoch),
        trace.calls.last().map_or(0, |it| it.start),
    );
    let unfinished =
        trace.blind.last().filter(|it| it.end > last_call).map(|it| origin + it.start - 1);
    match unfinished.filter(|&end| end > window.start.midpoint(window.end)) {
        Some(end) => {
            drop(trace);
            read_processes(headers, &supervision.of_window(Interval { end, ..window }))
        }
        None => Ok(trace),
    }
}

pub fn read(folder: &Path) -> Result<Trace> {
    let packed = format!(".{}.gz", format::EXTENSION);
    let is_packed = |entry: DirEntry| entry.file_name().to_string_lossy().ends_with(&packed);
    ensure!(
        !folder.read_dir()?.flatten().any(is_packed),
        "this spool's files are gzipped; run gunzip on them first"
    );
    let mut supervision = supervision(folder);
    supervision.find_untraced(folder);
    let expected = headers::process_files(folder)?.len().max(supervision.process_count);
    let headers = headers::read(folder)?;
    let mut trace = read_processes(&headers, &supervision)?;
    // A file that was emptied or removed has no header to say so.
    trace.quality.add(Counter::CutShort, expected.saturating_sub(headers.len()) as u64);
    Ok(trace)
}

pub fn read_processes(headers: &[ProcessHeader], supervision: &Supervision) -> Result<Trace> {
    let origin = headers.first().map_or(0, ProcessHeader::epoch);
    let stall = match supervision.has_verdict {
        true => supervision.stall.clone(),
        false => headers::stall(headers, UNWATCHED_STALL),
    };
    let stall = stall.map(|stall| {
        let shifted = |time: Ns| time.saturating_sub(origin).clamp(0, 1 << 61);
        Stall { since: shifted(stall.since), until: shifted(stall.until), ..stall }
    });
    let mut shared = Shared::new(origin, stall.as_ref().map(|stall| stall.until));
    let last = supervision
        .keep
        .zip(headers::end_of_work(headers))
        .map(|(keep, end)| Interval::new(end.saturating_sub(keep), Ns::MAX));
    (shared.window, shared.is_glance) = (supervision.window.or(last), supervision.is_glance);
    let goes_on = shared.window.is_some_and(|it| it.end < Ns::MAX);
    let lacks_start = shared.window.is_some_and(|it| it.start > origin)
        || headers.iter().any(|it| it.count(header::RECLAIMED) > 0);
    let mut lives = Vec::new();
    for header in headers {
        let life = Reader::read(&mut shared, header);
        lives.push((header, life.with_context(|| format!("in {}", header.path.display()))?));
    }
    let Shared { builder, mut problems, mut limits, cupti, .. } = shared;
    let mut trace = builder.finish();
    if lacks_start {
        // What was queued as the window began was launched before it.
        let work =
            trace.ops.iter().filter(|op| trace.streams[op.stream].kind != StreamKind::Migrations);
        let queued = work.take_while(|op| op.call.is_none()).count();
        trace.quality.take_back(Counter::OpWithoutLaunch, queued as u64);
    }
    trace.quality.add(Counter::UntracedProcess, supervision.untraced.len() as u64);
    problems.extend((!supervision.untraced.is_empty()).then(|| {
        "Not every process could write in the spool: its disk was full, or the process had dropped \
         its privileges. Choose another disk with --spool, or run cuwhy as that process's user."
            .into()
    }));
    let hangs_only = !goes_on
        && (supervision.hangs_only
            || headers.iter().any(|header| header.count(header::HANGS_ONLY) != 0));
    let incomplete = losses::account(&mut trace, lives.iter().map(|(_, life)| life));

    count_untraced_mpi(headers, &mut trace.quality);

    // A launcher may start CUDA too, to count the GPUs.
    let ranks =
        BTreeSet::from_iter(headers.iter().filter(|it| it.works()).filter_map(ProcessHeader::rank));
    trace.origin.rank = ranks.first().copied().or(supervision.rank).filter(|_| ranks.len() < 2);
    // Forked workers end with `_exit` as a matter of course.
    let cut = lives.iter().zip(incomplete).filter(|((header, _), is_incomplete)| {
        !goes_on
            && header.is_unfinished()
            && (*is_incomplete || header.count(header::IS_FORKED) == 0)
    });
    let cut: Vec<_> = cut.map(|(&(header, _), _)| header.clone()).collect();
    limits.extend(torch_profiler_note(&trace));
    limits.extend(supervision.limits.iter().cloned());
    let started = headers.first().zip(supervision.started).filter(|_| !lacks_start);
    trace.recording = Some(Recording {
        command: supervision.command.clone(),
        ending: ending(&cut, supervision, stall.is_some()),
        silence: supervision.silence.clone().filter(|_| stall.is_none()),
        exit_status: supervision.exit_status,
        assertion: supervision.assertion.clone(),
        threads: if stall.is_some() { supervision.threads.clone() } else { Vec::new() },
        zero: headers.first().map(|first| origin - first.on_clock(0)),
        stall,
        hangs_only,
        problems,
        limits,
        cupti,
        started: started.map(|(first, unix)| first.on_clock(unix) - origin),
    });
    Ok(trace)
}

fn count_untraced_mpi(headers: &[ProcessHeader], quality: &mut Quality) {
    let unknown = headers.iter().filter(|it| it.count(header::HAS_UNKNOWN_MPI) != 0).count();
    quality.add(Counter::UnknownMpi, unknown as u64);
    // Jobs that use only NCCL are started by MPI's launchers too.
    if unknown == 0 && !headers.iter().any(|it| it.has_exchanged() || it.has_peers()) {
        let is_launched = |it: &&ProcessHeader| {
            it.count(header::HAS_MPI_LAUNCHER) != 0 && it.count(header::LAUNCHER_SIZE) != 1
        };
        let workers = headers.iter().filter(|it| it.works()).filter(is_launched);
        quality.add(Counter::UnseenMpi, workers.count() as u64);
    }
}

/// `torch.profiler` shows in the stack of the synchronization with which it stops. It either takes
/// CUPTI's records, which is counted as our loss, or finds CUPTI taken and records no CUDA itself.
fn torch_profiler_note(trace: &Trace) -> Option<String> {
    let waits = trace
        .calls
        .iter()
        .filter(|call| trace.apis[call.api].kind == crate::trace::CallKind::DeviceSync);
    let frames = waits.filter_map(|call| call.stack).flat_map(|stack| &trace.stacks[stack].frames);
    let mut files = frames.filter_map(|frame| frame.file);
    let was_active = files.any(|file| trace.texts[file].ends_with("torch/autograd/profiler.py"));
    (was_active && trace.quality.count(Counter::TakenByProfiler) == 0).then(|| {
        "torch.profiler was active. CUPTI serves one profiler at a time, so torch.profiler's own \
         trace lost its CUDA records. This one has them, slowed by that profiler's host work."
            .into()
    })
}

fn ending(cut: &[ProcessHeader], supervision: &Supervision, is_stalled: bool) -> Ending {
    let Some(first) = cut.first() else { return Ending::Finished };
    if !supervision.is_over && headers::running(cut).contains(&true) {
        return Ending::Running;
    }
    let mut how = supervision.death.clone().unwrap_or_else(|| {
        let who = match cut.len() {
            1 => format!("process {}", first.pid()),
            count => format!("{count} processes"),
        };
        format!("{who} ended without running exit handlers (by a signal, _exit or exec)")
    });
    // A stall says so itself.
    if !is_stalled && cut.iter().any(ProcessHeader::flush_is_blocked) {
        how += ", while CUPTI's flush was blocked";
    }
    Ending::Cut { how }
}
