//! `cuwhy watch`, the Python package's helper. It is no part of the public interface.
//!
//! It prints the variables that load the tracer, and then writes a trace for each line of its
//! input. Every answer is a line of JSON.

use std::io::{BufRead, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::import::spool::{self, Supervision, headers};
use crate::record::{Options, Reaper, Sampler, Spool};
use crate::trace::{Interval, Ns};
use crate::{scratch, store};

/// The process, the start and the end in Unix time, and the file to write.
type Request = (u32, Ns, Ns, PathBuf);

pub fn run() -> Result<ExitCode> {
    let opened = (|| {
        // A forked child of the program holds the input open, so the end may come as a signal.
        let folder = scratch::guard(|| {
            tempfile::Builder::new().prefix("cuwhy-").suffix(".spool").tempdir()
        })?;
        let spool = Spool::open(folder.path())?;
        let variables =
            spool.variables(&Options { hangs_only: true, has_ring: true, ..Options::default() })?;
        let variables = variables.into_iter().map(|(name, value)| {
            Ok((name, value.into_string().ok().context("TMPDIR is not UTF-8")?))
        });
        anyhow::Ok((folder, variables.collect::<Result<indexmap::IndexMap<_, _>>>()?))
    })();
    let (folder, variables) = match opened {
        Ok(opened) => opened,
        Err(error) => return answer(Err::<(), _>(error)).map(|()| ExitCode::from(2)),
    };
    let (sampler, mut reaper) = (Sampler::start(folder.path()), Reaper::default());
    answer(Ok(variables))?;
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        let headers = headers::read(folder.path());
        answer(headers.and_then(|headers| {
            let saved = save(&headers, serde_json::from_str(&line)?);
            reaper.reap(&headers, Ns::MAX, 0);
            saved
        }))?;
    }
    sampler.finish();
    Ok(ExitCode::SUCCESS)
}

fn save(headers: &[headers::ProcessHeader], (pid, start, end, file): Request) -> Result<()> {
    const NO_CUDA: &str = "the block made no CUDA call";
    let own = headers.iter().rfind(|it| it.pid() == pid && it.used_cuda()).context(NO_CUDA)?;
    let window = Interval::new(own.on_clock(start), own.on_clock(end));
    let trace = spool::read_processes(
        std::slice::from_ref(own),
        &Supervision::default().of_window(window),
    )?;
    let problem = trace.recording.as_ref().and_then(|it| it.problems.first());
    ensure!(!trace.calls.is_empty(), "{}", problem.map_or(NO_CUDA, String::as_str));
    store::write(&trace, &file, false)
}

fn answer(outcome: Result<impl Serialize>) -> Result<()> {
    let line = serde_json::to_string(&outcome.map_err(|error| format!("{error:#}")))?;
    Ok(writeln!(std::io::stdout(), "{line}")?)
}
