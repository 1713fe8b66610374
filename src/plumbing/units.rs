//! Durations, sizes and shares, as people read and write them.

/// Nanoseconds: a duration, or an instant on the trace's own clock.
pub type Ns = i64;

pub const MICROSECOND: Ns = 1_000;
pub const MILLISECOND: Ns = 1_000_000;
pub const SECOND: Ns = 1_000_000_000;

/// The wall clock, since the Unix epoch.
pub fn unix_now() -> Ns {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as Ns)
}

/// Three significant digits: `850 ns`, `4.20 µs`, `65.5 ms`, `1.20 s`.
pub fn duration(ns: Ns) -> String {
    scaled(ns as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

/// A change, always with its sign: `+4.20 µs`.
pub fn signed_duration(ns: Ns) -> String {
    format!("{}{}", if ns > 0 { "+" } else { "" }, duration(ns))
}

/// A moment on the trace's clock, to the microsecond: `1204.031 ms`.
pub fn instant(ns: Ns) -> String {
    let microseconds = ns.unsigned_abs() / 1000;
    let sign = if ns <= -MICROSECOND { "-" } else { "" };
    format!("{sign}{}.{:03} ms", microseconds / 1000, microseconds % 1000)
}

/// `4 B`, `4 KiB`, `1.50 MiB`.
pub fn bytes(bytes: u64) -> String {
    let text = scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]);
    text.replace(".00 ", " ").replace(".0 ", " ")
}

/// `25.3 GB/s`, from bytes per second.
pub fn rate(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

/// `part / whole`, or zero where there is no whole.
pub fn share(part: Ns, whole: Ns) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// `76%`, `3.2%`, `<0.1%`. Only nothing reads `0%`, and only everything `100%`.
pub fn percent(part: Ns, whole: Ns) -> String {
    match 100.0 * share(part, whole) {
        0.0 => "0%".into(),
        value if (0.0..0.05).contains(&value) => "<0.1%".into(),
        value if (99.95..100.0).contains(&value) => ">99.9%".into(),
        value if value.abs() < 9.95 || (99.5..100.0).contains(&value) => format!("{value:.1}%"),
        value => format!("{value:.0}%"),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// `1 stream`, `4 streams`, `2 copies`, `3 processes`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) if !stem.ends_with(['a', 'e', 'o']) => format!("{number} {stem}ies"),
        _ if noun.ends_with('s') || noun.ends_with("ch") => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// Reads `1.5s`, `20 ms`, `300us` or whole nanoseconds, with no rounding through a float.
pub fn parse_duration(text: &str) -> Result<Ns, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let scale = match unit {
        "" if fraction.is_empty() => Some(1),
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(MICROSECOND),
        "ms" => Some(MILLISECOND),
        "s" => Some(SECOND),
        _ => None,
    };
    let exact = || {
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let divisor = 10i128.checked_pow(fraction.len().try_into().ok()?)?;
        Ns::try_from(digits.checked_mul(scale?.into())? / divisor).ok()
    };
    exact().ok_or_else(|| "expected a time such as 1.5s, 20ms, 300us or 1500ns".into())
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = match value.abs() {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits_across_unit_boundaries() {
        let shown = [0, 999, 4_200, 99_960, 999_600, -65_459_000, 4_000 * SECOND].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "4.20 µs", "100 µs", "1.00 ms", "-65.5 ms", "4000 s"]);
        assert_eq!([1_204_031_999, -1_500].map(instant), ["1204.031 ms", "-0.001 ms"]);
    }

    #[test]
    fn sizes_drop_zero_decimals() {
        let shown = [4, 4096, 24 << 20, 3 << 19, 100 << 10].map(bytes);
        assert_eq!(shown, ["4 B", "4 KiB", "24 MiB", "1.50 MiB", "100 KiB"]);
    }

    #[test]
    fn percentages_never_round_to_all_or_nothing() {
        let shown = [0, 1, 320, 7_600, 9_970, 9_999, 10_000].map(|part| percent(part, 10_000));
        assert_eq!(shown, ["0%", "<0.1%", "3.2%", "76%", "99.7%", ">99.9%", "100%"]);
        assert_eq!(percent(5, 0), "0%");
    }

    #[test]
    fn times_are_read_exactly() {
        assert_eq!(parse_duration("1695835535.123456789s"), Ok(1_695_835_535_123_456_789));
        assert_eq!(parse_duration("1204.031 ms"), Ok(1_204_031_000));
        assert_eq!(parse_duration("-.5us"), Ok(-500));
        assert_eq!(parse_duration("1500"), Ok(1500));
        for bad in ["", "1.5", "ms", "1h", "1.2.3s", "99999999999s"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
