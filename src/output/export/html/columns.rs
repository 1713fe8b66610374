//! The items as columns of small numbers, which deflate well. `page/data.js` reads them back.

use std::hash::Hash;

use indexmap::IndexSet;
use prost::encoding::encode_varint;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::explanations::Explanations;
use super::items::Layout;
use crate::analysis::cause::Cause;
use crate::output::export::Subject;
use crate::output::export::labels::Labels;
use crate::output::export::subject::{CodeLocation, Record, WaitReason};
use crate::output::export::tracks::TrackKind;
use crate::trace::{IdVec, Interval, OpId};

/// The page's name for a target that it does not hold.
const LEFT_OUT: i64 = -2;

/// What the columns' numbers stand for.
#[derive(Default)]
pub struct Tables {
    pub labels: Labels,
    pub places: Numbered<CodeLocation>,
    pub reasons: Numbered<WaitReason>,
}

type Numbered<T> = IndexSet<T, FxBuildHasher>;

/// Numbers things from one as they come, which leaves zero for nothing.
fn number_in<T: Eq + Hash>(all: &mut Numbered<T>, thing: Option<T>) -> u32 {
    thing.map_or(0, |thing| all.insert_full(thing).0 as u32 + 1)
}

#[derive(Default)]
struct Column(Vec<u8>);

impl Column {
    fn unsigned(&mut self, value: impl Into<u64>) {
        encode_varint(value.into(), &mut self.0);
    }

    fn signed(&mut self, value: i64) {
        self.unsigned(((value << 1) ^ (value >> 63)) as u64);
    }

    /// Stores the change since `last`.
    fn step(&mut self, last: &mut i64, value: i64) {
        self.signed(value - std::mem::replace(last, value));
    }
}

pub fn encode(
    subject: &Subject,
    layout: &Layout,
    causes: &[Cause],
    explanations: &mut Explanations,
) -> (Vec<u8>, Tables) {
    let mut tables = Tables::default();
    let mut columns: [Column; 11] = Default::default();
    let [
        start,
        duration,
        label,
        place,
        gap_cause,
        explanation,
        merged,
        hollow,
        number,
        waits,
        onward_waits,
    ] = &mut columns;
    let (mut last_start, mut last_number) = (0, 0);
    // In a loop, each reason's target lies about as far away as it did the last time.
    let mut last_offsets: [FxHashMap<u32, i64>; 2] = Default::default();
    for (position, item) in layout.items.iter().enumerate() {
        let record = (item.merged == 0).then_some(item.record);
        start.step(&mut last_start, item.time.start);
        duration.unsigned(item.time.duration() as u64);
        label.unsigned(tables.labels.position(subject, item.record));
        place.unsigned(number_in(
            &mut tables.places,
            record.and_then(|record| subject.place(record)),
        ));
        let gap = item.op().and_then(|op| subject.gap_before(op));
        let rank = gap.and_then(|(_, cause)| causes.iter().position(|&known| known == cause));
        gap_cause.unsigned(rank.map_or(0, |rank| rank as u64 + 1));
        explanation.unsigned(record.map_or(0, |record| explanations.of_record(record)));
        merged.unsigned(item.merged);
        hollow.unsigned(item.hollow as u64);
        number.step(&mut last_number, item.op().map_or(0, |op| op.number() as i64));
        let wait = record.and_then(|record| subject.wait(record));
        let onward = wait.as_ref().and_then(|wait| subject.wait_of_submission(wait));
        let pairs = [(wait, &mut *waits), (onward, &mut *onward_waits)];
        for ((wait, column), last_offsets) in pairs.into_iter().zip(&mut last_offsets) {
            let reason = number_in(&mut tables.reasons, wait.as_ref().map(|wait| wait.reason));
            column.unsigned(reason);
            if let Some(wait) = wait {
                let target = layout.position(wait.awaited).map_or(LEFT_OUT, |at| at as i64);
                column.step(last_offsets.entry(reason).or_insert(0), target - position as i64);
            }
        }
    }
    (columns.map(|column| column.0).concat(), tables)
}

/// When the items of the streams would run once a finding is fixed.
pub fn prediction(subject: &Subject, layout: &Layout, ops: &IdVec<OpId, Interval>) -> Vec<u8> {
    let predicted = |record| match record {
        Record::Op(op) => ops[op],
        _ => record.time(subject),
    };
    let (mut column, mut last_end) = (Column::default(), 0);
    let tracks = layout.groups.iter().flat_map(|group| &group.tracks).zip(&layout.tracks);
    for (track, items) in tracks.filter(|(track, _)| matches!(track.kind, TrackKind::Stream(_))) {
        let mut records = track.records.iter().copied();
        for item in &layout.items[items.clone()] {
            let members = records.by_ref().take(item.merged.max(1) as usize);
            let time = members.map(predicted).reduce(Interval::hull).unwrap_or(item.time);
            column.signed(time.start - std::mem::replace(&mut last_end, time.end));
            column.signed(time.duration() - item.time.duration());
        }
    }
    column.0
}
