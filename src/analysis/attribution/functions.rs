//! What one cause loses at one target, by the CUDA function to blame.

use std::collections::BTreeMap;

use super::piece::Piece;
use super::saved_loss::SavedLoss;
use crate::analysis::causes::fix::{Fix, GraphEdit};
use crate::analysis::evidence::blame::Target;
use crate::trace::{ApiId, CallId, Id, Ns};

#[derive(Clone, Default)]
pub struct LossesByFunction(pub BTreeMap<Option<ApiId>, FunctionLosses>);

#[derive(Clone, Copy)]
pub struct FunctionLosses {
    pub time: Ns,
    /// Of the calls that lost it.
    pub count: usize,
    pub longest: SavedLoss,
}

impl LossesByFunction {
    /// Pieces must come from the first to the last.
    pub fn add(&mut self, piece @ Piece { case, labels }: &Piece, (cause, target): GraphEdit) {
        let (fix, steady) = (Fix { case, labels, cause, target }, case.whole.rounds.steady);
        let mut is_counted = vec![false; case.trace.calls.len()];
        labels.losses(case, cause, |loss| {
            let counts =
                target == Target::Once || steady.intersection(loss.interval).duration() > 0;
            if !counts || !fix.has_share(&loss) {
                return;
            }
            let first =
                || FunctionLosses { time: 0, count: 0, longest: SavedLoss::new(piece, loss) };
            let own = self.0.entry(case.api_of(&loss)).or_insert_with(first);
            let is_new = |call: CallId| !std::mem::replace(&mut is_counted[call.index()], true);
            own.time += loss.interval.duration();
            own.count += usize::from(case.culprit_of(&loss).is_none_or(is_new));
            if loss.interval.duration() > own.longest.duration() {
                own.longest = SavedLoss::new(piece, loss);
            }
        });
    }
}
