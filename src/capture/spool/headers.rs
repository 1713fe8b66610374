//! What the headers of all a spool's processes say together: whether the program gets anywhere.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::folder::process_files;
use super::format::header;
pub use super::process::ProcessHeader;
use super::ranks;
use crate::trace::{Ns, Stall};

/// The processes of a spool, in the order of their start.
pub fn read(spool: &Path) -> Result<Vec<ProcessHeader>> {
    let mut headers = Vec::new();
    for path in process_files(spool)? {
        headers
            .extend(ProcessHeader::read(&path).with_context(|| format!("in {}", path.display()))?);
    }
    headers.sort_by(|a, b| (a.epoch(), &a.path).cmp(&(b.epoch(), &b.path)));
    let ranks = ranks::number(&headers);
    headers.iter_mut().zip(ranks).for_each(|(header, rank)| header.rank = rank);
    Ok(headers)
}

/// When any process last got anywhere.
pub fn last_progress(headers: &[ProcessHeader]) -> Option<Ns> {
    headers.iter().filter_map(ProcessHeader::progress).max()
}

/// What a flight recorder counts its time back from. A program can call CUDA for seconds after its
/// last work, as it frees and unloads at its exit.
pub fn end_of_work(headers: &[ProcessHeader]) -> Option<Ns> {
    let worked = headers.iter().filter_map(|header| header.time(header::WORKED)).max();
    worked.or_else(|| last_progress(headers))
}

/// The longest wait in CUDA or MPI during which no process got anywhere, if it lasted `least`. While one
/// process works, another may well be waiting for it.
pub fn stall(headers: &[ProcessHeader], least: Ns) -> Option<Stall> {
    let progress = last_progress(headers)?;
    let stalls = headers.iter().filter_map(|header| {
        let in_cuda = header.waits_since(least);
        let since = in_cuda.or_else(|| header.in_mpi_since())?.max(progress);
        let until = header.time(header::HEARTBEAT)?;
        // A thread left behind by a program that ended is no hang, but an exit that lasts is.
        let has_lasted =
            until - header.time(header::EXITED).map_or(since, |at| at.max(since)) >= least;
        let (flush_is_blocked, is_in_mpi) = (header.flush_is_blocked(), in_cuda.is_none());
        has_lasted.then_some(Stall { since, until, flush_is_blocked, is_in_mpi })
    });
    stalls.reduce(|a, b| Stall {
        since: a.since.min(b.since),
        until: a.until.max(b.until),
        flush_is_blocked: a.flush_is_blocked || b.flush_is_blocked,
        is_in_mpi: a.is_in_mpi && b.is_in_mpi,
    })
}

/// Which of the processes are still running. Process numbers mean nothing in another container or
/// on another host, so this waits for the next heartbeat where the last one is fresh.
pub fn running(headers: &[ProcessHeader]) -> Vec<bool> {
    const PATIENCE: Duration = Duration::from_millis(250);
    let deadline = Instant::now() + PATIENCE;
    let beats_again = |header: &ProcessHeader| header.sees_change(header::HEARTBEAT, deadline);
    headers.iter().map(|header| header.may_be_running() && beats_again(header)).collect()
}

/// Gets CUPTI to give up the finished operations that it holds back behind unfinished ones. That
/// ends the processes' GPU records, so it is only for those about to be killed.
#[cfg(target_os = "linux")]
pub fn ask_for_last_flush(headers: &[ProcessHeader]) {
    const PATIENCE: Duration = Duration::from_millis(400);
    let can_flush = |header: &&ProcessHeader| header.may_be_running() && !header.flush_is_blocked();
    let ask = |header: &&ProcessHeader| header.order(header::IS_DOOMED, 1).is_ok();
    let asked: Vec<_> = headers.iter().filter(can_flush).filter(ask).collect();
    let deadline = Instant::now() + PATIENCE;
    for header in asked {
        header.sees_change(header::LAST_FLUSH, deadline);
    }
}
