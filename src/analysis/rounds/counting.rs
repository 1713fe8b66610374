//! How often something must happen to count as a pattern.

use std::ops::Range;

use crate::plumbing::ratio::Ratio;

/// Two rounds can be chance: a forward and a backward pass, a call and its check.
pub const MIN_ROUNDS: usize = 3;
/// More than this is the rule, even with a warm-up or every third round being different.
pub const MOSTLY: Ratio = Ratio::new(2, 3);
/// As good as always, allowing for a loop's first and last rounds and for stacks that are missing.
pub const NEARLY_ALL: Ratio = Ratio::percent(90);

pub fn count_within(sorted: &[usize], range: &Range<usize>) -> usize {
    sorted.partition_point(|&at| at < range.end) - sorted.partition_point(|&at| at < range.start)
}
