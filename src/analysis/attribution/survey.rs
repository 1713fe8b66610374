//! The pass over the pieces that needs no replay. It goes backwards, as critical paths do.

use rayon::prelude::*;

use super::analysis::Analysis;
use super::census::Census;
use super::path::CriticalPath;
use super::piece::Piece;
use super::producers::{Producers, Waits};
use super::route::Route;
use super::start_up::StartUpCost;
use crate::analysis::findings::slow_steps::Contrast;
use crate::trace::{Interval, Ns};

pub struct Survey {
    pub census: Census,
    pub producers: Producers,
    pub paths: Paths<CriticalPath>,
    /// What the host did before the span.
    pub preparations: Vec<(StartUpCost, Ns)>,
    /// What the tracer added to each call of the steps, where that was measured.
    pub tracing_ns: Option<Ns>,
}

/// The critical paths that a diagnosis needs.
pub struct Paths<T> {
    pub span: T,
    /// That of the steady state, or of the slowest requests. `None` where it is the span's.
    pub leading: Option<T>,
    pub start_up: T,
    /// Before the steady state and after it.
    pub outside: T,
    /// Of slow steps or requests, and of typical ones.
    pub contrast: Option<Contrast<T>>,
}

impl Paths<Route> {
    fn each(&mut self) -> Vec<&mut Route> {
        let compared = self.contrast.iter_mut().flat_map(|it| [&mut it.slow.0, &mut it.typical.0]);
        let always = [&mut self.span, &mut self.start_up, &mut self.outside];
        always.into_iter().chain(&mut self.leading).chain(compared).collect()
    }

    fn finish(self) -> Paths<CriticalPath> {
        let finish = |(route, count): (Route, usize)| (route.path, count);
        Paths {
            span: self.span.path,
            leading: self.leading.map(|it| it.path),
            start_up: self.start_up.path,
            outside: self.outside.path,
            contrast: (self.contrast)
                .map(|it| Contrast { slow: finish(it.slow), typical: finish(it.typical) }),
        }
    }
}

impl Analysis<'_> {
    pub fn survey(&self) -> &Survey {
        // Not inside `get_or_init`: while its thread waits for others, it may be given a job that asks too.
        self.survey.get().unwrap_or_else(|| self.survey_beside(|_| {}))
    }

    /// What `ask` says of each piece that the span needs, in order.
    pub fn in_each_piece<T: Send>(&self, ask: impl Fn(&Piece) -> T + Sync) -> Vec<T> {
        let mut answers = Vec::new();
        self.for_each_piece(ask, |answer| answers.push(answer));
        answers.reverse();
        answers
    }

    /// The same, from the last piece to the first, without keeping the answers. Pieces that have to
    /// be built are surveyed on the way, which saves a later question a pass.
    pub fn for_each_piece<T: Send>(
        &self,
        ask: impl Fn(&Piece) -> T + Sync,
        mut take: impl FnMut(T),
    ) {
        let visit = |pieces: &[Piece]| {
            pieces.par_iter().map(&ask).collect::<Vec<_>>().into_iter().for_each(&mut take)
        };
        match self.only.is_some() || self.survey.get().is_some() {
            true => self.backwards(visit),
            false => _ = self.survey_beside(visit),
        }
    }

    fn backwards(&self, visit: impl FnMut(&[Piece])) {
        self.in_batches(&Vec::from_iter(self.needed.iter().rev().copied()), visit);
    }

    fn survey_beside(&self, mut visit: impl FnMut(&[Piece])) -> &Survey {
        let (mut paths, mut census, mut waits) =
            (self.routes(), Census::default(), Waits::default());
        let (mut preparations, start) = (Vec::new(), self.scope().span.hull().start);
        self.backwards(|pieces| {
            let follow =
                |route: &mut Route| pieces.iter().for_each(|piece| route.advance(self, piece));
            let count = |piece: &Piece| (piece.census(), Waits::of(piece));
            let ((), counted): (_, Vec<_>) = rayon::join(
                || paths.each().into_par_iter().for_each(follow),
                || pieces.par_iter().map(count).collect(),
            );
            for (earlier, more) in counted {
                census.add(earlier);
                waits.add(more);
            }
            for piece in pieces.iter().filter(|it| it.index() == self.cuts.owner_at(start)) {
                preparations = piece.preparations();
            }
            visit(pieces);
        });
        let (producers, paths) = (Producers::new(waits), paths.finish());
        let tracing_ns = self.rounds().steps.as_ref().and_then(|_| self.tracing_cost());
        self.survey.get_or_init(|| Survey { census, producers, paths, preparations, tracing_ns })
    }

    fn routes(&self) -> Paths<Route> {
        let (rounds, hull) = (self.rounds(), self.scope().span.hull());
        let [first_op, last_op] = match &rounds.steps {
            Some(steps) => [steps.bounds[0].op, steps.bounds[steps.count()].op],
            None => [None; 2],
        };
        let before = (Interval::new(hull.start, rounds.steady.start), first_op);
        let after = (Interval::new(rounds.steady.end, hull.end), None);
        let (leading, contrast) = match &rounds.requests {
            Some(requests) => self.routes_of_requests(requests),
            None => (
                (rounds.steady != hull).then(|| self.route_within([(rounds.steady, last_op)])),
                rounds.steps.as_ref().and_then(|steps| self.routes_of_steps(steps)),
            ),
        };
        Paths {
            span: self.route_within([(hull, None)]),
            leading,
            start_up: self.route_within([before]),
            outside: self
                .route_within([before, after].into_iter().filter(|_| rounds.requests.is_none())),
            contrast,
        }
    }
}
