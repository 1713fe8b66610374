//! Counts of what the causes lose, on the critical path or off it.

use std::collections::BTreeMap;

use super::piece::Piece;
use super::readbacks::{self, Readbacks};
use super::saved_loss::SavedLoss;
use super::serialization::{Serialization, Serializations};
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::evidence::loss::{Loss, LossKind};
use crate::analysis::graph::NodeId;
use crate::trace::{ApiId, MICROSECOND, Ns, Work};

/// A shorter delay is not noticeable by itself.
pub const LEAST_HOLDUP: Ns = 10 * MICROSECOND;

#[derive(Default)]
pub struct LossTotals {
    /// When the last node ends that waits for the cause, or that it lengthens.
    pub last_seen: PerCause<Option<Ns>>,
    pub longest: PerCause<Option<SavedLoss>>,
    pub holdups: PerCause<usize>,
    pub has_stalls: bool,
    /// The unexplained time in each function's calls, in the steady state.
    pub unexplained: BTreeMap<ApiId, Ns>,
    /// The gaps between queued operations in the steady state.
    pub gaps_ns: Ns,
    /// The part of those that is next to a memset or a copy.
    pub gaps_around_copies_ns: Ns,
    pub readbacks: Vec<Readbacks>,
    pub serializations: Serializations,
}

impl LossTotals {
    pub fn of(piece @ Piece { case, labels }: &Piece) -> Self {
        let (graph, steady) = (&case.graph, case.whole.rounds.steady);
        let is_copy = |node: NodeId| {
            let work = graph.last_op(node).map(|op| case.trace.work(op));
            matches!(work, Some(Work::Copy(_) | Work::Memset { .. }))
        };
        let mut totals = Self {
            last_seen: labels.last_seen,
            has_stalls: labels.stalls().any(|(node, _)| graph.owns(node)),
            readbacks: readbacks::find(case),
            ..Self::default()
        };
        let mut held_back = Vec::new();
        let count = |loss: Loss| {
            let (cause, length) = (loss.cause as usize, loss.interval.duration());
            if totals.longest[cause].is_none_or(|longest| length > longest.duration()) {
                totals.longest[cause] = Some(SavedLoss::new(piece, loss));
            }
            totals.holdups[cause] += usize::from(length >= LEAST_HOLDUP);
            let time = loss.interval.intersection(steady).duration();
            match (loss.cause, loss.kind) {
                (Cause::Unexplained, LossKind::Cost) => {
                    if let Some(api) = case.api_of(&loss) {
                        *totals.unexplained.entry(api).or_default() += time;
                    }
                }
                (Cause::Dispatch, LossKind::Gap(edge)) => {
                    totals.gaps_ns += time;
                    if is_copy(loss.node) || is_copy(graph.edge(edge).from) {
                        totals.gaps_around_copies_ns += time;
                    }
                }
                _ => held_back.extend(Serialization::of(case, &loss)),
            }
        };
        labels.each_loss(case, |_| true, count);
        Self { serializations: Serializations::group(case, held_back), ..totals }
    }

    /// The other is of an earlier piece.
    pub fn add(&mut self, earlier: Self) {
        for cause in 0..Cause::ALL.len() {
            self.last_seen[cause] = self.last_seen[cause].max(earlier.last_seen[cause]);
            self.holdups[cause] += earlier.holdups[cause];
            // Of two that are equally long, this takes the second.
            let both = [self.longest[cause], earlier.longest[cause]];
            self.longest[cause] = both.into_iter().flatten().max_by_key(SavedLoss::duration);
        }
        for (api, time) in earlier.unexplained {
            *self.unexplained.entry(api).or_default() += time;
        }
        self.has_stalls |= earlier.has_stalls;
        self.gaps_ns += earlier.gaps_ns;
        self.gaps_around_copies_ns += earlier.gaps_around_copies_ns;
        self.readbacks.extend(earlier.readbacks);
        self.serializations.add(earlier.serializations);
    }
}
