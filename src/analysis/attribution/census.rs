//! Counts of what the causes lose, on the critical path or off it.

use std::collections::BTreeMap;

use super::occurrences::LEAST_OCCURRENCE;
use super::piece::Piece;
use super::readbacks::Readbacks;
use super::serialization::Serializations;
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::causes::fix::Fix;
use crate::analysis::evidence::blame::Target;
use crate::analysis::evidence::loss::{Loss, LossKind};
use crate::analysis::graph::NodeId;
use crate::analysis::prediction::gain::Edit;
use crate::trace::{ApiId, Id, Ns, Work};

/// A loss, with what is asked of it once its piece is gone.
#[derive(Clone, Copy, Debug)]
pub struct Witness {
    pub piece: usize,
    pub loss: Loss,
    /// The function of the call to blame.
    pub api: Option<ApiId>,
    /// The trace does not record the wait, or how long the operation would take after the fix.
    pub is_guess: bool,
}

impl Witness {
    fn is_longer_than(&self, other: &Self) -> bool {
        self.loss.interval.duration() > other.loss.interval.duration()
    }
}

#[derive(Default)]
pub struct Census {
    /// When the last node ends that waits for the cause, or that it lengthens.
    pub last_seen: PerCause<Option<Ns>>,
    pub longest: PerCause<Option<Witness>>,
    pub holdups: PerCause<usize>,
    pub has_stalls: bool,
    /// In the steady state: the unexplained time in each function's calls,
    pub unexplained: BTreeMap<ApiId, Ns>,
    /// the gaps between queued operations, and the part of those next to a memset or a copy.
    pub gaps_ns: Ns,
    pub gaps_around_copies_ns: Ns,
    pub readbacks: Vec<Readbacks>,
    pub serializations: Serializations,
}

impl Census {
    /// The other is of an earlier piece.
    pub fn add(&mut self, earlier: Self) {
        for cause in 0..Cause::ALL.len() {
            self.last_seen[cause] = self.last_seen[cause].max(earlier.last_seen[cause]);
            self.holdups[cause] += earlier.holdups[cause];
            let (own, other) = (self.longest[cause], earlier.longest[cause]);
            self.longest[cause] =
                own.filter(|it| other.is_none_or(|o| it.is_longer_than(&o))).or(other);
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

/// What one cause loses at one target, by the function to blame.
#[derive(Clone, Default)]
pub struct Functions(pub BTreeMap<Option<ApiId>, Losses>);

#[derive(Clone, Copy)]
pub struct Losses {
    pub time: Ns,
    /// Of the calls that lost it.
    pub count: usize,
    pub longest: Witness,
}

impl Functions {
    /// The other is of a later piece.
    pub fn add(&mut self, later: Self) {
        for (api, more) in later.0 {
            let own = self.0.entry(api).or_insert(Losses { time: 0, count: 0, ..more });
            (own.time, own.count) = (own.time + more.time, own.count + more.count);
            if more.longest.is_longer_than(&own.longest) {
                own.longest = more.longest;
            }
        }
    }
}

impl Piece<'_> {
    pub fn witness(&self, loss: Loss) -> Witness {
        let is_resized = loss.kind == LossKind::Cost
            && self.case.graph.op(loss.node).is_some()
            && matches!(loss.cause, Cause::PageableCopy | Cause::UnifiedMemory);
        let is_guess = is_resized || self.is_inferred(&loss);
        Witness { piece: self.index(), loss, api: self.api_of(&loss), is_guess }
    }

    fn api_of(&self, loss: &Loss) -> Option<ApiId> {
        self.case.culprit_of(loss).map(|call| self.case.trace.calls[call].api)
    }

    pub fn census(&self) -> Census {
        let (case, graph, steady) = (&self.case, &self.case.graph, self.case.whole.rounds.steady);
        let is_copy = |node: NodeId| {
            let work = graph.last_op(node).map(|op| case.trace.work(op));
            matches!(work, Some(Work::Copy(_) | Work::Memset { .. }))
        };
        let mut census = Census {
            last_seen: self.labels.last_seen,
            has_stalls: self.labels.stalls().any(|(node, _)| graph.owns(node)),
            readbacks: self.readbacks(),
            ..Census::default()
        };
        let mut held_back = Vec::new();
        self.labels.each_loss(
            case,
            |_| true,
            |loss| {
                let (cause, length) = (loss.cause as usize, loss.interval.duration());
                if census.longest[cause].is_none_or(|it| length > it.loss.interval.duration()) {
                    census.longest[cause] = Some(self.witness(loss));
                }
                census.holdups[cause] += usize::from(length >= LEAST_OCCURRENCE);
                let time = loss.interval.intersection(steady).duration();
                match (loss.cause, loss.kind) {
                    (Cause::Unexplained, LossKind::Cost) => {
                        self.api_of(&loss)
                            .inspect(|&api| *census.unexplained.entry(api).or_default() += time);
                    }
                    (Cause::Dispatch, LossKind::Gap(edge)) => {
                        let is_around_copy = is_copy(loss.node) || is_copy(graph.edge(edge).from);
                        census.gaps_ns += time;
                        census.gaps_around_copies_ns += if is_around_copy { time } else { 0 };
                    }
                    _ => held_back.extend(self.serialization(&loss)),
                }
            },
        );
        Census { serializations: self.serializations(held_back), ..census }
    }

    pub fn functions(&self, (cause, target): Edit) -> Functions {
        let case = &self.case;
        let fix = Fix { case, labels: &self.labels, cause, target };
        let (mut functions, mut seen) = (Functions::default(), vec![false; case.trace.calls.len()]);
        let hull = Some(case.whole.rounds.steady).filter(|_| target != Target::Once);
        self.labels.losses(case, cause, |loss| {
            let counts = hull.is_none_or(|hull| hull.intersection(loss.interval).duration() > 0);
            if counts && fix.has_share(&loss) {
                let first = || Losses { time: 0, count: 0, longest: self.witness(loss) };
                let own = functions.0.entry(self.api_of(&loss)).or_insert_with(first);
                let is_new =
                    |call: crate::trace::CallId| !std::mem::replace(&mut seen[call.index()], true);
                own.time += loss.interval.duration();
                own.count += usize::from(case.culprit_of(&loss).is_none_or(is_new));
                if loss.interval.duration() > own.longest.loss.interval.duration() {
                    own.longest = self.witness(loss);
                }
            }
        });
        functions
    }
}
