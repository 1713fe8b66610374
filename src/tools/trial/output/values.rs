//! Splits a line into its values and its form: the words that are left.

use std::hash::{DefaultHasher, Hash, Hasher};

#[rustfmt::skip]
const TIME_UNITS: [&str; 13] = [
    "s", "ms", "us", "µs", "ns", "sec", "secs", "msec", "usec", "second", "seconds",
    "milliseconds", "fps",
];
#[rustfmt::skip]
const TIME_WORDS: [&str; 10] = [
    "time", "elapsed", "took", "latency", "duration", "speed", "throughput", "bandwidth", "flops",
    "speedup",
];

#[derive(Clone, Copy)]
pub struct Value {
    /// Of its text, with its unit.
    pub hash: u64,
    /// NaN if it is no number.
    pub number: f64,
    /// The words around it are those of a time or a rate. A simulation's results have such too.
    pub may_be_timing: bool,
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Visits the values, and returns a hash of the form.
pub fn split(line: &str, mut visit: impl FnMut(Value)) -> u64 {
    let (mut form, mut tokens, mut label) = (DefaultHasher::new(), tokens(line).peekable(), "");
    while let Some(token) = tokens.next() {
        if !is_value(token) {
            token.hash(&mut form);
            label = token;
            continue;
        }
        // A unit belongs to its value, since 1.2 s may be 900 ms in the next run.
        let unit = tokens.next_if(|it| !is_value(it) && !it.contains('_') && ends_in_unit(it));
        let may_be_timing =
            unit.is_some() || ends_in_unit(token) || token.contains(':') || names_time(label);
        visit(Value { hash: hash((token, unit)), number: number(token), may_be_timing });
        "".hash(&mut form);
        label = "";
    }
    form.finish()
}

/// A time of day such as `10:00:01,250` is one token.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    let is_separator = |it: char| it.is_whitespace() || ",:;=()[]{}<>|\"'".contains(it);
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(is_separator);
        let (bytes, mut is_clock) = (rest.as_bytes(), false);
        let end = rest.char_indices().find(|&(at, it)| {
            if !is_separator(it) {
                return false;
            }
            let is_in_digits =
                bytes[at - 1].is_ascii_digit() && bytes.get(at + 1).is_some_and(u8::is_ascii_digit);
            is_clock = is_in_digits && (it == ':' || it == ',' && is_clock);
            !is_clock
        });
        let token;
        (token, rest) = rest.split_at(end.map_or(rest.len(), |it| it.0));
        (!token.is_empty()).then_some(token)
    })
}

/// Paths count, since those of temporary files have digits in some runs and none in others.
fn is_value(token: &str) -> bool {
    token.contains(|it: char| it.is_ascii_digit())
        || token.starts_with('/') && token.len() > 1
        || token.parse::<f64>().is_ok()
}

fn number(token: &str) -> f64 {
    let digits = token.trim_end_matches(|it: char| !it.is_ascii_digit());
    digits.trim_start_matches(['#', '$', '~']).parse().unwrap_or(f64::NAN)
}

fn ends_in_unit(token: &str) -> bool {
    let unit = token.trim_end_matches('.').rsplit(|it: char| it.is_ascii_digit() || it == '_');
    unit.take(1)
        .filter(|it| !it.is_empty())
        .map(str::to_lowercase)
        .any(|unit| unit.contains("flop") || unit.split('/').any(|it| TIME_UNITS.contains(&it)))
}

fn names_time(label: &str) -> bool {
    let is_about_time = |word: &str| TIME_WORDS.iter().any(|it| word.ends_with(it));
    label.to_lowercase().split(|it: char| !it.is_alphabetic()).any(is_about_time)
        || label.contains('_') && ends_in_unit(label)
}
