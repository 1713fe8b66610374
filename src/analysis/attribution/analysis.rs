//! The questions that commands ask of a trace.

use std::sync::{Arc, OnceLock};

use super::piece::Piece;
use super::survey::Survey;
use crate::analysis::evidence::background::Background;
use crate::analysis::graph::{Cuts, Record};
use crate::analysis::prediction::replays::Answers;
use crate::analysis::rounds::Rounds;
use crate::analysis::rulebook::PinnedRates;
use crate::trace::{CallId, Frame, Scope, Trace};

/// Its ids of operations and calls are the whole trace's, however that is cut.
pub struct Analysis<'t> {
    pub whole: Arc<Background<'t>>,
    pub cuts: Cuts,
    /// The pieces that the span needs, in order. There is at least one.
    pub needed: Vec<usize>,
    /// A trace of one piece keeps that.
    pub only: Option<Piece<'t>>,
    pub survey: OnceLock<Survey>,
    pub answers: Answers,
}

impl<'t> Analysis<'t> {
    pub fn new(trace: &'t Trace, scope: &'t Scope) -> Self {
        Self::of_rounds(trace, scope, Rounds::find(trace, scope), None)
    }

    /// For a caller that knows the rounds already, as when it has narrowed the scope to them.
    pub fn of_rounds(
        trace: &'t Trace,
        scope: &'t Scope,
        rounds: Rounds,
        rates: Option<PinnedRates>,
    ) -> Self {
        let whole = Arc::new(Background::new(trace, scope, rounds, rates));
        let (outline, cuts) = (&whole.outline, Cuts::new(&whole.outline));
        let touching = cuts.pieces().iter().filter(|it| it.touches_span).map(|it| it.index);
        let closers = (0..outline.stretches.len()).filter_map(|at| outline.last_record(at));
        let mut needed = Vec::from_iter(touching.chain(closers.map(|it| cuts.owner(outline, it))));
        needed.extend(needed.is_empty().then_some(0));
        needed.sort_unstable();
        needed.dedup();
        let only = match cuts.pieces() {
            [contents] => Some(Piece::new(trace, contents, &whole)),
            _ => None,
        };
        Self { whole, cuts, needed, only, survey: OnceLock::new(), answers: Answers::default() }
    }

    pub fn trace(&self) -> &'t Trace {
        self.whole.trace
    }

    pub fn scope(&self) -> &'t Scope {
        self.whole.scope
    }

    pub fn rounds(&self) -> &Rounds {
        &self.whole.rounds
    }

    /// The user's frame of a call, or of the sampled call that it repeats.
    pub fn site(&self, call: CallId) -> Option<&Frame> {
        self.whole.sites.of(call).map(|site| self.whole.sites.frame(site))
    }

    /// The place of the piece that a record belongs to.
    pub fn owner(&self, record: Record) -> usize {
        self.cuts.owner(&self.whole.outline, record)
    }
}
