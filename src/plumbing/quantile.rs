//! Medians and percentiles.

/// The least value that `percent` of the values do not exceed. It is always one of them, so the
/// median of an even number is the lower of the middle two.
pub fn quantile<T: Ord + Copy>(values: impl IntoIterator<Item = T>, percent: usize) -> Option<T> {
    let mut values = Vec::from_iter(values);
    let index = (percent * values.len()).div_ceil(100).saturating_sub(1);
    (index < values.len()).then(|| *values.select_nth_unstable(index).1)
}

pub fn median<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    quantile(values, 50)
}

#[test]
fn a_quantile_is_the_value_of_the_nearest_rank() {
    let of_ten = |percent| quantile((1..=10).rev(), percent);
    assert_eq!([0, 10, 11, 50, 99, 100].map(of_ten), [1, 1, 2, 5, 10, 10].map(Some));
    assert_eq!((median([3, 1, 2]), median([0; 0])), (Some(2), None));
}
