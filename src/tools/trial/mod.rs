//! `cuwhy try`: measures fixes on the unmodified program, through the interposer and, for PyTorch's
//! switches, through a Python module.

mod candidates;
mod evidence;
mod experiment;
mod files;
mod launcher;
mod log;
mod output;
mod python;
mod restore;
mod switches;
mod undo;
mod window;

use anyhow::Result;

pub use self::candidates::Choice;
use self::candidates::FixCandidate;
use self::experiment::Experiment;
use self::launcher::Launcher;
pub use self::launcher::{RunLength, TryOptions};
pub use self::switches::FEWEST_STEPS;
use self::switches::Wanted;
use self::window::TimedWindow;
use super::trial_outcome::{Results, TriedFix, TryOutcome};
use crate::analysis::Analysis;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::libraries::known::pytorch;

/// Timed runs of each fix that the interposer makes.
const RUNS: u32 = 5;
/// A PyTorch program is slow to start, and each of its runs times many steps.
const RUNS_OF_STEPS: u32 = 2;

/// `tell` is given what the user must know meanwhile, and about the program's files.
pub fn run(options: &TryOptions, tell: fn(&str)) -> Result<TryOutcome> {
    let mut launcher = Launcher::new(options)?;
    let outcome = record_and_try(&mut launcher, options, tell);
    let outcome = restore::after(&mut launcher, outcome, tell)?;
    let put_back = launcher.files.put_back.iter().map(|path| path.display().to_string()).collect();
    Ok(TryOutcome { stopped_after: launcher.stop_after(), put_back, ..outcome })
}

fn record_and_try(
    launcher: &mut Launcher,
    options: &TryOptions,
    tell: fn(&str),
) -> Result<TryOutcome> {
    let trace = launcher.record()?;
    if let Some(steps) = launcher.stop_after() {
        tell(&format!("each run is stopped after {steps} steps; see --steps."));
    }
    let scope = crate::analysis::rounds::scope(&trace, &options.filter)?;
    let analysis = Analysis::new(&trace, &scope);
    let diagnosis = analysis.diagnosis();
    let mut outcome = try_fixes(launcher, options, &analysis, &diagnosis)?;

    let named = Vec::from_iter(options.choices.iter().filter_map(Choice::switch));
    let is_pytorch =
        launcher.recorded.has_torch || trace.origin.framework == Some(pytorch::FRAMEWORK);
    let wanted = if options.choices.is_empty() {
        is_pytorch.then(|| Wanted::PointedTo(switches::choice::pointed_to(&analysis, &diagnosis)))
    } else {
        (!named.is_empty()).then_some(Wanted::Named(named))
    };
    outcome.switches = wanted.map(|it| switches::try_all(launcher, options, it)).transpose()?;
    Ok(outcome)
}

/// Those that the interposer makes.
fn try_fixes(
    launcher: &mut Launcher,
    options: &TryOptions,
    analysis: &Analysis,
    diagnosis: &Diagnosis,
) -> Result<TryOutcome> {
    let window = TimedWindow::find(analysis, diagnosis)?;
    let has_switches = switches::obstacle(&launcher.recorded).is_none();
    let runs = options.runs.unwrap_or(if has_switches { RUNS_OF_STEPS } else { RUNS });
    let mut candidates =
        candidates::choose(analysis, diagnosis, &window, &options.choices, has_switches)?;
    candidates.dedup_by(|a, b| a.obstacle.is_some() && a.fixes == b.fixes);
    let untried = TryOutcome { timed: window.name.clone(), runs, ..TryOutcome::default() };
    if candidates.iter().all(|candidate| candidate.obstacle.is_some()) {
        return Ok(TryOutcome {
            fixes: candidates.iter().map(FixCandidate::untried).collect(),
            ..untried
        });
    }

    let mut experiment = Experiment::new(launcher, &window, runs)?;
    let compared = experiment.baseline.compared();
    let mut fixes = experiment.try_each(&candidates)?;
    let good = candidates.iter().zip(&fixes).filter(|(_, tried)| is_good(tried));
    let good = Vec::from_iter(good.map(|(candidate, _)| candidate));
    if good.len() > 1 {
        let together = experiment.try_each(&[candidates::combine(analysis, &window, &good)?])?;
        fixes.extend(together.into_iter().map(|tried| TriedFix { is_combined: true, ..tried }));
    }
    Ok(TryOutcome { fixes, compared, ..untried })
}

fn is_good(tried: &TriedFix) -> bool {
    let times = tried.measured.zip(tried.before);
    tried.results == Results::Same
        && times.is_some_and(|(after, before)| after.median < before.median)
}
