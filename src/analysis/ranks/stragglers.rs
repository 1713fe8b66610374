//! Which ranks hold up a job, what they do that the others do not, and what that costs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::excess::{Excess, excesses};
use super::graph::{JobGraph, Saving};
use super::matching::{Participant, PerEntry};
use super::stats::{LEAST_DELAY, OUTLIER, median, median_and_deviation, sum};
use crate::analysis::cause::Cause;
use crate::analysis::ledger::Cost;
use crate::analysis::reason::Reason;
use crate::plumbing::ratio::Ratio;
use crate::trace::Ns;

/// Half of `LEAST_DELAY`. If a replay gains less, the rank's extra time hides behind other work.
const LEAST_GAIN: Ratio = Ratio::new(1, 40);
/// Some rank is always last, so a changing one must cost more unless it has a plain fault.
const LEAST_ROTATING_DELAY: Ratio = Ratio::percent(20);
/// Two ranks that are late now and then are two stragglers, unless they are the whole job.
const LEAST_ROTATING_RANKS: usize = 3;
/// A rank takes its turn at being late if it loses this share of what the worst one does.
const LEAST_TURN: Ratio = Ratio::new(1, 4);
/// Own times differ by less than this share from jitter alone.
const JITTER: Ratio = Ratio::percent(5);
/// A rank is late every time if this share of its calls have at least `NEAR_MEAN` of its mean excess.
const NEARLY_ALWAYS: Ratio = Ratio::new(2, 3);
const NEAR_MEAN: Ratio = Ratio::new(1, 3);
/// A cost is named if it makes up this share of the excess.
const LEAST_NAMED: Ratio = Ratio::percent(20);
/// These hold up work that has been submitted.
const ON_THE_GPU: [Cause; 4] =
    [Cause::LateStart, Cause::OtherContext, Cause::UnifiedMemory, Cause::Dispatch];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StragglerKind {
    SlowHost,
    SlowGpu,
    MoreWork,
    /// It is late before the trace shows any of its work.
    LateStart,
}

impl StragglerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::SlowHost => "slow-host",
            Self::SlowGpu => "slow-gpu",
            Self::MoreWork => "more-work",
            Self::LateStart => "late-start-of-rank",
        }
    }
}

/// Why a rank is late.
#[derive(Clone, Debug)]
pub struct Slowness {
    pub kind: StragglerKind,
    /// What it has more of than its peers, the most first.
    pub costs: Vec<Cost>,
}

#[derive(Clone, Debug)]
pub struct Straggler {
    pub rank: usize,
    /// In all, over the median peer.
    pub excess_ns: Ns,
    pub collectives: usize,
    pub times_last: usize,
    /// The mean wait of the others, where they wait for it.
    pub late_by_ns: Ns,
    pub why: Slowness,
}

/// The rank that is late changes from step to step.
#[derive(Clone, Debug)]
pub struct Rotation {
    pub ranks: usize,
    pub why: Slowness,
}

#[derive(Clone, Debug, Default)]
pub struct Delays {
    pub stragglers: Vec<Straggler>,
    pub rotation: Option<Rotation>,
    /// What the steady state would gain without them.
    pub gain_ns: Ns,
}

struct StragglerFinder<'a> {
    graph: &'a JobGraph<'a>,
    excesses: PerEntry<Excess>,
    ranks: usize,
    span_ns: Ns,
}

pub fn delays(graph: &JobGraph) -> Delays {
    let (ranks, span_ns) = (graph.members.ledgers.len(), graph.span_ns());
    let finder = StragglerFinder { graph, excesses: excesses(graph), ranks, span_ns };
    let totals = Vec::from_iter((0..ranks).map(|rank| total(finder.summed(rank))));
    let taking_turns = finder.taking_turns();

    let mut slow = &finder.outliers(&totals) - &taking_turns;
    let mut gain_ns = finder.gain(&slow);
    if !LEAST_GAIN.is_reached(gain_ns, span_ns) {
        (slow, gain_ns) = Default::default();
    }
    let mut stragglers =
        Vec::from_iter(slow.iter().map(|&rank| finder.straggler(rank, totals[rank])));
    stragglers.sort_by_key(|straggler| Reverse(straggler.excess_ns));

    let with_turns = finder.gain(&(&slow | &taking_turns));
    let rotation = finder.rotation(&taking_turns, with_turns - gain_ns);
    let gain_ns = if rotation.is_some() { with_turns } else { gain_ns };
    Delays { stragglers, rotation, gain_ns }
}

fn total(excesses: impl Iterator<Item = (Participant, Excess)>) -> Ns {
    sum(excesses.map(|(_, excess)| excess.ns))
}

impl StragglerFinder<'_> {
    fn summed(&self, rank: usize) -> impl Iterator<Item = (Participant, Excess)> {
        let entries = (0..).zip(&self.graph.members.ledgers[rank].entries);
        let calls = entries.map(move |(at, entry)| Participant {
            rank,
            entry: at,
            signature: entry.calls[0].signature,
        });
        calls.map(|call| (call, self.excesses[call])).filter(|(_, excess)| excess.is_summed)
    }

    fn late(&self, rank: usize) -> impl Iterator<Item = (Participant, Excess)> {
        self.summed(rank).filter(|(_, excess)| {
            let usual = excess.peer.map_or(0, |peer| self.graph.members.entry(peer).own_ns);
            JITTER.is_exceeded(excess.ns, usual)
        })
    }

    /// The time that others waited at the collectives to which each rank came last.
    fn waiting_for_each(&self) -> Vec<Ns> {
        let mut waited = vec![0; self.ranks];
        for timed in self.graph.steady() {
            let last = &mut waited[timed.last().rank];
            *last = sum(timed.calls().map(|call| self.graph.waits[call]).chain([*last]));
        }
        waited
    }

    /// The ranks whose total excess stands out. Among few ranks deviations say little, so one for
    /// which the others do most of their waiting stands out too.
    fn outliers(&self, totals: &[Ns]) -> BTreeSet<usize> {
        let waiting = self.waiting_for_each();
        let (middle, deviation) = median_and_deviation(totals);
        let all_waiting = sum(waiting.iter().copied());
        let stands_out = |&rank: &usize| {
            let over = totals[rank] - middle.max(0);
            LEAST_DELAY.is_reached(over, self.span_ns)
                && (OUTLIER.is_exceeded(over, deviation)
                    || Ratio::HALF.is_exceeded(waiting[rank], all_waiting))
        };
        (0..self.ranks).filter(stands_out).collect()
    }

    /// The ranks that are each late now and then, if there are enough of them.
    fn taking_turns(&self) -> BTreeSet<usize> {
        let sporadic = (0..self.ranks).filter(|&rank| !self.is_always_late(rank));
        let lost = Vec::from_iter(sporadic.map(|rank| (rank, total(self.late(rank)))));
        let worst = lost.iter().map(|&(_, ns)| ns).max().unwrap_or(0);
        let notable = lost.iter().filter(|&&(_, ns)| LEAST_TURN.is_exceeded(ns, worst));
        let ranks = BTreeSet::from_iter(notable.map(|&(rank, _)| rank));
        if ranks.len() >= LEAST_ROTATING_RANKS.min(self.ranks) { ranks } else { BTreeSet::new() }
    }

    /// Whether it is nearly always late for the call before which it loses most.
    fn is_always_late(&self, rank: usize) -> bool {
        let mut by_signature = BTreeMap::<u32, Vec<Ns>>::new();
        for (call, excess) in self.summed(rank) {
            by_signature.entry(call.signature).or_default().push(excess.ns.max(0));
        }
        let worst = by_signature.into_values().max_by_key(|all| sum(all.iter().copied()));
        worst.is_some_and(|all| {
            let mean = sum(all.iter().copied()) / all.len() as Ns;
            let late = all.iter().filter(|&&ns| NEAR_MEAN.is_exceeded(ns, mean));
            mean > 0 && NEARLY_ALWAYS.is_exceeded(late.count(), all.len())
        })
    }

    fn rotation(&self, ranks: &BTreeSet<usize>, gain_ns: Ns) -> Option<Rotation> {
        let why = self.why(ranks.iter().copied());
        let reason = why.costs.first().and_then(|cost| cost.detail.as_deref());
        let has_fault = Reason::ALL.iter().any(|it| it.is_fault() && Some(it.name()) == reason);
        let least = if has_fault { LEAST_DELAY } else { LEAST_ROTATING_DELAY };
        // Ranks that share a GPU delay each other by turns.
        let is_sharing = why.kind == StragglerKind::SlowGpu && !why.costs.is_empty();
        (least.is_exceeded(gain_ns, self.span_ns) && !is_sharing)
            .then_some(Rotation { ranks: ranks.len(), why })
    }

    /// What the steady state would gain if these ranks were as fast as their peers.
    fn gain(&self, ranks: &BTreeSet<usize>) -> Ns {
        if ranks.is_empty() {
            return 0;
        }
        let own = |call: Participant| {
            if ranks.contains(&call.rank) { self.excesses[call].ns.max(0) } else { 0 }
        };
        // Those who waited for them in calls that are not matched wait that much less.
        let mut saved = self.graph.members.per_entry(0);
        for timed in self.graph.steady() {
            let most = timed.calls().map(own).max().unwrap_or(0);
            for call in timed.calls() {
                let idle = self.graph.members.entry(call).idle_ns;
                saved[call] = own(call) + idle.min(most - own(call));
            }
        }
        self.graph.replay(|call| Saving { own: saved[call], transfer: 0 })
    }

    fn straggler(&self, rank: usize, excess_ns: Ns) -> Straggler {
        let own = self.graph.steady().filter(|timed| timed.calls().any(|call| call.rank == rank));
        let came_last = own.clone().filter(|timed| timed.last().rank == rank);
        let waits = Vec::from_iter(came_last.map(|timed| {
            let others = timed.calls().take(timed.arrivals.len() - 1);
            median(others.map(|call| self.graph.waits[call]))
        }));
        Straggler {
            rank,
            excess_ns,
            collectives: own.count(),
            times_last: waits.len(),
            late_by_ns: sum(waits.iter().copied()) / waits.len().max(1) as Ns,
            why: self.why([rank].into_iter()),
        }
    }

    /// Compares each late entry of these ranks with its peer's.
    fn why(&self, ranks: impl Iterator<Item = usize>) -> Slowness {
        use StragglerKind::*;
        let members = self.graph.members;
        // The excess; the part of it inside the trace; and the parts in the same and in other kernels.
        let [mut all, mut traced, mut same_work, mut other_work] = [0; 4];
        let add = |total: &mut Ns, ns: Ns| *total = sum([*total, ns]);
        let mut more = BTreeMap::<&Cost, Ns>::new();
        for (call, excess) in ranks.flat_map(|rank| self.late(rank)) {
            let Some(peer) = excess.peer else { continue };
            let [own, other] = [call, peer].map(|call| members.entry(call));
            add(&mut all, excess.ns);
            add(&mut traced, own.active_ns() - other.active_ns());
            let work = if own.work == other.work { &mut same_work } else { &mut other_work };
            add(work, own.work_ns - other.work_ns);
            for (rank, entry, sign) in [(call.rank, own, 1), (peer.rank, other, -1)] {
                for part in &entry.costs {
                    let cost = &members.ledgers[rank].costs[part.index as usize];
                    add(more.entry(cost).or_default(), sign * part.ns);
                }
            }
        }
        let kind = if !Ratio::HALF.is_reached(traced, all) {
            LateStart
        } else if !Ratio::HALF.is_exceeded(same_work + other_work, all) {
            SlowHost
        } else if same_work > other_work {
            SlowGpu
        } else {
            MoreWork
        };
        let fits = |cost: &Cost| match kind {
            SlowHost => cost.cause.is_some(),
            MoreWork => cost.cause.is_none(),
            SlowGpu | LateStart => false,
        };
        more.retain(|cost, ns| fits(cost) && LEAST_NAMED.is_exceeded(*ns, all));
        let mut costs = Vec::from_iter(more.keys().copied().cloned());
        costs.sort_by_key(|cost| Reverse(more[cost]));
        let cause = costs.first().and_then(|cost| cost.cause.as_deref());
        let is_on_gpu = ON_THE_GPU.iter().any(|it| Some(it.name()) == cause);
        Slowness { kind: if is_on_gpu { SlowGpu } else { kind }, costs }
    }
}
