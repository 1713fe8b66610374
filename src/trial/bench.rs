//! Runs the program: once recorded, and then under the interposer.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::log::Log;
use super::output::Output;
use super::{Request, Variant};
use crate::import::Capture;
use crate::progress::Task;
use crate::record::{self, Ending, Runner};
use crate::spool::trial::{self, Plan, Purpose};
use crate::trace::Trace;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/interpose.so"));
const LIBRARY_NAME: &str = "libcuwhy-interpose.so";
const OUTPUTS: [&str; 2] = ["stdout", "stderr"];

pub struct Bench<'a> {
    request: &'a Request,
    runner: Runner,
    folder: TempDir,
    preloads: OsString,
    /// Of the runs with nothing changed.
    longest: Duration,
}

pub struct Run {
    pub ending: Ending,
    pub output: Output,
    pub log: Log,
    /// What `--verify` said, in a run that is not timed.
    pub is_verified: Option<bool>,
}

impl<'a> Bench<'a> {
    pub fn new(request: &'a Request) -> Result<Self> {
        let (runner, folder) =
            (Runner::new()?, tempfile::Builder::new().prefix("cuwhy-try-").tempdir()?);
        let (library, shown) = (folder.path().join(LIBRARY_NAME), folder.path().display());
        let preloads =
            record::preloads(&library).filter(|_| record::allows_execution(folder.path()));
        let preloads = preloads.with_context(|| {
            format!("no library can be preloaded from {shown}; set TMPDIR to another folder")
        })?;
        fs::write(library, LIBRARY)?;
        Ok(Self { request, runner, folder, preloads, longest: Duration::ZERO })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn execute(&self, command: &mut Command, limit: Duration) -> Result<Ending> {
        let [stdout, stderr] = OUTPUTS.map(|name| File::create(self.path(name)));
        self.runner.run(command.stdout(stdout?).stderr(stderr?), Stdio::null(), limit)
    }

    fn written(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.path(name))?).into_owned())
    }

    pub fn record(&mut self) -> Result<Trace> {
        let (_bar, start, file) =
            (Task::new("Recording", None), Instant::now(), self.path("trace.sqlite"));
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "--kill-on-hang", "-o"]).arg(&file);
        command.args(
            self.request.cupti.iter().flat_map(|path| ["--cupti".as_ref(), path.as_os_str()]),
        );
        let ending = self.execute(command.arg("--").args(&self.request.command), Duration::MAX)?;
        self.longest = start.elapsed();
        let Ok(Capture { trace, .. }) = crate::import::open(&file) else {
            let said = self.last_words()?;
            bail!("nothing was recorded: {}", said.trim_start_matches("cuwhy: "));
        };
        let problem = match ending {
            Ending::Exited(0) if !trace.ops.is_empty() => return Ok(trace),
            Ending::Exited(0) => "no GPU work was recorded".into(),
            _ => format!("with nothing changed, the program {ending}"),
        };
        bail!("{problem}, so there is nothing to try. `cuwhy run` shows its output, and says more")
    }

    /// The last line that the last command wrote to stderr.
    fn last_words(&self) -> Result<String> {
        Ok(self.written("stderr")?.lines().next_back().unwrap_or("it printed no error").into())
    }

    pub fn run_plain(&mut self, plan: &Plan) -> Result<Run> {
        let start = Instant::now();
        // A survey writes lines for each call, so it may take far longer than the recording.
        let run = self.follow(plan, &[], 10 * self.limit())?;
        self.longest = if plan.purpose == Purpose::Survey {
            start.elapsed()
        } else {
            self.longest.max(start.elapsed())
        };
        ensure!(
            run.ending == Ending::Exited(0),
            "with no fix applied, the program {} in one of its runs",
            run.ending
        );
        ensure!(
            run.is_verified != Some(false),
            "the command of --verify fails with no fix applied: {}",
            self.last_words()?
        );
        Ok(run)
    }

    pub fn run(&self, variant: &Variant, purpose: Purpose, window: [u64; 2]) -> Result<Run> {
        self.follow(
            &Plan { purpose, window, edits: variant.edits.clone() },
            &variant.settings,
            self.limit(),
        )
    }

    /// After this, a run counts as hung.
    fn limit(&self) -> Duration {
        3 * self.longest + Duration::from_secs(5)
    }

    fn follow(&self, plan: &Plan, settings: &[(&str, &str)], limit: Duration) -> Result<Run> {
        let logs = tempfile::tempdir_in(&self.folder)?;
        fs::write(logs.path().join(trial::PLAN), plan.to_text())?;
        let mut command = Command::new(&self.request.command[0]);
        record::Spool::eject(&mut command);
        command.args(&self.request.command[1..]).envs(settings.iter().copied());
        command.env(record::PRELOAD, &self.preloads);
        let ending = self.execute(command.env(trial::FOLDER, logs.path()), limit)?;
        let output = Output::new(&(self.written("stdout")? + "\n" + &self.written("stderr")?));
        let verify = self
            .request
            .verify
            .as_ref()
            .filter(|_| plan.purpose != Purpose::Time && ending == Ending::Exited(0));
        let is_verified = verify.map(|line| self.verify(line)).transpose()?;
        Ok(Run { ending, output, log: Log::read(logs.path())?, is_verified })
    }

    fn verify(&self, line: &str) -> Result<bool> {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).stdout(Stdio::null()).stderr(File::create(self.path("stderr"))?);
        let stdout = File::open(self.path("stdout"))?;
        Ok(self.runner.run(&mut shell, stdout.into(), Duration::MAX)? == Ending::Exited(0))
    }
}
