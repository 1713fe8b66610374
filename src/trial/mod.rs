//! Measures fixes on the unmodified program, through the interposer.

mod bench;
mod candidates;
mod evidence;
mod log;
mod output;
mod window;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::bench::Bench;
use self::candidates::Candidate;
pub use self::candidates::Choice;
use self::evidence::Baseline;
use self::log::Survey;
use self::window::Window;
use crate::causes::{Analysis, Remedy};
use crate::progress::Task;
use crate::report::trials::{Finding, Results, Timing, Trials};
use crate::spool::trial::{Edit, Plan, Purpose};
use crate::trace::Filter;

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

struct Experiment<'a> {
    bench: Bench<'a>,
    survey: Survey,
    baseline: Baseline,
    window: [u64; 2],
    runs: u32,
}

pub fn conduct(request: &Request) -> Result<Trials> {
    let mut bench = Bench::new(request)?;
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

    let (survey, baseline) = plain_runs(&mut bench)?;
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
    // The files that the program leaves are then those of an unchanged run.
    experiment.bench.run_plain(&Plan::default())?;
    Ok(Trials::new(findings, window.name, request.runs, compared))
}

fn plain_runs(bench: &mut Bench) -> Result<(Survey, Baseline)> {
    let _bar = Task::new("Running it unchanged", None);
    let mut plain = |purpose| bench.run_plain(&Plan { purpose, ..Plan::default() });
    let (mut first, second) = (plain(Purpose::Survey)?, plain(Purpose::Check)?);
    let survey = std::mem::take(&mut first.log.survey);
    ensure!(
        survey.submissions > 0,
        "the program's CUDA calls do not pass the interposer; something in its start clears LD_PRELOAD"
    );
    Ok((survey, Baseline::new(first, second)))
}

impl Experiment<'_> {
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
            let (mut finding, variant) = (candidate.untried(), self.variant(candidate));
            if finding.note.is_none() {
                (finding.results, finding.note) = self.check(candidate, &variant)?;
            }
            if finding.note.is_none() {
                sound.push((at, variant, Vec::new()));
            }
            findings.push(finding);
            bar.advance(1);
        }
        drop(bar);

        let rounds = if sound.is_empty() { 0 } else { self.runs };
        let (mut before, bar) = (Vec::new(), Task::new("Timing", u64::from(rounds)));
        for _ in 0..rounds {
            let plain = self.bench.run_plain(&Plan { window: self.window, ..Plan::default() })?;
            before.extend(plain.log.time);
            self.baseline.add(plain.output);
            for (_, variant, runs) in &mut sound {
                runs.push(self.bench.run(variant, Purpose::Time, self.window)?);
            }
            bar.advance(1);
        }
        for (at, _, runs) in sound {
            let finding = &mut findings[at];
            finding.before = Timing::of(before.clone());
            if let Some(difference) =
                runs.iter().find_map(|run| self.baseline.outward_difference(run))
            {
                (finding.results, finding.note) =
                    (Results::Differs, Some(candidates[at].needed(&difference)));
                continue;
            }
            finding.measured = Timing::of(runs.iter().filter_map(|run| run.log.time).collect());
            let untimed = finding.measured.and(finding.before).is_none();
            finding.note = match untimed {
                true => Some(
                    "it could not be timed: the program submits less in some runs than in others"
                        .into(),
                ),
                false => {
                    self.baseline.doubt().map(|doubt| format!("{doubt}; --verify CMD can decide"))
                }
            };
            finding.results = if finding.note.is_some() { Results::Unknown } else { Results::Same };
        }
        Ok(findings)
    }

    /// Has a note if the variant is not worth timing.
    fn check(&self, candidate: &Candidate, variant: &Variant) -> Result<(Results, Option<String>)> {
        let unchanged = || Ok((Results::Unknown, Some(candidate.nothing_to_change())));
        if variant.edits.is_empty() && variant.settings.is_empty() {
            return unchanged();
        }
        for purpose in [Purpose::Check, Purpose::Provoke] {
            let run = self.bench.run(variant, purpose, self.window)?;
            if !run.log.has_changed && variant.settings.is_empty() {
                return unchanged();
            }
            if let Some(difference) = self.baseline.difference(&run) {
                return Ok((Results::Differs, Some(candidate.needed(&difference))));
            }
        }
        Ok((Results::Unknown, None))
    }
}
