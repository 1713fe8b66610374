//! Writes a run's traces, and prints its report.

use std::collections::BTreeMap;
use std::io::{Write, stderr};
use std::path::Path;

use anyhow::Result;

use super::args::Args;
use crate::Check;
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::supervision::Supervision;
use crate::capture::supervisor::{self, Naming};
use crate::cli::check::Gate;
use crate::cli::job::{self, Merged, Summarised};
use crate::cli::output::note;
use crate::formats::{Capture, sources, spool, store};
use crate::output::report::{self, Page};
use crate::plumbing::progress;
use crate::trace::{Filter, Scope, Trace};

/// The processes of each rank. Those of none are with the first.
type Groups = BTreeMap<Option<u32>, Vec<ProcessHeader>>;

/// Each rank is read by itself, which costs less than to pick it out of the whole.
pub fn summaries(
    groups: &Groups,
    supervision: &Supervision,
    file: &Path,
    filter: &Filter,
) -> Vec<Summarised> {
    let of_rank = |headers: &Vec<ProcessHeader>| match spool::read_processes(headers, supervision) {
        Ok(trace) => summarise(&named(trace, file), filter),
        Err(error) => vec![Err(error)],
    };
    groups.values().flat_map(of_rank).collect()
}

pub fn named(mut trace: Trace, file: &Path) -> crate::Trace {
    sources::fingerprint(&mut trace);
    crate::Trace(Capture { name: file.into(), ..trace.into() })
}

fn summarise(trace: &crate::Trace, filter: &Filter) -> Vec<Summarised> {
    job::summarise_trace(trace, &scope_of(&trace.0.trace, filter).filter)
}

pub fn page() -> Page {
    Page::for_stream(&stderr())
}

/// Writes the traces and prints their reports. Returns the exit status.
pub fn conclude(
    args: &Args,
    naming: &Naming,
    headers: Vec<ProcessHeader>,
    supervision: &Supervision,
    mut gate: Option<Gate>,
) -> Result<u8> {
    if !headers.iter().any(ProcessHeader::works) && supervision.untraced.is_empty() {
        note(if supervisor::has_driver() {
            "the program never started CUDA. If it starts it in a container or with a cleared \
             environment, run cuwhy there, or pass on the variables of `cuwhy env`."
        } else {
            "the program never started CUDA, and no NVIDIA driver is visible here. Check that \
             `nvidia-smi` works; a container needs `--gpus all`."
        });
    }
    let groups = by_rank(headers.clone());
    let is_job = is_job(&groups);
    let files = if naming.has_rank() { groups.clone() } else { Groups::from([(None, headers)]) };
    let (mut written, mut checked, mut ranks, mut names) = (Ok(()), Ok(()), Vec::new(), Vec::new());
    for (&rank, headers) in &files {
        let file = naming.file(rank);
        let bar = progress::Progress::new("Writing the trace", None);
        let trace = named(spool::read_processes(headers, supervision)?, &file);
        let force = args.force && args.output.is_some();
        let wants_text = !is_job || args.full;
        let analyse = || {
            ranks.extend(match (is_job, rank) {
                (false, _) => Vec::new(),
                (true, Some(_)) => summarise(&trace, &args.filter()),
                (true, None) => summaries(&groups, supervision, &file, &args.filter()),
            });
            wants_text.then(|| text_of(&trace.0, args, page()))
        };
        let (stored, text) = rayon::join(|| store::write(&trace.0.trace, &file, force), analyse);
        drop(bar);
        if let Some(text) = text {
            if let Some(rank) = rank
                && is_job
            {
                note(&format!("rank {rank}:"));
            }
            _ = stderr().write_all(&text);
        }
        if stored.is_ok() {
            names.push(file.display().to_string());
        }
        written = written.and(stored);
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

fn scope_of(trace: &Trace, filter: &Filter) -> Scope {
    crate::analysis::rounds::scope(trace, filter).unwrap_or_else(|error| {
        note(&format!("{error}. The report is made without that."));
        Scope::whole(trace)
    })
}

/// In one piece, so that the reports of several ranks do not mix.
pub fn text_of(capture: &Capture, args: &Args, page: Page) -> Vec<u8> {
    let (scope, mut text) = (&scope_of(&capture.trace, &args.filter()), Vec::new());
    _ = match args.full {
        true => report::summary::write(&mut text, page, &capture.trace, scope, None),
        false => report::brief::write(&mut text, page, &capture.trace, scope),
    };
    text
}

/// Groups that nothing joins have no numbers in the job, and are told apart by their processes.
pub fn is_job(groups: &Groups) -> bool {
    let unnumbered = groups.values().flatten().filter(|it| it.rank().is_none() && it.has_peers());
    groups.len() > 1 || unnumbered.count() > 1
}

/// A launcher inside the run, such as `torchrun`, gives its processes ranks of their own.
pub fn by_rank(headers: Vec<ProcessHeader>) -> Groups {
    let has_launcher = headers.iter().any(|header| header.rank().is_some());
    let own = if has_launcher { None } else { supervisor::rank() };
    let rank = |header: &ProcessHeader| header.rank().or(own);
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
