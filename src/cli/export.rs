//! `cuwhy export`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use super::args::{self, Input};
use super::job;
use super::output::{self, OutputFile};
use crate::formats;
use crate::output::export::leftovers::{Stamp, Written, partitions_of};
use crate::output::export::{self, Subject, parquet, perfetto, sqlite};
use crate::plumbing::progress::Progress;
use crate::trace::{Filter, Scope, Trace};

const EXAMPLES: &str = "\
Examples:
  cuwhy export run.sqlite                 write run.pftrace, for ui.perfetto.dev
  cuwhy export nsys.sqlite -o run.sqlite  cuwhy's format, with gaps and findings
  cuwhy export run.sqlite --redact -o bug.sqlite  without your names and paths
  cuwhy export traces/ -o job.parquet     tables, partitioned by rank";

/// Write a Perfetto trace, a cuwhy SQLite file or Parquet tables
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to write; a name that ends in .sqlite gives SQLite, .parquet a folder of tables for
    /// one trace or all ranks, and any other Perfetto
    /// [default: the trace's name with .pftrace, in the current directory]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    source: ExportInput,
}

/// What `view` and `export` share.
#[derive(Debug, clap::Args)]
pub struct ExportInput {
    /// Replace paths, command lines and the names of kernels, ranges and functions
    #[arg(long)]
    pub redact: bool,
    /// Overwrite the output if it exists
    #[arg(short, long)]
    pub force: bool,
    #[command(flatten)]
    pub input: Input,
    /// The traces of a job's other ranks
    #[arg(value_name = "TRACE")]
    more: Vec<PathBuf>,
}

impl ExportInput {
    pub fn paths(&self) -> Vec<PathBuf> {
        [&self.input.trace].into_iter().chain(&self.more).cloned().collect()
    }

    pub fn prepare(&self, mut trace: Trace) -> Result<(Trace, Scope)> {
        let mut scope = crate::analysis::rounds::scope(&trace, &self.input.filter.to_filter())?;
        if self.redact {
            export::redact(&mut trace, &mut scope);
        }
        Ok((trace, scope))
    }

    /// `runs/step.sqlite.gz` gives `step.EXTENSION`.
    pub fn default_output(&self, extension: &str) -> PathBuf {
        let name = self.input.trace.file_name().and_then(|name| name.to_str());
        let name = name.filter(|&name| !self.redact && name != "-").unwrap_or("trace");
        let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        format!("{stem}.{extension}").into()
    }
}

pub fn run(Args { output, source }: Args) -> Result<ExitCode> {
    let path = output.unwrap_or_else(|| source.default_output("pftrace"));
    let extension = path.extension().map(|it| it.to_string_lossy().to_lowercase());
    let is_sqlite = match extension.as_deref() {
        Some("sqlite" | "sqlite3" | "db") => true,
        Some("parquet") => return write_parquet(&path, &source),
        Some("html" | "htm") => bail!("`cuwhy view` writes HTML; `export` does not"),
        Some(other @ ("json" | "csv" | "gz")) => bail!(
            "`export` writes no .{other} files: name a .pftrace, .sqlite or .parquet. \
             `cuwhy ops` has --json and --csv"
        ),
        _ => false,
    };
    ensure!(source.more.is_empty(), "only Parquet holds several traces: add -o job.parquet");
    let file = OutputFile::create(&path, source.force, &[&source.input.trace])?;
    let (trace, scope) = source.prepare(args::load(&source.input.trace)?.0.trace)?;
    let bar = Progress::new("Exporting", None);
    let subject = Subject::new(&trace, &scope);
    if is_sqlite {
        drop(file);
        sqlite::write(&path, source.force, &subject)?;
    } else {
        file.write(|out| Ok(perfetto::write(out, &subject)?))?;
    }
    drop(bar);
    output::note(&format!("wrote {}", path.display()));
    Ok(ExitCode::SUCCESS)
}

fn write_parquet(folder: &Path, source: &ExportInput) -> Result<ExitCode> {
    let (files, unlisted) = job::expand(&source.paths());
    unlisted.into_iter().try_for_each(Err)?;
    let (bar, mut taken) = (Progress::new("Exporting", files.len() as u64), BTreeSet::new());
    let mut written = Written::default();
    for file in &files {
        for capture in formats::read(file).map_err(|error| args::explain(&file.name, error))? {
            let (trace, scope) = source.prepare(capture.trace)?;
            let ranks = job::ranks_in(&trace, &Filter::default()).into_iter();
            let ranks = Vec::from_iter(ranks.filter_map(|(rank, pids)| Some((rank?, pids))));
            let rank = if ranks.is_empty() { trace.origin.rank } else { None };
            ensure!(
                ranks
                    .iter()
                    .map(|(rank, _)| Some(*rank))
                    .chain([rank])
                    .all(|rank| taken.insert(rank)),
                "{} has the same rank as an earlier trace, or both have none; export it into another folder",
                capture.name.display()
            );
            let zero =
                capture.began.or(trace.recording.as_ref().and_then(|recording| recording.zero));
            let end = Scope::whole(&trace).with_stall().span.hull().end;
            let time = zero.map(|zero| [zero, zero.saturating_add(end)]);
            let stamp = Stamp { time, is_redacted: source.redact };
            let target =
                parquet::ExportFolder { folder, force: source.force, ranks: &ranks, rank, stamp };
            written.files.extend(parquet::write(&target, &Subject::new(&trace, &scope))?);
            written.stamps.push(stamp);
        }
        bar.advance(1);
    }
    drop(bar);
    let shown = folder.display();
    if source.force {
        let removed = written.remove_leftovers(folder)?;
        if !removed.is_empty() {
            output::note(&format!("removed an earlier export's {}", partitions_of(&removed)));
        }
    }
    let unredacted = written.unredacted_beside(folder);
    ensure!(
        unredacted.is_empty(),
        "{shown} also holds {} unredacted; choose another folder, or pass --force to remove that",
        partitions_of(&unredacted)
    );
    output::note(&format!("wrote {shown}"));
    Ok(ExitCode::SUCCESS)
}
