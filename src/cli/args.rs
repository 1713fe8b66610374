//! Arguments that several commands share.

use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::output;
use crate::analysis::ranks::{REPORT_FORMAT, has_format};
use crate::formats;
use crate::output::report::rows::{self, Row};
use crate::output::report::{self, Page, Section};
use crate::plumbing::units;
use crate::tools::doctor::Checkup;
use crate::trace::{Cutting, Filter, Ns, Scope, Severity, Trace};

/// A trace and the part of it to look at.
#[derive(Debug, clap::Args)]
pub struct Input {
    /// A trace from cuwhy, nsys, PyTorch, JAX or TensorFlow; - reads stdin
    pub trace: PathBuf,
    #[command(flatten)]
    pub filter: FilterArgs,
}

impl Input {
    pub fn load(&self) -> Result<(Trace, Scope)> {
        let trace = load(&self.trace)?;
        let scope = trace.scope(&self.filter.to_filter())?.chosen;
        Ok((trace.0.trace, scope))
    }
}

#[derive(Debug, clap::Args)]
pub struct SourceFolder {
    /// Look for the program's source files in this folder, if they have moved
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

impl SourceFolder {
    pub fn checked(self) -> Result<Option<PathBuf>> {
        if let Some(folder) = &self.source {
            anyhow::ensure!(
                folder.is_dir(),
                "--source needs a folder, and {} is none",
                folder.display()
            );
        }
        Ok(self.source)
    }
}

fn own_output(path: &Path) -> Option<&'static str> {
    if Checkup::is_stored_in(path) {
        Some("the output of `cuwhy doctor --json`, which `cuwhy diff` compares with another")
    } else {
        let is_summary = path.is_file() && has_format(&formats::Source::at(path), REPORT_FORMAT);
        is_summary.then_some("a summary, which only `cuwhy report` reads")
    }
}

/// Reads a trace, and warns on stderr of what is wrong with it.
pub fn load(path: &Path) -> Result<crate::Trace> {
    let trace = crate::Trace::open(path).map_err(|error| explain(path, error.0))?;
    warn_of_losses(path, &trace.0.trace);
    Ok(trace)
}

/// Gives a better reason for a file that cuwhy wrote itself.
pub fn explain(path: &Path, error: anyhow::Error) -> anyhow::Error {
    own_output(path).map_or(error, |what| anyhow!("{} is not a trace but {what}", path.display()))
}

pub fn warn_of_losses(path: &Path, trace: &Trace) {
    for (counter, count) in trace.quality.entries() {
        if counter.severity() == Severity::Loss {
            output::note(&format!("warning: {}: {} ({count})", path.display(), counter.sentence()));
        }
    }
}

#[derive(Debug, Default, clap::Args)]
pub struct FilterArgs {
    /// Only the time inside the NVTX ranges or PyTorch annotations of this name; a final * is any ending
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    range: Option<String>,
    /// Start at this time on the trace's clock, such as 1.5s or 20ms
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration, help_heading = "Filters")]
    from: Option<Ns>,
    /// End at this time on the trace's clock
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration, help_heading = "Filters")]
    to: Option<Ns>,
    /// Only these GPUs
    #[arg(long, value_name = "N,…", value_delimiter = ',', help_heading = "Filters")]
    device: Vec<u32>,
    /// Only these streams
    #[arg(long, value_name = "N,…", value_delimiter = ',', help_heading = "Filters")]
    stream: Vec<u32>,
    /// Only these processes
    #[arg(long, value_name = "PID,…", value_delimiter = ',', help_heading = "Filters")]
    process: Vec<u32>,
    #[command(flatten)]
    rounds: RoundArgs,
    #[command(flatten)]
    cutting: CuttingArgs,
}

#[derive(Debug, Default, clap::Args)]
pub struct CuttingArgs {
    /// Analyse a long trace in one piece, which takes more time and memory
    #[arg(long)]
    exact: bool,
    /// Cut even a short trace into about this many pieces, to test them against --exact
    #[arg(long, hide = true, value_name = "N", conflicts_with = "exact")]
    pieces: Option<NonZeroUsize>,
}

impl CuttingArgs {
    pub fn to_cutting(&self) -> Cutting {
        match (self.exact, self.pieces) {
            (true, _) => Cutting::NEVER,
            (false, Some(count)) => Cutting::into_about(count.get()),
            (false, None) => Cutting::default(),
        }
    }
}

/// What repeats, where cuwhy's own answer is not the wanted one.
#[derive(Debug, Default, clap::Args)]
pub struct RoundArgs {
    /// A step is a range of this name, or a round of the loop at this line
    #[arg(long, value_name = "NAME|FILE:LINE")]
    step: Option<String>,
    /// The program is a server, and the ranges of this name are its requests
    #[arg(long, value_name = "NAME", conflicts_with = "step")]
    requests: Option<String>,
}

impl RoundArgs {
    pub fn to_filter(&self) -> Filter {
        Filter { step: self.step.clone(), requests: self.requests.clone(), ..Filter::default() }
    }
}

impl FilterArgs {
    pub fn to_filter(&self) -> Filter {
        Filter {
            range: self.range.clone(),
            from: self.from,
            to: self.to,
            devices: self.device.clone(),
            streams: self.stream.clone(),
            pids: self.process.clone(),
            cutting: self.cutting.to_cutting(),
            ..self.rounds.to_filter()
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Format {
    /// Print JSON, with times in nanoseconds
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints the sections on stdout, or else the result as JSON.
    pub fn print<R: Serialize>(
        &self,
        sections: &[&dyn Section],
        result: impl FnOnce() -> R,
    ) -> Result<()> {
        output::print(|out| match self.json {
            true => report::write_json(out, &result()),
            false => report::write_text(out, Page::for_stream(&io::stdout()), sections),
        })
    }
}

/// For commands whose output is mainly one table.
#[derive(Debug, clap::Args)]
pub struct TableFormat {
    #[command(flatten)]
    pub format: Format,
    /// Print the main table as CSV, with times in nanoseconds
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub top: Top,
}

impl TableFormat {
    /// For a command that has no flags for tables.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn of(json: bool) -> Self {
        Self { format: Format { json }, csv: false, top: Top { top: None } }
    }

    /// Text has a default; CSV and JSON are complete unless --top is given.
    pub fn top_or(&self, default: usize) -> usize {
        self.top.rows().unwrap_or(if self.csv || self.format.json { usize::MAX } else { default })
    }

    /// `rows` is the main table: all of the CSV, and the last field of the result.
    pub fn print<R: Serialize>(
        &self,
        sections: &[&dyn Section],
        result: impl FnOnce() -> R,
        rows: impl Iterator<Item = impl Row>,
    ) -> Result<()> {
        match (self.csv, self.format.json) {
            (true, _) => output::print(|out| rows::write_csv(out, rows)),
            (_, true) => output::print(|out| rows::write_json(out, &result(), rows)),
            _ => self.format.print(sections, result),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Top {
    /// Show at most N rows of each table; 0 shows all
    #[arg(long, value_name = "N")]
    top: Option<usize>,
}

impl Top {
    pub fn rows(&self) -> Option<usize> {
        self.top.map(|top| if top == 0 { usize::MAX } else { top })
    }
}
