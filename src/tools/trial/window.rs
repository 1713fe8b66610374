//! The timed part of a run. With no CUPTI there, it is found again by counting submissions.

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::Analysis;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::prediction::gain::Gain;
use crate::plumbing::units::count;
use crate::trace::{Call, Ns, Op};

pub struct TimedWindow {
    /// Completes "Times are of …".
    pub name: String,
    /// As it was recorded.
    duration: Ns,
    /// How many steps it has, or 1 for a steady state without a loop. `None` for a range or a server.
    rounds: Option<Ns>,
    /// Its first and last submissions, counted back from the process's last, which is zero.
    /// Start-up is where runs differ, as when a library tunes itself.
    from_end: [u64; 2],
}

impl TimedWindow {
    pub fn find(analysis: &Analysis, diagnosis: &Diagnosis) -> Result<Self> {
        let (trace, scope) = (analysis.trace(), analysis.scope());
        let range = scope.filter.range.as_ref();
        let steps = if range.is_some() { None } else { diagnosis.steps.as_ref() };
        let hull = if range.is_some() { scope.span.hull() } else { analysis.rounds().steady };
        let is_inside = |op: &Op, call: &Call| match steps {
            Some(_) => hull.start < op.end && op.end <= hull.end,
            None => hull.start <= call.start && call.start < hull.end,
        };
        let ops = || trace.ops.iter().filter_map(|op| Some((op, op.call?)));
        let submitting = FxHashSet::from_iter(ops().map(|(_, call)| call));
        let inside = FxHashSet::from_iter(
            ops().filter(|&(op, call)| is_inside(op, &trace.calls[call])).map(|(_, call)| call),
        );
        let mut processes = FxHashMap::<_, Vec<bool>>::default();
        for (id, call) in trace.calls.entries() {
            if submitting.contains(&id) && trace.apis[call.api].kind.submits() {
                processes
                    .entry(trace.threads[call.thread].process)
                    .or_default()
                    .push(inside.contains(&id));
            }
        }
        let busiest = processes.into_values().max_by_key(Vec::len).unwrap_or_default();
        let back = || busiest.iter().rev();
        let ends =
            back().rposition(|&is_inside| is_inside).zip(back().position(|&is_inside| is_inside));
        let (first, last) =
            ends.context("the program submits no GPU work in the part that is to be timed")?;
        Ok(Self {
            name: match (range, steps) {
                (Some(name), _) => format!("the range {name:?}"),
                (_, Some(steps)) => format!("{} together", count(steps.count, "steady step")),
                _ => "the run after its set-up".into(),
            },
            duration: hull.duration(),
            rounds: (range.is_none() && diagnosis.requests.is_none())
                .then(|| steps.map_or(1, |it| it.count as Ns)),
            from_end: [first as u64, last as u64],
        })
    }

    /// In a process that makes this many submissions.
    pub fn numbers(&self, submissions: u64) -> [u64; 2] {
        self.from_end.map(|back| submissions.saturating_sub(back).max(1))
    }

    /// For each of its submissions, to make it take twice as long, and over a second longer: even
    /// a timer that counts whole seconds then shows it.
    pub fn delay(&self) -> u64 {
        const LEAST: Ns = 1_200_000_000;
        (self.duration.max(LEAST) as u64).div_ceil(self.from_end[0] - self.from_end[1] + 1)
    }

    /// The report's figure; `None` for a gain that lies outside the window.
    pub fn predicted(&self, gain: Gain) -> Option<Ns> {
        match self.rounds {
            Some(count) => (!gain.is_once).then(|| count * gain.left_ns()),
            None => Some((self.duration - gain.span_ns).max(0)),
        }
    }
}
