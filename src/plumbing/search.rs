//! Searches in sorted rows.

/// `partition_point`, in time that grows with the answer's distance from `hint`.
pub fn gallop<T>(rows: &[T], hint: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let mut reach = 2;
    loop {
        let (low, high) = (hint.saturating_sub(reach), rows.len().min(hint + reach));
        if (low == 0 || is_before(&rows[low - 1]))
            && (high == rows.len() || !is_before(&rows[high]))
        {
            return low + rows[low..high].partition_point(&is_before);
        }
        reach *= 8;
    }
}
