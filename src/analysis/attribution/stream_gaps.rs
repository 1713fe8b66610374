//! The causes of all gaps of all streams. Each stream's gaps cover the work of the others, so
//! following every one in full would take the number of streams times the length of the trace.

use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::loss::is_hold;
use crate::analysis::graph::{Leg, NodeId, Shortcuts};
use crate::trace::{Id, Interval, Ns, OpId};

/// Gaps are followed in full until they cover the trace this many times.
const LAPS: usize = 32;
const GLIMPSES: Ns = 9;
/// The calls and operations that a glimpse covers.
const GLIMPSED: Ns = 12;

pub struct StreamGaps {
    shortcuts: Option<Shortcuts>,
}

impl StreamGaps {
    /// `gaps` are those that will be asked about, as the whole trace's operations around each.
    pub fn new(piece: &Piece, gaps: impl Iterator<Item = (OpId, OpId)>) -> Self {
        let ops = piece.case.trace.ops.len();
        let covered: usize =
            gaps.map(|(before, after)| (after.index() - before.index()).min(ops)).sum();
        Self { shortcuts: (covered > LAPS * ops).then(|| Shortcuts::new(&piece.case.graph)) }
    }

    /// Among many gaps, one with many records in it is judged from evenly spread glimpses of its
    /// path. `None` for one that is to be followed in full.
    pub fn glimpsed_cause(&self, piece: &Piece, node: NodeId, gap: Interval) -> Option<Cause> {
        let (trace, graph, shortcuts) =
            (piece.case.trace, &piece.case.graph, self.shortcuts.as_ref()?);
        let before = |time| {
            trace.ops.partition_point(|op| op.start < time)
                + trace.calls.partition_point(|call| call.start < time)
        };
        let records = (before(gap.end) - before(gap.start)) as Ns;
        let length = gap.duration() / records.max(1) * GLIMPSED;
        (records > GLIMPSES * GLIMPSED && length > 0 && graph.binding(node).is_some())
            .then_some(())?;
        let glimpses = (0..GLIMPSES).map(|index| {
            let end = gap.end - gap.duration() / GLIMPSES * index;
            (shortcuts.reaching(graph, node, end), Interval::new(end - length, end))
        });
        let glimpses = Vec::from_iter(glimpses);
        piece
            .cause_along(&glimpses)
            .filter(|&cause| cause != Cause::Unexplained)
            .or_else(|| Self::long_wait(piece, glimpses[0], gap))
    }

    /// Behind one long wait, the glimpses show only the work that is waited for.
    fn long_wait(piece: &Piece, (node, last): (NodeId, Interval), gap: Interval) -> Option<Cause> {
        let graph = &piece.case.graph;
        let mut found = Cause::Unexplained;
        graph.walk(node, last, |leg, _| {
            if let Leg::Following(node, edge) = leg
                && is_hold(graph.edge(edge).kind)
                && 2 * graph.held(node, edge).intersection(gap).duration() > gap.duration()
            {
                found = piece.labels.edge(edge).unwrap_or(found);
            }
        });
        Some(found)
    }
}
