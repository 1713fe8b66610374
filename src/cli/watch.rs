//! `cuwhy watch`, the Python package's helper. It is no part of the public interface.
//!
//! It prints how to load the tracer, and then answers each line of its input. Every line is JSON,
//! and an answer begins with the number of its question, since the package may have stopped waiting
//! for an earlier one.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tempfile::TempDir;

use crate::capture::spool::supervision::Supervision;
use crate::capture::spool::{headers, variables};
use crate::capture::supervisor::{Options, Reaper, Sampler, Spool, start_time};
use crate::formats::{sources, spool, store};
use crate::plumbing::scratch;
use crate::trace::{Interval, Ns};

/// The first answer, whose number is 0.
#[derive(Serialize)]
struct Greeting {
    library: PathBuf,
    /// For the library, and not for the environment.
    variables: BTreeMap<&'static str, String>,
    /// It is the owner's alone and ends with this process, so temporary traces go there too.
    folder: PathBuf,
}

/// Its number, and a block that has ended. Without one, a block is about to begin.
type Question = (u64, Option<Block>);

/// The process, the start and the end in Unix time, the file to write, and the folder with copies of
/// a notebook's cells.
type Block = (u32, Ns, Ns, PathBuf, PathBuf);

pub fn run() -> Result<ExitCode> {
    let (folder, greeting) = match open() {
        Ok(opened) => opened,
        Err(error) => return answer(0, Err::<(), _>(error)).map(|()| ExitCode::from(2)),
    };
    let (sampler, mut reaper) = (Sampler::start(folder.path()), Reaper::default());
    answer(0, Ok(greeting))?;
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        let (number, block): Question = serde_json::from_str(&line)?;
        let outcome = headers::read(folder.path()).and_then(|headers| {
            let saved = block.map_or(Ok(()), |block| save(&headers, block));
            reaper.reap(&headers, Ns::MAX, 0);
            saved
        });
        answer(number, outcome)?;
    }
    sampler.finish();
    Ok(ExitCode::SUCCESS)
}

fn open() -> Result<(TempDir, Greeting)> {
    let folder = scratch::guard(|| scratch::private("cuwhy-").suffix(".spool").tempdir())?;
    let spool = Spool::open(folder.path())?;
    let options = Options { hangs_only: true, has_ring: true, ..Options::default() };
    let texts = spool
        .variables(&options)?
        .into_iter()
        .map(|(name, value)| Ok((name, value.into_string().ok().context("TMPDIR is not UTF-8")?)));
    let texts: BTreeMap<_, _> = texts.collect::<Result<_>>()?;
    let hosted = spool.folder().join(variables::HOSTED);
    let library = hosted.join(variables::LIBRARY_NAME);
    fs::create_dir(hosted)?;
    symlink(&texts[variables::CUDA_INJECTION], &library)?;
    Ok((folder, Greeting { library, variables: texts, folder: spool.folder().into() }))
}

fn save(headers: &[headers::ProcessHeader], (pid, start, end, file, cells): Block) -> Result<()> {
    const NO_CUDA: &str = "the block made no CUDA call";
    let own = headers.iter().rfind(|it| it.pid() == pid && it.used_cuda()).context(NO_CUDA)?;
    let window = Interval::new(own.on_clock(start), own.on_clock(end));
    let mut trace = spool::read_processes(
        std::slice::from_ref(own),
        &Supervision::default().of_window(window),
    )?;
    let problem = trace.recording.as_ref().and_then(|it| it.problems.first());
    ensure!(!trace.calls.is_empty(), "{}", problem.map_or(NO_CUDA, String::as_str));
    trace.source_folder = Some(cells);
    sources::fingerprint_since(&mut trace, start_time(pid));
    store::write(&trace, &file, false)
}

fn answer(number: u64, outcome: Result<impl Serialize>) -> Result<()> {
    let line = serde_json::to_string(&(number, outcome.map_err(|error| format!("{error:#}"))))?;
    Ok(writeln!(std::io::stdout(), "{line}")?)
}
