//! Tries PyTorch's switches on a program, through the Python module.

pub mod choice;
mod ladder;
pub mod values;

use std::ops::RangeInclusive;

use anyhow::Result;

use self::ladder::Ladder;
use super::launcher::{Launcher, TryOptions};
use super::python::PythonLog;
use crate::analysis::Analysis;
use crate::analysis::libraries::switch::{Switch, Switches};
use crate::tools::trial_outcome::{SwitchTrials, SwitchVerdict};

/// The first half of the steps is not timed, and a compiled model needs several to settle.
pub const FEWEST_STEPS: u64 = 8;
/// Each run times many steps, so one is enough to show a large gain.
const RUNS: RangeInclusive<u32> = 1..=3;

/// The switches to try.
pub enum Wanted {
    /// By the user: these, in this order.
    Named(Vec<Switch>),
    PointedTo(Vec<Switches>),
}

/// Why no switch can be tried, from the log of the recording.
pub fn obstacle(recorded: &PythonLog) -> Option<String> {
    match recorded.steps {
        _ if recorded.unsupported.is_some() => recorded.unsupported.clone(),
        _ if !recorded.has_torch => Some(
            "no process imported torch with cuwhy's module loaded; `python -I`, `python -E` and a \
             script that replaces PYTHONPATH keep it out"
                .into(),
        ),
        steps @ ..FEWEST_STEPS => Some(format!(
            "the program's main thread takes {steps} optimizer steps or calls of a model, and {FEWEST_STEPS} are needed"
        )),
        _ => None,
    }
}

pub fn try_all(
    launcher: &mut Launcher,
    options: &TryOptions,
    wanted: Wanted,
) -> Result<SwitchTrials> {
    let has_optimizer = launcher.recorded.has_optimizer;
    let obstacle = obstacle(&launcher.recorded);
    if obstacle.is_some() || matches!(&wanted, Wanted::PointedTo(all) if all.is_empty()) {
        return Ok(SwitchTrials { obstacle, ..SwitchTrials::default() });
    }
    let mut ladder = match Ladder::new(launcher)? {
        Ok(ladder) => ladder,
        Err(failure) => {
            return Ok(SwitchTrials { obstacle: Some(failure), ..SwitchTrials::default() });
        }
    };
    match wanted {
        Wanted::Named(switches) => {
            switches.into_iter().try_for_each(|it| ladder.try_switch(it).map(drop))?
        }
        Wanted::PointedTo(advice) => follow_advice(&mut ladder, options, advice)?,
    }
    let runs = options.runs.map_or(RUNS, |runs| runs..=runs);
    Ok(SwitchTrials { has_optimizer, ..ladder.finish(&runs)? })
}

/// What the first switches remove may have hidden other waste, so the program is recorded once more
/// with them. Compiling comes last: it is slow to try, and every later run would pay for it too.
fn follow_advice(
    ladder: &mut Ladder,
    options: &TryOptions,
    mut advice: Vec<Switches>,
) -> Result<()> {
    let compiles = |switches: &Switches| switches.iter().any(|switch| switch.compiles());
    advice.iter().filter(|it| !compiles(it)).try_for_each(|it| try_ways(ladder, it))?;
    let kept = ladder.kept();
    if !kept.is_empty()
        && let Some(trace) = ladder.launcher.record_with(&kept)?
        && let Ok(scope) = crate::analysis::rounds::scope(&trace, &options.filter)
    {
        let analysis = Analysis::new(&trace, &scope);
        advice = choice::pointed_to(&analysis, &analysis.diagnosis());
    }
    advice.sort_by_key(compiles);
    advice.iter().try_for_each(|it| try_ways(ladder, it))
}

/// Up to the first that can be made, whether or not it gains.
fn try_ways(ladder: &mut Ladder, ways: Switches) -> Result<()> {
    for &switch in ways {
        // A model that runs as CUDA graphs is compiled already.
        let is_covered =
            switch == Switch::Compile && ladder.kept().contains(&Switch::CompileGraphs);
        if is_covered
            || matches!(ladder.try_switch(switch)?, SwitchVerdict::Kept | SwitchVerdict::NoGain)
        {
            break;
        }
    }
    Ok(())
}
