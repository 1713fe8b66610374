//! What each kind of collective moves and how fast, once the waiting is taken out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::meetings::Lane;
use super::stragglers::sum;
use super::web::{Cut, Gathering, Web};
use super::{MIN_LAG_SHARE, median};
use crate::trace::{Ns, Pattern};

/// A link is slow if the same transfer takes this many times as long as between other ranks.
const SLOW_LINK: f64 = 1.5;
const LEAST_TRANSFERS: usize = 3;

/// The times are those of the mean member.
#[derive(Clone, Debug)]
pub struct Traffic {
    pub function: String,
    pub members: usize,
    pub count: usize,
    /// The median.
    pub bytes: Option<u64>,
    pub wait_ns: Ns,
    pub transfer_ns: Ns,
    pub exposed_ns: Ns,
    /// In bytes a second, as nccl-tests counts them, to compare with the hardware's peak.
    pub bus_bandwidth: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct SlowLink {
    pub ranks: Vec<usize>,
    pub function: String,
    pub transfer_ns: Ns,
    pub usual_ns: Ns,
    pub gain_ns: Ns,
}

impl Web<'_> {
    /// That of the member that spent least: the others were waiting.
    fn transfer(&self, it: &Gathering) -> Ns {
        let after_all = it.arrivals.iter().filter(|one| one.reach == it.arrivals.len());
        after_all
            .map(|it| self.members.visit(it.seat).duration - self.wait(it.seat))
            .min()
            .unwrap_or(0)
    }

    fn size(&self, it: &Gathering) -> usize {
        let stated = self
            .members
            .request(it.arrivals[0].seat)
            .size
            .filter(|_| it.meeting.lane.pair.is_none());
        stated.map_or(it.arrivals.len(), |size| size as usize)
    }

    fn function(&self, it: &Gathering) -> &str {
        let requests = it.arrivals.iter().take(2).map(|it| self.members.request(it.seat));
        requests.min_by_key(|it| it.pattern == Pattern::Recv).map_or("", |it| &it.function)
    }

    /// The most time first.
    pub fn traffic(&self) -> Vec<Traffic> {
        let mut kinds = BTreeMap::<_, Vec<&Gathering>>::new();
        self.counted()
            .for_each(|it| kinds.entry((self.function(it), self.size(it))).or_default().push(it));
        let traffic = |((function, members), all): ((&str, usize), Vec<&Gathering>)| {
            let seats = || all.iter().flat_map(|it| &it.arrivals).map(|it| it.seat);
            let ranks = BTreeSet::from_iter(seats().map(|it| it.rank)).len() as Ns;
            // The calls of a group share their kernel's time.
            let mean = |time: &dyn Fn(_) -> Ns| {
                sum(seats().map(|it| time(it) / self.members.visit(it).calls.len() as Ns)) / ranks
            };
            let bytes = |it: &&Gathering| self.members.request(it.arrivals[0].seat).bytes;
            let moved: Option<f64> = all.iter().map(|it| Some(bytes(it)? as f64)).sum();
            let calls = |it: &Gathering| self.members.visit(it.arrivals[0].seat).calls.len() as Ns;
            let seconds = sum(all.iter().map(|it| self.transfer(it) / calls(it))) as f64 / 1e9;
            Traffic {
                function: function.into(),
                members,
                count: (seats().count() as Ns / ranks).max(1) as usize,
                bytes: moved
                    .map(|_| median(all.iter().filter_map(bytes).map(|it| it as Ns)) as u64),
                wait_ns: mean(&|seat| self.wait(seat)),
                transfer_ns: mean(&|seat| self.members.visit(seat).duration - self.wait(seat)),
                exposed_ns: mean(&|seat| self.members.visit(seat).exposed_ns),
                bus_bandwidth: (moved.filter(|&moved| moved > 0.0 && seconds > 0.0)).map(|moved| {
                    moved * bus_factor(Pattern::named(function), members as f64) / seconds
                }),
            }
        };
        let mut traffic = Vec::from_iter(kinds.into_iter().map(traffic));
        traffic.sort_by_key(|it| Reverse(it.wait_ns + it.transfer_ns));
        traffic
    }

    /// The costliest group of ranks whose transfers are slower than the same ones elsewhere.
    pub fn slow_link(&self) -> Option<SlowLink> {
        let mut kinds = BTreeMap::<_, BTreeMap<Lane, Vec<&Gathering>>>::new();
        for it in
            self.counted().filter(|it| self.members.visit(it.arrivals[0].seat).calls.len() == 1)
        {
            if let Some(bytes) = self.members.request(it.arrivals[0].seat).bytes {
                let lanes = kinds.entry((self.function(it), self.size(it), bytes)).or_default();
                lanes.entry(it.meeting.lane).or_default().push(it);
            }
        }
        let ranks_of =
            |it: &Gathering| BTreeSet::from_iter(it.arrivals.iter().map(|it| it.seat.rank));
        let mut slow = BTreeMap::<_, Vec<_>>::new();
        for lanes in kinds.values() {
            let often = lanes.values().filter(|all| all.len() >= LEAST_TRANSFERS);
            let times = Vec::from_iter(
                often.map(|all| (all, median(all.iter().map(|it| self.transfer(it))))),
            );
            let usual = median(times.iter().map(|&(_, ns)| ns));
            let is_elsewhere =
                |it| times.iter().any(|(all, ns)| *ns <= usual && ranks_of(all[0]) != ranks_of(it));
            for &(all, ns) in times
                .iter()
                .filter(|(all, ns)| *ns as f64 > SLOW_LINK * usual as f64 && is_elsewhere(all[0]))
            {
                slow.entry(ranks_of(all[0])).or_default().push((all, ns, usual));
            }
        }
        let cost = |&(all, ns, usual): &(&Vec<&Gathering>, Ns, Ns)| {
            (ns - usual).saturating_mul(all.len() as Ns)
        };
        let (ranks, kinds) =
            slow.into_iter().max_by_key(|(_, kinds)| sum(kinds.iter().map(cost)))?;
        let mut cuts = self.members.per_visit(0);
        for &(all, _, usual) in &kinds {
            for (it, seat) in
                all.iter().flat_map(|it| it.arrivals.iter().map(move |one| (it, one.seat)))
            {
                cuts[seat.rank][seat.visit as usize] = (self.transfer(it) - usual).max(0);
            }
        }
        let gain_ns =
            self.replay(|seat| Cut { way: 0, transfer: cuts[seat.rank][seat.visit as usize] });
        let &(all, transfer_ns, usual_ns) = kinds.iter().max_by_key(|it| cost(it))?;
        let (ranks, function) = (ranks.into_iter().collect(), self.function(all[0]).into());
        (gain_ns as f64 >= MIN_LAG_SHARE * self.span_ns() as f64).then_some(SlowLink {
            ranks,
            function,
            transfer_ns,
            usual_ns,
            gain_ns,
        })
    }
}

/// How many times one rank's share crosses its link.
fn bus_factor(pattern: Pattern, members: f64) -> f64 {
    use Pattern::*;
    match pattern {
        AllReduce => 2.0 * (members - 1.0) / members,
        AllGather | ReduceScatter | AllToAll | Gather | Scatter => members - 1.0,
        _ => 1.0,
    }
}
