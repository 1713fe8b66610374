//! `cuwhy check`, and the same rules for `cuwhy run --check`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::args::{self, Format};
use super::output::OutputFile;
use crate::plumbing::progress::Progress;
use crate::tools::check::{self, Exception, Limit};
use crate::{Check, Filter, Rules, Status, Trace};

/// Fail when a trace breaks a rule; for CI
///
/// Rules come from the flags below and from the [check] table of ./cuwhy.toml. The exit status is
/// 0 if all are kept, 1 if one is broken, and 2 if the trace is too incomplete to tell.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy check trace.sqlite --range step --deny-blocking-async
  cuwhy check trace.sqlite --deny legacy-stream,alloc-free --allow-range setup
  cuwhy check trace.sqlite --steady --max-idle 10% --min-overlap 50%
  cuwhy check trace.sqlite --baseline main.sqlite --junit cuwhy.xml")]
pub struct Args {
    /// A cuwhy trace or spool directory, an nsys SQLite export, or Kineto JSON
    trace: PathBuf,
    /// Judge only the time inside the NVTX ranges or PyTorch annotations of this name
    #[arg(long, value_name = "NAME")]
    range: Option<String>,
    #[command(flatten)]
    rounds: args::RoundArgs,
    #[command(flatten)]
    cutting: args::CuttingArgs,
    #[command(flatten)]
    format: Format,
    /// Replace the files of --junit, --markdown and --sarif if they exist
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    rules: RuleArgs,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleArgs {
    /// Judge only the steady state: the program's steps, without start-up and warm-up
    #[arg(long)]
    steady: bool,
    /// Fail if one of these causes held up any work, or kernels have this kind of headroom; `cuwhy explain` lists them
    #[arg(long, value_name = "CAUSE,…", value_delimiter = ',')]
    deny: Vec<check::Denied>,
    /// Let a denied cause pass if it held work up for less than this in all: 1% or 200us
    #[arg(long, value_name = "LIMIT")]
    ignore_below: Option<Limit>,
    /// Fail if an Async call waited for GPU work or staged pageable memory
    #[arg(long)]
    deny_blocking_async: bool,
    /// Fail if a GPU is idle for more than this share of the span, or this long: 10% or 5ms
    #[arg(long, value_name = "LIMIT")]
    max_idle: Option<Limit>,
    /// Fail if two or more operations run for less than this share of the busy time, or this long
    #[arg(long, value_name = "LIMIT")]
    min_overlap: Option<Limit>,
    /// Fail if the p99 of a server's requests is over this time, or this share of their median: 20ms or 300%
    #[arg(long, value_name = "LIMIT")]
    max_p99: Option<Limit>,
    /// Fail if the run is slower than this trace
    #[arg(long, value_name = "TRACE")]
    baseline: Option<PathBuf>,
    /// How much slower than the baseline still passes [default: 5%]
    #[arg(long, value_name = "LIMIT")]
    tolerance: Option<Limit>,
    /// Excuse the calls made from this FILE:LINE, FILE or function
    #[arg(long, value_name = "SITE")]
    allow_site: Vec<String>,
    /// Excuse what happens inside the ranges of this name; a final * matches any ending
    #[arg(long, value_name = "NAME")]
    allow_range: Vec<String>,
    /// Judge a trace that has lost records by those that it has
    #[arg(long)]
    allow_incomplete: bool,
    /// Read rules from this file instead of ./cuwhy.toml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also write the outcome as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Also write the outcome as Markdown
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Also write the outcome as SARIF, which shows on the lines of a pull request
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<PathBuf>,
}

/// Rules that are ready to be applied. Whatever can be wrong with them has been found, so `run`
/// makes one before it starts its program.
pub struct Gate {
    rules: Rules,
    baseline: Option<Trace>,
    junit: Option<OutputFile>,
    markdown: Option<OutputFile>,
    sarif: Option<OutputFile>,
    /// Each trace judged so far, by name.
    judged: Vec<(String, Check)>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let cutting = args.cutting.to_cutting();
    let filter = Filter { range: args.range, cutting, ..args.rounds.to_filter() };
    let mut gate = Gate::new(&args.rules, filter, &args.trace, args.force)?;
    gate.judge(&args::load(&args.trace)?, &args.trace)?;
    Ok(gate.finish(|check| args.format.print(&[check], || check))?.into())
}

impl Gate {
    pub fn new(args: &RuleArgs, filter: Filter, trace: &Path, force: bool) -> Result<Self> {
        let default = Some(Path::new(check::FILE_NAME)).filter(|path| path.exists());
        let config = args.config.as_deref().or(default);
        let stored = config.map(check::Rules::read).transpose()?.unwrap_or_default();
        let rules = Rules(stored.overridden_by(args.to_rules(filter)).settled()?);
        let outputs =
            Vec::from_iter([&args.junit, &args.markdown, &args.sarif].into_iter().flatten());
        ensure!(
            BTreeSet::from_iter(&outputs).len() == outputs.len(),
            "two of --junit, --markdown and --sarif name one file"
        );
        let inputs = Vec::from_iter(
            [Some(trace), rules.0.baseline.as_deref(), config].into_iter().flatten(),
        );
        let create = |path: &Option<PathBuf>| {
            path.as_ref().map(|path| OutputFile::create(path, force, &inputs)).transpose()
        };
        let (junit, markdown, sarif) =
            (create(&args.junit)?, create(&args.markdown)?, create(&args.sarif)?);
        let baseline = rules.0.baseline.as_deref().map(args::load).transpose()?;
        baseline.as_ref().map(|trace| trace.as_baseline(&rules)).transpose()?;
        Ok(Self { baseline, rules, junit, markdown, sarif, judged: Vec::new() })
    }

    pub fn judge(&mut self, trace: &Trace, path: &Path) -> Result<()> {
        let _bar = Progress::new("Checking", None);
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
        self.judged.push((name.into(), trace.check_against(&self.rules, self.baseline.as_ref())?));
        Ok(())
    }

    /// Shows the outcome, writes the files, and returns the exit status.
    pub fn finish(self, show: impl FnOnce(&Check) -> Result<()>) -> Result<u8> {
        let (name, check) = Check::combine(self.judged);
        show(&check)?;
        let root = std::env::current_dir().unwrap_or_default();
        for (file, text) in [
            (self.junit, check.junit(&name)?),
            (self.markdown, check.markdown(&name)),
            (self.sarif, check.sarif(&name, &root)),
        ] {
            file.map_or(Ok(()), |file| file.write(|out| Ok(out.write_all(text.as_bytes())?)))?;
        }
        Ok(match check.status {
            Status::Passed => 0,
            Status::Failed => 1,
            Status::Undecided => 2,
        })
    }
}

impl RuleArgs {
    fn to_rules(&self, Filter { range, step, requests, cutting, .. }: Filter) -> check::Rules {
        let sites = self
            .allow_site
            .iter()
            .map(|site| Exception { site: Some(site.clone()), ..Exception::default() });
        let ranges = self
            .allow_range
            .iter()
            .map(|range| Exception { range: Some(range.clone()), ..Exception::default() });
        check::Rules {
            range,
            step,
            requests,
            cutting,
            steady: self.steady,
            deny: self.deny.clone(),
            ignore_below: self.ignore_below,
            deny_blocking_async: self.deny_blocking_async,
            max_idle: self.max_idle,
            min_overlap: self.min_overlap,
            max_p99: self.max_p99,
            baseline: self.baseline.clone(),
            tolerance: self.tolerance,
            allow: sites.chain(ranges).collect(),
            allow_incomplete: self.allow_incomplete,
        }
    }
}
