//! Runs each fix: twice to compare its results, and then by turns with the plain program to time it.

use anyhow::{Result, ensure};

use super::candidates::FixCandidate;
use super::evidence::Baseline;
use super::launcher::{Changes, Launcher, ProgramRun};
use super::log::CallSurvey;
use super::window::TimedWindow;
use crate::analysis::causes::rule::Remedy;
use crate::capture::spool::trial::{Change, Plan, Purpose};
use crate::plumbing::progress::Progress;
use crate::tools::trial_outcome::{Results, RunTimes, TriedFix};
use crate::trace::Ns;

pub struct Experiment<'a, 'b> {
    launcher: &'a mut Launcher<'b>,
    survey: CallSurvey,
    pub baseline: Baseline,
    /// The first and the last submission that are timed.
    window: [u64; 2],
    runs: u32,
}

/// A fix whose untimed runs showed no certain difference outside the log, and so is worth timing.
struct TimedFix {
    changes: Changes,
    times: Vec<Ns>,
    /// The runs that showed some difference. Later plain runs may show it too.
    doubtful: Vec<ProgramRun>,
}

impl<'a, 'b> Experiment<'a, 'b> {
    /// Makes two plain runs. The second is slowed down, so that it shows which values depend on the time.
    pub fn new(launcher: &'a mut Launcher<'b>, timed: &TimedWindow, runs: u32) -> Result<Self> {
        let _bar = Progress::new("Running it unchanged", None);
        let mut first =
            launcher.run_plain(&Plan { purpose: Purpose::Survey, ..Plan::default() })?;
        let survey = std::mem::take(&mut first.log.survey);
        ensure!(
            survey.submissions > 0,
            "the program's CUDA calls do not pass the interposer; something in its start clears LD_PRELOAD"
        );
        let window = timed.numbers(survey.submissions);
        let slowed =
            Plan { purpose: Purpose::Check, window, delay: timed.delay(), edits: Vec::new() };
        let baseline = Baseline::new(first, launcher.run_plain(&slowed)?)?;
        Ok(Self { launcher, survey, baseline, window, runs })
    }

    pub fn try_each(&mut self, candidates: &[FixCandidate]) -> Result<Vec<TriedFix>> {
        let mut tried = Vec::from_iter(candidates.iter().map(FixCandidate::untried));
        let (mut to_time, bar) =
            (Vec::new(), Progress::new("Comparing results", tried.len() as u64));
        for (at, candidate) in candidates.iter().enumerate() {
            if candidate.obstacle.is_none()
                && let Some(fix) = self.check(candidate, &mut tried[at])?
            {
                to_time.push((at, fix));
            }
            bar.advance(1);
        }
        drop(bar);
        if to_time.is_empty() {
            return Ok(tried);
        }

        let (mut before, bar) = (Vec::new(), Progress::new("Timing", u64::from(self.runs)));
        for _ in 0..self.runs {
            for (_, fix) in &mut to_time {
                let run = self.launcher.run(&fix.changes, Purpose::Time, self.window)?;
                fix.times.extend(run.log.time);
                if self.baseline.difference(&run)?.is_some() {
                    fix.doubtful.push(run);
                }
            }
            // It comes last, so that clocks and counters in changed runs lie between plain ones.
            before.extend(self.plain_time()?);
            bar.advance(1);
        }
        for (at, fix) in to_time {
            tried[at].before = RunTimes::of(before.clone());
            self.conclude(&candidates[at], fix, &mut tried[at])?;
        }
        Ok(tried)
    }

    fn changes(&self, candidate: &FixCandidate) -> Changes {
        let mut changes = Changes::default();
        for (cause, site) in &candidate.fixes {
            match (cause.remedy(), site) {
                (Remedy::AtSite(change), Some(site)) => {
                    changes.edits.extend(self.survey.edit(change, site))
                }
                (Remedy::Setting(name, value), _) => changes.settings.push((name, value)),
                _ => {}
            }
        }
        changes
    }

    fn plain_time(&mut self) -> Result<Option<Ns>> {
        let plain = self.launcher.run_plain(&Plan { window: self.window, ..Plan::default() })?;
        self.baseline.add(&plain)?;
        Ok(plain.log.time)
    }

    /// If the fix is not worth timing, `tried` gets a note that says why.
    fn check(
        &mut self,
        candidate: &FixCandidate,
        tried: &mut TriedFix,
    ) -> Result<Option<TimedFix>> {
        let (changes, mut doubtful) = (self.changes(candidate), Vec::new());
        if changes.edits.is_empty() && changes.settings.is_empty() {
            tried.note = Some(candidate.nothing_to_change());
            return Ok(None);
        }
        for purpose in [Purpose::Check, Purpose::Provoke] {
            let run = self.launcher.run(&changes, purpose, self.window)?;
            if !run.log.has_changed && changes.settings.is_empty() {
                tried.note = Some(candidate.nothing_to_change());
                return Ok(None);
            }
            let Some(difference) = self.baseline.difference(&run)? else { continue };
            if difference.is_certain && !self.only_logs(candidate, &run) {
                // The plain runs so far may have agreed by chance, or on a date that has passed.
                self.plain_time()?;
                if let Some(still) = self.baseline.difference(&run)?
                    && still.is_certain
                {
                    (tried.results, tried.note) =
                        (Results::Differs, Some(candidate.needed(&still.what)));
                    return Ok(None);
                }
            }
            doubtful.push(run);
        }
        Ok(Some(TimedFix { changes, times: Vec::new(), doubtful }))
    }

    /// Whether the values that the fix no longer waits for went nowhere but into the log.
    fn only_logs(&self, candidate: &FixCandidate, run: &ProgramRun) -> bool {
        candidate.change() == Some(Change::PutOffWait) && self.baseline.differs_at_most_in_log(run)
    }

    /// Judges the doubtful runs again, now that more plain runs show what varies by itself.
    fn conclude(
        &self,
        candidate: &FixCandidate,
        fix: TimedFix,
        tried: &mut TriedFix,
    ) -> Result<()> {
        let mut doubt = self.baseline.doubt().map(String::from);
        let mut in_log = None;
        for run in &fix.doubtful {
            let Some(difference) = self.baseline.difference(run)? else { continue };
            if difference.is_certain && self.only_logs(candidate, run) {
                in_log.get_or_insert(difference.what);
                continue;
            }
            if difference.is_certain {
                (tried.results, tried.note) =
                    (Results::Differs, Some(candidate.needed(&difference.what)));
                return Ok(());
            }
            doubt.get_or_insert(difference.what);
        }
        tried.measured = RunTimes::of(fix.times);
        if let Some(what) = in_log {
            (tried.results, tried.only_log_differs) = (Results::Differs, true);
            tried.note = Some(format!(
                "{what}. To keep the log right, collect the values on the GPU and read them together"
            ));
            return Ok(());
        }
        tried.note = match tried.measured.and(tried.before) {
            None => Some(
                "it could not be timed: the program submits less in some runs than in others"
                    .into(),
            ),
            Some(_) => doubt.map(|doubt| format!("{doubt}; --verify CMD can decide")),
        };
        tried.results = if tried.note.is_some() { Results::Unknown } else { Results::Same };
        Ok(())
    }
}
