//! Chooses what the page holds: every record, or in a large trace the records around the findings
//! and summaries of the rest.

use rustc_hash::FxHashMap;

use crate::output::export::Subject;
use crate::output::export::labels::likeness;
use crate::output::export::subject::Record;
use crate::output::export::tracks::Group;
use crate::trace::{CallId, IdVec, Interval, IntervalSet, Ns, OpId};

/// One record, or a summary of neighbours, which is drawn like its most typical one.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub record: Record,
    pub time: Interval,
    /// How many records it stands for; zero if it is no summary.
    pub merged: u32,
    /// The part of `time` that none of them covers.
    pub hollow: Ns,
}

impl Item {
    pub fn op(&self) -> Option<OpId> {
        match self.record {
            Record::Op(op) if self.merged == 0 => Some(op),
            _ => None,
        }
    }
}

pub struct Layout {
    pub groups: Vec<Group>,
    /// Track after track. Each stands for the next one or more of its track's records.
    pub items: Vec<Item>,
    /// The items of each track, in the order of the groups.
    pub tracks: Vec<std::ops::Range<usize>>,
    pub extent: Interval,
    pub summarised: IntervalSet,
    pub record_count: usize,
    op_positions: IdVec<OpId, u32>,
    call_positions: IdVec<CallId, u32>,
    unfinished_positions: FxHashMap<CallId, u32>,
}

const ABSENT: u32 = u32::MAX;

impl Layout {
    pub fn new(subject: &Subject, groups: Vec<Group>, max_items: usize) -> Self {
        let tracks =
            Vec::from_iter(groups.iter().flat_map(|group| &group.tracks).map(|t| &t.records[..]));
        let record_count: usize = tracks.iter().map(|records| records.len()).sum();
        let times = tracks.iter().copied().flatten().map(|record| record.time(subject));
        let extent = times.reduce(Interval::hull).unwrap_or_default();
        let summarised = match record_count > max_items {
            true => detail(subject, &tracks, extent, max_items / 2).complement(extent),
            false => IntervalSet::default(),
        };
        // A bin holds one summary, and one long record at each depth of nesting.
        let bins = (max_items / 6 / tracks.len().max(1)).max(1);
        let bin_length = summarised.length() / bins as Ns + 1;

        let mut layout = Self {
            groups: Vec::new(),
            items: Vec::with_capacity(record_count.min(max_items)),
            tracks: Vec::new(),
            extent,
            summarised,
            record_count,
            op_positions: vec![ABSENT; subject.trace.ops.len()].into(),
            call_positions: vec![ABSENT; subject.trace.calls.len()].into(),
            unfinished_positions: FxHashMap::default(),
        };
        tracks.iter().for_each(|records| layout.add_track(subject, records, bin_length));
        Self { groups, ..layout }
    }

    /// The position of the item that is this very record.
    pub fn position(&self, record: Record) -> Option<usize> {
        let position = match record {
            Record::Op(op) => self.op_positions[op],
            Record::Call(call) => self.call_positions[call],
            Record::Unfinished(call) => *self.unfinished_positions.get(&call)?,
            _ => ABSENT,
        };
        (position != ABSENT).then_some(position as usize)
    }

    fn add_track(&mut self, subject: &Subject, records: &[Record], bin_length: Ns) {
        let first = self.items.len();
        let mut bin: Vec<Item> = Vec::new();
        for &record in records {
            let time = record.time(subject);
            let item = Item { record, time, merged: 0, hollow: 0 };
            let is_open = matches!(record, Record::Call(call) if subject.trace.calls[call].is_open);
            let is_kept = is_open
                || time.duration() >= bin_length
                || self.summarised.length_within(time) < time.duration()
                || !self.summarised.contains(time.start);
            // A summary ends where no record is under way, so that it overlaps no neighbour.
            let is_full =
                bin.first().is_some_and(|first| time.start - first.time.start >= bin_length)
                    && bin.last().is_some_and(|last| last.time.end <= time.start);
            if is_kept || is_full {
                self.items.extend(summary(subject, &bin));
                bin.clear();
            }
            if is_kept { self.items.push(item) } else { bin.push(item) }
        }
        self.items.extend(summary(subject, &bin));
        for (position, item) in self.items.iter().enumerate().skip(first) {
            match item.record {
                _ if item.merged > 0 => {}
                Record::Op(op) => self.op_positions[op] = position as u32,
                Record::Call(call) => self.call_positions[call] = position as u32,
                Record::Unfinished(call) => {
                    _ = self.unfinished_positions.insert(call, position as u32)
                }
                _ => {}
            }
        }
        self.tracks.push(first..self.items.len());
    }
}

fn summary(subject: &Subject, bin: &[Item]) -> Option<Item> {
    if bin.len() <= 1 {
        return bin.first().copied();
    }
    let mut time_by_label = FxHashMap::default();
    for item in bin {
        let label = likeness(subject, item.record);
        time_by_label.entry(label).or_insert((0, item.record)).0 += item.time.duration();
    }
    let time = bin.iter().map(|item| item.time).reduce(Interval::hull)?;
    let covered = IntervalSet::from_sorted(bin.iter().map(|item| item.time)).length();
    Some(Item {
        record: time_by_label.into_values().max()?.1,
        time,
        merged: bin.len() as u32,
        hollow: time.duration() - covered,
    })
}

/// The widest windows around the places of interest in which at most `budget` records start.
fn detail(subject: &Subject, tracks: &[&[Record]], extent: Interval, budget: usize) -> IntervalSet {
    let moments = subject.moments_of_interest();
    let windows = |reach: Ns| -> IntervalSet {
        moments.iter().map(|&moment| Interval::new(moment - reach, moment + reach)).collect()
    };
    let count = |windows: IntervalSet| -> usize {
        let before = |records: &[Record], time| {
            records.partition_point(|record| record.time(subject).start < time)
        };
        let within = |window: Interval| -> usize {
            tracks
                .iter()
                .map(|records| before(records, window.end) - before(records, window.start))
                .sum()
        };
        windows.iter().map(within).sum()
    };
    let (mut fits, mut too_wide) = (0, extent.duration() + 1);
    while too_wide - fits > 1 {
        let reach = fits + (too_wide - fits) / 2;
        if count(windows(reach)) <= budget { fits = reach } else { too_wide = reach }
    }
    windows(fits)
}
