//! Replays the scenarios that a caller asks for, in as few passes as it can.
//!
//! Which fix is worth a replay depends on how others turned out, and each round of questions would
//! cost a long trace a pass. So the caller gets a dry run first, with answers guessed from one
//! piece. One pass then answers all that it asked. No guess reaches a result: the caller is run
//! again until it needs none.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::pass::{self, PartialReplay, PreparedPiece};
use super::probes::{Probes, ReplayedTimes};
use super::scenario::Scenario;
use super::untraced::tracing_cost;
use crate::analysis::attribution::functions::LossesByFunction;
use crate::analysis::attribution::overview::{Attribution, Overview};
use crate::analysis::causes::fix::GraphEdit;
use crate::analysis::evidence::background::Background;
use crate::trace::Ns;

/// What has been worked out for one trace so far.
#[derive(Default)]
pub struct ReplayCache {
    probes: OnceLock<Probes>,
    tracing_ns: OnceLock<Option<Ns>>,
    times: Mutex<FxHashMap<Scenario, ReplayedTimes>>,
    functions: Mutex<FxHashMap<GraphEdit, LossesByFunction>>,
}

impl ReplayCache {
    pub fn probes(&self, attribution: &Attribution) -> &Probes {
        self.probes.get_or_init(|| Probes::new(&attribution.pieces))
    }

    fn times(&self, scenario: &Scenario) -> Option<ReplayedTimes> {
        lock(&self.times).get(scenario).copied()
    }
}

/// What the next pass has to work out.
#[derive(Default)]
struct Backlog {
    scenarios: BTreeSet<Scenario>,
    functions: BTreeSet<GraphEdit>,
}

pub struct Replays<'a> {
    pub attribution: &'a Attribution<'a>,
    cache: &'a ReplayCache,
    probes: &'a Probes,
    /// `None` for a trace of one piece, which answers at once.
    dry_run: Option<DryRun<'a>>,
}

struct DryRun<'a> {
    /// From the middle of the steady state.
    sample: PreparedPiece<'a>,
    /// What that piece takes in each scenario.
    sample_ns: Mutex<FxHashMap<Scenario, Ns>>,
    backlog: Mutex<Backlog>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Replays<'_> {
    /// `work` may be run several times.
    pub fn run<T>(
        attribution: &Attribution,
        cache: &ReplayCache,
        work: impl Fn(&Replays) -> T,
    ) -> T {
        let (_, probes) = rayon::join(|| attribution.overview(), || cache.probes(attribution));
        let pieces = &attribution.pieces;
        if pieces.only.is_some() {
            return work(&Replays { attribution, cache, probes, dry_run: None });
        }
        let steady = pieces.whole.rounds.steady;
        let [first, last] = [steady.start, steady.end].map(|time| pieces.cuts.owner_at(time));
        let middle = pieces.needed.partition_point(|&index| index < first.midpoint(last));
        pieces.in_piece(pieces.needed[middle.min(pieces.needed.len() - 1)], |piece| {
            let sample = PreparedPiece::new(attribution, probes, piece, None);
            let (sample_ns, backlog) = Default::default();
            let dry_run = Some(DryRun { sample, sample_ns, backlog });
            let replays = Replays { attribution, cache, probes, dry_run };
            loop {
                let result = work(&replays);
                match &replays.dry_run {
                    Some(dry_run) if replays.has_guessed() => {
                        replays.work_out(std::mem::take(&mut lock(&dry_run.backlog)))
                    }
                    _ => return result,
                }
            }
        })
    }

    pub fn whole(&self) -> &Background<'_> {
        self.attribution.whole()
    }

    pub fn overview(&self) -> &Overview {
        self.attribution.overview()
    }

    /// What the tracer added to each call of the steps, where that was measured.
    pub fn tracing_ns(&self) -> Option<Ns> {
        *self.cache.tracing_ns.get_or_init(|| tracing_cost(self.whole()))
    }

    /// Whether the result of this round will be thrown away, so that none need be made.
    pub fn has_guessed(&self) -> bool {
        self.dry_run.as_ref().is_some_and(|dry_run| {
            let backlog = lock(&dry_run.backlog);
            !(backlog.scenarios.is_empty() && backlog.functions.is_empty())
        })
    }

    /// With these fixes made.
    pub fn fixed(&self, edits: &[GraphEdit]) -> ReplayedTimes {
        self.one(Scenario::fixed(edits))
    }

    pub fn one(&self, scenario: Scenario) -> ReplayedTimes {
        self.all(&[scenario])[0]
    }

    pub fn all(&self, scenarios: &[Scenario]) -> Vec<ReplayedTimes> {
        let missing = scenarios.iter().filter(|scenario| self.cache.times(scenario).is_none());
        let missing = BTreeSet::from_iter(missing.cloned());
        match &self.dry_run {
            Some(dry_run) => lock(&dry_run.backlog).scenarios.extend(missing),
            None if missing.is_empty() => {}
            None => self.work_out(Backlog { scenarios: missing, ..Backlog::default() }),
        }
        let guess = |scenario| Some(self.guess(self.dry_run.as_ref()?, scenario));
        let times = |scenario| self.cache.times(scenario).or_else(|| guess(scenario));
        scenarios.par_iter().map(|scenario| times(scenario).unwrap_or_default()).collect()
    }

    /// What the cause loses at the target.
    pub fn functions(&self, edit: GraphEdit) -> LossesByFunction {
        if let Some(known) = lock(&self.cache.functions).get(&edit) {
            return known.clone();
        }
        let mut losses = LossesByFunction::default();
        match &self.dry_run {
            Some(dry_run) => _ = lock(&dry_run.backlog).functions.insert(edit),
            None => self.attribution.pieces.in_piece(0, |piece| losses.add(piece, edit)),
        }
        losses
    }

    /// Has the next pass count that, in case it is wanted once the guesses are replaced.
    pub fn anticipate_functions(&self, edit: GraphEdit) {
        if self.has_guessed() {
            self.functions(edit);
        }
    }

    fn work_out(&self, Backlog { mut scenarios, functions }: Backlog) {
        let (probes, known) = (self.probes, self.cache.times(&Scenario::Recorded));
        if known.is_none() && !scenarios.is_empty() {
            scenarios.insert(Scenario::Recorded);
        }
        let mut replays =
            Vec::from_iter(scenarios.iter().map(|scenario| PartialReplay::new(scenario, probes)));
        let mut counts =
            Vec::from_iter(functions.into_iter().map(|edit| (edit, LossesByFunction::default())));
        pass::run(self.attribution, probes, &mut replays, |batch| {
            counts.par_iter_mut().for_each(|(edit, losses)| {
                batch.iter().for_each(|piece| losses.add(piece, *edit));
            });
        });
        lock(&self.cache.functions).extend(counts);
        // The recorded scenario sorts first.
        let unfixed = known.or_else(|| Some(probes.times(&replays.first()?.readings, None)));
        let times = replays.iter().map(|replay| probes.times(&replay.readings, unfixed));
        lock(&self.cache.times).extend(scenarios.iter().cloned().zip(times));
    }

    /// The run is taken to gain the same share as the sample.
    fn guess(&self, dry_run: &DryRun, scenario: &Scenario) -> ReplayedTimes {
        let [own, unfixed] = [scenario, &Scenario::Recorded].map(|it| self.sample_ns(dry_run, it));
        let Background { scope, rounds, .. } = self.whole();
        let recorded = || ReplayedTimes {
            span_ns: scope.span_ns(),
            steady_ns: match &rounds.requests {
                Some(requests) => requests.percentile(99),
                None => scope.clip(rounds.steady),
            },
        };
        let before = self.cache.times(&Scenario::Recorded).unwrap_or_else(recorded);
        let steady_ns = (before.steady_ns as f64 * own.max(1) as f64 / unfixed.max(1) as f64) as Ns;
        let gain = if rounds.requests.is_some() { 0 } else { before.steady_ns - steady_ns };
        ReplayedTimes { span_ns: before.span_ns - gain, steady_ns }
    }

    fn sample_ns(&self, DryRun { sample, sample_ns, .. }: &DryRun, scenario: &Scenario) -> Ns {
        if let Some(&known) = lock(sample_ns).get(scenario) {
            return known;
        }
        let mut replay = PartialReplay::new(scenario, self.probes);
        let schedule = replay.advance(sample);
        let time = self.probes.piece_ns(&sample.piece.case, &schedule, &replay.readings);
        lock(sample_ns).insert(scenario.clone(), time);
        time
    }
}
