//! `cuwhy try`: measures fixes on the unmodified program, through the interposer.

mod candidates;
mod evidence;
mod experiment;
mod files;
mod launcher;
mod log;
mod output;
mod restore;
mod window;

use anyhow::Result;

pub use self::candidates::Choice;
use self::candidates::FixCandidate;
use self::experiment::Experiment;
use self::launcher::Launcher;
pub use self::launcher::TryOptions;
use self::window::TimedWindow;
use super::trial_outcome::{Results, TriedFix, TryOutcome};
use crate::analysis::Analysis;

/// `tell` is given what the user must know about the program's files.
pub fn run(options: &TryOptions, tell: fn(&str)) -> Result<TryOutcome> {
    let mut launcher = Launcher::new(options)?;
    let outcome = record_and_try(&mut launcher, options);
    restore::after(&mut launcher, outcome, tell)
}

fn record_and_try(launcher: &mut Launcher, options: &TryOptions) -> Result<TryOutcome> {
    let (trace, runs) = (launcher.record()?, options.runs);
    let scope = crate::analysis::rounds::scope(&trace, &options.filter)?;
    let analysis = Analysis::new(&trace, &scope);
    let diagnosis = analysis.diagnosis();
    let window = TimedWindow::find(&analysis, &diagnosis)?;
    let mut candidates = candidates::choose(&analysis, &diagnosis, &window, &options.choices)?;
    candidates.dedup_by(|a, b| a.obstacle.is_some() && a.fixes == b.fixes);
    if candidates.iter().all(|candidate| candidate.obstacle.is_some()) {
        let fixes = candidates.iter().map(FixCandidate::untried).collect();
        return Ok(TryOutcome { fixes, timed: window.name, runs, compared: Vec::new() });
    }

    let mut experiment = Experiment::new(launcher, &window, runs)?;
    let compared = experiment.baseline.compared();
    let mut fixes = experiment.try_each(&candidates)?;
    let good = candidates.iter().zip(&fixes).filter(|(_, tried)| is_good(tried));
    let good = Vec::from_iter(good.map(|(candidate, _)| candidate));
    if good.len() > 1 {
        let together = experiment.try_each(&[candidates::combine(&analysis, &window, &good)?])?;
        fixes.extend(together.into_iter().map(|tried| TriedFix { is_combined: true, ..tried }));
    }
    Ok(TryOutcome { fixes, timed: window.name, runs, compared })
}

fn is_good(tried: &TriedFix) -> bool {
    let times = tried.measured.zip(tried.before);
    tried.results == Results::Same
        && times.is_some_and(|(after, before)| after.median < before.median)
}
