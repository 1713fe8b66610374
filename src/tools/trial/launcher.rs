//! Runs the program: recorded, under the interposer, or with PyTorch's switches.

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
use super::files::{WrittenFile, written};
use super::log::InterposerLog;
use super::output::{Output, STREAMS};
use super::python::{self, PythonLog, PythonPlan};
use super::undo::Originals;
use crate::analysis::libraries::switch::Switch;
use crate::capture::spool::trial::{self, Edit, Plan, Purpose};
use crate::capture::supervisor;
use crate::capture::supervisor::{Exit, Runner};
use crate::formats::Capture;
use crate::plumbing::paths::from_here;
use crate::plumbing::progress::Progress;
use crate::trace::{Filter, Trace};

const INTERPOSER: (&str, &[u8]) =
    ("libcuwhy-interpose.so", include_bytes!(concat!(env!("OUT_DIR"), "/interpose.so")));
const JOURNAL: (&str, &[u8]) =
    ("libcuwhy-journal.so", include_bytes!(concat!(env!("OUT_DIR"), "/journal.so")));

/// A run counts as hung after this many times the longest plain run, and some more for a short one.
const HUNG_FACTOR: u32 = 3;
const HUNG_MARGIN: Duration = Duration::from_secs(5);
/// A survey writes lines for each call, so a plain run may take far longer than the recording.
const PLAIN_FACTOR: u32 = 10;
/// A switch may add this much to start-up: workers start, cuDNN searches, or a model is compiled.
const SWITCH_MARGIN: Duration = Duration::from_secs(120);
const COMPILER_MARGIN: Duration = Duration::from_secs(1200);

pub struct TryOptions {
    pub command: Vec<OsString>,
    pub choices: Vec<Choice>,
    pub filter: Filter,
    pub verify: Option<String>,
    pub runs: Option<u32>,
    pub length: RunLength,
    /// Whether each run of a PyTorch program is undone.
    pub undoes: bool,
    pub cupti: Option<PathBuf>,
}

/// How long a PyTorch program runs. Any other runs to its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunLength {
    UntilSteady,
    Steps(u64),
    Whole,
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
    /// The journal, and the user's own.
    preloads: OsString,
    python_path: OsString,
    /// `None` if runs are not undone.
    originals: Option<Originals>,
    /// What the first recording showed of PyTorch.
    pub recorded: PythonLog,
    /// Of the runs with nothing changed.
    longest: Duration,
    launches: usize,
    pub files: ProgramFiles,
}

/// What the runs so far have done to the program's own files.
#[derive(Default)]
pub struct ProgramFiles {
    /// The last run had a fix, or did not come to its end, and was not undone.
    pub is_disturbed: bool,
    pub has_tried_fix: bool,
    /// Written with a fix, and neither put back nor replaced by a plain run since.
    pub suspect: BTreeSet<PathBuf>,
    /// Created, changed or removed by a run, and then put back.
    pub put_back: BTreeSet<PathBuf>,
}

pub struct ProgramRun {
    pub ending: Exit,
    pub output: Output,
    pub log: InterposerLog,
    pub python: PythonLog,
    pub is_timed: bool,
    /// What `--verify` said, in a run that is not timed.
    pub is_verified: Option<bool>,
    /// The last line of its stderr.
    pub last_error: String,
}

/// One run of the program.
struct Launch<'p> {
    command: Command,
    /// For the interposer, which is left out without one.
    plan: Option<&'p Plan>,
    python: Option<PythonPlan>,
    /// Nothing is changed, not even a seed.
    is_plain: bool,
    is_compared: bool,
    limit: Duration,
}

impl<'a> Launcher<'a> {
    pub fn new(options: &'a TryOptions) -> Result<Self> {
        let runner = Runner::new()?;
        // It holds what the program prints and writes, and its command line.
        let temporary = std::env::temp_dir();
        let folder = crate::plumbing::scratch::private("cuwhy-try-")
            .tempdir_in(temporary.canonicalize().unwrap_or(temporary))?;
        let (own, shown) = (folder.path(), folder.path().display());
        let preloads = match supervisor::preloads(&own.join(JOURNAL.0)) {
            Some(preloads) if supervisor::allows_execution(own) => preloads,
            _ => bail!("no library can be preloaded from {shown}; set TMPDIR to another folder"),
        };
        for (name, library) in [INTERPOSER, JOURNAL] {
            fs::write(own.join(name), library)?;
        }
        Ok(Self {
            options,
            runner,
            preloads,
            python_path: python::unpack(own)?,
            originals: options.undoes.then(|| Originals::new(own)).transpose()?,
            folder,
            recorded: PythonLog::default(),
            longest: Duration::ZERO,
            launches: 0,
            files: ProgramFiles::default(),
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn has_verify(&self) -> bool {
        self.options.verify.is_some()
    }

    /// The step after which every run is stopped, as the first recording was.
    pub fn stop_after(&self) -> Option<u64> {
        self.recorded.is_stopped.then_some(self.recorded.steps)
    }

    pub fn record(&mut self) -> Result<Trace> {
        let (_bar, start) = (Progress::new("Recording", None), Instant::now());
        let python = PythonPlan {
            is_first: true,
            stops_when_steady: self.options.length == RunLength::UntilSteady,
            stop_after: match self.options.length {
                RunLength::Steps(count) => Some(count),
                _ => None,
            },
            ..PythonPlan::default()
        };
        let (run, trace) = self.recording(python, Duration::MAX)?;
        self.longest = start.elapsed();
        self.recorded = run.python;
        let Some(trace) = trace else {
            bail!("nothing was recorded: {}", run.last_error.trim_start_matches("cuwhy: "));
        };
        let problem = match run.ending {
            Exit::Exited(0) if !trace.ops.is_empty() => return Ok(trace),
            Exit::Exited(0) => "no GPU work was recorded".into(),
            ending if self.recorded.is_stopped => bail!(
                "the program {ending} when it is stopped after {} steps. `--steps all` lets it run to its end",
                self.recorded.steps
            ),
            ending => format!("with nothing changed, the program {ending}"),
        };
        bail!("{problem}, so there is nothing to try. `cuwhy run` shows its output, and says more")
    }

    /// `None` if the program fails.
    pub fn record_with(&mut self, switches: &[Switch]) -> Result<Option<Trace>> {
        let _bar = Progress::new("Recording what is left", None);
        let python = PythonPlan {
            switches: switches.into(),
            stop_after: self.stop_after(),
            ..PythonPlan::default()
        };
        let (run, trace) = self.recording(python, self.limit() + SWITCH_MARGIN)?;
        Ok(trace.filter(|_| run.ending == Exit::Exited(0)))
    }

    fn recording(
        &mut self,
        python: PythonPlan,
        limit: Duration,
    ) -> Result<(ProgramRun, Option<Trace>)> {
        let folder = TempDir::new_in(&self.folder)?;
        let (mut command, file) =
            (Command::new(std::env::current_exe()?), folder.path().join("trace.sqlite"));
        command.args(["run", "--kill-on-hang", "-o"]).arg(&file);
        command.args(
            self.options.cupti.iter().flat_map(|path| ["--cupti".as_ref(), path.as_os_str()]),
        );
        command.arg("--").args(&self.options.command);
        let is_plain = python.switches.is_empty();
        let run = self.launch(Launch {
            command,
            plan: None,
            python: Some(python),
            is_plain,
            is_compared: false,
            limit,
        })?;
        Ok((run, crate::formats::open(&file).ok().map(|Capture { trace, .. }| trace)))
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
        self.expect_verified(&run)?;
        Ok(run)
    }

    /// For the last run, which had no fix.
    pub fn expect_verified(&self, run: &ProgramRun) -> Result<()> {
        ensure!(
            run.is_verified != Some(false),
            "the command of --verify fails with no fix applied: {}",
            last_line(&self.path("verify"))?
        );
        Ok(())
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

    /// With fixed seeds, and without the interposer: the Python module does the timing.
    pub fn run_switches(&mut self, python: PythonPlan, is_compared: bool) -> Result<ProgramRun> {
        let compiles = python.switches.iter().any(|switch| switch.compiles());
        let limit = self.limit() + if compiles { COMPILER_MARGIN } else { SWITCH_MARGIN };
        let python =
            Some(PythonPlan { stop_after: self.stop_after(), fixes_seeds: true, ..python });
        self.launch(Launch {
            command: self.command(),
            plan: None,
            python,
            is_plain: false,
            is_compared,
            limit,
        })
    }

    fn limit(&self) -> Duration {
        HUNG_FACTOR * self.longest + HUNG_MARGIN
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.options.command[0]);
        supervisor::Spool::eject(&mut command);
        command.args(&self.options.command[1..]);
        command
    }

    fn interposed(
        &mut self,
        plan: &Plan,
        settings: &[(&str, &str)],
        limit: Duration,
    ) -> Result<ProgramRun> {
        let mut command = self.command();
        command.envs(settings.iter().copied());
        // Seeds are fixed only where what they lead to is undone.
        let python = self.originals.is_some().then(|| PythonPlan {
            stop_after: self.stop_after(),
            fixes_seeds: true,
            ..PythonPlan::default()
        });
        let (is_plain, is_compared) =
            (plan.edits.is_empty() && settings.is_empty(), plan.purpose != Purpose::Time);
        self.launch(Launch { command, plan: Some(plan), python, is_plain, is_compared, limit })
    }

    /// Writes the plans into `logs`, and has the command load what reads them.
    fn prepare(&self, launch: &mut Launch, logs: &Path) -> Result<()> {
        let Launch { command, plan, python, .. } = launch;
        fs::write(logs.join(trial::PLAN), plan.map(Plan::to_text).unwrap_or_default())?;
        trial::mark::ALL.iter().try_for_each(|kind| fs::create_dir(logs.join(kind)))?;
        let interposer = plan.map(|_| self.path(INTERPOSER.0).into_os_string());
        let preloads = Vec::from_iter(interposer.into_iter().chain([self.preloads.clone()]));
        command.env(supervisor::PRELOAD, preloads.join(":".as_ref())).env(trial::FOLDER, logs);
        command.envs(self.originals.iter().map(|it| (trial::ORIGINALS, &it.folder)));
        if let Some(python) = python {
            python.write(logs)?;
            command.env(python::SEARCH_PATH, &self.python_path);
            if python.fixes_seeds && std::env::var_os("PYTHONHASHSEED").is_none() {
                command.env("PYTHONHASHSEED", "0");
            }
            // Where PyTorch is installed read-only and without bytecode, as in many containers,
            // compiling it anew would take most of each run.
            if self.recorded.has_torch {
                command.env("PYTHONPYCACHEPREFIX", self.path("__pycache__"));
                command.env_remove("PYTHONDONTWRITEBYTECODE");
            }
        }
        Ok(())
    }

    /// The second run is a plain one. If it fails, it may have found its output folder taken.
    fn launch(&mut self, mut launch: Launch) -> Result<ProgramRun> {
        self.launches += 1;
        let run = self.launch_once(&mut launch)?;
        let may_be_in_the_way = self.launches == 2 && run.ending != Exit::Exited(0);
        if may_be_in_the_way && self.originals.as_mut().is_some_and(Originals::remove_set_up) {
            return self.launch_once(&mut launch);
        }
        Ok(run)
    }

    /// What the first run made for the later ones, without what lies inside such a folder.
    pub fn set_up(&self) -> Vec<PathBuf> {
        let Some(Originals { set_up, .. }) = &self.originals else { return Vec::new() };
        let is_outermost = |path: &&PathBuf| path.parent().is_none_or(|it| !set_up.contains(it));
        set_up
            .iter()
            .filter(is_outermost)
            .filter(|it| it.exists())
            .map(|it| from_here(it))
            .collect()
    }

    fn launch_once(&mut self, launch: &mut Launch) -> Result<ProgramRun> {
        let (logs, kept) = (TempDir::new_in(&self.folder)?, TempDir::new_in(&self.folder)?);
        self.prepare(launch, logs.path())?;
        let [stdout, stderr] = STREAMS.map(|name| File::create(kept.path().join(name)));
        launch.command.stdout(stdout?).stderr(stderr?);
        self.files.has_tried_fix |= !launch.is_plain;
        self.files.is_disturbed = true;
        let ending = self.runner.run(&mut launch.command, Stdio::null(), launch.limit);

        // Whatever has gone wrong, the files are seen to first. Even an interrupted run has written some.
        let (python, written) =
            (PythonLog::read(logs.path()), written(logs.path(), self.folder.path()));
        let is_first = launch.python.as_ref().is_some_and(|plan| plan.is_first);
        let is_undone = !is_first || python.as_ref().map_or(true, |log| log.has_torch);
        let ended = ending.as_ref().ok().copied();
        let files = written.as_deref().unwrap_or_default();
        let run = ending
            .and_then(|ending| self.examine(launch, ending, python?, logs.path(), kept, files));
        self.see_to_files(logs.path(), files, is_undone, launch.is_plain, ended)?;
        written?;
        run
    }

    fn examine(
        &self,
        launch: &Launch,
        ending: Exit,
        python: PythonLog,
        logs: &Path,
        kept: TempDir,
        written: &[WrittenFile],
    ) -> Result<ProgramRun> {
        let [stdout, stderr] = STREAMS.map(|name| kept.path().join(name));
        // Files are compared only in runs under the interposer.
        let written = if launch.plan.is_some() { written } else { &[] };
        let output = Output::new(kept, written).context("cannot keep what the program wrote")?;
        let is_verified = match &self.options.verify {
            Some(line) if launch.is_compared && ending == Exit::Exited(0) => {
                Some(self.verify(line, &stdout)?)
            }
            _ => None,
        };
        let (log, last_error) = (InterposerLog::read(logs)?, last_line(&stderr)?);
        Ok(ProgramRun {
            ending,
            output,
            log,
            python,
            is_timed: !launch.is_compared,
            is_verified,
            last_error,
        })
    }

    /// `ending` is `None` for a run that was interrupted.
    fn see_to_files(
        &mut self,
        logs: &Path,
        written: &[WrittenFile],
        is_undone: bool,
        is_plain: bool,
        ending: Option<Exit>,
    ) -> Result<()> {
        let (has_succeeded, files) = (ending == Some(Exit::Exited(0)), &mut self.files);
        let all_kept = self.originals.as_ref().map_or(Ok(()), |it| it.check_all_were_kept(logs));
        // Only PyTorch programs are stopped early, so other programs' runs need no undoing.
        self.originals.take_if(|_| !is_undone);
        if let Some(originals) = &mut self.originals {
            files.is_disturbed = false;
            let undone = BTreeSet::from_iter(originals.undo(logs)?.iter().map(|it| from_here(it)));
            // What is added to the end of a file stays.
            let left = written.iter().filter(|file| !is_plain && !undone.contains(&file.path));
            files.suspect.extend(left.map(|file| file.path.clone()));
            files.put_back.extend(undone);
            return all_kept;
        }
        if !is_plain {
            files.suspect.extend(written.iter().map(|file| file.path.clone()));
        } else if has_succeeded {
            for file in written.iter().filter(|file| file.is_replaced) {
                files.suspect.remove(&file.path);
            }
        }
        // A plain run that fails needs no repair, unless an earlier fix may have led to it.
        files.is_disturbed = ending.is_none() || !is_plain || !has_succeeded && files.has_tried_fix;
        all_kept
    }

    fn verify(&self, line: &str, stdout: &Path) -> Result<bool> {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).stdout(Stdio::null()).stderr(File::create(self.path("verify"))?);
        let input = File::open(stdout)?.into();
        Ok(self.runner.run(&mut shell, input, Duration::MAX)? == Exit::Exited(0))
    }
}

fn last_line(stderr: &Path) -> Result<String> {
    let lines = BufReader::new(File::open(stderr)?).split(b'\n');
    let last = lines.map_while(Result::ok).last().unwrap_or("it printed no error".into());
    Ok(String::from_utf8_lossy(&last).into())
}
