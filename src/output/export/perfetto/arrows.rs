//! The arrows between slices: from each launch to its work, and from work to what waited for it.

use std::cell::Cell;

use rayon::prelude::*;

use crate::output::export::Subject;
use crate::output::export::subject::Record;
use crate::output::export::tracks::Group;
use crate::plumbing::search::gallop;
use crate::trace::{CallId, IdVec, OpId};

/// Where an arrow touches a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tip {
    Leaves,
    ReachesStart,
    /// A blocked call starts before what it waits for, so its arrow points at its return.
    ReachesEnd,
}

pub struct Arrows {
    /// In order, each with its arrow's id.
    tips: Vec<(Record, Tip, u32)>,
    /// Where the last search for a call ended, and that for an operation. They come nearly in order.
    hints: [Cell<usize>; 2],
}

impl Arrows {
    pub fn new(subject: &Subject, groups: &[Group]) -> Self {
        let trace = subject.trace;
        let mut op_tracks: IdVec<OpId, u32> = vec![0; trace.ops.len()].into();
        let mut call_tracks: IdVec<CallId, u32> = vec![0; trace.calls.len()].into();
        let tracks = || groups.iter().flat_map(|group| &group.tracks).zip(1..);
        for (track, number) in tracks() {
            for &record in &track.records {
                match record {
                    Record::Op(op) => op_tracks[op] = number,
                    Record::Call(call) => call_tracks[call] = number,
                    _ => {}
                }
            }
        }
        let track_of = |record| match record {
            Record::Op(op) => op_tracks[op],
            Record::Call(call) => call_tracks[call],
            _ => 0,
        };

        let mut tips = Vec::new();
        let mut add = |from: Record, to: Record, tip: Tip| {
            let time = to.time(subject);
            let arrival = if tip == Tip::ReachesEnd { time.end } else { time.start };
            // Perfetto takes an arrow's direction from time, and order within a row needs none.
            if ![0, track_of(to)].contains(&track_of(from)) && from.time(subject).start < arrival {
                let id = (tips.len() / 2 + 1) as u32;
                tips.extend([(from, Tip::Leaves, id), (to, tip, id)]);
            }
        };
        for &record in tracks().flat_map(|(track, _)| &track.records) {
            let launch = match record {
                Record::Op(op) => trace.ops[op].call.map(Record::Call),
                _ => None,
            };
            if let Some(launch) = launch {
                add(launch, record, Tip::ReachesStart);
            }
            if let Some(wait) = subject.wait(record).filter(|wait| Some(wait.awaited) != launch) {
                let tip = if wait.reason.holds_end { Tip::ReachesEnd } else { Tip::ReachesStart };
                add(wait.awaited, record, tip);
            }
        }
        tips.par_sort_unstable();
        Self { tips, hints: Default::default() }
    }

    pub fn at(&self, record: Record, tip: Tip) -> impl Iterator<Item = u64> {
        let hint = &self.hints[usize::from(matches!(record, Record::Op(_)))];
        hint.set(gallop(&self.tips, hint.get(), |&(other, end, _)| (other, end) < (record, tip)));
        let tips =
            self.tips[hint.get()..].iter().take_while(move |it| (it.0, it.1) == (record, tip));
        tips.map(|&(.., id)| id.into())
    }
}
