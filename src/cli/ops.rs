//! `cuwhy ops`.

use std::io;
use std::process::ExitCode;

use anyhow::Result;

use super::args::{Input, TableFormat};
use super::output;
use crate::output::report::ops::{OpList, Ops};
use crate::output::report::{Page, rows, why_no_gpu_records};

/// List every GPU operation
///
/// Operations come in the order of their starts; with --top, the longest come first. The number
/// in the first column is the one that `cuwhy why` takes.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuwhy ops trace.sqlite --top 10                    The ten longest operations
  cuwhy ops trace.sqlite --stream 13 --from 1.2s     One stream, from a time on
  cuwhy ops trace.sqlite --csv > ops.csv             Every field, full names")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: TableFormat,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (trace, scope) = args.input.load()?;
    let list = OpList::new(&trace, &scope, args.output.top_or(usize::MAX));
    if list.is_empty() {
        let reason = why_no_gpu_records(&trace);
        output::note(reason.as_deref().unwrap_or("no operation matches the filters"));
    }
    output::print(|out| {
        if args.output.csv {
            rows::write_csv(out, list.rows())
        } else if args.output.format.json {
            rows::write_json(out, &Ops::new(&trace, &scope), list.rows())
        } else {
            list.write_text(out, &Page::for_stream(&io::stdout()))
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
