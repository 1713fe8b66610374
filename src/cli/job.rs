//! Reads the traces and summaries of a job's ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};

use super::output;
use crate::analysis::ranks::{self, Job, MERGED_FORMAT, REPORT_FORMAT, Summary};
use crate::formats::{self, Capture, Source};
use crate::output::report::{self, ranks::JobReport};
use crate::plumbing::progress::Progress;
use crate::{Filter, Trace, trace};

/// More traces in memory at once would gain little, since each is read on several cores.
const MAX_TRACES_AT_ONCE: usize = 8;

/// A trace's name and summary.
pub type Summarised = Result<(String, Summary)>;

/// What a command's arguments hold.
pub enum Given {
    One(Box<Trace>),
    Several(Merged),
}

pub struct Merged {
    pub job: Job,
    /// Why each input that could not be read could not.
    pub unreadable: Vec<String>,
}

pub fn read(arguments: &[PathBuf], filter: &Filter) -> Result<Given> {
    let (sources, unlisted) = expand(arguments);
    let outcomes = match (&sources[..], &unlisted[..]) {
        ([source], []) if !ranks::has_format(source, REPORT_FORMAT) => {
            let captures =
                formats::read(source).map_err(|error| super::args::explain(&source.name, error))?;
            match <[_; 1]>::try_from(captures) {
                Ok([capture]) => return Ok(Given::One(Box::new(Trace(capture)))),
                Err(captures) => summarise_captures(captures, filter),
            }
        }
        _ => summarise_all(&sources, filter),
    };
    Merged::new(unlisted.into_iter().map(Err).chain(outcomes)).map(Given::Several)
}

impl Merged {
    pub fn new(outcomes: impl IntoIterator<Item = Summarised>) -> Result<Self> {
        let (mut summaries, mut unreadable) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            match outcome {
                Ok(summary) => summaries.push(summary),
                Err(error) => unreadable.push(format!("{error:#}")),
            }
        }
        if summaries.is_empty() {
            bail!("{}", unreadable.first().map_or("there is nothing to report on", String::as_str));
        }
        unreadable.iter().for_each(|error| output::note(error));
        drop_merged_copies(&mut summaries);
        Ok(Self { job: Job::new(summaries), unreadable })
    }

    /// The job in one trace, unless it has a single rank or the user has chosen a part of it.
    pub fn within(trace: &Trace, filter: &Filter) -> Result<Option<Self>> {
        let is_job = !ranks_in(&trace.0.trace, filter).is_empty();
        is_job.then(|| Self::new(summarise_trace(trace, filter))).transpose()
    }

    pub fn report(&self, top: Option<usize>) -> JobReport<'_> {
        JobReport { job: &self.job, unreadable: &self.unreadable, top }
    }
}

/// The processes of each rank, if there are several ranks. Where nothing numbers them, each process
/// that calls collectives is one.
pub fn ranks_in(trace: &trace::Trace, filter: &Filter) -> Vec<(Option<u32>, Vec<u32>)> {
    if !(filter.pids.is_empty() && filter.devices.is_empty() && filter.streams.is_empty()) {
        return Vec::new();
    }
    let has_numbers = trace.processes.iter().any(|it| it.rank.is_some());
    let callers = trace.exchanges.iter().map(|call| trace.threads[call.thread].process);
    let members = trace.memberships.iter().filter(|it| it.size != Some(1)).map(|it| it.process);
    let mut processes = BTreeSet::from_iter(callers.chain(members));
    if has_numbers {
        processes.extend(trace.ops.iter().map(|op| trace.context_of(op.stream).process));
    }
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    for process in processes {
        let &trace::Process { rank, pid, .. } = &trace.processes[process];
        if rank.is_some() == has_numbers {
            ranks.entry((rank, rank.unwrap_or(pid))).or_default().push(pid);
        }
    }
    if ranks.len() == 1 {
        return Vec::new();
    }
    ranks.into_iter().map(|((rank, _), pids)| (rank, pids)).collect()
}

/// One summary for each rank in it.
pub fn summarise_trace(trace: &Trace, filter: &Filter) -> Vec<Summarised> {
    let name = trace.0.name.display().to_string();
    let summary = |filter: &Filter| -> Result<Summary> {
        let scope = trace.scope(filter).with_context(|| name.clone())?;
        report::ranks::summarise(&trace.0, &scope.chosen)
    };
    let ranks = ranks_in(&trace.0.trace, filter);
    if ranks.is_empty() {
        return vec![summary(filter).map(|it| (name.clone(), it))];
    }
    let of_rank = |(rank, pids): (Option<u32>, Vec<u32>)| {
        let pid = pids[0];
        let mut summary = summary(&Filter { pids, ..filter.clone() })?;
        (summary.origin.rank, summary.capture.pid) = (rank, Some(pid));
        Ok((if rank.is_some() { name.clone() } else { format!("{name}/process {pid}") }, summary))
    };
    ranks.into_iter().map(of_rank).collect()
}

/// Tools leave a merged file beside the files of its ranks.
fn drop_merged_copies(summaries: &mut Vec<(String, Summary)>) {
    let identity = |Summary { capture, span_ns, .. }: &Summary| {
        Some((capture.pid?, capture.zero_ns?, *span_ns))
    };
    let own = summaries.iter().filter(|(_, summary)| !summary.capture.shares_file);
    let own = BTreeSet::from_iter(own.filter_map(|(_, summary)| identity(summary)));
    summaries.retain(|(_, summary)| {
        !summary.capture.shares_file || identity(summary).is_none_or(|it| !own.contains(&it))
    });
}

/// Replaces each folder and archive by what it holds, and names nothing twice. Also gives why
/// any argument could not be opened.
pub fn expand(arguments: &[PathBuf]) -> (Vec<Source>, Vec<anyhow::Error>) {
    let (mut sources, mut errors) = (Vec::new(), Vec::new());
    for argument in arguments {
        match formats::list(argument) {
            Ok(listing) => {
                for archive in &listing.unopened {
                    let archive = archive.display();
                    output::note(&format!(
                        "left out the archive {archive}, which lies beside traces"
                    ));
                }
                sources.extend(without_own_output(listing.sources));
            }
            Err(error) => errors.push(error),
        }
    }
    let mut seen = BTreeSet::new();
    sources.retain(|source| {
        let name = source.wanted();
        seen.insert(name.canonicalize().unwrap_or_else(|_| name.to_owned()))
    });
    (sources, errors)
}

/// Of what lies in one folder, leaves out reports on all of it, and summaries of its own traces.
fn without_own_output(mut sources: Vec<Source>) -> Vec<Source> {
    if sources.len() == 1 {
        return sources;
    }
    sources.retain(|source| !ranks::has_format(source, MERGED_FORMAT));
    let is_summary = |source: &Source| ranks::has_format(source, REPORT_FORMAT);
    let traces = sources.iter().filter(|source| !is_summary(source));
    let traces = BTreeSet::from_iter(traces.map(|source| source.name.clone()));
    if !traces.is_empty() {
        let trace_of = |source: &Source| Some(source.beside(&Summary::read(source).ok()?.trace?));
        sources.retain(|source| {
            traces.contains(&source.name) || trace_of(source).is_none_or(|it| !traces.contains(&it))
        });
    }
    sources
}

/// On threads of its own: in a work-stealing pool, a waiting worker would open one more trace.
fn summarise_all(sources: &[Source], filter: &Filter) -> Vec<Summarised> {
    let bar = Progress::new("Analysing", sources.len() as u64);
    let outcomes = Vec::from_iter(sources.iter().map(|_| OnceLock::new()));
    let next = AtomicUsize::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for at in indices.take_while(|&at| at < sources.len()) {
            outcomes[at].get_or_init(|| summarise(&sources[at], filter));
            bar.advance(1);
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..rayon::current_num_threads().min(MAX_TRACES_AT_ONCE) {
            threads.spawn(work);
        }
    });
    outcomes.into_iter().filter_map(OnceLock::into_inner).flatten().collect()
}

fn summarise(source: &Source, filter: &Filter) -> Vec<Summarised> {
    if ranks::has_format(source, REPORT_FORMAT) {
        return vec![read_summary(source, filter)];
    }
    match formats::read(source) {
        Ok(captures) => summarise_captures(captures, filter),
        Err(error) => vec![Err(error)],
    }
}

fn read_summary(source: &Source, filter: &Filter) -> Summarised {
    let (summary, name) = (Summary::read(source)?, source.name.display());
    let none = Filter { cutting: filter.cutting, ..Filter::default() };
    let its_own = Filter { range: summary.range.clone(), ..none.clone() };
    ensure!(
        *filter == none || *filter == its_own,
        "{name} is a summary, which cannot be filtered; give the filters when making it"
    );
    Ok((name.to_string(), summary))
}

fn summarise_captures(captures: Vec<Capture>, filter: &Filter) -> Vec<Summarised> {
    let shares_file = captures.len() > 1;
    let summaries =
        captures.into_iter().flat_map(|capture| summarise_trace(&Trace(capture), filter));
    let mut summaries = Vec::from_iter(summaries);
    summaries
        .iter_mut()
        .flatten()
        .for_each(|(_, summary)| summary.capture.shares_file = shares_file);
    summaries
}
