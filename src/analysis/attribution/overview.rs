//! The pass over the pieces that needs no replay. It goes backwards, as critical paths do.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::partial_path::PartialPath;
use super::paths::Paths;
use super::piece::{Piece, TracePieces};
use super::producers::{ProducerWaits, Producers};
use super::start_up::{self, StartUpCost};
use super::totals::LossTotals;
use crate::analysis::evidence::background::Background;
use crate::trace::Ns;

/// What that pass finds.
pub struct Overview {
    pub totals: LossTotals,
    pub producers: Producers,
    pub paths: Paths,
    /// The time before the steady state, most first.
    pub start_up: Vec<(StartUpCost, Ns)>,
}

/// A trace's pieces, and their overview once it has been asked for.
pub struct Attribution<'t> {
    pub pieces: TracePieces<'t>,
    overview: OnceLock<Overview>,
}

impl<'t> Attribution<'t> {
    pub fn new(pieces: TracePieces<'t>) -> Self {
        Self { pieces, overview: OnceLock::new() }
    }

    pub fn whole(&self) -> &Background<'t> {
        &self.pieces.whole
    }

    pub fn overview(&self) -> &Overview {
        // Not inside `get_or_init`: while its thread waits for others, it may be given a job that asks too.
        self.overview.get().unwrap_or_else(|| self.make_overview(|_| {}))
    }

    /// What `ask` says of each piece that the span needs, in order.
    pub fn in_each_piece<T: Send>(&self, ask: impl Fn(&Piece) -> T + Sync) -> Vec<T> {
        let mut answers = Vec::new();
        self.for_each_piece(ask, |answer| answers.push(answer));
        answers.reverse();
        answers
    }

    /// The same, from the last piece to the first, without keeping the answers. Where the pieces
    /// have to be built, the overview is made on the way, which saves a later question a pass.
    pub fn for_each_piece<T: Send>(
        &self,
        ask: impl Fn(&Piece) -> T + Sync,
        mut take: impl FnMut(T),
    ) {
        let visit = |batch: &[Piece]| {
            batch.par_iter().map(&ask).collect::<Vec<_>>().into_iter().for_each(&mut take)
        };
        if self.pieces.only.is_some() || self.overview.get().is_some() {
            self.backwards(visit);
        } else {
            self.make_overview(visit);
        }
    }

    fn backwards(&self, visit: impl FnMut(&[Piece])) {
        self.pieces.in_batches(&Vec::from_iter(self.pieces.needed.iter().rev().copied()), visit);
    }

    /// `visit` is shown the pieces too.
    fn make_overview(&self, mut visit: impl FnMut(&[Piece])) -> &Overview {
        let pieces = &self.pieces;
        let (mut paths, mut before_span) = (Paths::new(pieces), Vec::new());
        let (mut totals, mut waits) = (LossTotals::default(), ProducerWaits::default());
        let first = pieces.cuts.owner_at(pieces.whole.scope.span.hull().start);
        self.backwards(|batch| {
            let follow =
                |path: &mut PartialPath| batch.iter().for_each(|piece| path.advance(pieces, piece));
            let count = |piece: &Piece| (LossTotals::of(piece), ProducerWaits::of(piece));
            let ((), counted): (_, Vec<_>) = rayon::join(
                || paths.each().into_par_iter().for_each(follow),
                || batch.par_iter().map(count).collect(),
            );
            for (earlier, more) in counted {
                totals.add(earlier);
                waits.add(more);
            }
            if let Some(piece) = batch.iter().find(|piece| piece.index() == first) {
                before_span = start_up::before_span(&piece.case);
            }
            visit(batch);
        });
        let (producers, paths) = (Producers::new(waits), paths.finish());
        let start_up = start_up::costs(before_span, &paths.start_up);
        self.overview.get_or_init(|| Overview { totals, producers, paths, start_up })
    }
}
