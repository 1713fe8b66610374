//! Measures fixes on the unmodified program, through the interposer.

mod bench;
mod candidates;
mod evidence;
mod files;
mod log;
mod output;
mod restore;
mod window;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::bench::{Bench, Run};
use self::candidates::Candidate;
pub use self::candidates::Choice;
use self::evidence::Baseline;
use self::log::Survey;
use self::window::Window;
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::causes::rule::Remedy;
use crate::capture::spool::trial::{Edit, Plan, Purpose};
use crate::output::report::trials::{Finding, Results, Timing, Trials};
use crate::plumbing::progress::Task;
use crate::trace::{Filter, Ns};

pub struct Request {
    pub command: Vec<OsString>,
    pub choices: Vec<Choice>,
    pub filter: Filter,
    pub verify: Option<String>,
    pub runs: u32,
    pub cupti: Option<PathBuf>,
}

/// A way to run the program.
#[derive(Clone, Default)]
struct Variant {
    edits: Vec<Edit>,
    settings: Vec<(&'static str, &'static str)>,
}

struct Experiment<'a, 'b> {
    bench: &'a mut Bench<'b>,
    survey: Survey,
    baseline: Baseline,
    window: [u64; 2],
    runs: u32,
}

/// A variant whose untimed runs showed no certain difference.
struct Sound {
    variant: Variant,
    times: Vec<Ns>,
    /// The runs that showed some difference. Later plain runs may show it too.
    doubtful: Vec<Run>,
}

/// `tell` is given what the user must know about the program's files.
pub fn conduct(request: &Request, tell: fn(&str)) -> Result<Trials> {
    let mut bench = Bench::new(request)?;
    let trials = experiment(&mut bench, request);
    restore::after(&mut bench, trials, tell)
}

fn experiment(bench: &mut Bench, request: &Request) -> Result<Trials> {
    let trace = bench.record()?;
    let scope = crate::analysis::rounds::scope(&trace, &request.filter)?;
    let analysis = Analysis::new(&trace, &scope);
    let diagnosis = analysis.diagnosis();
    let window = Window::find(&analysis, &diagnosis)?;
    let mut candidates = candidates::choose(&analysis, &diagnosis, &window, &request.choices)?;
    candidates.dedup_by(|a, b| a.obstacle.is_some() && a.fixes == b.fixes);
    if candidates.iter().all(|it| it.obstacle.is_some()) {
        let findings = candidates.iter().map(Candidate::untried).collect();
        return Ok(Trials::new(findings, window.name, request.runs, Vec::new()));
    }

    let (survey, baseline) = plain_runs(bench, &window)?;
    let (numbers, compared) = (window.numbers(survey.submissions), baseline.compared());
    let mut experiment =
        Experiment { bench, survey, baseline, window: numbers, runs: request.runs };
    let mut findings = experiment.try_each(&candidates)?;
    let is_good = |it: &Finding| {
        let times = it.measured.zip(it.before);
        it.results == Results::Same
            && times.is_some_and(|(after, before)| after.median < before.median)
    };
    let good =
        Vec::from_iter(candidates.iter().zip(&findings).filter(|it| is_good(it.1)).map(|it| it.0));
    if good.len() > 1 {
        let together = candidates::combine(&analysis, &window, &good)?;
        let tried = experiment.try_each(&[together])?;
        findings.extend(tried.into_iter().map(|it| Finding { is_combined: true, ..it }));
    }
    Ok(Trials::new(findings, window.name, request.runs, compared))
}

/// The second is slowed down, so that it shows which values depend on the time.
fn plain_runs(bench: &mut Bench, window: &Window) -> Result<(Survey, Baseline)> {
    let _bar = Task::new("Running it unchanged", None);
    let mut first = bench.run_plain(&Plan { purpose: Purpose::Survey, ..Plan::default() })?;
    let survey = std::mem::take(&mut first.log.survey);
    ensure!(
        survey.submissions > 0,
        "the program's CUDA calls do not pass the interposer; something in its start clears LD_PRELOAD"
    );
    let second = bench.run_plain(&Plan {
        purpose: Purpose::Check,
        window: window.numbers(survey.submissions),
        delay: window.delay(),
        edits: Vec::new(),
    })?;
    Ok((survey, Baseline::new(first, second)?))
}

impl Experiment<'_, '_> {
    fn variant(&self, candidate: &Candidate) -> Variant {
        let mut variant = Variant::default();
        for (cause, site) in &candidate.fixes {
            match cause.remedy() {
                Remedy::AtSite(change) => {
                    variant.edits.extend(site.as_ref().and_then(|it| self.survey.edit(change, it)))
                }
                Remedy::Setting(name, value) => variant.settings.push((name, value)),
                Remedy::None(_) => {}
            }
        }
        variant
    }

    fn try_each(&mut self, candidates: &[Candidate]) -> Result<Vec<Finding>> {
        let (mut findings, mut sound) = (Vec::new(), Vec::new());
        let bar = Task::new("Comparing results", candidates.len() as u64);
        for (at, candidate) in candidates.iter().enumerate() {
            let mut finding = candidate.untried();
            if finding.note.is_none() {
                sound.extend(self.check(candidate, &mut finding)?.map(|it| (at, it)));
            }
            findings.push(finding);
            bar.advance(1);
        }
        drop(bar);

        let rounds = if sound.is_empty() { 0 } else { self.runs };
        let (mut before, bar) = (Vec::new(), Task::new("Timing", u64::from(rounds)));
        for _ in 0..rounds {
            for (_, it) in &mut sound {
                let run = self.bench.run(&it.variant, Purpose::Time, self.window)?;
                it.times.extend(run.log.time);
                it.doubtful.extend(self.baseline.difference(&run)?.map(|_| run));
            }
            // It comes last, so that clocks and counters in changed runs lie between plain ones.
            before.extend(self.plain_time()?);
            bar.advance(1);
        }
        for (at, it) in sound {
            findings[at].before = Timing::of(before.clone());
            self.conclude(&candidates[at], it, &mut findings[at])?;
        }
        Ok(findings)
    }

    fn plain_time(&mut self) -> Result<Option<Ns>> {
        let plain = self.bench.run_plain(&Plan { window: self.window, ..Plan::default() })?;
        self.baseline.add(&plain)?;
        Ok(plain.log.time)
    }

    /// If the variant is not worth timing, the finding gets a note that says why.
    fn check(&mut self, candidate: &Candidate, finding: &mut Finding) -> Result<Option<Sound>> {
        let (variant, mut doubtful) = (self.variant(candidate), Vec::new());
        for purpose in [Purpose::Check, Purpose::Provoke] {
            let is_empty = variant.edits.is_empty() && variant.settings.is_empty();
            let run = (!is_empty).then(|| self.bench.run(&variant, purpose, self.window));
            let run = run.transpose()?;
            let Some(run) = run.filter(|it| it.log.has_changed || !variant.settings.is_empty())
            else {
                finding.note = Some(candidate.nothing_to_change());
                return Ok(None);
            };
            let Some(difference) = self.baseline.difference(&run)? else { continue };
            if difference.is_certain {
                // The plain runs so far may have agreed by chance, or on a date that has passed.
                self.plain_time()?;
                if let Some(it) = self.baseline.difference(&run)?.filter(|it| it.is_certain) {
                    (finding.results, finding.note) =
                        (Results::Differs, Some(candidate.needed(&it.what)));
                    return Ok(None);
                }
            }
            doubtful.push(run);
        }
        Ok(Some(Sound { variant, times: Vec::new(), doubtful }))
    }

    fn conclude(&self, candidate: &Candidate, sound: Sound, finding: &mut Finding) -> Result<()> {
        let mut doubt = self.baseline.doubt().map(String::from);
        for run in &sound.doubtful {
            match self.baseline.difference(run)? {
                Some(it) if it.is_certain => {
                    (finding.results, finding.note) =
                        (Results::Differs, Some(candidate.needed(&it.what)));
                    return Ok(());
                }
                difference => doubt = doubt.or(difference.map(|it| it.what)),
            }
        }
        finding.measured = Timing::of(sound.times);
        finding.note = match finding.measured.and(finding.before) {
            None => Some(
                "it could not be timed: the program submits less in some runs than in others"
                    .into(),
            ),
            Some(_) => doubt.map(|doubt| format!("{doubt}; --verify CMD can decide")),
        };
        finding.results = if finding.note.is_some() { Results::Unknown } else { Results::Same };
        Ok(())
    }
}
