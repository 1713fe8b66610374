//! Where a long trace is cut into pieces. docs/model.md explains how they are analysed.
//!
//! A piece owns the calls that begin between two cuts, and the operations that those submit.

use std::sync::Arc;

use super::contents::{self, Bounds, Contents};
use super::{Outline, Record};
use crate::trace::{Cutting, Id, Interval, Ns, OpId, Trace};

/// A cut may lie up to this part of a piece later than it is due.
const LEEWAY_DIVISOR: usize = 8;
/// Margins are measured out in so many steps.
const STEPS_IN_MARGIN: usize = 8;

pub struct Cuts {
    pieces: Vec<Arc<Contents>>,
}

/// A place in the order in which the host submitted things.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub time: Ns,
    /// How many calls and operations come before it, and how many of those are operations.
    records: usize,
    pub ops: usize,
    /// When the last of them ends.
    pub drained: Ns,
}

impl Position {
    const FIRST: Self = Self { time: Ns::MIN, records: 0, ops: 0, drained: Ns::MIN };

    fn in_flight_ns(self) -> Ns {
        self.drained.saturating_sub(self.time).max(0)
    }
}

impl Cuts {
    pub fn new(outline: &Outline) -> Self {
        let (trace, cutting) = (outline.trace, outline.scope.filter.cutting);
        let records = trace.calls.len() + trace.ops.len();
        if records <= cutting.longest_whole {
            return Self { pieces: vec![Arc::new(Contents::whole(outline))] };
        }
        let piece = cutting.longest_piece.min(records.div_ceil(cutting.fewest_pieces));
        let (mut cuts, mut best) = (vec![Position::FIRST], None::<Position>);
        let milestones = Milestones::new(trace, cutting, |position| {
            let beyond = position.records - cuts[cuts.len() - 1].records;
            if beyond >= piece {
                let found = best.filter(|it| it.in_flight_ns() <= position.in_flight_ns());
                best = found.or(Some(position));
                let is_due = beyond >= piece + piece / LEEWAY_DIVISOR;
                cuts.extend(best.take_if(|it| is_due || it.in_flight_ns() == 0));
            }
        });
        cuts.push(milestones.end());
        let bounds = cuts.windows(2).map(|pair| milestones.bounds([pair[0], pair[1]]));
        Self { pieces: contents::gather(outline, &Vec::from_iter(bounds)) }
    }

    /// One piece that owns all that was submitted in this time.
    pub fn around(outline: &Outline, time: Interval) -> Arc<Contents> {
        let milestones = Milestones::new(outline.trace, outline.scope.filter.cutting, |_| {});
        let all = &milestones.all;
        let first = all.partition_point(|it| it.time <= time.start) - 1;
        let end = all.partition_point(|it| it.time <= time.end);
        contents::gather(outline, &[milestones.bounds([all[first], all[end]])]).remove(0)
    }

    /// In order. There is at least one.
    pub fn pieces(&self) -> &[Arc<Contents>] {
        &self.pieces
    }

    /// The place of the piece that owns what was submitted at this time.
    pub fn owner_at(&self, time: Ns) -> usize {
        self.pieces[1..].partition_point(|piece| piece.own.start <= time)
    }

    pub fn owner(&self, outline: &Outline, record: Record) -> usize {
        self.owner_at(outline.submitted_at(record))
    }
}

/// Positions at short distances, from the very first to one after all records.
struct Milestones {
    all: Vec<Position>,
    margin: usize,
}

impl Milestones {
    /// `visit` is shown every position.
    fn new(
        trace: &Trace,
        Cutting { margin, .. }: Cutting,
        mut visit: impl FnMut(Position),
    ) -> Self {
        let (mut all, mut next) = (vec![Position::FIRST], Position::FIRST);
        let mut add = |time: Ns, end: Ns, calls: usize, ops: usize| {
            // Records of one instant stay together.
            if std::mem::replace(&mut next.time, time) < time {
                visit(next);
                if next.records - all[all.len() - 1].records > margin / STEPS_IN_MARGIN {
                    all.push(next);
                }
            }
            (next.records, next.ops) = (next.records + calls + ops, next.ops + ops);
            next.drained = next.drained.max(end);
        };
        let mut orphans = trace.ops.iter().filter(|op| op.call.is_none()).peekable();
        for (call, (count, last)) in trace.calls.iter().zip(submissions(trace)) {
            while let Some(op) = orphans.next_if(|op| op.start <= call.start) {
                add(op.start, op.end, 0, 1);
            }
            let end = last.map_or(call.end, |op| trace.ops[op].end.max(call.end));
            add(call.start, end, 1, count as usize);
        }
        orphans.for_each(|op| add(op.start, op.end, 0, 1));
        all.push(Position { time: Ns::MAX, ..next });
        Self { all, margin }
    }

    fn end(&self) -> Position {
        self.all[self.all.len() - 1]
    }

    fn bounds(&self, own: [Position; 2]) -> Bounds {
        let before = self.all.partition_point(|it| it.records + self.margin <= own[0].records);
        let after = self.all.partition_point(|it| it.records < own[1].records + self.margin);
        let known = [before.saturating_sub(1), after.min(self.all.len() - 1)];
        Bounds { own, known: known.map(|at| self.all[at]), margin: self.margin }
    }
}

/// For each call, how many operations it submitted, and the one that ends last.
fn submissions(trace: &Trace) -> Vec<(u32, Option<OpId>)> {
    let mut all = vec![(0, None::<OpId>); trace.calls.len()];
    for (id, op) in trace.ops.entries() {
        if let Some((count, last)) = op.call.map(|call| &mut all[call.index()]) {
            *count += 1;
            *last = last.filter(|&it| trace.ops[it].end > op.end).or(Some(id));
        }
    }
    all
}
