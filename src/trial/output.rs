//! Compares what runs printed, apart from times and from what varies between plain runs.
//!
//! Lines that differ only in their numbers are of one form. Each place in a form has its values,
//! in no order, since threads and ranks print in any.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use crate::report::truncate;

const TIME_UNITS: [&str; 13] = [
    "s",
    "ms",
    "us",
    "µs",
    "ns",
    "sec",
    "secs",
    "msec",
    "usec",
    "second",
    "seconds",
    "milliseconds",
    "fps",
];
const TIME_WORDS: [&str; 10] = [
    "time",
    "elapsed",
    "took",
    "latency",
    "duration",
    "speed",
    "throughput",
    "bandwidth",
    "flops",
    "speedup",
];

pub struct Output(IndexMap<Vec<String>, Form>);

#[derive(Default)]
struct Form {
    lines: Vec<String>,
    /// For each place, the lines that have each value.
    places: Vec<BTreeMap<String, Vec<usize>>>,
}

impl Output {
    pub fn new(text: &str) -> Self {
        let mut forms = IndexMap::<_, Form>::new();
        // Of a progress bar, only what stays on the screen counts.
        for line in
            text.lines().filter_map(|line| line.rsplit('\r').next()).filter(|it| !it.is_empty())
        {
            let (words, values) = split(line);
            let form = forms.entry(words).or_default();
            form.places.resize_with(values.len(), Default::default);
            for (place, value) in form.places.iter_mut().zip(values) {
                place.entry(value.into()).or_default().push(form.lines.len());
            }
            form.lines.push(line.into());
        }
        Self(forms)
    }
}

/// A line's words, and its values that are no times.
fn split(line: &str) -> (Vec<String>, Vec<&str>) {
    let tokens = line.split(|it: char| it.is_whitespace() || ",;=()[]{}|\"'".contains(it));
    let tokens = Vec::from_iter(tokens.filter(|it| !it.is_empty()));
    let is_value = |token: &str| token.contains(|it: char| it.is_ascii_digit());
    let is_unit = |token: &str| {
        let unit = token
            .trim_end_matches(['.', ':'])
            .rsplit(|it: char| it.is_ascii_digit() || it == '_')
            .next();
        let unit = unit.unwrap_or_default().to_lowercase();
        unit.split('/').any(|it| TIME_UNITS.contains(&it)) || unit.contains("flop")
    };
    let names_time = |token: &str| {
        let lower = token.to_lowercase();
        lower
            .split(|it: char| !it.is_alphabetic())
            .any(|word| TIME_WORDS.iter().any(|it| word.ends_with(it)))
            || token.contains('_') && is_unit(token)
    };
    let (mut words, mut values) = (Vec::new(), Vec::new());
    for (at, &token) in tokens.iter().enumerate() {
        let (before, after) = (
            tokens[..at].last().copied().unwrap_or_default(),
            tokens.get(at + 1).copied().unwrap_or_default(),
        );
        if is_value(token) {
            let has_unit =
                is_unit(token) || is_unit(after) && !is_value(after) && !after.contains('_');
            let is_clock = token.matches(':').count() >= 2;
            let is_time = has_unit || is_clock || names_time(before) && !is_value(before);
            words.push(if is_time { "<time>" } else { "<value>" }.into());
            values.extend((!is_time).then_some(token));
        } else if !(is_value(before) && is_unit(token)) {
            words.push(token.into());
        }
    }
    (words, values)
}

/// Quotes a line that shows it.
pub fn difference(plain: &[Output], tried: &Output) -> Option<String> {
    let (first, quote) =
        (plain.first()?, |line: &str| format!("\"{}\"", truncate(line.trim(), 60)));
    let count = |output: &Output, words: &Vec<String>| {
        output.0.get(words).map_or(0, |form| form.lines.len())
    };
    let is_steady =
        |words: &Vec<String>| plain.iter().all(|it| count(it, words) == count(first, words));
    let counts = |place: &BTreeMap<String, Vec<usize>>| {
        Vec::from_iter(place.iter().map(|(value, lines)| (value.clone(), lines.len())))
    };
    let mut new = tried.0.iter().filter(|(words, _)| plain.iter().all(|it| count(it, words) == 0));
    if let Some((_, form)) =
        new.next().filter(|_| plain.iter().flat_map(|it| it.0.keys()).all(is_steady))
    {
        return Some(format!("{} is new", quote(&form.lines[0])));
    }
    for (words, form) in first.0.iter().filter(|(words, _)| is_steady(words)) {
        let Some(other) = tried.0.get(words).filter(|it| it.lines.len() == form.lines.len()) else {
            return Some(format!(
                "lines like {}: {}, not {}",
                quote(&form.lines[0]),
                count(tried, words),
                form.lines.len()
            ));
        };
        for (at, place) in form.places.iter().enumerate() {
            let expected = counts(place);
            if plain.iter().all(|it| counts(&it.0[words].places[at]) == expected)
                && counts(&other.places[at]) != expected
            {
                let by_line =
                    |place: &'_ BTreeMap<String, Vec<usize>>| {
                        BTreeMap::from_iter(place.iter().flat_map(|(value, lines)| {
                            lines.iter().map(|&line| (line, value.clone()))
                        }))
                    };
                let (wanted, found) = (by_line(place), by_line(&other.places[at]));
                let line = *wanted.keys().find(|line| wanted[line] != found[line])?;
                return Some(format!(
                    "{} in place of {}",
                    quote(&other.lines[line]),
                    quote(&form.lines[line])
                ));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(plain: [&str; 2], tried: &str) -> Option<String> {
        difference(&plain.map(Output::new), &Output::new(tried))
    }

    #[test]
    fn times_are_no_results_even_where_plain_runs_agree() {
        for (plain, tried) in [
            ("took 1.2 s, sum 7", "took 300 ms, sum 7"),
            ("work_ms 63.3", "work_ms 15.7"),
            ("12 it/s 40 GB/s 3 GFLOPS 9ms", "50 it/s 90 GB/s 8 GFLOPS 2ms"),
            ("[10:00:01] time: 4", "[10:00:07] time: 1"),
            ("1%\r50%\r100%", "1%\r100%"),
        ] {
            assert_eq!(compare([plain; 2], tried), None, "{plain}");
        }
    }

    #[test]
    fn a_value_beside_noise_is_compared() {
        let plain = [
            "pid 10 loss 0.5 in 3 ms\npid 10 loss 0.4 in 3 ms",
            "pid 11 loss 0.4 in 4 ms\npid 11 loss 0.5 in 3 ms",
        ];
        assert_eq!(compare(plain, "pid 12 loss 0.5 in 1 ms\npid 12 loss 0.4 in 1 ms"), None);
        assert_eq!(
            compare(plain, "pid 12 loss 0.5 in 1 ms\npid 12 loss 0.5 in 1 ms").unwrap(),
            "\"pid 12 loss 0.5 in 1 ms\" in place of \"pid 10 loss 0.4 in 3 ms\""
        );
        for (plain, tried) in [
            ("sum 5 work_ms 3", "sum 6 work_ms 3"),
            ("timesteps 5", "timesteps 6"),
            ("work_ms=3 5", "work_ms=3 6"),
        ] {
            assert!(compare([plain; 2], tried).is_some(), "{plain}");
        }
    }

    #[test]
    fn new_and_missing_lines_count_unless_plain_runs_have_such() {
        assert_eq!(compare(["loss 1"; 2], "loss nan").unwrap(), "\"loss nan\" is new");
        assert_eq!(compare(["a 1\na 2"; 2], "a 1").unwrap(), "lines like \"a 1\": 1, not 2");
        assert_eq!(compare(["in /tmp/abc\nok", "in /tmp/xyz\nok"], "in /tmp/def\nok"), None);
    }
}
