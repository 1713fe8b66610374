//! What each kind of collective moves and how fast, once the waiting is taken out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::graph::{JobGraph, Saving, TimedCollective};
use super::matching::{CommKey, Participant};
use super::stats::{LEAST_DELAY, median, sum};
use crate::plumbing::ratio::Ratio;
use crate::trace::{Ns, Pattern, SECOND};

/// A link is slow if the same transfer takes this much longer than between other ranks.
const SLOW_LINK: Ratio = Ratio::new(3, 2);
/// Fewer have no median that one odd transfer leaves alone.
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

/// A steady collective, and what it moved.
struct Transfer<'a> {
    timed: &'a TimedCollective<'a>,
    function: &'a str,
    members: usize,
    bytes: Option<u64>,
    /// That of the member that spent least: the others were waiting.
    ns: Ns,
    /// How many calls share its kernel, and so its time.
    calls_in_kernel: Ns,
}

impl<'a> Transfer<'a> {
    fn new(graph: &'a JobGraph, timed: &'a TimedCollective) -> Self {
        let (members, count) = (graph.members, timed.arrivals.len());
        let first = members.signature(timed.first());
        let saw_all = timed.arrivals.iter().filter(|arrival| arrival.arrived == count);
        let times = saw_all.map(|it| members.entry(it.call).duration - graph.waits[it.call]);
        // A message is named after its send.
        let named = match first.pattern {
            Pattern::Recv => timed.calls().nth(1).map_or(first, |send| members.signature(send)),
            _ => first,
        };
        Self {
            timed,
            function: &named.function,
            members: match first.size {
                Some(size) if !timed.collective.is_message() => size as usize,
                _ => count,
            },
            bytes: first.bytes,
            ns: times.min().unwrap_or(0),
            calls_in_kernel: members.entry(timed.first()).calls.len() as Ns,
        }
    }

    fn ranks(&self) -> BTreeSet<usize> {
        self.timed.calls().map(|call| call.rank).collect()
    }
}

fn transfers<'a>(graph: &'a JobGraph) -> impl Iterator<Item = Transfer<'a>> {
    graph.steady().map(|timed| Transfer::new(graph, timed))
}

/// One for each function and number of members, the most time first.
pub fn traffic(graph: &JobGraph) -> Vec<Traffic> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for transfer in transfers(graph) {
        kinds.entry((transfer.function, transfer.members)).or_default().push(transfer);
    }
    let mut traffic = Vec::from_iter(kinds.values().map(|all| add_up(graph, all)));
    traffic.sort_by_key(|kind| Reverse(kind.wait_ns + kind.transfer_ns));
    traffic
}

fn add_up(graph: &JobGraph, all: &[Transfer]) -> Traffic {
    let Transfer { function, members, .. } = all[0];
    let calls = || all.iter().flat_map(|transfer| transfer.timed.calls());
    let ranks = BTreeSet::from_iter(calls().map(|call| call.rank)).len() as Ns;
    let entry = |call| graph.members.entry(call);
    let mean = |time: &dyn Fn(Participant) -> Ns| {
        sum(calls().map(|call| time(call) / entry(call).calls.len() as Ns)) / ranks
    };
    let sizes: Option<Vec<u64>> = all.iter().map(|transfer| transfer.bytes).collect();
    let moved: f64 = sizes.iter().flatten().map(|&bytes| bytes as f64).sum();
    let seconds = sum(all.iter().map(|it| it.ns / it.calls_in_kernel)) as f64 / SECOND as f64;
    Traffic {
        function: function.into(),
        members,
        count: (calls().count() as Ns / ranks).max(1) as usize,
        bytes: sizes.and_then(crate::plumbing::quantile::median),
        wait_ns: mean(&|call| graph.waits[call]),
        transfer_ns: mean(&|call| entry(call).duration - graph.waits[call]),
        exposed_ns: mean(&|call| entry(call).exposed_ns),
        bus_bandwidth: (moved > 0.0 && seconds > 0.0)
            .then(|| moved * bus_factor(Pattern::named(function), members as f64) / seconds),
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

/// Like transfers among one group of ranks, which take longer than among others.
struct SlowTransfers<'a> {
    all: &'a [Transfer<'a>],
    median_ns: Ns,
    usual_ns: Ns,
}

impl SlowTransfers<'_> {
    fn lost_ns(&self) -> Ns {
        (self.median_ns - self.usual_ns).saturating_mul(self.all.len() as Ns)
    }
}

/// The costliest group of ranks whose transfers are slower than the same ones elsewhere.
pub fn slow_link(graph: &JobGraph) -> Option<SlowLink> {
    let mut kinds = BTreeMap::<_, BTreeMap<CommKey, Vec<Transfer>>>::new();
    for transfer in transfers(graph).filter(|it| it.calls_in_kernel == 1 && it.bytes.is_some()) {
        let kind = kinds.entry((transfer.function, transfer.members, transfer.bytes)).or_default();
        kind.entry(transfer.timed.collective.key).or_default().push(transfer);
    }
    let mut slow = BTreeMap::<_, Vec<SlowTransfers>>::new();
    for by_key in kinds.values() {
        let often = by_key.values().filter(|all| all.len() >= LEAST_TRANSFERS);
        let medians = Vec::from_iter(often.map(|all| (all, median(all.iter().map(|it| it.ns)))));
        let usual_ns = median(medians.iter().map(|&(_, ns)| ns));
        for &(all, median_ns) in medians.iter().filter(|it| SLOW_LINK.is_exceeded(it.1, usual_ns)) {
            let ranks = all[0].ranks();
            if medians.iter().any(|(other, ns)| *ns <= usual_ns && other[0].ranks() != ranks) {
                slow.entry(ranks).or_default().push(SlowTransfers { all, median_ns, usual_ns });
            }
        }
    }
    let (ranks, kinds) =
        slow.into_iter().max_by_key(|(_, kinds)| sum(kinds.iter().map(SlowTransfers::lost_ns)))?;
    let mut saved = graph.members.per_entry(0);
    for kind in &kinds {
        for transfer in kind.all {
            let extra = (transfer.ns - kind.usual_ns).max(0);
            transfer.timed.calls().for_each(|call| saved[call] = extra);
        }
    }
    let gain_ns = graph.replay(|call| Saving { own: 0, transfer: saved[call] });
    let worst = kinds.iter().max_by_key(|kind| kind.lost_ns())?;
    LEAST_DELAY.is_reached(gain_ns, graph.span_ns()).then(|| SlowLink {
        ranks: ranks.into_iter().collect(),
        function: worst.all[0].function.into(),
        transfer_ns: worst.median_ns,
        usual_ns: worst.usual_ns,
        gain_ns,
    })
}
