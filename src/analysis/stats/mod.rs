//! Busy time, gaps and overlap: what a trace shows before anything is explained.

mod ancestors;
mod concurrency;
mod gaps;
mod host;
mod matrix;
mod occupancy;
#[cfg(test)]
mod tests;
mod usage;
mod work;

use std::cmp::Reverse;

pub use ancestors::Ancestors;
pub use concurrency::Concurrency;
pub use gaps::{Gap, Lane, gaps};
pub use host::{HostActivity, HostIndex};
pub use matrix::Matrix;
pub use occupancy::Occupancy;
pub use usage::{Counts, DeviceUsage, StreamUsage, Usage};
pub use work::{WorkTotal, time_by_class, time_by_work, work_totals};

/// The `count` largest items, largest first and otherwise in their order, in O(count) memory.
pub fn largest<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    count: usize,
    size: impl Fn(&T) -> K,
) -> Vec<T> {
    let trim = |kept: &mut Vec<T>| {
        kept.sort_by_key(|item| Reverse(size(item)));
        kept.truncate(count);
    };
    let (mut kept, mut threshold) = (Vec::new(), None);
    for item in items {
        if threshold.as_ref().is_none_or(|threshold| size(&item) > *threshold) {
            kept.push(item);
        }
        if kept.len() > count.saturating_mul(2) {
            trim(&mut kept);
            threshold = kept.last().map(&size);
        }
    }
    trim(&mut kept);
    kept
}
