//! Where a long trace is cut into pieces. docs/model.md explains how they are analysed.
//!
//! A piece owns the calls that begin between two cuts, and the operations that those submit.

use std::sync::Arc;

use super::contents::{self, Bounds, Contents, CutPoint};
use super::{RecordId, SharedFacts};
use crate::trace::{Cutting, Id, Interval, Ns, OpId, Trace};

/// A cut may lie up to this part of a piece later than it is due.
const LEEWAY_DIVISOR: usize = 8;
/// A margin's end is chosen among so many points.
const POINTS_IN_MARGIN: usize = 8;

pub struct Cuts {
    pieces: Vec<Arc<Contents>>,
}

impl Cuts {
    pub fn new(shared: &SharedFacts) -> Self {
        let (trace, cutting) = (shared.trace, shared.scope.filter.cutting);
        let records = trace.calls.len() + trace.ops.len();
        if records <= cutting.longest_whole {
            return Self { pieces: vec![Arc::new(Contents::whole(shared))] };
        }
        let piece = cutting.longest_piece.min(records.div_ceil(cutting.fewest_pieces));
        let (mut cuts, mut best) = (vec![CutPoint::FIRST], None::<CutPoint>);
        let points = CutPoints::new(trace, cutting, |point| {
            let beyond = point.records - cuts[cuts.len() - 1].records;
            if beyond >= piece {
                let found = best.filter(|best| best.in_flight_ns() <= point.in_flight_ns());
                best = found.or(Some(point));
                let is_due = beyond >= piece + piece / LEEWAY_DIVISOR;
                cuts.extend(best.take_if(|best| is_due || best.in_flight_ns() == 0));
            }
        });
        cuts.push(points.end());
        let bounds = cuts.windows(2).map(|pair| points.bounds([pair[0], pair[1]]));
        Self { pieces: contents::gather(shared, &Vec::from_iter(bounds)) }
    }

    /// One piece that owns all that was submitted in this time.
    pub fn around(shared: &SharedFacts, time: Interval) -> Arc<Contents> {
        let points = CutPoints::new(shared.trace, shared.scope.filter.cutting, |_| {});
        let all = &points.all;
        let first = all.partition_point(|point| point.time <= time.start) - 1;
        let end = all.partition_point(|point| point.time <= time.end);
        contents::gather(shared, &[points.bounds([all[first], all[end]])]).remove(0)
    }

    /// In order. There is at least one.
    pub fn pieces(&self) -> &[Arc<Contents>] {
        &self.pieces
    }

    /// The place of the piece that owns what was submitted at this time.
    pub fn owner_at(&self, time: Ns) -> usize {
        self.pieces[1..].partition_point(|piece| piece.own.start <= time)
    }

    pub fn owner(&self, shared: &SharedFacts, record: RecordId) -> usize {
        self.owner_at(shared.submitted_at(record))
    }
}

/// Points at short distances, from the very first to one after all records.
struct CutPoints {
    all: Vec<CutPoint>,
    margin: usize,
}

impl CutPoints {
    /// `visit` is shown every point at which the trace could be cut.
    fn new(
        trace: &Trace,
        Cutting { margin, .. }: Cutting,
        mut visit: impl FnMut(CutPoint),
    ) -> Self {
        let (mut all, mut next) = (vec![CutPoint::FIRST], CutPoint::FIRST);
        let mut add = |time: Ns, end: Ns, calls: usize, ops: usize| {
            // Records of one instant stay together.
            if std::mem::replace(&mut next.time, time) < time {
                visit(next);
                if next.records - all[all.len() - 1].records > margin / POINTS_IN_MARGIN {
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
        all.push(CutPoint { time: Ns::MAX, ..next });
        Self { all, margin }
    }

    fn end(&self) -> CutPoint {
        self.all[self.all.len() - 1]
    }

    fn bounds(&self, own: [CutPoint; 2]) -> Bounds {
        let before =
            self.all.partition_point(|point| point.records + self.margin <= own[0].records);
        let after = self.all.partition_point(|point| point.records < own[1].records + self.margin);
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
            *last = last.filter(|&last| trace.ops[last].end > op.end).or(Some(id));
        }
    }
    all
}
