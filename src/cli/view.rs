//! `cuwhy view`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::args;
use super::export::ExportInput;
use super::job::{self, Given, Merged};
use super::output::{self, OutputFile};
use crate::output::export::{self, Subject, html};
use crate::plumbing::progress::Progress;

const EXAMPLES: &str = "\
Examples:
  cuwhy view run.sqlite                          write run.html
  cuwhy view run.sqlite --range step             only the ranges called step
  cuwhy view run.sqlite --redact -o public.html  without your names and paths
  cuwhy view traces/                             a row for each rank of a job

The file opens offline in any current browser, and makes no network request.";

/// Write an offline HTML timeline
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to write [default: the trace's name with .html, in the current directory]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    source: ExportInput,
    #[command(flatten)]
    folder: args::SourceFolder,
}

pub fn run(Args { output, source, folder }: Args) -> Result<ExitCode> {
    let folder = folder.checked()?;
    let path = output.unwrap_or_else(|| source.default_output("html"));
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ensure!(
        !["png", "svg", "pdf", "json", "sqlite", "pftrace"].contains(&&*extension),
        "`view` writes HTML, not .{extension} files; `cuwhy export` writes .pftrace and .sqlite"
    );
    let (inputs, filter) = (source.paths(), source.input.filter.to_filter());
    let file = OutputFile::create(
        &path,
        source.force,
        &Vec::from_iter(inputs.iter().map(PathBuf::as_path)),
    )?;
    let trace = match job::read(&inputs, &filter)? {
        Given::One(trace) if source.redact => trace.0,
        Given::One(trace) => match Merged::within(&trace, &filter)? {
            Some(merged) => return view_job(&merged, file, &path, &source),
            None => trace.0,
        },
        Given::Several(merged) => return view_job(&merged, file, &path, &source),
    };
    args::warn_of_losses(&trace.name, &trace.trace);
    let (mut trace, scope) = source.prepare(trace.trace)?;
    trace.source_folder = folder.filter(|_| !source.redact);
    let mut is_summarised = false;
    file.write(|out| {
        let _bar = Progress::new("Drawing", None);
        is_summarised = html::write(out, &Subject::for_page(&trace, &scope), &title(&source))?;
        Ok(())
    })?;
    let remark = if is_summarised { ", summarised away from the findings" } else { "" };
    output::note(&format!("wrote {}{remark}", path.display()));
    Ok(ExitCode::SUCCESS)
}

fn view_job(
    merged: &Merged,
    file: OutputFile,
    path: &Path,
    source: &ExportInput,
) -> Result<ExitCode> {
    ensure!(!source.redact, "--redact takes one trace; `cuwhy export --redact` each rank's first");
    file.write(|out| export::job::write(out, &merged.report(None), &title(source)))?;
    output::note(&format!("wrote {}", path.display()));
    Ok(ExitCode::from(if merged.unreadable.is_empty() { 0 } else { 2 }))
}

fn title(source: &ExportInput) -> String {
    let path: &Path = &source.input.trace;
    match source.redact {
        true => "redacted trace".into(),
        false => path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into(),
    }
}
