//! Sums and medians of times, and how far from the median a straggler is.

use crate::plumbing::quantile;
use crate::plumbing::ratio::Ratio;
use crate::trace::Ns;

/// A delay is worth reporting at this share of the span, as a finding is on one GPU.
pub const LEAST_DELAY: Ratio = Ratio::percent(5);
/// In median absolute deviations. It is about three standard deviations.
pub const OUTLIER: Ratio = Ratio::new(9, 2);

/// The lower one of two, so that of two ranks the faster sets the standard.
pub fn median(times: impl IntoIterator<Item = Ns>) -> Ns {
    quantile::median(times).unwrap_or(0)
}

/// The median, and the median absolute deviation from it.
pub fn median_and_deviation(times: &[Ns]) -> (Ns, Ns) {
    let middle = median(times.iter().copied());
    (middle, median(times.iter().map(|time| (time - middle).abs())))
}

/// Clamped, so that the times of a damaged summary cannot overflow it, or a sum of a few such sums.
pub fn sum(times: impl IntoIterator<Item = Ns>) -> Ns {
    times.into_iter().map(i128::from).sum::<i128>().clamp(-1 << 60, 1 << 60) as Ns
}
