//! `cuwhy gaps`.

use std::process::ExitCode;

use anyhow::Result;

use super::args::{Input, TableFormat};
use crate::analysis::Analysis;
use crate::analysis::stats::{HostIndex, Usage};
use crate::output::report::accounts::IdleByCause;
use crate::output::report::gaps::{GapList, Gaps};
use crate::output::report::waits::{ReadbackTable, SerializationTable};
use crate::output::report::{DataQuality, Headline, UsageTables};
use crate::plumbing::progress::Progress;

/// List idle time per device and per stream, with its causes
///
/// Each gap comes with the operations before and after it, and with what the host was doing.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy gaps trace.sqlite --top 20          The 20 longest gaps of each kind
  cuwhy gaps trace.sqlite --stream 14       Why one stream stands still
  cuwhy gaps trace.sqlite --csv > gaps.csv  Every gap")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: TableFormat,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (trace, scope) = &args.input.load()?;
    let top = args.output.top_or(10);
    let bar = Progress::new("Analysing", None);
    let measure = || (Usage::new(trace, scope), HostIndex::new(trace));
    let (analysis, (usage, host)) = &rayon::join(|| Analysis::new(trace, scope), measure);
    let list = |of_streams| GapList::new(analysis, host, of_streams, top);
    let (idle, (devices, streams)) = rayon::join(
        || IdleByCause(analysis.idle_by_cause()),
        || rayon::join(|| list(false), || list(true)),
    );
    let (readbacks, serialization) =
        (ReadbackTable::new(analysis, top), SerializationTable::new(analysis, top));
    drop(bar);
    let (headline, quality) = (Headline { trace, scope, usage }, DataQuality::new(trace, scope));
    let tables = UsageTables { trace, usage, span_ns: scope.span_ns(), top };
    let rows = devices.rows().chain(streams.rows());
    args.output.print(
        &[&headline, &quality, &tables, &idle, &readbacks, &serialization, &devices, &streams],
        || Gaps::new(&headline, &idle, (&readbacks, &serialization)),
        rows,
    )?;
    Ok(ExitCode::SUCCESS)
}
