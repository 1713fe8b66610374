//! What `cuwhy run` says and saves while the program runs.

use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result};

use super::args::{Args, Then};
use super::conclude::{by_rank, conclude, is_job, page, summaries, text_of};
use super::keeper::{Keeping, News};
use super::status::StatusLine;
use crate::analysis::{Analysis, hang};
use crate::capture::spool::headers;
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::supervision::Supervision;
use crate::capture::supervisor;
use crate::capture::supervisor::{Ended, Event, Naming, Options, Spool, Watch};
use crate::cli::check::Gate;
use crate::cli::job::Merged;
use crate::cli::output::{OutputFile, note};
use crate::formats::{sources, spool, store};
use crate::output::report::steps::StepSpread;
use crate::output::report::{self, Page};
use crate::plumbing::units;
use crate::trace::{Interval, Ns, Scope, Stall, without_secrets};

pub struct Live<'a> {
    args: &'a Args,
    naming: &'a Naming,
    spool: &'a Spool,
    options: Options,
    supervision: Supervision,
    status: StatusLine,
    gate: Mutex<Option<Gate>>,
    /// The exit status of a report that was made before the program's end.
    outcome: OnceLock<Result<u8>>,
    slow_steps: AtomicUsize,
    has_saved_hang: AtomicBool,
}

impl<'a> Live<'a> {
    pub fn new(args: &'a Args, naming: &'a Naming, spool: &'a Spool, gate: Option<Gate>) -> Self {
        let has_ring = args.keep.is_some() || args.steps.is_some();
        let options = Options { has_ring, ..args.tracing.options(&args.command) };
        let words = args.command.iter().map(|word| word.to_string_lossy().into_owned());
        let supervision = Supervision {
            command: without_secrets(&Vec::from_iter(words)),
            hangs_only: options.hangs_only,
            rank: supervisor::rank(),
            keep: args.keep,
            ..Supervision::default()
        };
        let (status, outcome, slow_steps, has_saved_hang) = Default::default();
        Self {
            args,
            naming,
            spool,
            options,
            supervision,
            status,
            gate: gate.into(),
            outcome,
            slow_steps,
            has_saved_hang,
        }
    }

    /// Runs the program to its end. Gives also the outcome of the report.
    pub fn supervise(mut self, mut command: Command) -> Result<(Ended, Result<u8>)> {
        let Self { args, spool, .. } = self;
        if self.options.mpi && !spool.can_preload() {
            note(
                "MPI calls are not recorded: the spool's path has a space or a colon. Use --spool.",
            );
        }
        let limit = spool.limit(&self.options);
        self.options.limit = Some(limit);
        spool.inject(&mut command, &self.options)?;
        let watch = Watch {
            hang_after: args.hang_after,
            kill_on_hang: args.kill_on_hang || args.kill_on_host_hang,
            kill_on_host_hang: args.kill_on_host_hang,
            samples: !args.no_sampling,
            then_stops: args.then == Then::Stop,
            may_gpu_be_working,
        };
        let keeping = Keeping {
            limit,
            keep: args.keep,
            steps: args.steps.map(|count| count as usize),
            filter: args.rounds.to_filter(),
            slow_factor: args.on_slow_step,
            shows_status: StatusLine::is_possible() && !args.no_status && !self.options.hangs_only,
            tell: &|news| self.hear(news),
        };
        let ended = supervisor::supervise(
            command,
            spool,
            self.supervision.clone(),
            (&watch, &keeping),
            &mut |event| self.tell(event),
        )?;
        self.status.clear();
        let outcome = self.outcome.take().unwrap_or_else(|| {
            if let Some(count) = args.steps {
                note(&format!("the program ended before {count} steady steps were seen in a loop two seconds old, so this covers the whole run."));
            }
            self.conclude(headers::read(spool.folder())?, &ended.supervision)
        });
        Ok((ended, outcome))
    }

    fn conclude(&self, headers: Vec<ProcessHeader>, supervision: &Supervision) -> Result<u8> {
        let gate = self.gate.lock().ok().and_then(|mut gate| gate.take());
        conclude(self.args, self.naming, headers, supervision, gate)
    }

    fn hear(&self, news: News) {
        let limit = units::bytes(self.options.limit.unwrap_or(0));
        match news {
            News::Status(status) => self.status.show(&status),
            News::Enough => note(&format!(
                "there are enough steps for a verdict. `cuwhy snapshot {}` gives it now; Ctrl-C ends the program and gives it too.",
                std::process::id()
            )),
            News::Limited => note(&format!(
                "the recording has reached its limit of {limit}. The program runs on, and is still watched for hangs. See --limit, --steps and --keep."
            )),
            News::Shortened => note(&format!(
                "--keep holds less time than was asked, to stay within {limit}. See --limit."
            )),
            News::Steps(headers, window) => {
                self.status.clear();
                let outcome = self.conclude(headers.to_vec(), &self.supervision.of_window(window));
                if outcome.is_ok() && self.args.then == Then::Continue {
                    note("the program goes on untraced.");
                }
                _ = self.outcome.set(outcome);
            }
            News::SlowStep { headers, window, step, usual_ns } => {
                if let Err(error) = self.save_slow_step(headers, window, step, usual_ns) {
                    note(&format!("cannot save a slow step: {error:#}"));
                }
            }
        }
    }

    /// No earlier run's file is replaced.
    fn free_name(&self, what: &str) -> Result<PathBuf> {
        let mut names = (1..10_000).map(|number| self.naming.variant(&format!("{what}-{number}")));
        names
            .find(|file| !file.exists() && !file.with_extension("txt").exists())
            .context("every name is taken")
    }

    fn save_slow_step(
        &self,
        headers: &[ProcessHeader],
        window: Interval,
        step: Interval,
        usual_ns: Ns,
    ) -> Result<()> {
        let (earlier, most) =
            (self.slow_steps.fetch_add(1, Ordering::Relaxed), self.args.most_saved);
        if earlier >= most {
            if earlier == most {
                note(&format!("no more slow steps are saved after {most}. See --most-saved."));
            }
            return Ok(());
        }
        let mut trace = spool::read_window(headers, &self.supervision, window)?;
        sources::fingerprint(&mut trace);
        let file = self.free_name("slow")?;
        store::write(&trace, &file, false)?;
        let (scope, mut text) = (Scope::new(&trace, &self.args.rounds.to_filter())?, Vec::new());
        let spread =
            StepSpread { trace: &trace, diagnosis: &Analysis::new(&trace, &scope).diagnosis() };
        let [took, usual] = [step.duration(), usual_ns].map(units::duration);
        let when = units::duration(step.start - headers.first().map_or(0, ProcessHeader::epoch));
        let lead =
            format!("After {when}, a step took {took} instead of {usual}.{}", spread.slow_ones());
        writeln!(text, "{}\n", report::sanitise(&lead))?;
        text.extend(text_of(&trace.into(), self.args, Page::default()));
        OutputFile::create(&file.with_extension("txt"), false, &[])?
            .write(|out| Ok(out.write_all(&text)?))?;
        note(&format!("{lead} Saved as {}, with its report in .txt", file.display()));
        Ok(())
    }

    fn save_hang(&self, headers: &[ProcessHeader], supervision: &Supervision) -> Result<()> {
        let file = self.free_name("hang")?;
        store::write(&spool::read_processes(headers, supervision)?, &file, false)?;
        note(&format!("wrote {}", file.display()));
        Ok(())
    }

    fn tell(&self, event: Event) {
        match event {
            Event::Stalled { headers, supervision } => {
                let is_first = !self.has_saved_hang.swap(true, Ordering::Relaxed);
                if self.args.keep.is_some()
                    && is_first
                    && let Err(error) = self.save_hang(headers, supervision)
                {
                    note(&format!("cannot save the last window: {error:#}"));
                }
                // The stacks of a silence need no records, which can take long to read.
                let headers = if supervision.stall.is_some() { headers } else { &[] };
                if let Err(error) = tell_stall(headers, supervision) {
                    note(&format!("the program has stalled, but {error:#}"));
                }
                let is_in_cuda = supervision.stall.as_ref().is_some_and(|it| !it.is_in_mpi);
                let flag = if is_in_cuda { "--kill-on-hang" } else { "--kill-on-host-hang" };
                note(&format!("the program is left running; Ctrl-C or {flag} ends it"));
            }
            Event::Silent(silence) => {
                _ = report::write_text(
                    &mut stderr(),
                    page(),
                    &[&report::hang::silence::Ongoing(silence)],
                );
            }
            Event::Resumed => note("the program is making progress again"),
            Event::IgnoresInterruption => {
                note("the program has not ended; interrupt again to kill it")
            }
            Event::WaitingFor(count) => note(&format!(
                "the program has ended; waiting for {} that it left running (Ctrl-C stops)",
                units::count(count, "traced process")
            )),
        }
    }
}

fn may_gpu_be_working(headers: &[ProcessHeader]) -> bool {
    // Read as a stalled run, a trace has the latest calls even from outside the recorded time.
    let now = headers.iter().map(ProcessHeader::last_sign).max().unwrap_or(0);
    let stall = Some(Stall { since: now, until: now, ..Stall::default() });
    let supervision = Supervision {
        stall,
        has_verdict: true,
        skips_symbols: true,
        is_over: true,
        ..Supervision::default()
    };
    spool::read_processes(headers, &supervision).map_or(true, |it| hang::has_unfinished_work(&it))
}

fn tell_stall(headers: &[ProcessHeader], supervision: &Supervision) -> Result<()> {
    let groups = by_rank(headers.to_vec());
    if is_job(&groups) {
        let job =
            Merged::new(summaries(&groups, supervision, Path::new(""), &crate::Filter::default()))?;
        return Ok(report::write_text(&mut stderr(), page(), &[&job.report(None)])?);
    }
    let trace = spool::read_processes(headers, supervision)?;
    Ok(report::write_text(&mut stderr(), page(), &[&report::hang::Failures::new(&trace)])?)
}
