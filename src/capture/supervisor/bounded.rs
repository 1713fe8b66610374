//! Runs programs one after another, and leaves nothing of one running when the next starts.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashSet;
use rustix::process::{self, WaitOptions};

use super::processes;
use super::signals::{self, Signals};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Exited(i32),
    Killed(i32),
    Hung,
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(out, "exits with status {status}"),
            Self::Killed(signal) => write!(out, "crashes ({})", signals::name(signal)),
            Self::Hung => write!(out, "hangs"),
        }
    }
}

pub struct Runner {
    signals: Signals,
    /// cuwhy, and the children that it was born with.
    others: FxHashSet<u32>,
}

impl Runner {
    /// To be made before any thread is, so that none takes the signals.
    pub fn new() -> Result<Self> {
        // Orphans then stay in the family, even those that start a session of their own.
        process::set_child_subreaper(Some(process::getpid()))?;
        Ok(Self { signals: Signals::take(), others: processes::tree(std::process::id()) })
    }

    pub fn run(&self, command: &mut Command, input: Stdio, limit: Duration) -> Result<Exit> {
        self.signals.restore_in(command);
        let (start, spawned) = (Instant::now(), command.stdin(input).spawn());
        let mut child =
            spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let ending = loop {
            let signal = self.signals.wait(Duration::from_millis(100));
            match child.try_wait()? {
                _ if signal.is_some_and(|signal| signal.asks_to_stop()) => break None,
                Some(status) => {
                    break status.code().map(Exit::Exited).or(status.signal().map(Exit::Killed));
                }
                None if start.elapsed() > limit => break Some(Exit::Hung),
                None => {}
            }
        };
        self.end_all()?;
        ending.context("interrupted")
    }

    fn end_all(&self) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(60);
        let start = Instant::now();
        loop {
            while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
            let left = &processes::tree(std::process::id()) - &self.others;
            let Some(pid) = left.iter().next() else { return Ok(()) };
            if start.elapsed() > PATIENCE {
                bail!("process {pid} of the program cannot be ended");
            }
            left.iter().for_each(|&pid| signals::send(pid, libc::SIGKILL));
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
