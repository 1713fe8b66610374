//! Hashes and sums of an output's columns.

use std::io;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::values::{self, Value, hash};
use super::{Content, Output, OutputSource};

/// What would make more columns goes into those of `REST`.
const MOST_COLUMNS: usize = 1 << 14;
/// A line's later values share the last of these.
const MOST_POSITIONS: u32 = 128;
/// A column's values are dealt to this many buckets in turn, so that noise in a few lines does not
/// hide a change in the others.
pub const BUCKETS: usize = 64;
/// The form of all that found no room.
const REST: u64 = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ColumnKey {
    form: u64,
    pub part: ColumnPart,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ColumnPart {
    /// A source as a whole. The value is the hash of its bytes, unless it is text.
    Source,
    /// The lines of a form, each as one value.
    Line,
    Position(u32),
}

#[derive(Default)]
pub struct Digest {
    pub columns: IndexMap<ColumnKey, ValueColumn, FxBuildHasher>,
    /// A hash of the order of the forms.
    pub order: Option<u64>,
}

/// In a merged digest, each hash is `None` if the runs differ in it.
#[derive(Clone)]
pub struct ValueColumn {
    /// The least and the most values in a run.
    pub counts: [u64; 2],
    /// All values, in no order, since threads and ranks print in any.
    pub all: Bucket,
    /// The same, each with the value before it in its line.
    pub pairs: Option<u64>,
    pub buckets: Vec<Bucket>,
    /// Of lines: one of their values may be.
    pub may_be_timing: bool,
}

#[derive(Clone, Copy)]
pub struct Bucket {
    pub hash: Option<u64>,
    /// The least and the greatest sum in a run, or NaNs.
    pub sums: [f64; 2],
}

/// One value of a column.
pub struct ColumnValue<'a> {
    pub key: ColumnKey,
    pub value: Value,
    /// The hash of the last value before it that is no timing.
    before: u64,
    pub line: &'a str,
    pub source: &'a OutputSource,
}

impl Output {
    fn each_item(&self, mut visit: impl FnMut(ColumnValue)) -> io::Result<()> {
        let whole = |hash, may_be_timing| Value { hash, number: f64::NAN, may_be_timing };
        for source in &self.sources {
            let bytes = if let Content::Bytes(hash) = source.content { hash } else { 0 };
            let key = ColumnKey { form: source.key, part: ColumnPart::Source };
            visit(ColumnValue { key, value: whole(bytes, false), before: 0, line: "", source });
            let Content::Text(path) = &source.content else { continue };
            super::each_line(path, |line| {
                // The line is split twice, since a line may hold millions of values.
                let mut has_timing = false;
                let form = values::split(line, |it| has_timing |= it.may_be_timing);
                let form = hash((source.key, form));
                let (key, value) =
                    (ColumnKey { form, part: ColumnPart::Line }, whole(hash(line), has_timing));
                visit(ColumnValue { key, value, before: 0, line, source });
                let (mut position, mut before) = (0, 0);
                values::split(line, |value| {
                    let key = ColumnKey { form, part: ColumnPart::Position(position) };
                    visit(ColumnValue { key, value, before, line, source });
                    position = (position + 1).min(MOST_POSITIONS);
                    before = if value.may_be_timing { before } else { value.hash };
                });
            })?;
        }
        Ok(())
    }

    /// The values of one of the columns of `digest`, which is this output's own or has its columns.
    pub(super) fn each_of(
        &self,
        digest: &Digest,
        key: ColumnKey,
        mut visit: impl FnMut(&ColumnValue),
    ) -> io::Result<()> {
        self.each_item(|item| {
            let is_rest = key.is_rest() && !digest.columns.contains_key(&item.key);
            let item = if is_rest { item.among_rest() } else { item };
            if item.key == key {
                visit(&item);
            }
        })
    }
}

impl ColumnKey {
    pub fn is_rest(self) -> bool {
        self.form == REST
    }
}

impl ColumnValue<'_> {
    /// Words, timings and other values stay apart, so that noise in one leaves the others exact.
    fn among_rest(mut self) -> Self {
        let part = match self.key.part {
            ColumnPart::Position(_) => ColumnPart::Position(self.value.may_be_timing.into()),
            ColumnPart::Line => {
                self.value.hash = self.key.form;
                ColumnPart::Line
            }
            ColumnPart::Source => ColumnPart::Source,
        };
        Self { key: ColumnKey { form: REST, part }, ..self }
    }
}

impl Digest {
    pub fn of(output: &Output) -> io::Result<Self> {
        let (mut digest, mut order) = (Self::default(), 0);
        output.each_item(|item| {
            if item.key.part == ColumnPart::Line {
                order = hash((order, item.key.form));
            }
            let columns = &mut digest.columns;
            let has_room = columns.len() < MOST_COLUMNS || columns.contains_key(&item.key);
            let item = if has_room { item } else { item.among_rest() };
            columns.entry(item.key).or_insert(ValueColumn::EMPTY).add(&item);
        })?;
        Ok(Self { order: Some(order), ..digest })
    }

    pub fn has_rest(&self) -> bool {
        self.columns.len() >= MOST_COLUMNS && self.columns.keys().any(|it| it.is_rest())
    }

    pub fn merge(&mut self, other: Self) {
        self.order.take_if(|it| Some(*it) != other.order);
        for (key, column) in &mut self.columns {
            column.merge(other.columns.get(key).unwrap_or(&ValueColumn::EMPTY));
        }
        for (key, mut column) in other.columns {
            self.columns.entry(key).or_insert_with(|| {
                column.merge(&ValueColumn::EMPTY);
                column
            });
        }
    }
}

impl ValueColumn {
    pub const EMPTY: Self = Self {
        counts: [0; 2],
        all: Bucket::EMPTY,
        pairs: Some(0),
        buckets: Vec::new(),
        may_be_timing: true,
    };

    fn add(&mut self, item: &ColumnValue) {
        let (count, value) = (self.counts[0], item.value);
        self.counts = [count + 1; 2];
        self.all.add(value, |sum| sum.wrapping_add(value.hash));
        self.pairs = self.pairs.map(|sum| sum.wrapping_add(hash((item.before, value.hash))));
        self.may_be_timing &= value.may_be_timing;
        if item.key.part != ColumnPart::Line {
            if count < BUCKETS as u64 {
                self.buckets.push(Bucket::EMPTY);
            }
            self.buckets[count as usize % BUCKETS]
                .add(value, |earlier| hash((earlier, value.hash)));
        }
    }

    fn merge(&mut self, other: &Self) {
        self.counts = [self.counts[0].min(other.counts[0]), self.counts[1].max(other.counts[1])];
        self.all.merge(&other.all);
        self.pairs.take_if(|it| Some(*it) != other.pairs);
        self.buckets.iter_mut().zip(&other.buckets).for_each(|(bucket, other)| bucket.merge(other));
        self.buckets.extend(other.buckets.iter().skip(self.buckets.len()));
        self.may_be_timing &= other.may_be_timing;
    }
}

impl Bucket {
    const EMPTY: Self = Self { hash: Some(0), sums: [0.0; 2] };

    fn add(&mut self, value: Value, mix: impl FnOnce(u64) -> u64) {
        *self = Self { hash: self.hash.map(mix), sums: [self.sums[0] + value.number; 2] };
    }

    fn merge(&mut self, other: &Self) {
        self.hash.take_if(|it| Some(*it) != other.hash);
        self.sums = match self.sums[0].is_finite() && other.sums[0].is_finite() {
            true => [self.sums[0].min(other.sums[0]), self.sums[1].max(other.sums[1])],
            false => [f64::NAN; 2],
        };
    }
}
