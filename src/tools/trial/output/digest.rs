//! Hashes and sums of an output's columns.

use std::io;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::values::{self, Value, hash};
use super::{Content, Output, Source};

/// What would make more columns goes into those of `REST`.
const MOST_COLUMNS: usize = 1 << 14;
/// A line's later values share the last of these.
const MOST_PLACES: u32 = 128;
/// A column's values are dealt to this many cells in turn, so that noise in a few lines does not
/// hide a change in the others.
pub const CELLS: usize = 64;
/// The form of all that found no room.
const REST: u64 = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    form: u64,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    /// A source as a whole. The value is the hash of its bytes, unless it is text.
    Source,
    /// The lines of a form, each as one value.
    Line,
    Place(u32),
}

#[derive(Default)]
pub struct Digest {
    pub columns: IndexMap<Key, Column, FxBuildHasher>,
    /// A hash of the order of the forms.
    pub order: Option<u64>,
}

/// In a merged digest, each hash is `None` if the runs differ in it.
#[derive(Clone)]
pub struct Column {
    /// The least and the most values in a run.
    pub counts: [u64; 2],
    /// All values, in no order, since threads and ranks print in any.
    pub all: Cell,
    /// The same, each with the value before it in its line.
    pub pairs: Option<u64>,
    pub cells: Vec<Cell>,
    /// Of lines: one of their values may be.
    pub may_be_timing: bool,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub hash: Option<u64>,
    /// The least and the greatest sum in a run, or NaNs.
    pub sums: [f64; 2],
}

/// One value of a column.
pub struct Item<'a> {
    pub key: Key,
    pub value: Value,
    /// The hash of the last value before it that is no timing.
    before: u64,
    pub line: &'a str,
    pub source: &'a Source,
}

impl Output {
    fn each_item(&self, mut visit: impl FnMut(Item)) -> io::Result<()> {
        let whole = |hash, may_be_timing| Value { hash, number: f64::NAN, may_be_timing };
        for source in &self.sources {
            let bytes = if let Content::Bytes(hash) = source.content { hash } else { 0 };
            let key = Key { form: source.key, part: Part::Source };
            visit(Item { key, value: whole(bytes, false), before: 0, line: "", source });
            let Content::Text(path) = &source.content else { continue };
            super::each_line(path, |line| {
                // The line is split twice, since a line may hold millions of values.
                let mut has_timing = false;
                let form = values::split(line, |it| has_timing |= it.may_be_timing);
                let form = hash((source.key, form));
                let (key, value) = (Key { form, part: Part::Line }, whole(hash(line), has_timing));
                visit(Item { key, value, before: 0, line, source });
                let (mut place, mut before) = (0, 0);
                values::split(line, |value| {
                    let key = Key { form, part: Part::Place(place) };
                    visit(Item { key, value, before, line, source });
                    place = (place + 1).min(MOST_PLACES);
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
        key: Key,
        mut visit: impl FnMut(&Item),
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

impl Key {
    pub fn is_rest(self) -> bool {
        self.form == REST
    }
}

impl Item<'_> {
    /// Words, timings and other values stay apart, so that noise in one leaves the others exact.
    fn among_rest(mut self) -> Self {
        let part = match self.key.part {
            Part::Place(_) => Part::Place(self.value.may_be_timing.into()),
            Part::Line => {
                self.value.hash = self.key.form;
                Part::Line
            }
            Part::Source => Part::Source,
        };
        Self { key: Key { form: REST, part }, ..self }
    }
}

impl Digest {
    pub fn of(output: &Output) -> io::Result<Self> {
        let (mut digest, mut order) = (Self::default(), 0);
        output.each_item(|item| {
            if item.key.part == Part::Line {
                order = hash((order, item.key.form));
            }
            let columns = &mut digest.columns;
            let has_room = columns.len() < MOST_COLUMNS || columns.contains_key(&item.key);
            let item = if has_room { item } else { item.among_rest() };
            columns.entry(item.key).or_insert(Column::EMPTY).add(&item);
        })?;
        Ok(Self { order: Some(order), ..digest })
    }

    pub fn has_rest(&self) -> bool {
        self.columns.len() >= MOST_COLUMNS && self.columns.keys().any(|it| it.is_rest())
    }

    pub fn merge(&mut self, other: Self) {
        self.order.take_if(|it| Some(*it) != other.order);
        for (key, column) in &mut self.columns {
            column.merge(other.columns.get(key).unwrap_or(&Column::EMPTY));
        }
        for (key, mut column) in other.columns {
            self.columns.entry(key).or_insert_with(|| {
                column.merge(&Column::EMPTY);
                column
            });
        }
    }
}

impl Column {
    pub const EMPTY: Self = Self {
        counts: [0; 2],
        all: Cell::EMPTY,
        pairs: Some(0),
        cells: Vec::new(),
        may_be_timing: true,
    };

    fn add(&mut self, item: &Item) {
        let (count, value) = (self.counts[0], item.value);
        self.counts = [count + 1; 2];
        self.all.add(value, |sum| sum.wrapping_add(value.hash));
        self.pairs = self.pairs.map(|sum| sum.wrapping_add(hash((item.before, value.hash))));
        self.may_be_timing &= value.may_be_timing;
        if item.key.part != Part::Line {
            if count < CELLS as u64 {
                self.cells.push(Cell::EMPTY);
            }
            self.cells[count as usize % CELLS].add(value, |earlier| hash((earlier, value.hash)));
        }
    }

    fn merge(&mut self, other: &Self) {
        self.counts = [self.counts[0].min(other.counts[0]), self.counts[1].max(other.counts[1])];
        self.all.merge(&other.all);
        self.pairs.take_if(|it| Some(*it) != other.pairs);
        self.cells.iter_mut().zip(&other.cells).for_each(|(cell, other)| cell.merge(other));
        self.cells.extend(other.cells.iter().skip(self.cells.len()));
        self.may_be_timing &= other.may_be_timing;
    }
}

impl Cell {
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
