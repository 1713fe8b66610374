//! Runs the program: once recorded, and then under the interposer.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::candidates::Choice;
use super::files::written;
use super::log::InterposerLog;
use super::output::{Output, STREAMS};
use crate::capture::spool::trial::{self, Edit, Plan, Purpose};
use crate::capture::supervisor;
use crate::capture::supervisor::{Exit, Runner};
use crate::formats::Capture;
use crate::plumbing::progress::Progress;
use crate::trace::{Filter, Trace};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/interpose.so"));
const LIBRARY_NAME: &str = "libcuwhy-interpose.so";

/// A run counts as hung after this many times the longest plain run, and some more for a short one.
const HUNG_FACTOR: u32 = 3;
const HUNG_MARGIN: Duration = Duration::from_secs(5);
/// A survey writes lines for each call, so a plain run may take far longer than the recording.
const PLAIN_FACTOR: u32 = 10;

pub struct TryOptions {
    pub command: Vec<OsString>,
    pub choices: Vec<Choice>,
    pub filter: Filter,
    pub verify: Option<String>,
    pub runs: u32,
    pub cupti: Option<PathBuf>,
}

/// What a fix changes: calls at some lines, and variables.
#[derive(Default)]
pub struct Changes {
    pub edits: Vec<Edit>,
    pub settings: Vec<(&'static str, &'static str)>,
}

pub struct Launcher<'a> {
    options: &'a TryOptions,
    runner: Runner,
    folder: TempDir,
    preloads: OsString,
    /// Of the runs with nothing changed.
    longest: Duration,
    pub files: ProgramFiles,
}

/// What the runs so far have done to the program's own files.
#[derive(Default)]
pub struct ProgramFiles {
    /// The last run had a fix, or did not come to its end.
    pub is_disturbed: bool,
    pub has_tried_fix: bool,
    /// Written with a fix, and not replaced by a plain run since.
    pub suspect: BTreeSet<PathBuf>,
}

pub struct ProgramRun {
    pub ending: Exit,
    pub output: Output,
    pub log: InterposerLog,
    pub is_timed: bool,
    /// What `--verify` said, in a run that is not timed.
    pub is_verified: Option<bool>,
}

impl<'a> Launcher<'a> {
    pub fn new(options: &'a TryOptions) -> Result<Self> {
        let runner = Runner::new()?;
        // It holds what the program prints and writes, and its command line.
        let folder = crate::plumbing::scratch::private("cuwhy-try-").tempdir()?;
        let (library, shown) = (folder.path().join(LIBRARY_NAME), folder.path().display());
        let preloads = match supervisor::preloads(&library) {
            Some(preloads) if supervisor::allows_execution(folder.path()) => preloads,
            _ => bail!("no library can be preloaded from {shown}; set TMPDIR to another folder"),
        };
        fs::write(library, LIBRARY)?;
        Ok(Self {
            options,
            runner,
            folder,
            preloads,
            longest: Duration::ZERO,
            files: ProgramFiles::default(),
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Its `STREAMS` go to files in `folder`.
    fn execute(&mut self, command: &mut Command, folder: &Path, limit: Duration) -> Result<Exit> {
        let [stdout, stderr] = STREAMS.map(|name| File::create(folder.join(name)));
        command.stdout(stdout?).stderr(stderr?);
        self.files.is_disturbed = true;
        self.runner.run(command, Stdio::null(), limit)
    }

    pub fn record(&mut self) -> Result<Trace> {
        let (_bar, start, file) =
            (Progress::new("Recording", None), Instant::now(), self.path("trace.sqlite"));
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "--kill-on-hang", "-o"]).arg(&file);
        command.args(
            self.options.cupti.iter().flat_map(|path| ["--cupti".as_ref(), path.as_os_str()]),
        );
        command.arg("--").args(&self.options.command);
        let ending = self.execute(&mut command, &self.path(""), Duration::MAX)?;
        self.files.is_disturbed = false;
        self.longest = start.elapsed();
        let Ok(Capture { trace, .. }) = crate::formats::open(&file) else {
            let said = self.last_error()?;
            bail!("nothing was recorded: {}", said.trim_start_matches("cuwhy: "));
        };
        let problem = match ending {
            Exit::Exited(0) if !trace.ops.is_empty() => return Ok(trace),
            Exit::Exited(0) => "no GPU work was recorded".into(),
            _ => format!("with nothing changed, the program {ending}"),
        };
        bail!("{problem}, so there is nothing to try. `cuwhy run` shows its output, and says more")
    }

    /// The last line that the recording or `--verify` wrote to stderr.
    fn last_error(&self) -> Result<String> {
        let lines = BufReader::new(File::open(self.path("stderr"))?).split(b'\n');
        let last = lines.map_while(Result::ok).last().unwrap_or("it printed no error".into());
        Ok(String::from_utf8_lossy(&last).into())
    }

    pub fn run_plain(&mut self, plan: &Plan) -> Result<ProgramRun> {
        let start = Instant::now();
        let run = self.interposed(plan, &[], PLAIN_FACTOR * self.limit())?;
        self.longest = if plan.purpose == Purpose::Survey {
            start.elapsed()
        } else {
            self.longest.max(start.elapsed())
        };
        ensure!(
            run.ending == Exit::Exited(0),
            "with no fix applied, the program {} in one of its runs",
            run.ending
        );
        ensure!(
            run.is_verified != Some(false),
            "the command of --verify fails with no fix applied: {}",
            self.last_error()?
        );
        Ok(run)
    }

    pub fn run(
        &mut self,
        changes: &Changes,
        purpose: Purpose,
        window: [u64; 2],
    ) -> Result<ProgramRun> {
        let plan = Plan { purpose, window, delay: 0, edits: changes.edits.clone() };
        self.interposed(&plan, &changes.settings, self.limit())
    }

    fn limit(&self) -> Duration {
        HUNG_FACTOR * self.longest + HUNG_MARGIN
    }

    fn interposed(
        &mut self,
        plan: &Plan,
        settings: &[(&str, &str)],
        limit: Duration,
    ) -> Result<ProgramRun> {
        let (logs, kept) = (TempDir::new_in(&self.folder)?, TempDir::new_in(&self.folder)?);
        fs::write(logs.path().join(trial::PLAN), plan.to_text())?;
        let mut command = Command::new(&self.options.command[0]);
        supervisor::Spool::eject(&mut command);
        command.args(&self.options.command[1..]).envs(settings.iter().copied());
        command.env(supervisor::PRELOAD, &self.preloads).env(trial::FOLDER, logs.path());
        let is_plain = plan.edits.is_empty() && settings.is_empty();
        self.files.has_tried_fix |= !is_plain;
        let ending = self.execute(&mut command, kept.path(), limit);

        // Even a run that was interrupted has written these.
        let written = written(logs.path(), self.folder.path())?;
        let (has_succeeded, files) = (matches!(ending, Ok(Exit::Exited(0))), &mut self.files);
        if !is_plain {
            files.suspect.extend(written.iter().map(|file| file.path.clone()));
        } else if has_succeeded {
            for file in written.iter().filter(|file| file.is_replaced) {
                files.suspect.remove(&file.path);
            }
        }
        let ending = ending?;
        // A plain run that fails needs no repair, unless an earlier fix may have led to it.
        files.is_disturbed = !is_plain || !has_succeeded && files.has_tried_fix;

        let (stdout, is_timed) = (kept.path().join(STREAMS[0]), plan.purpose == Purpose::Time);
        let output = Output::new(kept, &written).context("cannot keep what the program wrote")?;
        let is_verified = match &self.options.verify {
            Some(line) if !is_timed && has_succeeded => Some(self.verify(line, &stdout)?),
            _ => None,
        };
        Ok(ProgramRun {
            ending,
            output,
            log: InterposerLog::read(logs.path())?,
            is_timed,
            is_verified,
        })
    }

    fn verify(&self, line: &str, stdout: &Path) -> Result<bool> {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).stdout(Stdio::null()).stderr(File::create(self.path("stderr"))?);
        let input = File::open(stdout)?.into();
        Ok(self.runner.run(&mut shell, input, Duration::MAX)? == Exit::Exited(0))
    }
}
