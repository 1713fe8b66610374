//! `cuwhy report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::args::{self, FilterArgs, TableFormat};
use super::job::{self, Given, Merged};
use super::output;
use crate::output::report::ranks::{RankRow, Ranks};
use crate::output::report::{self, Page, rows, summary};
use crate::{Filter, Trace};

/// Verdict, findings ranked by their gain in each step, and a small timeline
///
/// Given several traces, in any number of files, it reports on them as the ranks of one job. The
/// output of `cuwhy report --json` may stand in for a trace there. `cuwhy TRACE` is short for this
/// command.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy report trace.sqlite                   The whole run
  cuwhy report trace.sqlite --full            With all tables
  cuwhy report trace.json.gz --range step     Only the ranges named `step`
  cuwhy report traces/                        Who holds up the job, or hung it
  cuwhy report trace-7.sqlite --json > 7.json A summary to merge elsewhere")]
pub struct Args {
    /// Traces, summaries, or folders or tar archives of them; - reads stdin
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Print every table, not only what fits one screen; --top implies it
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    source: args::SourceFolder,
    #[command(flatten)]
    output: TableFormat,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let filter = args.filter.to_filter();
    let source_folder = args.source.checked()?;
    match job::read(&args.traces, &filter)? {
        Given::One(mut trace) => {
            trace.0.trace.source_folder = source_folder;
            print(&trace, &filter, args.full, &args.output)
        }
        Given::Several(merged) => print_job(&merged, &args.output),
    }
}

fn print_job(merged: &Merged, format: &TableFormat) -> Result<ExitCode> {
    let report = merged.report(format.top.rows());
    match format.csv {
        true => {
            output::print(|out| rows::write_csv(out, merged.job.ranks.iter().map(RankRow::new)))?
        }
        false => format.format.print(&[&report], || Ranks::new(&report))?,
    }
    Ok(ExitCode::from(if merged.unreadable.is_empty() { 0 } else { 2 }))
}

pub fn print(
    trace: &Trace,
    filter: &Filter,
    is_full: bool,
    format: &TableFormat,
) -> Result<ExitCode> {
    if format.csv {
        return print_job(&Merged::new(job::summarise_trace(trace, filter))?, format);
    }
    args::warn_of_losses(&trace.0.name, &trace.0.trace);
    let (scope, top) = (trace.scope(filter)?, format.top.rows());
    let (page, merged) = (Page::for_stream(&std::io::stdout()), Merged::within(trace, filter)?);
    let job = merged.as_ref().map(|it| it.report(top));
    output::print(|out| match (format.format.json, is_full || top.is_some(), &job) {
        (true, ..) => {
            let mut report = scope.report_with(top);
            report.job = job.as_ref().map(Ranks::new);
            report::write_json(out, &report)
        }
        (_, true, _) => {
            job.iter().try_for_each(|job| {
                report::write_text(out, page.clone(), &[job]).and(writeln!(out))
            })?;
            summary::write(out, page, &trace.0.trace, &scope.chosen, top)
        }
        (_, _, Some(job)) => report::write_text(out, page, &[job]),
        _ => report::brief::write(out, page, &trace.0.trace, &scope.chosen),
    })?;
    Ok(ExitCode::SUCCESS)
}
