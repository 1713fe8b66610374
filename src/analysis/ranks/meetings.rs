//! Finds the calls of different ranks that are one collective, or one message.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::median;
use crate::analysis::ledger::{End, Ledger, Request, Visit};
use crate::trace::{MICROSECOND, Ns, Pattern};

/// The ranks of one window that have a ledger.
pub struct Members<'a> {
    pub ledgers: Vec<&'a Ledger>,
    pub numbers: Vec<Option<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// A place in `Members`.
    pub rank: usize,
    pub visit: u32,
    pub request: u32,
}

pub struct Meeting {
    pub lane: Lane,
    pub sequence: u64,
    /// Counted from the communicator's making, and so certain. Otherwise, from the trace's start.
    pub is_numbered: bool,
    pub seats: Vec<Seat>,
}

/// What is counted by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub communicator: Option<u64>,
    /// The sender and the receiver.
    pub pair: Option<(usize, usize)>,
    /// Without a communicator, only ranks that make the same kinds of call are matched.
    kinds: u32,
}

impl<'a> Members<'a> {
    pub fn visit(&self, seat: Seat) -> &'a Visit {
        &self.ledgers[seat.rank].visits[seat.visit as usize]
    }

    pub fn request(&self, seat: Seat) -> &'a Request {
        &self.ledgers[seat.rank].requests[seat.request as usize]
    }

    /// Every call is in one. Those of a lane come in order.
    pub fn meetings(&self) -> Vec<Meeting> {
        let mut numbered = FxHashMap::<_, Vec<Seat>>::default();
        let mut unnumbered = BTreeMap::<Lane, BTreeMap<usize, Vec<Seat>>>::new();
        let mut alone = Vec::new();
        for (rank, (ledger, lanes)) in self.ledgers.iter().zip(self.lanes()).enumerate() {
            for (visit, it) in (0..).zip(&ledger.visits) {
                for &(request, sequence) in &it.calls {
                    let seat = Seat { rank, visit, request };
                    match (lanes[request as usize], sequence) {
                        (Some(lane), Some(sequence)) => {
                            numbered.entry((lane, sequence)).or_default().push(seat)
                        }
                        (Some(lane), None) => {
                            unnumbered.entry(lane).or_default().entry(rank).or_default().push(seat)
                        }
                        (None, _) => alone.push(seat),
                    }
                }
            }
        }
        let meeting =
            |((lane, sequence), seats)| Meeting { lane, sequence, is_numbered: true, seats };
        let mut meetings = Vec::from_iter(numbered.into_iter().map(meeting));
        meetings.sort_by_key(|it| (it.lane, it.sequence));
        for (lane, lists) in unnumbered {
            let rounds = self.by_order(lane, lists.into_values().collect(), &mut alone);
            let meeting = |(sequence, seats)| Meeting { lane, sequence, is_numbered: false, seats };
            meetings.extend((0..).zip(rounds).map(meeting));
        }
        let lane = Lane { communicator: None, pair: None, kinds: 0 };
        let meeting = |seat| Meeting { lane, sequence: 0, is_numbered: false, seats: vec![seat] };
        meetings.extend(alone.into_iter().map(meeting));
        meetings
    }

    /// For each rank's requests. A message has none if its other end is not among the ranks, nor
    /// has a call on a communicator of one.
    fn lanes(&self) -> Vec<Vec<Option<Lane>>> {
        let mut places = FxHashMap::default();
        for (rank, ledger) in self.ledgers.iter().enumerate() {
            places.extend(self.numbers[rank].map(|number| ((None, number), rank)));
            let known =
                ledger.requests.iter().filter_map(|it| Some((Some(it.communicator?), it.member?)));
            let joined =
                ledger.groups.iter().filter_map(|it| Some((Some(it.communicator), it.member?)));
            places.extend(known.chain(joined).map(|key| (key, rank)));
        }
        let of_rank = |(rank, ledger): (usize, &&Ledger)| {
            let unknown = ledger.requests.iter().filter(|it| it.communicator.is_none());
            let kinds = unknown.fold(0, |kinds, it| kinds | 1 << it.pattern as u32);
            let lane = |it: &Request| {
                (it.size != Some(1)).then_some(())?;
                let other = || places.get(&(it.member.and(it.communicator), it.peer?)).copied();
                let pair = match it.pattern {
                    Pattern::Send => Some((rank, other()?)),
                    Pattern::Recv => Some((other()?, rank)),
                    _ => None,
                };
                let is_anonymous = it.communicator.is_none() && pair.is_none();
                Some(Lane {
                    communicator: it.communicator,
                    pair,
                    kinds: if is_anonymous { kinds } else { 0 },
                })
            };
            ledger.requests.iter().map(lane).collect()
        };
        self.ledgers.iter().enumerate().map(of_rank).collect()
    }

    /// The n-th calls of all ranks, if they behave as one collective does.
    fn by_order(
        &self,
        lane: Lane,
        mut lists: Vec<Vec<Seat>>,
        alone: &mut Vec<Seat>,
    ) -> Vec<Vec<Seat>> {
        // Traces that began at different times: the wall clocks say which calls all of them saw.
        let wall = |seat: Seat, time: Ns| Some(self.ledgers[seat.rank].zero_ns? + time);
        let began =
            lists.iter().map(|list| wall(list[0], self.visit(list[0]).start)).max().flatten();
        let most = lists.iter().map(Vec::len).max().unwrap_or(0);
        let least = lists.iter().map(Vec::len).min().unwrap_or(0);
        let is_cut = least < most
            && lists.iter().all(|list| self.ledgers[list[0].rank].fate.end == End::Unseen);
        for list in lists.iter_mut().filter(|_| is_cut) {
            let is_before = |seat: &&Seat| {
                wall(**seat, self.visit(**seat).end()).is_some_and(|end| Some(end) < began)
            };
            let early = list.iter().take_while(is_before).count().min(list.len() - least);
            alone.extend(list.drain(..early));
        }
        let end_together =
            lane.pair.is_some() || lists.iter().all(|list| self.keep_pace(&lists[0], list));
        let same_kinds = |list: &Vec<Seat>| {
            let differ = list
                .iter()
                .zip(&lists[0])
                .filter(|&(&a, &b)| self.request(a).pattern != self.request(b).pattern);
            10 * differ.count() <= list.len()
        };
        if !end_together || !lists.iter().all(same_kinds) {
            alone.extend(lists.into_iter().flatten());
            return Vec::new();
        }
        let round =
            |at: usize| Vec::from_iter(lists.iter().filter_map(|list| list.get(at).copied()));
        (0..most).map(round).take_while(|seats| !seats.is_empty()).collect()
    }

    /// Whatever the clocks, the members of collectives see the same times from end to end.
    fn keep_pace(&self, one: &[Seat], other: &[Seat]) -> bool {
        let pairs = one.iter().zip(other).map(|(&a, &b)| [a, b].map(|it| self.visit(it)));
        let ends = Vec::from_iter(
            pairs
                .filter(|pair| pair.iter().all(|it| it.is_timed()))
                .map(|pair| pair.map(Visit::end)),
        );
        let between = ends.windows(2).map(|it| [0, 1].map(|side| it[1][side] - it[0][side]));
        let usual = median(between.clone().map(|[a, _]| a.abs()));
        median(between.map(|[a, b]| (a - b).abs())) <= usual / 4 + 50 * MICROSECOND
    }

    /// Whether the call's communicator is a split that may have more members than are known.
    pub fn has_unknown_size(&self, seat: Seat) -> bool {
        let Request { communicator, size, .. } = *self.request(seat);
        let groups = &self.ledgers[seat.rank].groups;
        size.is_none() && groups.iter().any(|it| Some(it.communicator) == communicator)
    }
}

/// The ranks that are seen in each lane, or are known to have joined its communicator.
pub fn membership(all: &Members, meetings: &[Meeting]) -> BTreeMap<Lane, BTreeSet<usize>> {
    let mut joined = FxHashMap::<_, Vec<_>>::default();
    for (rank, ledger) in all.ledgers.iter().enumerate() {
        ledger
            .groups
            .iter()
            .for_each(|it| joined.entry(Some(it.communicator)).or_default().push(rank));
    }
    let mut members = BTreeMap::<_, BTreeSet<_>>::new();
    for lane in meetings.chunk_by(|a, b| a.lane == b.lane) {
        let ranks = members.entry(lane[0].lane).or_default();
        ranks.extend(lane[0].lane.pair.into_iter().flat_map(<[_; 2]>::from));
        if lane[0].lane.pair.is_none() {
            ranks.extend(joined.get(&lane[0].lane.communicator).into_iter().flatten());
        }
        // Calls are counted from the start, so whoever has one has the first.
        let ends = [&lane[0], &lane[lane.len() / 2], &lane[lane.len() - 1]];
        ranks.extend(ends.into_iter().flat_map(|it| &it.seats).map(|seat| seat.rank));
    }
    members
}
