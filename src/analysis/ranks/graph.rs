//! One graph across ranks, and its replay. A rank arrives at a collective after its own time, and
//! leaves it after the members that it waits for have arrived.

use std::cmp::Reverse;

use super::matching::{Collective, Members, Participant, PerEntry};
use crate::analysis::ledger::Entry;
use crate::trace::{MICROSECOND, Ns, Pattern};

/// A send may return at once, so only a receive that took this much longer, beyond the latency of
/// a network, is known to have waited for its send.
const WAITING_FACTOR: Ns = 2;
const WAITING_MARGIN: Ns = 100 * MICROSECOND;

pub struct JobGraph<'a> {
    pub members: &'a Members<'a>,
    /// Each comes after those that its members' arrivals depend on.
    pub collectives: Vec<TimedCollective<'a>>,
    /// The time from an arrival until the last that it waited for.
    pub waits: PerEntry<Ns>,
    /// What brings each rank's last times onto the common clock.
    pub offsets: Vec<Ns>,
}

/// A collective on the common clock.
pub struct TimedCollective<'a> {
    pub collective: &'a Collective,
    /// Those that have times, the first to arrive first.
    pub arrivals: Vec<Arrival>,
    /// It has several members, and is in the steady state of all.
    pub is_steady: bool,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub call: Participant,
    pub time: Ns,
    /// How many had arrived when it ended.
    pub arrived: usize,
}

/// What a fix takes off an entry's own time, and off its transfer.
#[derive(Clone, Copy, Default)]
pub struct Saving {
    pub own: Ns,
    pub transfer: Ns,
}

/// How a rank's clock is moved, and the lowest rank whose clock that is known to agree with.
#[derive(Clone, Copy)]
struct ClockShift {
    offset: Ns,
    agrees_with: usize,
}

impl TimedCollective<'_> {
    pub fn first(&self) -> Participant {
        self.arrivals[0].call
    }

    pub fn last(&self) -> Participant {
        self.arrivals[self.arrivals.len() - 1].call
    }

    pub fn calls(&self) -> impl Iterator<Item = Participant> + Clone {
        self.arrivals.iter().map(|arrival| arrival.call)
    }
}

impl<'a> JobGraph<'a> {
    pub fn new(members: &'a Members<'a>, collectives: &'a [Collective]) -> Self {
        let timed = |collective: &Collective| {
            let calls = collective.participants.iter().copied();
            Vec::from_iter(calls.filter(|&call| members.entry(call).is_timed()))
        };
        let zero = members.ledgers.iter().filter_map(|ledger| ledger.zero_ns).min().unwrap_or(0);
        let by_wall_clock = |rank: usize| {
            let offset = members.ledgers[rank].zero_ns.map_or(0, |own| (own - zero).min(1 << 55));
            ClockShift { offset, agrees_with: rank }
        };
        let mut clocks = Vec::from_iter((0..members.ledgers.len()).map(by_wall_clock));
        let order = in_order(members, collectives);
        // Going back first leaves the clocks as they stood at the start. They drift from there.
        for collective in order.iter().rev() {
            align(members, &timed(collective), &mut clocks);
        }
        let mut waits = members.per_entry(0);
        let on_common_clock = |collective: &'a Collective| {
            let calls = timed(collective);
            align(members, &calls, &mut clocks);
            let time = |call| members.entry(call).start + clocks[call.rank].offset;
            let arrival = |&call: &Participant| Arrival { call, time: time(call), arrived: 0 };
            let mut arrivals = Vec::from_iter(calls.iter().map(arrival));
            arrivals.sort_by_key(|arrival| arrival.time);
            for at in 0..arrivals.len() {
                let Arrival { call, time, .. } = arrivals[at];
                let end = time + members.entry(call).duration;
                let arrived = arrivals.partition_point(|other| other.time <= end);
                arrivals[at].arrived = arrived;
                waits[call] = waits[call].max(arrivals[arrived - 1].time - time);
            }
            let is_steady =
                calls.len() > 1 && calls.iter().all(|&call| members.entry(call).is_steady());
            TimedCollective { collective, arrivals, is_steady }
        };
        let collectives = order.into_iter().map(on_common_clock).collect();
        let offsets = clocks.iter().map(|clock| clock.offset).collect();
        Self { members, collectives, waits, offsets }
    }

    pub fn steady(&self) -> impl Iterator<Item = &TimedCollective<'a>> + Clone {
        self.collectives.iter().filter(|collective| collective.is_steady)
    }

    /// Each rank with its last steady entry, and the length of its steady state up to the end of that.
    pub fn spans(&self) -> impl Iterator<Item = ((usize, usize), Ns)> {
        self.members.ledgers.iter().enumerate().filter_map(|(rank, ledger)| {
            let first = ledger.entries.iter().find(|entry| entry.is_steady())?;
            let last = ledger.entries.iter().rposition(Entry::is_steady)?;
            let start = first.start - first.queued_ns() - first.own_ns;
            Some(((rank, last), ledger.entries[last].end() - start))
        })
    }

    pub fn span_ns(&self) -> Ns {
        self.spans().map(|(_, ns)| ns).max().unwrap_or(0)
    }

    /// How much shorter the steady state would be.
    pub fn replay(&self, saving: impl Fn(Participant) -> Saving) -> Ns {
        // How much sooner each entry ends.
        let mut gains = self.members.per_entry(None::<Ns>);
        // For each n, when the first n of a collective's members will have arrived.
        let mut latest = Vec::new();
        for TimedCollective { arrivals, .. } in &self.collectives {
            latest.clear();
            for &Arrival { call, time, .. } in arrivals {
                let sooner =
                    arrives_sooner(self.members.entry(call), saving(call).own, &gains.0[call.rank]);
                latest.push((time - sooner).max(latest.last().copied().unwrap_or(Ns::MIN)));
            }
            for &Arrival { call, time, arrived } in arrivals {
                let gain = time + self.waits[call] - latest[arrived - 1] + saving(call).transfer;
                // A kernel that carries several calls ends with the last of them.
                gains[call] = Some(gain.clamp(0, 1 << 56).min(gains[call].unwrap_or(Ns::MAX)));
            }
        }
        let after = self.spans().map(|((rank, last), ns)| ns - gains.0[rank][last].unwrap_or(0));
        self.span_ns() - after.max().unwrap_or(0)
    }
}

/// An entry arrives once its input is ready and its stream is free.
fn arrives_sooner(entry: &Entry, saved: Ns, gains: &[Option<Ns>]) -> Ns {
    let gain = |earlier: u32| gains[earlier as usize].unwrap_or(0);
    let by_input = entry.depends_on.map_or(0, gain) + saved + entry.queued_ns();
    let by_stream = entry.follows.map(|before| gain(before.index) + (-before.ns).max(0));
    by_input.min(by_stream.unwrap_or(Ns::MAX))
}

/// Whether no call could end before the last came, so that all ended at about the same moment.
fn end_together(members: &Members, calls: &[Participant]) -> bool {
    let joins_all = |&call: &Participant| {
        let mut signatures = members.ledgers[call.rank].signatures_of(members.entry(call));
        signatures.all(|signature| signature.pattern.joins_all())
    };
    let has_waited = |recv: Participant, send: Participant| {
        let [receiver, sender] = [recv, send].map(|call| members.entry(call));
        members.signature(recv).pattern == Pattern::Recv
            && receiver.calls.len() == 1
            && sender.calls.len() == 1
            && receiver.duration > WAITING_FACTOR * sender.duration + WAITING_MARGIN
    };
    calls.iter().all(joins_all) || matches!(*calls, [a, b] if has_waited(a, b) || has_waited(b, a))
}

/// Moves the clocks of ranks whose calls ended together, so that they agree on that moment.
fn align(members: &Members, calls: &[Participant], clocks: &mut [ClockShift]) {
    let leader = calls.iter().min_by_key(|call| (clocks[call.rank].agrees_with, call.rank));
    if let Some(&leader) = leader
        && end_together(members, calls)
    {
        let ClockShift { offset, agrees_with } = clocks[leader.rank];
        let end = members.entry(leader).end() + offset;
        for &call in calls {
            let offset = (end - members.entry(call).end()).clamp(-1 << 58, 1 << 58);
            clocks[call.rank] = ClockShift { offset, agrees_with };
        }
    }
}

/// Roughly by time, and never before a collective that it depends on.
fn in_order<'c>(members: &Members, collectives: &'c [Collective]) -> Vec<&'c Collective> {
    let mut of_entry = members.per_entry(Vec::new());
    for (at, collective) in collectives.iter().enumerate() {
        collective.participants.iter().for_each(|&call| of_entry[call].push(at));
    }
    // How far through its ledger a rank is, as a fixed-point fraction.
    let progress = |Participant { rank, entry, .. }: Participant| {
        (u64::from(entry) << 24) / of_entry.0[rank].len() as u64
    };
    let mut stack = Vec::from_iter((0..collectives.len()).map(|at| (at, false)));
    stack.sort_by_cached_key(|&(at, _)| Reverse((progress(collectives[at].participants[0]), at)));
    let (mut is_seen, mut order) = (vec![false; collectives.len()], Vec::new());
    while let Some((at, is_back)) = stack.pop() {
        if is_back {
            order.push(&collectives[at]);
        } else if !std::mem::replace(&mut is_seen[at], true) {
            stack.push((at, true));
            for &call in &collectives[at].participants {
                let entries = members.entry(call).predecessors();
                let earlier = entries.flat_map(|entry| &of_entry.0[call.rank][entry as usize]);
                stack.extend(earlier.filter(|&&at| !is_seen[at]).map(|&at| (at, false)));
            }
        }
    }
    order
}
