//! Reads of a long trace only what differs: its start, its end, its outliers, and a sample of the
//! rest. docs/long.md has the rules.

mod choice;
mod spill;
#[cfg(test)]
mod tests;

use anyhow::Result;

use self::choice::Beats;
pub use self::spill::Spill;
use crate::trace::{Interval, IntervalSet, Ns, Op, Scope, Trace, is_sticky};

pub const NO_ROOM: &str = "cannot write a temporary file; set TMPDIR, or pass --exact";

/// About how many operations are analysed of each kind of part.
#[derive(Clone, Copy, Debug)]
pub struct Budget(pub usize);

impl Budget {
    pub const USUAL: Self = Self(120_000);

    /// A shorter trace is read whole in about the same time.
    pub fn is_exceeded_by(self, ops: u64) -> bool {
        ops > 5 * self.0 as u64
    }
}

/// What is known of a trace beyond the excerpt that is in memory.
#[derive(Debug)]
pub struct Survey {
    spill: Spill,
    /// The time whose records are in the excerpt.
    pub analysed: IntervalSet,
    /// Parts of that, each with how many times as much like it was left out. The first is typical.
    pub samples: Vec<(IntervalSet, f64)>,
    /// The typical parts with whatever outliers fall into them, likewise.
    pub cross_section: (IntervalSet, f64),
    pub omitted_steps: usize,
    /// Of all steps, sorted, as far as counting operations can tell.
    pub step_times: Option<Vec<Ns>>,
    /// How many stretches are far slower than the others, and how many of them are analysed.
    pub outliers: (usize, usize),
}

impl Survey {
    /// All of them, by start. Their calls mean nothing in the excerpt.
    pub fn ops(&self) -> impl Iterator<Item = Op> {
        self.spill.ops()
    }
}

/// `load` gives the calls that touch some time, and the operations that they launched.
pub fn read(
    mut spill: Spill,
    budget: Budget,
    mut load: impl FnMut(&IntervalSet, &Spill) -> Result<Trace>,
) -> Result<Option<(Trace, Survey)>> {
    spill.end_run()?;
    if !budget.is_exceeded_by(spill.count as u64) {
        return Ok(None);
    }
    let middle = spill.ops().skip(spill.count / 2).take(budget.0).map(|op| op.interval());
    let probe = load(&middle.reduce(Interval::hull).unwrap_or_default().into(), &spill)?;
    if needs_all(&probe) {
        return Ok(None);
    }
    let mut ops_per_step = step_size(&probe, &Scope::whole(&probe));
    drop(probe);
    let mut excerpt = |ops_per_step| {
        let beats = Beats::new(&spill, ops_per_step);
        let choice = beats.choose(budget);
        anyhow::Ok((load(&choice.loaded, &spill)?, choice, beats.into_step_times(ops_per_step)))
    };
    let (mut trace, mut choice, mut step_times) = excerpt(ops_per_step)?;
    // A probe that is shorter than a few steps finds the loop inside them.
    let mut analysed = Scope::whole(&trace);
    analysed.span = analysed.span.intersect(&choice.analysed);
    let found = step_size(&trace, &analysed);
    if found.is_some_and(|found| ops_per_step.is_none_or(|assumed| found > 1.5 * assumed)) {
        drop(trace);
        ops_per_step = found;
        (trace, choice, step_times) = excerpt(ops_per_step)?;
    }
    let blind = IntervalSet::from_sorted(trace.blind.iter().copied());
    if trace.recording.is_none() {
        trace.blind = blind.intersect(&choice.analysed).iter().collect();
    }
    let omitted_steps =
        ops_per_step.map_or(0, |each| (choice.omitted_ops as f64 / each).round() as usize);
    let survey = Survey {
        spill,
        analysed: choice.analysed,
        samples: choice.samples,
        omitted_steps,
        cross_section: choice.cross_section,
        step_times,
        outliers: choice.outliers,
    };
    Ok((!needs_all(&trace)).then_some((trace, survey)))
}

/// How many operations a step has.
fn step_size(trace: &Trace, scope: &Scope) -> Option<f64> {
    let steps = crate::analysis::rounds::Rounds::find(trace, scope).steps?;
    let hull = steps.hull();
    let inside = scope.ops(trace).filter(|(_, op)| hull.start < op.end && op.end <= hull.end);
    Some(inside.count() as f64 / steps.count() as f64)
}

/// Ranks are matched by every collective, and a hang or a crash may go back to any call.
fn needs_all(trace: &Trace) -> bool {
    let has_failed =
        trace.recording.as_ref().is_some_and(|it| it.exit_status.is_none_or(|status| status != 0));
    let is_fatal = |status| is_sticky(status) || has_failed && status == OUT_OF_MEMORY;
    !trace.exchanges.is_empty()
        || trace.is_hung()
        || trace.arguments.iter().filter_map(|it| it.status).any(is_fatal)
}

const OUT_OF_MEMORY: i32 = 2;
