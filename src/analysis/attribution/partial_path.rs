//! A critical path on its way back through the pieces.

use std::collections::BTreeMap;

use super::path::CriticalPath;
use super::piece::{Piece, TracePieces};
use super::walk::PathWalk;
use crate::analysis::graph::{NodeId, RecordId};
use crate::trace::{Interval, OpId};

/// Adds up the paths that end with some records, each within its window.
#[derive(Default)]
pub struct PartialPath {
    pub path: CriticalPath,
    /// By the piece in which they go on.
    pending: BTreeMap<usize, Vec<(ResumeAt, PathWalk)>>,
}

enum ResumeAt {
    Record(RecordId),
    Node(NodeId),
}

impl PartialPath {
    /// The span's path within some windows, each with the operation that ends it, if one does.
    pub fn within(
        pieces: &TracePieces,
        windows: impl IntoIterator<Item = (Interval, Option<OpId>)>,
    ) -> Self {
        let (mut path, stretches) = (Self::default(), pieces.whole.scope.span.intervals());
        for (window, last) in windows {
            let first = stretches.partition_point(|stretch| stretch.end <= window.start);
            let inside = (first..).zip(&stretches[first..]);
            for (index, stretch) in inside.take_while(|(_, stretch)| stretch.start < window.end) {
                let record = match last {
                    Some(op) if window.end < stretch.end => Some(RecordId::Op(op)),
                    _ => pieces.whole.shared.path_end(index),
                };
                if let Some(record) = record {
                    path.add(pieces, record, stretch.intersection(window));
                }
            }
        }
        path
    }

    pub fn add(&mut self, pieces: &TracePieces, last: RecordId, window: Interval) {
        self.put_off(pieces.owner(last), ResumeAt::Record(last), PathWalk::new(window));
    }

    /// For a path that ends with a node of that piece's graph.
    pub fn add_node(&mut self, piece: usize, last: NodeId, window: Interval) {
        self.put_off(piece, ResumeAt::Node(last), PathWalk::new(window));
    }

    /// The latest piece that it still has to be shown.
    pub fn next_piece(&self) -> Option<usize> {
        self.pending.keys().next_back().copied()
    }

    /// Pieces must come from the last to the first.
    pub fn advance(&mut self, pieces: &TracePieces, piece: &Piece) {
        let graph = &piece.case.graph;
        for (last, mut walk) in self.pending.remove(&piece.index()).unwrap_or_default() {
            let node = match last {
                ResumeAt::Record(record) => {
                    graph.node_of(record).expect("a piece has what it owns")
                }
                ResumeAt::Node(node) => node,
            };
            if let Some(record) = walk.advance(piece, node, |segment| self.path.add(piece, segment))
            {
                self.put_off(pieces.owner(record), ResumeAt::Record(record), walk);
            }
        }
    }

    fn put_off(&mut self, piece: usize, last: ResumeAt, walk: PathWalk) {
        self.pending.entry(piece).or_default().push((last, walk));
    }
}
