//! A critical path on its way back through the pieces.

use std::collections::BTreeMap;

use super::analysis::Analysis;
use super::path::{CriticalPath, Hold};
use super::piece::Piece;
use crate::analysis::graph::{NodeId, Record};
use crate::trace::{Interval, OpId};

/// Adds up the paths that end with some records, each within its window.
#[derive(Default)]
pub struct Route {
    pub path: CriticalPath,
    /// By the piece in which they go on.
    pending: BTreeMap<usize, Vec<Walk>>,
}

struct Walk {
    from: Start,
    /// The time that is still to be charged.
    window: Interval,
    holds: Vec<Hold>,
}

enum Start {
    Record(Record),
    Node(NodeId),
}

impl Route {
    pub fn add(&mut self, analysis: &Analysis, last: Record, window: Interval) {
        self.put_off(analysis.owner(last), Start::Record(last), window, Vec::new());
    }

    /// For a path that ends with a node of that piece's graph.
    pub fn add_node(&mut self, piece: usize, last: NodeId, window: Interval) {
        self.put_off(piece, Start::Node(last), window, Vec::new());
    }

    /// The latest piece that it still has to be shown.
    pub fn next_piece(&self) -> Option<usize> {
        self.pending.keys().next_back().copied()
    }

    /// Pieces must come from the last to the first.
    pub fn advance(&mut self, analysis: &Analysis, piece: &Piece) {
        let graph = &piece.case.graph;
        for Walk { from, window, mut holds } in
            self.pending.remove(&piece.index()).unwrap_or_default()
        {
            let node = match from {
                Start::Record(record) => graph.node_of(record).expect("a piece has what it owns"),
                Start::Node(node) => node,
            };
            let charge = |leg, time| piece.charge_leg(leg, time, &mut holds, &mut self.path);
            if let Some((record, rest)) = graph.walk_own(node, window, charge) {
                self.put_off(analysis.owner(record), Start::Record(record), rest, holds);
            }
        }
    }

    fn put_off(&mut self, piece: usize, from: Start, window: Interval, holds: Vec<Hold>) {
        self.pending.entry(piece).or_default().push(Walk { from, window, holds });
    }
}

impl Analysis<'_> {
    /// The span's path within some windows, each of which an operation may end.
    pub fn route_within(
        &self,
        windows: impl IntoIterator<Item = (Interval, Option<OpId>)>,
    ) -> Route {
        let (mut route, stretches) = (Route::default(), self.scope().span.intervals());
        for (window, last) in windows {
            let first = stretches.partition_point(|stretch| stretch.end <= window.start);
            let inside = (first..).zip(&stretches[first..]);
            for (index, stretch) in inside.take_while(|(_, stretch)| stretch.start < window.end) {
                let ending = last.filter(|_| window.end < stretch.end).map(Record::Op);
                if let Some(record) = ending.or(self.whole.outline.path_end(index)) {
                    route.add(self, record, stretch.intersection(window));
                }
            }
        }
        route
    }
}
