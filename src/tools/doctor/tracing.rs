//! Finds out whether tracing works, by tracing a program that launches one kernel.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};

use super::checkup::Tracing;
use super::child::output_within;
use crate::capture::supervisor::{self, Options, Spool};
use crate::formats::spool;

const LIMIT: Duration = Duration::from_secs(15);

pub fn try_it(program: Command, cupti: Option<&Path>) -> Tracing {
    match trace(program, cupti) {
        Ok(libcupti) => Tracing::Works { libcupti },
        Err(error) => Tracing::Fails { reason: format!("{error:#}") },
    }
}

/// The libcupti that recorded the kernel.
fn trace(mut program: Command, cupti: Option<&Path>) -> Result<String> {
    if supervisor::other_injection().is_some() {
        bail!("another profiler is injected. Unset CUDA_INJECTION64_PATH.");
    }
    let folder = crate::plumbing::scratch::guard(|| {
        crate::plumbing::scratch::private("cuwhy-doctor-").tempdir()
    })?;
    let spool = Spool::open(folder.path())?;
    let options = Options { cupti: cupti.map(Path::to_owned), ..Options::default() };
    spool.inject(&mut program, &options)?;
    let (_, status) = output_within(program, LIMIT)?;
    match status {
        None => bail!("the traced test program did not end"),
        Some(status) if !status.success() => bail!("the traced test program failed ({status})"),
        Some(_) => {}
    }
    let trace = spool::read(spool.folder())?;
    let recording = trace.recording.unwrap_or_default();
    match (recording.cupti, recording.problems.first()) {
        (Some(libcupti), _) if !trace.ops.is_empty() => Ok(libcupti),
        (_, Some(problem)) => bail!("{}", problem.trim_start_matches("CUDA was not traced: ")),
        (Some(libcupti), None) => {
            bail!("{libcupti} recorded no kernel. Name a newer one with --cupti.")
        }
        (None, None) => bail!("the driver did not load the tracer"),
    }
}
