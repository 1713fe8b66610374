//! Finds stragglers by their durations, where no collectives can be matched.

use super::rank::{Lag, Measure, Rank};
use super::stats::{LEAST_DELAY, OUTLIER, median, median_and_deviation};
use super::summary::Summary;
use crate::plumbing::ratio::Ratio;
use crate::trace::Ns;

/// `ranks` are those of one window.
pub fn mark_stragglers(mut ranks: Vec<&mut Rank>) {
    ranks.retain(|rank| rank.summary.has_gpu_records());
    let communicating = ranks.iter().filter(|rank| rank.summary.communication_ns() > 0);
    if Ratio::HALF.is_exceeded(communicating.count(), ranks.len()) {
        mark(&mut ranks, Measure::OwnTime, |summary| summary.span_ns - summary.communication_ns());
    } else {
        mark(&mut ranks, Measure::Span, |summary| summary.span_ns);
        mark(&mut ranks, Measure::GpuWork, |summary| summary.per_gpu(|gpu| gpu.busy_ns));
    }
}

fn mark(ranks: &mut [&mut Rank], measure: Measure, time: fn(&Summary) -> Ns) {
    let span = median(ranks.iter().map(|rank| rank.summary.span_ns));
    let times = Vec::from_iter(ranks.iter().map(|rank| time(&rank.summary)));
    let (middle, deviation) = median_and_deviation(&times);
    for (rank, time) in ranks.iter_mut().zip(times) {
        let ns = time - middle;
        // Nobody waits for a rank that ends early, however much it had to do.
        let ends_early = LEAST_DELAY.is_reached(span - rank.summary.span_ns, span);
        if LEAST_DELAY.is_exceeded(ns, span)
            && OUTLIER.is_exceeded(ns, deviation)
            && !(measure == Measure::GpuWork && ends_early)
        {
            rank.lag.get_or_insert(Lag { measure, ns });
        }
    }
}
