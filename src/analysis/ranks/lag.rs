//! Finds stragglers by their durations, where no collectives can be matched.

use super::{MIN_LAG_DEVIATIONS, MIN_LAG_SHARE, Rank, Summary, median};
use crate::trace::Ns;

/// How far a straggler is behind the median rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lag {
    pub measure: Measure,
    pub ns: Ns,
}

/// Ranks that wait for each other have equal spans, so the span alone does not find the slow one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The time on its way to collectives, over its peers'. The others are for jobs that have none
    /// to match.
    Arrival,
    /// The span less the time spent only in collectives, where the others wait for a straggler.
    OwnTime,
    Span,
    /// Busy time, for jobs whose ranks wait for each other on the host.
    GpuWork,
}

impl Measure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Arrival => "arrival",
            Self::OwnTime => "own-time",
            Self::Span => "span",
            Self::GpuWork => "gpu-work",
        }
    }

    fn of(self, summary: &Summary) -> Ns {
        match self {
            Self::Arrival | Self::OwnTime => summary.span_ns - summary.communication_ns(),
            Self::Span => summary.span_ns,
            Self::GpuWork => summary.per_gpu(|gpu| gpu.busy_ns),
        }
    }
}

fn measured<'a>(ranks: &'a [&mut Rank]) -> impl Iterator<Item = &'a Summary> {
    ranks.iter().map(|rank| &rank.summary).filter(|summary| !summary.devices.is_empty())
}

/// `ranks` are those of one window.
pub fn mark_stragglers(ranks: &mut [&mut Rank]) {
    let with_collectives = measured(ranks).filter(|summary| summary.communication_ns() > 0);
    let measures = match with_collectives.count() * 2 > measured(ranks).count() {
        true => &[Measure::OwnTime][..],
        false => &[Measure::Span, Measure::GpuWork],
    };
    measures.iter().for_each(|&measure| mark_by(measure, ranks));
}

fn mark_by(measure: Measure, ranks: &mut [&mut Rank]) {
    let span = median(measured(ranks).map(|summary| summary.span_ns)) as f64;
    let values = Vec::from_iter(measured(ranks).map(|summary| measure.of(summary)));
    let middle = median(values.iter().copied());
    let deviation = median(values.iter().map(|value| (value - middle).abs()));
    let threshold = (MIN_LAG_SHARE * span).max(MIN_LAG_DEVIATIONS * deviation as f64);
    // Nobody waits for a rank that ends early, however much it had to do.
    let early = span * (1.0 - MIN_LAG_SHARE);
    let can_lag = |it: &Summary| {
        !it.devices.is_empty() && (measure != Measure::GpuWork || it.span_ns as f64 > early)
    };
    for rank in ranks.iter_mut().filter(|rank| can_lag(&rank.summary)) {
        let ns = measure.of(&rank.summary) - middle;
        rank.lag = rank.lag.or((ns as f64 > threshold).then_some(Lag { measure, ns }));
    }
}
