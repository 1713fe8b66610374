//! Which ranks hold up a job, what they do that the others do not, and what that costs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::excess::{Excess, excesses};
use super::meetings::Seat;
use super::web::{Cut, PerVisit, Web};
use super::{MIN_LAG_DEVIATIONS, MIN_LAG_SHARE, median};
use crate::analysis::cause::Cause;
use crate::analysis::ledger::Burden;
use crate::analysis::reason::Reason;
use crate::trace::Ns;

/// Some rank is always last, so a changing one must cost more unless it has a plain fault.
const MIN_ROTATING_SHARE: f64 = 0.2;
/// These hold up work that has been submitted.
const ON_THE_GPU: [Cause; 4] =
    [Cause::LateStart, Cause::OtherContext, Cause::UnifiedMemory, Cause::Dispatch];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    SlowHost,
    SlowGpu,
    MoreWork,
    /// It is late before the trace shows any of its work.
    LateStart,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::SlowHost => "slow-host",
            Self::SlowGpu => "slow-gpu",
            Self::MoreWork => "more-work",
            Self::LateStart => "late-start-of-rank",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Why {
    pub kind: Kind,
    /// What it has more of than its peers, the most first.
    pub burdens: Vec<Burden>,
}

#[derive(Clone, Debug)]
pub struct Straggler {
    pub rank: usize,
    /// In all, over the median peer.
    pub excess_ns: Ns,
    pub meetings: usize,
    pub times_last: usize,
    /// The mean wait of the others, where they wait for it.
    pub late_by_ns: Ns,
    pub why: Why,
}

#[derive(Clone, Debug)]
pub struct Rotation {
    pub ranks: usize,
    pub why: Why,
}

#[derive(Clone, Debug, Default)]
pub struct Delays {
    pub stragglers: Vec<Straggler>,
    pub rotation: Option<Rotation>,
    /// What the steady state would gain without them.
    pub gain_ns: Ns,
}

struct Inquiry<'a> {
    web: &'a Web<'a>,
    excesses: PerVisit<Excess>,
}

pub fn delays(web: &Web) -> Delays {
    let inquiry = Inquiry { web, excesses: excesses(web) };
    let (span, ranks) = (web.span_ns() as f64, 0..web.members.ledgers.len());
    let nets =
        Vec::from_iter(ranks.clone().map(|rank| sum(inquiry.summed(rank).map(|(_, it)| it.ns))));
    let middle = median(nets.iter().copied());
    let deviation = median(nets.iter().map(|net| (net - middle).abs())) as f64;
    let blamed = inquiry.waiting_for_each();
    let all_waiting = sum(blamed.iter().copied());
    let stands_out = |&rank: &usize| {
        let over = (nets[rank] - middle.max(0)) as f64;
        over >= MIN_LAG_SHARE * span
            && (over > MIN_LAG_DEVIATIONS * deviation || 2 * blamed[rank] > all_waiting)
    };
    let mut suspects = BTreeSet::from_iter(ranks.clone().filter(stands_out));

    let sporadic = ranks.clone().filter(|&rank| !inquiry.is_habitual(rank));
    let bursts =
        Vec::from_iter(sporadic.map(|rank| (rank, sum(inquiry.late(rank).map(|(_, it)| it.ns)))));
    let largest = bursts.iter().map(|&(_, ns)| ns).max().unwrap_or(0);
    let mut taking_turns =
        BTreeSet::from_iter(bursts.iter().filter(|&&(_, ns)| 4 * ns > largest).map(|it| it.0));
    if taking_turns.len() < ranks.len().min(3) {
        taking_turns.clear();
    }
    suspects.retain(|rank| !taking_turns.contains(rank));

    let mut gain_ns = inquiry.gain(&suspects);
    // Nobody waits for a rank whose extra time is hidden.
    let awaited = sum(suspects.iter().map(|&rank| blamed[rank])) / ranks.len() as Ns;
    if (gain_ns.max(awaited / 2) as f64) < MIN_LAG_SHARE * span / 2.0 {
        (suspects, gain_ns) = Default::default();
    }
    let with_turns = inquiry.gain(&(&suspects | &taking_turns));
    let why = inquiry.why(taking_turns.iter().copied());
    let reason = why.burdens.first().and_then(|it| it.detail.as_deref());
    let has_fault = Reason::ALL.iter().any(|it| it.is_fault() && Some(it.name()) == reason);
    let least = span * if has_fault { MIN_LAG_SHARE } else { MIN_ROTATING_SHARE };
    // Ranks that share a GPU delay each other by turns.
    let is_sharing = why.kind == Kind::SlowGpu && !why.burdens.is_empty();
    let rotation = ((with_turns - gain_ns) as f64 > least && !is_sharing).then(|| {
        gain_ns = with_turns;
        Rotation { ranks: taking_turns.len(), why }
    });
    let mut stragglers =
        Vec::from_iter(suspects.iter().map(|&rank| inquiry.straggler(rank, nets[rank])));
    stragglers.sort_by_key(|it| Reverse(it.excess_ns));
    Delays { stragglers, rotation, gain_ns }
}

pub fn sum(times: impl Iterator<Item = Ns>) -> Ns {
    times.map(i128::from).sum::<i128>().clamp(-1 << 60, 1 << 60) as Ns
}

impl Inquiry<'_> {
    fn summed(&self, rank: usize) -> impl Iterator<Item = (Seat, Excess)> {
        let visits = (0..).zip(&self.web.members.ledgers[rank].visits).zip(&self.excesses[rank]);
        let all = visits.map(move |((visit, it), &excess)| {
            (Seat { rank, visit, request: it.calls[0].0 }, excess)
        });
        all.filter(|(_, excess)| excess.is_summed)
    }

    /// The ways that took a twentieth longer than the peer's, or more.
    fn late(&self, rank: usize) -> impl Iterator<Item = (Seat, Excess)> {
        let usual = |it: &Excess| it.peer.map_or(0, |peer| self.web.members.visit(peer).own_ns);
        self.summed(rank).filter(move |(_, it)| 20 * it.ns > usual(it))
    }

    /// Whether the call that it is latest for is one that it is nearly always late for.
    fn is_habitual(&self, rank: usize) -> bool {
        let mut by_request = BTreeMap::<u32, Vec<Ns>>::new();
        self.summed(rank)
            .for_each(|(seat, it)| by_request.entry(seat.request).or_default().push(it.ns.max(0)));
        let worst = by_request.into_values().max_by_key(|all| sum(all.iter().copied()));
        worst.is_some_and(|all| {
            let mean = sum(all.iter().copied()) / all.len() as Ns;
            mean > 0 && 3 * all.iter().filter(|&&ns| 3 * ns > mean).count() > 2 * all.len()
        })
    }

    /// The time that others waited at the meetings to which each rank came last.
    fn waiting_for_each(&self) -> Vec<Ns> {
        let mut waited = vec![0; self.web.members.ledgers.len()];
        for arrivals in self.web.counted().map(|it| &it.arrivals) {
            let last = &mut waited[arrivals[arrivals.len() - 1].seat.rank];
            *last = sum(arrivals.iter().map(|it| self.web.wait(it.seat)).chain([*last]));
        }
        waited
    }

    fn gain(&self, ranks: &BTreeSet<usize>) -> Ns {
        if ranks.is_empty() {
            return 0;
        }
        let own = |seat: Seat| match ranks.contains(&seat.rank) {
            true => self.excesses[seat.rank][seat.visit as usize].ns.max(0),
            false => 0,
        };
        // Those who waited for it in calls that meet no known peer wait that much less.
        let mut cuts = self.web.members.per_visit(0);
        for arrivals in self.web.counted().map(|it| &it.arrivals) {
            let most = arrivals.iter().map(|it| own(it.seat)).max().unwrap_or(0);
            for seat in arrivals.iter().map(|it| it.seat) {
                let idle = self.web.members.visit(seat).idle_ns;
                cuts[seat.rank][seat.visit as usize] = own(seat) + idle.min(most - own(seat));
            }
        }
        self.web.replay(|seat| Cut { way: cuts[seat.rank][seat.visit as usize], transfer: 0 })
    }

    fn straggler(&self, rank: usize, excess_ns: Ns) -> Straggler {
        let own = self
            .web
            .counted()
            .map(|it| &it.arrivals)
            .filter(|all| all.iter().any(|it| it.seat.rank == rank));
        let last = own.clone().filter(|all| all[all.len() - 1].seat.rank == rank);
        let waits = Vec::from_iter(
            last.map(|all| median(all[..all.len() - 1].iter().map(|it| self.web.wait(it.seat)))),
        );
        Straggler {
            rank,
            excess_ns,
            meetings: own.count(),
            times_last: waits.len(),
            late_by_ns: sum(waits.iter().copied()) / waits.len().max(1) as Ns,
            why: self.why([rank].into_iter()),
        }
    }

    fn why(&self, ranks: impl Iterator<Item = usize>) -> Why {
        let members = self.web.members;
        let [mut all, mut seen, mut same_work, mut other_work] = [0_i128; 4];
        let mut more = BTreeMap::<&Burden, i128>::new();
        for (seat, excess) in ranks.flat_map(|rank| self.late(rank)) {
            let Some(peer) = excess.peer else { continue };
            let [own, other] = [seat, peer].map(|it| members.visit(it));
            all += i128::from(excess.ns);
            seen += i128::from((own.own_ns - own.idle_ns) - (other.own_ns - other.idle_ns));
            *(if own.work == other.work { &mut same_work } else { &mut other_work }) +=
                i128::from(own.work_ns - other.work_ns);
            for (seat, visit, sign) in [(seat, own, 1), (peer, other, -1)] {
                for &(burden, ns) in &visit.burdens {
                    *more
                        .entry(&members.ledgers[seat.rank].burdens[burden as usize])
                        .or_default() += sign * i128::from(ns);
                }
            }
        }
        let kind = match (2 * seen < all, 2 * (same_work + other_work) > all) {
            (true, _) => Kind::LateStart,
            (_, true) if same_work > other_work => Kind::SlowGpu,
            (_, true) => Kind::MoreWork,
            _ => Kind::SlowHost,
        };
        let fits = |burden: &Burden| match kind {
            Kind::SlowHost => burden.cause.is_some(),
            Kind::MoreWork => burden.cause.is_none(),
            Kind::SlowGpu | Kind::LateStart => false,
        };
        let mut more =
            Vec::from_iter(more.into_iter().filter(|&(burden, ns)| fits(burden) && 5 * ns > all));
        more.sort_by_key(|&(_, ns)| Reverse(ns));
        let cause = more.first().and_then(|(burden, _)| burden.cause.as_deref());
        let kind =
            if ON_THE_GPU.iter().any(|it| Some(it.name()) == cause) { Kind::SlowGpu } else { kind };
        Why { kind, burdens: more.into_iter().map(|(burden, _)| burden.clone()).collect() }
    }
}
