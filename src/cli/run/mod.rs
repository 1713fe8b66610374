//! `cuwhy run`.

mod args;
mod conclude;
pub mod keeper;
mod live;
mod status;
mod steps;

use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

pub use self::args::Args;
use self::live::Live;
use super::check::{Gate, RuleArgs};
use super::output::note;
use crate::capture::supervisor::{self, Naming, Spool};

pub fn run(mut args: Args) -> Result<ExitCode> {
    let gate = gate(&mut args)?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    if let Some(other) = supervisor::other_injection() {
        let advice = "Run cuwhy outside it, or unset CUDA_INJECTION64_PATH";
        let reason = format!("another profiler is injected ({}). {advice}", other.display());
        return untraced(&args, command, &reason);
    }
    let (naming, mut spool) = match prepare(&args) {
        Ok(prepared) => prepared,
        Err(error) if is_full(&error) => {
            let reason = format!("{error:#}. Make room, or choose another disk with -o");
            return untraced(&args, command, &reason);
        }
        Err(error) => return Err(error),
    };
    let (ended, outcome) = match Live::new(&args, &naming, &spool, gate).supervise(command) {
        Ok(ended) => ended,
        Err(error) => {
            spool.remove();
            return Err(error);
        }
    };
    if ended.supervision.is_over {
        spool.remove_library();
    }
    match &outcome {
        Ok(_) if args.spool.is_none() && ended.supervision.is_over => spool.remove(),
        Ok(_) if args.spool.is_some() => {}
        Ok(_) => note(&format!("processes are still recording into {}", spool.folder().display())),
        Err(error) => note(&format!(
            "{error:#}. The recording is kept: `cuwhy report {}` reads it.",
            spool.folder().display()
        )),
    }
    let unchecked = if args.check { 2 } else { 0 };
    Ok(if ended.status == 0 { outcome.unwrap_or(unchecked) } else { ended.status }.into())
}

fn gate(args: &mut Args) -> Result<Option<Gate>> {
    ensure!(args.check || args.rules == RuleArgs::default(), "rules apply only with --check");
    for file in [&mut args.rules.junit, &mut args.rules.markdown, &mut args.rules.sarif]
        .into_iter()
        .flatten()
    {
        *file = Naming::new(file).file(None);
    }
    let trace = args.output.as_deref().map(|file| Naming::new(file).file(None)).unwrap_or_default();
    args.check.then(|| Gate::new(&args.rules, args.filter(), &trace, args.force)).transpose()
}

/// Becomes the program, and so returns only if that cannot start.
fn untraced(args: &Args, mut command: Command, reason: &str) -> Result<ExitCode> {
    use std::os::unix::process::CommandExt;
    ensure!(!args.check, "{reason}. There would be nothing to check");
    note(&format!("{reason}. The program runs untraced."));
    supervisor::pass_on_sigpipe(&mut command);
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn is_full(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(StorageFull | QuotaExceeded | FileTooLarge))
}

/// Refuses before the program starts whatever would keep its trace from being written.
fn prepare(args: &Args) -> Result<(Naming, Spool)> {
    let claim = |naming: Naming, force| {
        let file = naming.file(None);
        check_target(&file, force)?;
        let chosen = args.spool.as_deref().map(|folder| Naming::new(folder).file(None));
        let folder = chosen.unwrap_or_else(|| naming.spool());
        let spool = match Spool::claim(&folder, force || args.force && args.spool.is_some()) {
            Err(error) if is_full(&error) && args.spool.is_none() => claim_elsewhere().ok_or(error),
            spool => spool,
        };
        match spool {
            Err(error) if error.is::<io::Error>() => {
                Err(error.context(format!("cannot record into {}", folder.display())))
            }
            spool => Ok((naming, spool?)),
        }
    };
    if let Some(template) = &args.output {
        return claim(Naming::new(template), args.force);
    }
    let is_free = |naming: &Naming| {
        [naming.file(None), naming.spool()].iter().all(|path| path.symlink_metadata().is_err())
    };
    for naming in Naming::defaults().filter(is_free) {
        match claim(naming, false) {
            // Another run took the name first.
            Err(error) if args.spool.is_none() && !error.is::<io::Error>() => {}
            claimed => return claimed,
        }
    }
    bail!("every default name is taken; choose one with -o")
}

/// With the output's disk full, there can still be a report.
fn claim_elsewhere() -> Option<Spool> {
    let folder = crate::plumbing::scratch::private("cuwhy-").suffix(".spool").tempdir().ok()?;
    let spool = Spool::claim(folder.path(), false).ok()?;
    _ = folder.keep();
    Some(spool)
}

pub fn check_target(file: &Path, force: bool) -> Result<()> {
    let shown = file.display();
    if file.symlink_metadata().is_ok() {
        ensure!(file.is_file(), "{shown} is not a regular file; choose another name");
        ensure!(force, "{shown} exists; choose another name, or pass --force to replace it");
    }
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty());
    tempfile::tempfile_in(folder.unwrap_or(Path::new(".")))
        .map(drop)
        .with_context(|| format!("cannot create {shown}"))
}
