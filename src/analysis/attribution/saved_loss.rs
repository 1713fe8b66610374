//! A loss that is kept for a report after its piece has been dropped.

use super::incident::is_inferred;
use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::loss::{Loss, LossKind};
use crate::trace::{ApiId, Ns};

#[derive(Clone, Copy, Debug)]
pub struct SavedLoss {
    /// The piece whose nodes and edges the loss names.
    pub piece: usize,
    pub loss: Loss,
    /// The function of the call to blame.
    pub api: Option<ApiId>,
    /// The trace does not record the wait, or how long the operation would take after the fix.
    pub is_guess: bool,
}

impl SavedLoss {
    pub fn new(piece: &Piece, loss: Loss) -> Self {
        let case = &piece.case;
        let is_resized = loss.kind == LossKind::Cost
            && case.graph.op(loss.node).is_some()
            && matches!(loss.cause, Cause::PageableCopy | Cause::UnifiedMemory);
        let is_guess = is_resized || is_inferred(case, &loss);
        Self { piece: piece.index(), loss, api: case.api_of(&loss), is_guess }
    }

    pub fn duration(&self) -> Ns {
        self.loss.interval.duration()
    }
}
