//! Judges an output by those of the plain runs. Only what differs among these may differ in it.

use std::io;

use super::Output;
use super::digest::{BUCKETS, Bucket, ColumnKey, ColumnPart, Digest, ValueColumn};
use crate::plumbing::text::truncate;

/// A few runs show only a part of the noise, so a value may lie this many of their ranges outside.
const MARGIN: f64 = 3.0;
/// Timings vary by more than this share from run to run, and rounding errors by less.
const LEAST_JITTER: f64 = 1e-4;

pub struct Difference {
    /// Completes "without it …".
    pub what: String,
    /// Otherwise it may be a timing or noise, and only gives reason for doubt.
    pub is_certain: bool,
}

pub struct Expected {
    /// Kept to be quoted.
    first: Output,
    digest: Digest,
}

struct Mismatch {
    key: ColumnKey,
    kind: MismatchKind,
    is_certain: bool,
}

#[derive(Clone, Copy)]
enum MismatchKind {
    New,
    Count,
    /// In one bucket, or in any.
    Value(Option<usize>),
    /// Bytes have no parts that could be compared apart from their noise.
    NoisyBytes,
}

impl Expected {
    pub fn new(first: Output) -> io::Result<Self> {
        Ok(Self { digest: Digest::of(&first)?, first })
    }

    /// Each plain run shows more of what varies by itself.
    pub fn add(&mut self, plain: &Output) -> io::Result<()> {
        self.digest.merge(Digest::of(plain)?);
        Ok(())
    }

    pub fn file_count(&self) -> usize {
        self.first.file_count()
    }

    pub fn difference(&self, tried: &Output) -> io::Result<Option<Difference>> {
        let found = Digest::of(tried)?;
        if let Some(mismatch) = self.mismatch(&found) {
            let what = self.describe(&mismatch, tried, &found)?;
            return Ok(Some(Difference { what, is_certain: mismatch.is_certain }));
        }
        let is_reordered = self.digest.order.is_some_and(|it| Some(it) != found.order);
        let what = "the lines that it writes come in another order".into();
        Ok(is_reordered.then_some(Difference { what, is_certain: false }))
    }

    /// The first that is certain, else the first.
    fn mismatch(&self, found: &Digest) -> Option<Mismatch> {
        let known = &self.digest.columns;
        // Which forms find room depends on their order.
        let is_whole = !self.digest.has_rest() && !found.has_rest();
        let has_passing_lines = known.values().any(|it| it.counts[0] != it.counts[1]);
        let new = found.columns.iter().filter(|(key, _)| !known.contains_key(*key));
        let new = new.map(|(&key, column)| {
            let is_certain = key.part == ColumnPart::Line
                && is_whole
                && !has_passing_lines
                && !column.may_be_timing;
            Mismatch { key, kind: MismatchKind::New, is_certain }
        });
        let empty = ValueColumn::EMPTY;
        let changed = known.iter().filter_map(|(&key, column)| {
            let (kind, is_certain) =
                compare(key, column, found.columns.get(&key).unwrap_or(&empty))?;
            let is_comparable =
                !key.is_rest() && (is_whole || matches!(kind, MismatchKind::Value(_)));
            Some(Mismatch { key, kind, is_certain: is_certain && is_comparable })
        });
        new.chain(changed).min_by_key(|it| !it.is_certain)
    }

    fn describe(&self, mismatch: &Mismatch, tried: &Output, found: &Digest) -> io::Result<String> {
        let &Mismatch { key, kind, is_certain } = mismatch;
        let (plain, changed) = ((&self.first, &self.digest), (tried, found));
        let at = match kind {
            MismatchKind::Value(bucket) => first_unequal(plain, changed, key, bucket)?,
            _ => 0,
        };
        let (was, is) = (Quote::of(plain, key, at)?, Quote::of(changed, key, at)?);
        let Some(Quote { title, line }) = is.as_ref().or(was.as_ref()) else {
            return Ok("what it writes varies in plain runs, and cannot be compared".into());
        };
        let count = found.columns.get(&key).map_or(0, |it| it.counts[0]);
        let column = self.digest.columns.get(&key);
        let [least, most] = column.map_or([0; 2], |it| it.counts);
        let usual = if least == most { least.to_string() } else { format!("{least} to {most}") };
        let detail = match (kind, was.as_ref().zip(is.as_ref())) {
            (MismatchKind::NoisyBytes, _) => {
                return Ok(format!("{title} already differs in plain runs"));
            }
            (MismatchKind::New, _) if key.part == ColumnPart::Source => {
                return Ok(format!("{title} is new"));
            }
            (MismatchKind::Count, _) if key.part == ColumnPart::Source => {
                return Ok(format!("{title} is not written in every run"));
            }
            _ if key.part == ColumnPart::Source => return Ok(format!("{title} differs")),
            (MismatchKind::Count, _) => format!("lines like {line}: {count}, not {usual}"),
            (MismatchKind::Value(_), Some((was, _))) => format!("{line} in place of {}", was.line),
            _ => format!("{line} is new"),
        };
        let doubt = match column.or(found.columns.get(&key)) {
            _ if is_certain => "",
            Some(it) if it.may_be_timing => ", perhaps only in timing",
            _ => ", perhaps only in what varies anyway",
        };
        Ok(format!("{title} differs{doubt}: {detail}"))
    }
}

/// Also says whether it is certain that a result has changed.
fn compare(
    key: ColumnKey,
    known: &ValueColumn,
    found: &ValueColumn,
) -> Option<(MismatchKind, bool)> {
    let ([least, most], count) = (known.counts, found.counts[0]);
    if key.part == ColumnPart::Source && (least, most) != (count, count) {
        return Some((MismatchKind::Count, false));
    }
    if key.part == ColumnPart::Source && known.all.hash.is_none() {
        return Some((MismatchKind::NoisyBytes, false));
    }
    let is_usual = is_near([least as f64, most as f64], count as f64) && (count > 0 || least == 0);
    if !is_usual {
        // A line that a timer prints comes less often in a faster run.
        let is_certain = key.part == ColumnPart::Line && least == most && !known.may_be_timing;
        return Some((MismatchKind::Count, is_certain));
    }
    if known.all.hash.is_some() {
        if found.all.hash != known.all.hash {
            // If only a whole line differs, that is in its spaces, or in which values go together.
            return Some((
                MismatchKind::Value(None),
                key.part != ColumnPart::Line && !known.may_be_timing,
            ));
        }
        let is_ordered = known.buckets.iter().all(|it| it.hash.is_some());
        let is_moved = known.pairs.is_some_and(|it| Some(it) != found.pairs)
            || is_ordered
                && known.buckets.iter().zip(&found.buckets).any(|(a, b)| a.hash != b.hash);
        return is_moved.then_some((MismatchKind::Value(None), false));
    }
    let stray =
        found.buckets.iter().enumerate().find(|&(at, bucket)| match known.buckets.get(at) {
            Some(its) => !admits(known, its, bucket),
            None => !known.buckets.iter().any(|its| admits(known, its, bucket)),
        });
    let is_off = least == most && !admits(known, &known.all, &found.all);
    (stray.is_some() || is_off).then(|| (MismatchKind::Value(stray.map(|it| it.0)), false))
}

/// For a bucket of a column that varies.
fn admits(column: &ValueColumn, known: &Bucket, found: &Bucket) -> bool {
    let ([low, high], sum) = (known.sums, found.sums[0]);
    match known.hash {
        _ if known.hash == found.hash => true,
        None if low.is_nan() => true,
        None if column.may_be_timing && high - low > LEAST_JITTER * high.abs() => true,
        // A rate that a slow run has divided by ten, a fast one may multiply by ten.
        None => is_near([low, high], sum) || low > 0.0 && is_near([low.ln(), high.ln()], sum.ln()),
        // A rounded timing is equal in some lines by chance, and varies as much as in the others.
        Some(_) if column.may_be_timing => {
            let noisy = column.buckets.iter().filter(|it| it.hash.is_none());
            let mut ranges = noisy.map(|it| it.sums[1] - it.sums[0]);
            ranges.any(|range| range.is_nan() || (sum - low).abs() <= MARGIN * range)
        }
        Some(_) => false,
    }
}

fn is_near([low, high]: [f64; 2], value: f64) -> bool {
    let margin = MARGIN * (high - low);
    (low - margin..=high + margin).contains(&value)
}

type Read<'a> = (&'a Output, &'a Digest);

/// The number of a column's first value that differs, among those of `bucket`.
fn first_unequal(
    plain: Read,
    tried: Read,
    key: ColumnKey,
    bucket: Option<usize>,
) -> io::Result<usize> {
    let (mut wanted, mut at, mut first) = (Vec::new(), 0, None);
    plain.0.each_of(plain.1, key, |item| wanted.push(item.value.hash as u32))?;
    tried.0.each_of(tried.1, key, |item| {
        if bucket.is_none_or(|it| it == at % BUCKETS)
            && wanted.get(at) != Some(&(item.value.hash as _))
        {
            first.get_or_insert(at);
        }
        at += 1;
    })?;
    Ok(first.unwrap_or(0))
}

struct Quote {
    title: String,
    line: String,
}

impl Quote {
    /// Of the line that has this value of a column.
    fn of((output, digest): Read, key: ColumnKey, number: usize) -> io::Result<Option<Self>> {
        let (mut at, mut quote) = (0, None);
        output.each_of(digest, key, |item| {
            if at == number {
                let line = format!("\"{}\"", truncate(item.line.trim(), 60));
                quote = Some(Self { title: item.source.title.clone(), line });
            }
            at += 1;
        })?;
        Ok(quote)
    }
}
