//! What repeats in a program: steps, requests or nothing. Every command takes its answer from here.
//! docs/model.md explains the rules.
//!
//! `sequence` lists a process's submissions. `markers`, `lines` and `annotations` propose positions
//! that might come once in each round of a loop, and `candidate` measures the loop between them.
//! `choice` picks one, `steady` trims its warm-up, and `steps` puts these together.

mod annotated;
mod annotations;
mod candidate;
mod choice;
mod counting;
mod lines;
mod markers;
mod nest;
mod requests;
mod sequence;
mod steady;
mod steps;
#[cfg(test)]
mod tests;

pub use annotations::is_named;
use anyhow::Result;
pub use nest::as_line;
pub use requests::Requests;
pub use sequence::Boundary;
pub use steps::{Source, Steps};

use crate::trace::{Filter, Interval, Scope, Trace};

#[derive(Clone, Debug)]
pub struct Rounds {
    /// The time that verdicts are about: the hull of the steps or requests, or else the span
    /// without its start-up.
    pub steady: Interval,
    /// At most one of the two is set.
    pub steps: Option<Steps>,
    pub requests: Option<Requests>,
}

impl Rounds {
    pub fn find(trace: &Trace, scope: &Scope) -> Self {
        // One stream's work has a rhythm of its own, which is not the program's.
        let scope = &scope.with_all_streams(trace);
        let Filter { step, requests: named, .. } = &scope.filter;
        let (steps, requests) = match (step, named) {
            (_, Some(name)) => (None, Requests::named(trace, scope, name)),
            (Some(_), None) => (Steps::find(trace, scope), None),
            (None, None) => {
                rayon::join(|| Steps::find(trace, scope), || Requests::find(trace, scope))
            }
        };
        // A loop that trains is no server, whatever it waits for.
        match (steps, requests) {
            (steps, Some(requests)) if steps.as_ref().is_none_or(|steps| !steps.trains) => {
                Self { steady: requests.hull, steps: None, requests: Some(requests) }
            }
            (Some(steps), _) => Self { steady: steps.hull(), steps: Some(steps), requests: None },
            (None, _) => {
                Self { steady: steady::main_work(trace, scope), steps: None, requests: None }
            }
        }
    }

    pub fn repeats(&self) -> bool {
        self.steps.is_some() || self.requests.is_some()
    }
}

/// The scope that a filter chooses. Fails also if `--step` or `--requests` names what does not
/// repeat there.
pub fn scope(trace: &Trace, filter: &Filter) -> Result<Scope> {
    let scope = Scope::new(trace, filter)?;
    anyhow::ensure!(
        filter.step.is_none() || filter.requests.is_none(),
        "a program has steps or requests, so --step and --requests exclude each other"
    );
    if let Some(name) = &filter.step {
        steps::require_repeating(trace, &scope, name)?;
    }
    if let Some(name) = &filter.requests
        && Requests::named(trace, &scope, name).is_none()
    {
        anyhow::bail!(annotations::does_not_repeat(trace, &scope, name, |series| series.len() > 1));
    }
    Ok(scope)
}
