//! How long a job's step takes, and how long it would take without what slows it down.

use super::graph::JobGraph;
use super::stats::{median, sum};
use super::stragglers::{Delays, delays};
use super::traffic::{SlowLink, Traffic, slow_link, traffic};
use crate::plumbing::ratio::Ratio;
use crate::trace::Ns;

/// Around a root, as in a broadcast or a reduce, ranks can run ahead. If the slowest rank's span is
/// this much of the median's, the job's step is longer than that of the median rank.
const RUNNING_AHEAD: Ratio = Ratio::percent(120);
/// A pipeline has a longest stage if that waits less than another by this share of the span.
const UNEVEN_STAGES: Ratio = Ratio::percent(10);

#[derive(Clone, Debug)]
pub struct JobTiming {
    /// The whole steady state, where nothing repeats.
    pub step_ns: Ns,
    pub has_steps: bool,
    pub span_ns: Ns,
    /// No step is shorter than the least busy host needs.
    floor_ns: Ns,
    pub delays: Delays,
    pub slow_link: Option<SlowLink>,
    pub traffic: Vec<Traffic>,
    /// In a pipeline, the rank that waits least.
    pub longest_stage: Option<usize>,
    pub is_inferred: bool,
}

impl JobTiming {
    /// `None` if no collective is in the steady state of all its members.
    pub fn new(graph: &JobGraph) -> Option<Self> {
        graph.steady().next()?;
        let (members, span_ns, delays) = (graph.members, graph.span_ns(), delays(graph));
        let step = step_ns(graph);
        let step_ns = step.unwrap_or(span_ns);
        let hosts = members.ledgers.iter().map(|it| f64::from(it.host_share) * step_ns as f64);
        Some(Self {
            step_ns,
            has_steps: step.is_some(),
            span_ns,
            // Where all ranks are late by turns, every host's time includes the fault.
            floor_ns: match delays.rotation {
                Some(_) => 0,
                None => hosts.map(|ns| ns as Ns).min().unwrap_or(0),
            },
            delays,
            slow_link: slow_link(graph),
            traffic: traffic(graph),
            longest_stage: longest_stage(graph),
            is_inferred: graph.steady().any(|timed| {
                !timed.collective.is_numbered || members.signature(timed.first()).is_inferred
            }),
        })
    }

    pub fn per_step(&self, ns: Ns) -> Ns {
        (ns as f64 * self.step_ns as f64 / self.span_ns.max(1) as f64) as Ns
    }

    pub fn step_after(&self, gain_ns: Ns) -> Ns {
        (self.step_ns - self.per_step(gain_ns)).max(self.floor_ns).min(self.step_ns)
    }

    /// After the fix that gains most.
    pub fn predicted_step_ns(&self) -> Ns {
        let of_link = self.slow_link.as_ref().map_or(0, |link| link.gain_ns);
        self.step_after(self.delays.gain_ns.max(of_link))
    }
}

/// `None` unless most ranks have steps.
fn step_ns(graph: &JobGraph) -> Option<Ns> {
    let ledgers = &graph.members.ledgers;
    let steps = Vec::from_iter(ledgers.iter().filter_map(|ledger| ledger.step_ns));
    if !Ratio::HALF.is_exceeded(steps.len(), ledgers.len()) {
        return None;
    }
    let (longest, usual) = (graph.span_ns(), median(graph.spans().map(|(_, ns)| ns)).max(1));
    let is_behind = RUNNING_AHEAD.is_exceeded(longest, usual);
    let stretch = if is_behind { longest as f64 / usual as f64 } else { 1.0 };
    Some((median(steps) as f64 * stretch) as Ns)
}

fn longest_stage(graph: &JobGraph) -> Option<usize> {
    let ledgers = graph.members.ledgers.iter().enumerate();
    let stages = ledgers.filter(|(_, ledger)| ledger.is_pipeline_stage());
    let waits = Vec::from_iter(stages.map(|(rank, ledger)| {
        let entries = ledger.entries.iter().zip(&graph.waits.0[rank]);
        (sum(entries.filter(|(entry, _)| entry.is_steady()).map(|(_, &ns)| ns)), rank)
    }));
    let (&(least, rank), &(most, _)) = waits.iter().min().zip(waits.iter().max())?;
    UNEVEN_STAGES.is_exceeded(most - least, graph.span_ns()).then_some(rank)
}
