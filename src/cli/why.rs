//! `cuwhy why`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::args::{Format, Input, Top};
use crate::analysis::Analysis;
use crate::output::report::chain::{WaitChain, Why};
use crate::plumbing::progress::Progress;
use crate::plumbing::units;
use crate::trace::{Id, OpId, Scope, Trace};

/// Show the chain of waits that decided when one operation started
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy why trace.sqlite 412                  Operation 412, as `ops` numbers it
  cuwhy why trace.sqlite stage2 --range step  The most delayed of that name")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// An operation's number, or part of a name: of those, the one after the longest gap in its stream
    op: String,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (trace, scope) = &args.input.load()?;
    let op = find(trace, scope, &args.op)?;
    let bar = Progress::new("Analysing", None);
    let analysis = &Analysis::new(trace, scope);
    let chain =
        WaitChain { analysis, chain: analysis.chain(op), top: args.top.rows().unwrap_or(12) };
    drop(bar);
    args.format.print(&[&chain], || Why::new(&chain))?;
    Ok(ExitCode::SUCCESS)
}

fn find(trace: &Trace, scope: &Scope, wanted: &str) -> Result<OpId> {
    if let Ok(number) = wanted.parse::<usize>() {
        if !(1..=trace.ops.len()).contains(&number) {
            bail!(
                "there is no operation {number}: the trace has {}",
                units::count(trace.ops.len(), "operation")
            );
        }
        return Ok(OpId::new(number - 1));
    }
    let matches =
        |work| trace.work_name(work).contains(wanted) || trace.work_label(work).contains(wanted);
    let is_named = Vec::from_iter(trace.works.iter().map(matches));
    let mut ran_dry = vec![scope.span.hull().start; trace.streams.len()];
    let gaps = scope.ops(trace).filter_map(|(id, op)| {
        let gap = op.start - std::mem::replace(&mut ran_dry[op.stream.index()], op.end);
        is_named[op.work.index()].then_some((gap, id))
    });
    let latest = gaps.max().map(|(_, id)| id);
    latest
        .with_context(|| format!("no operation's name contains {wanted:?}; `cuwhy ops` lists them"))
}
