//! Answers questions about fixes in as few passes as it can.
//!
//! Which fix is worth a replay depends on how others turned out, and each round of questions would
//! cost a long trace a pass. So the questions are rehearsed first, with answers guessed from one
//! piece. One pass then answers all that were asked. No guess reaches a result: the rehearsal is
//! repeated until it needs none.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::gain::Edit;
use super::pace::{Gauge, Loads, Outcome};
use super::relay::{Runner, Seam};
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::census::Functions;
use crate::analysis::attribution::piece::Piece;
use crate::analysis::causes::fix::Variant;
use crate::trace::Ns;

/// What passes have found.
#[derive(Default)]
pub struct Answers {
    gauge: OnceLock<Gauge>,
    outcomes: Mutex<FxHashMap<Variant, Outcome>>,
    functions: Mutex<FxHashMap<Edit, Functions>>,
}

#[derive(Default)]
struct Questions {
    variants: BTreeSet<Variant>,
    functions: BTreeSet<Edit>,
}

pub struct Replays<'a> {
    pub analysis: &'a Analysis<'a>,
    /// `None` for a trace of one piece, which answers at once.
    rehearsal: Option<Rehearsal<'a>>,
}

struct Rehearsal<'a> {
    piece: &'a Piece<'a>,
    seam: (Seam, Loads),
    /// What the piece takes in each variant.
    samples: Mutex<FxHashMap<Variant, Ns>>,
    open: Mutex<Questions>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Analysis<'_> {
    pub fn gauge(&self) -> &Gauge {
        self.answers.gauge.get_or_init(|| Gauge::new(self))
    }

    /// `work` may be run several times.
    pub fn with_replays<T>(&self, work: impl Fn(&Replays) -> T) -> T {
        if self.only.is_some() {
            return work(&Replays { analysis: self, rehearsal: None });
        }
        let (_, gauge) = rayon::join(|| self.survey(), || self.gauge());
        let steady = self.rounds().steady;
        let [first, last] = [steady.start, steady.end].map(|time| self.cuts.owner_at(time));
        let middle = self.needed.partition_point(|&it| it < first.midpoint(last));
        self.in_piece(self.needed[middle.min(self.needed.len() - 1)], |piece| {
            let seam = (Seam::new(self, piece, None), gauge.loads(&piece.case.graph));
            let (samples, open) = Default::default();
            let replays = Replays {
                analysis: self,
                rehearsal: Some(Rehearsal { piece, seam, samples, open }),
            };
            loop {
                let result = work(&replays);
                match replays.rehearsal.as_ref().filter(|_| replays.has_guessed()) {
                    Some(rehearsal) => self.answer(std::mem::take(&mut lock(&rehearsal.open))),
                    None => return result,
                }
            }
        })
    }

    fn answer(&self, Questions { mut variants, functions }: Questions) {
        let (gauge, known) =
            (self.gauge(), lock(&self.answers.outcomes).get(&Variant::Recorded).copied());
        variants.extend((known.is_none() && !variants.is_empty()).then_some(Variant::Recorded));
        let mut runners = Vec::from_iter(variants.iter().map(|it| Runner::new(it, gauge)));
        let mut counts = Vec::from_iter(functions.into_iter().map(|it| (it, Functions::default())));
        self.relay(&mut runners, |pieces| {
            counts.par_iter_mut().for_each(|(edit, all)| {
                pieces.iter().for_each(|piece| all.add(piece.functions(*edit)));
            });
        });
        lock(&self.answers.functions).extend(counts);
        // The recorded variant sorts first.
        let unfixed = known.or_else(|| Some(gauge.outcome(&runners.first()?.readings, None)));
        let outcomes =
            Vec::from_iter(runners.iter().map(|it| gauge.outcome(&it.readings, unfixed)));
        lock(&self.answers.outcomes).extend(variants.iter().cloned().zip(outcomes));
    }
}

impl Replays<'_> {
    /// Whether the result of this round will be thrown away, so that none need be made.
    pub fn has_guessed(&self) -> bool {
        let is_open = |open: &Questions| !(open.variants.is_empty() && open.functions.is_empty());
        self.rehearsal.as_ref().is_some_and(|it| is_open(&lock(&it.open)))
    }

    /// With these causes removed.
    pub fn outcome(&self, edits: &[Edit]) -> Outcome {
        self.outcomes(&[Variant::fixed(edits)])[0]
    }

    pub fn outcomes(&self, variants: &[Variant]) -> Vec<Outcome> {
        let known = |variant: &Variant| lock(&self.analysis.answers.outcomes).get(variant).copied();
        let missing =
            BTreeSet::from_iter(variants.iter().filter(|it| known(it).is_none()).cloned());
        match &self.rehearsal {
            Some(rehearsal) => lock(&rehearsal.open).variants.extend(missing),
            None if missing.is_empty() => {}
            None => self.analysis.answer(Questions { variants: missing, ..Questions::default() }),
        }
        let guess = |variant| self.rehearsal.as_ref().map(|it| it.guess(self.analysis, variant));
        variants.par_iter().map(|it| known(it).or_else(|| guess(it)).unwrap_or_default()).collect()
    }

    /// What the cause loses at the target.
    pub fn functions(&self, edit: Edit) -> Functions {
        let known = lock(&self.analysis.answers.functions).get(&edit).cloned();
        known.unwrap_or_else(|| match &self.rehearsal {
            Some(rehearsal) => {
                lock(&rehearsal.open).functions.insert(edit);
                Functions::default()
            }
            None => self.analysis.in_piece(0, |piece| piece.functions(edit)),
        })
    }

    /// Has the next pass count that, in case it is wanted once the guesses are replaced.
    pub fn anticipate_functions(&self, edit: Edit) {
        if self.has_guessed() {
            self.functions(edit);
        }
    }
}

impl Rehearsal<'_> {
    /// The run is taken to gain the same share as the piece.
    fn guess(&self, analysis: &Analysis, variant: &Variant) -> Outcome {
        let [own, unfixed] = [variant, &Variant::Recorded].map(|it| self.sample(analysis, it));
        let scaled = |time: Ns| (time as f64 * own.max(1) as f64 / unfixed.max(1) as f64) as Ns;
        let known = lock(&analysis.answers.outcomes).get(&Variant::Recorded).copied();
        let (scope, rounds) = (analysis.scope(), analysis.rounds());
        let Outcome { span_ns, steady_ns } = known.unwrap_or_else(|| Outcome {
            span_ns: scope.span_ns(),
            steady_ns: rounds
                .requests
                .as_ref()
                .map_or(scope.clip(rounds.steady), |it| it.percentile(99)),
        });
        let is_server = rounds.requests.is_some();
        let gain = if is_server { 0 } else { steady_ns - scaled(steady_ns) };
        Outcome { span_ns: span_ns - gain, steady_ns: scaled(steady_ns) }
    }

    fn sample(&self, analysis: &Analysis, variant: &Variant) -> Ns {
        let known = lock(&self.samples).get(variant).copied();
        known.unwrap_or_else(|| {
            let mut runner = Runner::new(variant, analysis.gauge());
            let schedule = runner.run(analysis, self.piece, &self.seam);
            let time = analysis.gauge().sample(self.piece, &schedule, &runner.readings);
            lock(&self.samples).insert(variant.clone(), time);
            time
        })
    }
}
