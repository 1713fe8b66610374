//! Reads a spool: the folder in which the injected library keeps one file for each process.

mod calls;
mod definitions;
mod file;
mod losses;
mod operations;
mod process;
mod reader;
mod samples;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::reader::SpoolReader;
use crate::capture::spool::folder::process_files;
use crate::capture::spool::format::{self, header};
use crate::capture::spool::headers::{self, ProcessHeader};
use crate::capture::spool::supervision::Supervision;
use crate::trace::*;

/// With nobody watching, a process that died or still runs has stalled after this long.
const UNWATCHED_STALL: Ns = 2 * SECOND;

/// Ends the window before any launch whose work the GPU has not yet finished.
pub fn read_window(
    headers: &[ProcessHeader],
    supervision: &Supervision,
    window: Interval,
) -> Result<Trace> {
    let trace = read_processes(headers, &supervision.of_window(window))?;
    let (origin, last_call) = (
        headers.first().map_or(0, ProcessHeader::epoch),
        trace.calls.last().map_or(0, |call| call.start),
    );
    let unfinished = trace
        .blind
        .last()
        .filter(|blind| blind.end > last_call)
        .map(|blind| origin + blind.start - 1);
    // A launch that has been unfinished for over half of the window is what the user wants to see.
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
    let mut supervision = Supervision::read(folder);
    supervision.find_untraced(folder);
    let expected = process_files(folder)?.len().max(supervision.process_count);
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
    let mut shared = SpoolReader::new(origin, stall.as_ref().map(|stall| stall.until));
    let last = supervision
        .keep
        .zip(headers::end_of_work(headers))
        .map(|(keep, end)| Interval::new(end.saturating_sub(keep), Ns::MAX));
    (shared.window, shared.skips_symbols) =
        (supervision.window.or(last), supervision.skips_symbols);
    let goes_on = shared.window.is_some_and(|window| window.end < Ns::MAX);
    let lacks_start = shared.window.is_some_and(|window| window.start > origin)
        || headers.iter().any(|process| process.count(header::RECLAIMED) > 0);
    let mut coverages = Vec::new();
    for header in headers {
        let coverage = process::read(&mut shared, header);
        coverages
            .push((header, coverage.with_context(|| format!("in {}", header.path.display()))?));
    }
    let SpoolReader { builder, mut problems, mut limits, cupti, .. } = shared;
    let mut trace = builder.finish();
    if lacks_start {
        // What was queued as the window began was launched before it.
        let work =
            trace.ops.iter().filter(|op| trace.streams[op.stream].kind != StreamKind::Migrations);
        let queued = work.take_while(|op| op.call.is_none()).count();
        trace.quality.take_back(Counter::OpWithoutLaunch, queued as u64);
    }
    trace.quality.add(Counter::UntracedProcess, supervision.untraced.len() as u64);
    if !supervision.untraced.is_empty() {
        let problem = "Not every process could write in the spool: its disk was full, or the \
                       process had dropped its privileges. Choose another disk with --spool, or \
                       run cuwhy as that process's user.";
        problems.push(problem.into());
    }
    let hangs_only = !goes_on
        && (supervision.hangs_only
            || headers.iter().any(|header| header.count(header::HANGS_ONLY) != 0));
    let incomplete = losses::account(&mut trace, coverages.iter().map(|(_, coverage)| coverage));

    count_untraced_mpi(headers, &mut trace.quality);

    // A launcher may start CUDA too, to count the GPUs.
    let ranks = BTreeSet::from_iter(
        headers.iter().filter(|process| process.works()).filter_map(ProcessHeader::rank),
    );
    trace.origin.rank =
        if ranks.len() > 1 { None } else { ranks.first().copied().or(supervision.rank) };
    // Forked workers end with `_exit` as a matter of course.
    let cut = coverages.iter().zip(incomplete).filter(|((header, _), is_incomplete)| {
        !goes_on
            && header.is_unfinished()
            && (*is_incomplete || header.count(header::IS_FORKED) == 0)
    });
    let cut: Vec<_> = cut.map(|(&(header, _), _)| header.clone()).collect();
    limits.extend(torch_profiler_note(&trace));
    limits.extend(supervision.limits.iter().cloned());
    let started = if lacks_start { None } else { headers.first().zip(supervision.started) };
    trace.recording = Some(Recording {
        command: supervision.command.clone(),
        ending: ending(&cut, supervision, stall.is_some()),
        silence: if stall.is_none() { supervision.silence.clone() } else { None },
        exit_status: supervision.exit_status,
        assertion: supervision.assertion.clone(),
        threads: if stall.is_some() { supervision.threads.clone() } else { Vec::new() },
        zero: headers.first().map(|first| origin - first.on_clock(0)),
        stall,
        hangs_only,
        problems,
        limits,
        cupti,
        sources: Default::default(),
        started: started.map(|(first, unix)| first.on_clock(unix) - origin),
    });
    Ok(trace)
}

fn count_untraced_mpi(headers: &[ProcessHeader], quality: &mut Quality) {
    let unknown =
        headers.iter().filter(|process| process.count(header::HAS_UNKNOWN_MPI) != 0).count();
    quality.add(Counter::UnknownMpi, unknown as u64);
    // Jobs that use only NCCL are started by MPI's launchers too.
    if unknown == 0 && !headers.iter().any(|process| process.has_exchanged() || process.has_peers())
    {
        let is_launched = |process: &&ProcessHeader| {
            process.count(header::HAS_MPI_LAUNCHER) != 0
                && process.count(header::LAUNCHER_SIZE) != 1
        };
        let workers = headers.iter().filter(|process| process.works()).filter(is_launched);
        quality.add(Counter::UnseenMpi, workers.count() as u64);
    }
}

/// `torch.profiler` shows in the stack of the synchronization with which it stops. It either takes
/// CUPTI's records, which is counted as our loss, or finds CUPTI taken and records no CUDA itself.
fn torch_profiler_note(trace: &Trace) -> Option<String> {
    let waits = trace.calls.iter().filter(|call| trace.apis[call.api].kind == CallKind::DeviceSync);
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
