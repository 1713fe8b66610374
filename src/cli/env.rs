//! `cuwhy env`.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::output;
use super::tracing::TracingArgs;
use crate::capture::spool::folder::{SUPERVISION_FILE, process_files};
use crate::capture::spool::supervision::Supervision;
use crate::capture::supervisor::Spool;

const EXAMPLES: &str = "\
Examples:
  (eval \"$(cuwhy env --spool job.spool)\"; ./program)
  cuwhy report job.spool

  cuwhy env --spool job.spool
  LD_PRELOAD=$PWD/job.spool/libcuwhy-inject.so ./program";

/// Print the variables that inject the tracer without `cuwhy run`
///
/// Every CUDA program that starts with them records into the spool, which `cuwhy report` reads
/// at any time, even while a program hangs.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder to record into; the tracer's library is put there too
    #[arg(long, value_name = "DIR", default_value = "cuwhy.spool")]
    spool: PathBuf,

    #[command(flatten)]
    tracing: TracingArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let shown = args.spool.display();
    let failure = || format!("cannot record into {shown}");
    let spool = Spool::open(&args.spool).with_context(failure)?;
    // It is never run: the changes to its environment are what is printed.
    let mut program = Command::new("program");
    spool.inject(&mut program, &args.tracing.options(&[]))?;
    if !process_files(spool.folder())?.is_empty() {
        output::note(&format!("{shown} already holds a recording; new processes will join it"));
    }
    if !spool.folder().join(SUPERVISION_FILE).exists() {
        spool.describe(&Supervision::default()).with_context(failure)?;
    }
    output::print(|out| {
        program.get_envs().try_for_each(|(name, value)| {
            let name = name.as_bytes();
            out.write_all(&match value {
                Some(value) => [b"export ", name, b"=", &quoted(value.as_bytes()), b"\n"].concat(),
                None => [b"unset ", name, b"\n"].concat(),
            })
        })
    })?;
    Ok(ExitCode::SUCCESS)
}

/// For a POSIX shell.
fn quoted(value: &[u8]) -> Vec<u8> {
    if value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte)) {
        return value.to_vec();
    }
    let pieces: Vec<_> = value.split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat()
}
