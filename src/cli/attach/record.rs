//! Records a window of a job that moves, and leaves the job again.

use std::path::Path;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Args;
use crate::capture::spool::headers::{self, ProcessHeader};
use crate::capture::spool::supervision::Supervision;
use crate::capture::supervisor::attach::{Attachment, Job, Observer};
use crate::capture::supervisor::{Options, Sampler};
use crate::cli::output::note;
use crate::cli::run::keeper::{ENOUGH, Keeping, News};
use crate::cli::snapshot::{self, WAKING, now};
use crate::formats::{sources, spool};
use crate::plumbing::progress::Progress;
use crate::trace::{Interval, Ns, SECOND, Trace};

/// A job that has not made enough steps by then is reported with those that it has.
const LONGEST: Ns = 20 * SECOND;
/// Twenty very short steps say little, and the host may have submitted all of them beforehand.
const SHORTEST: Ns = SECOND / 2;
const LATE_START: &str = "cuwhy attached to the running job, so there are no NVTX ranges, no calls of \
                          NCCL or MPI, and no migrations of unified memory.";

/// The trace and its window. `None` if the job made no CUDA call.
pub fn record(
    args: &Args,
    job: &Job,
    observer: &mut Observer,
) -> Result<Option<(Trace, Interval)>> {
    let _bar = Progress::new("Recording", None);
    let options = Options {
        cupti: args.cupti.clone(),
        has_ring: args.duration.is_none(),
        ..Options::default()
    };
    let mut attachment = Attachment::open(job, &options)?;
    let enter = |&pid: &u32| {
        attachment.enter(pid, observer).with_context(|| format!("cannot attach to process {pid}"))
    };
    let recorded =
        job.on_gpu.iter().try_for_each(enter).and_then(|()| read(args, job, &attachment));
    for pid in attachment.leave() {
        note(&format!(
            "CUPTI is blocked in process {pid}. The tracer writes nothing more, and leaves once it can."
        ));
    }
    recorded
}

fn read(args: &Args, job: &Job, attachment: &Attachment) -> Result<Option<(Trace, Interval)>> {
    let (folder, headers) = (attachment.folder(), attachment.await_start()?);
    if let Some(refused) = headers.iter().find(|process| process.was_refused()) {
        let trace = spool::read_processes(std::slice::from_ref(refused), &Supervision::default())?;
        let problems = trace.recording.map(|it| it.problems).unwrap_or_default();
        bail!("cannot record process {}. {}", refused.pid(), problems.join(" "));
    }
    let sampler = Sampler::start(folder);
    let window = choose_window(args, attachment, now(&headers) + WAKING);
    let headers = snapshot::await_records(folder, window);
    let limits = sampler.finish();
    let (headers, supervision) =
        (headers?, Supervision { command: job.command.clone(), ..Supervision::default() });
    // A tracer that was dismissed, once it had the steps, shows a thread wherever it last saw it.
    let traced = Vec::from_iter(headers.iter().filter(|it| it.is_unfinished()).cloned());
    let mut trace = match headers::stall(&traced, args.hang_after) {
        Some(stall) => spool::read_processes(
            &headers,
            &Supervision { stall: Some(stall), has_verdict: true, ..supervision },
        )?,
        None => spool::read_window(&headers, &supervision, window)?,
    };
    let Some(recording) = &mut trace.recording else { return Ok(None) };
    recording.limits.extend(limits.into_iter().chain([LATE_START.into()]));
    sources::fingerprint_since(&mut trace, job.started);
    Ok((!trace.calls.is_empty()).then_some((trace, window)))
}

/// Returns once the window has passed.
fn choose_window(args: &Args, attachment: &Attachment, start: Ns) -> Interval {
    let found = OnceLock::new();
    let keeping = Keeping {
        limit: attachment.limit,
        keep: None,
        steps: args.duration.is_none().then_some(ENOUGH),
        filter: args.rounds.to_filter(),
        slow_factor: None,
        shows_status: false,
        tell: &|news| {
            if let News::Steps(_, window) = news {
                _ = found.set(Interval::new(window.start.min(window.end - SHORTEST), window.end));
            }
        },
    };
    let (folder, (keep_going, stop)) = (attachment.folder(), mpsc::channel());
    let longest = Interval::new(start, start.saturating_add(args.duration.unwrap_or(LONGEST)));
    let end = std::thread::scope(|threads| {
        threads.spawn(move || drop(keeping.follow(folder, &stop)));
        let _keep_going = keep_going;
        loop {
            std::thread::sleep(Duration::from_millis(20));
            match end_of(longest, folder, args) {
                None if found.get().is_none() => {}
                end => return end.unwrap_or(longest.end),
            }
        }
    });
    found.get().copied().unwrap_or(Interval::new(start, end))
}

/// Where the window ends, if it does by now: at its end, or early if the job has ended, or has
/// got nowhere in CUDA for as long as makes a hang.
fn end_of(window: Interval, folder: &Path, args: &Args) -> Option<Ns> {
    let headers = headers::read(folder).unwrap_or_default();
    let now = now(&headers);
    let is_still =
        headers::last_progress(&headers).is_none_or(|last| now - last > args.hang_after + WAKING);
    let has_ended = !headers.iter().any(ProcessHeader::may_be_running);
    (now >= window.end || has_ended || is_still && args.duration.is_none())
        .then(|| now.clamp(window.start, window.end))
}
