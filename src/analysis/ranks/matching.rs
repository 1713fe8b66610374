//! Finds the calls of different ranks that are one collective, or one message.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::stats::median;
use crate::analysis::ledger::{End, Entry, Ledger, Signature};
use crate::plumbing::ratio::Ratio;
use crate::trace::{MICROSECOND, Ns, Pattern};

/// Calls that are matched by their order may differ in their function this often, since a
/// kernel's name is all that some traces say of it.
const MOST_UNLIKE: Ratio = Ratio::percent(10);
/// The members of a collective end almost together, so the time from one end to the next differs
/// between ranks by no more than this share of it, plus the latency of a network.
const END_JITTER: Ratio = Ratio::new(1, 4);
const NETWORK_LATENCY: Ns = 50 * MICROSECOND;

/// The ranks of one window that have a ledger. In this folder, a `rank` is an index into these.
pub struct Members<'a> {
    pub ledgers: Vec<&'a Ledger>,
    pub numbers: Vec<Option<u32>>,
}

/// One rank's call in a collective: indices into `Members`, and into that rank's ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Participant {
    pub rank: usize,
    pub entry: u32,
    pub signature: u32,
}

/// A collective, or a send with its receive.
pub struct Collective {
    pub key: CommKey,
    pub sequence: u64,
    /// Counted from the communicator's making, and so certain. Otherwise, from the trace's start.
    pub is_numbered: bool,
    pub participants: Vec<Participant>,
}

/// Calls with the same key are numbered together: a communicator's collectives, or its messages
/// from one rank to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommKey {
    pub communicator: Option<u64>,
    /// The sender and the receiver.
    pub pair: Option<(usize, usize)>,
    /// Without a communicator, only ranks that make the same kinds of call are matched.
    kinds: u32,
}

/// A figure for each entry of each rank.
pub struct PerEntry<T>(pub Vec<Vec<T>>);

impl<T> std::ops::Index<Participant> for PerEntry<T> {
    type Output = T;

    fn index(&self, call: Participant) -> &T {
        &self.0[call.rank][call.entry as usize]
    }
}

impl<T> std::ops::IndexMut<Participant> for PerEntry<T> {
    fn index_mut(&mut self, call: Participant) -> &mut T {
        &mut self.0[call.rank][call.entry as usize]
    }
}

impl Collective {
    pub fn is_message(&self) -> bool {
        self.key.pair.is_some()
    }

    /// Sorts collectives roughly by time, where clocks may disagree.
    pub fn earliest_entry(&self) -> Option<u32> {
        self.participants.iter().map(|call| call.entry).min()
    }
}

impl<'a> Members<'a> {
    pub fn entry(&self, call: Participant) -> &'a Entry {
        &self.ledgers[call.rank].entries[call.entry as usize]
    }

    pub fn signature(&self, call: Participant) -> &'a Signature {
        &self.ledgers[call.rank].signatures[call.signature as usize]
    }

    pub fn per_entry<T: Clone>(&self, value: T) -> PerEntry<T> {
        let of_rank = |ledger: &&Ledger| vec![value.clone(); ledger.entries.len()];
        PerEntry(self.ledgers.iter().map(of_rank).collect())
    }

    /// Every call is in one, if need be alone. Those of one key come in order.
    pub fn collectives(&self) -> Vec<Collective> {
        let mut numbered = FxHashMap::<_, Vec<Participant>>::default();
        let mut unnumbered = BTreeMap::<CommKey, BTreeMap<usize, Vec<Participant>>>::new();
        let mut alone = Vec::new();
        for (rank, (ledger, keys)) in self.ledgers.iter().zip(self.keys()).enumerate() {
            for (at, entry) in (0..).zip(&ledger.entries) {
                for call in &entry.calls {
                    let list = match (keys[call.signature as usize], call.sequence) {
                        (Some(key), Some(sequence)) => numbered.entry((key, sequence)).or_default(),
                        (Some(key), None) => {
                            unnumbered.entry(key).or_default().entry(rank).or_default()
                        }
                        (None, _) => &mut alone,
                    };
                    list.push(Participant { rank, entry: at, signature: call.signature });
                }
            }
        }
        let mut all = Vec::new();
        for ((key, sequence), participants) in numbered {
            all.push(Collective { key, sequence, is_numbered: true, participants });
        }
        all.sort_by_key(|collective| (collective.key, collective.sequence));
        let guessed = |key, sequence, participants| Collective {
            key,
            sequence,
            is_numbered: false,
            participants,
        };
        for (key, lists) in unnumbered {
            let matched = self.by_order(key, lists.into_values().collect(), &mut alone);
            all.extend((0..).zip(matched).map(|(sequence, calls)| guessed(key, sequence, calls)));
        }
        all.extend(alone.into_iter().map(|call| guessed(CommKey::default(), 0, vec![call])));
        all
    }

    /// For each signature of each rank. A message has none if its other end is not among the
    /// ranks, nor has a call on a communicator of one.
    fn keys(&self) -> Vec<Vec<Option<CommKey>>> {
        // By communicator and rank in it, or by the rank in the job.
        let mut peers = FxHashMap::default();
        for (rank, ledger) in self.ledgers.iter().enumerate() {
            peers.extend(self.numbers[rank].map(|number| ((None, number), rank)));
            let used = ledger.signatures.iter().map(|call| (call.communicator, call.member));
            let joined = ledger.groups.iter().map(|group| (Some(group.communicator), group.member));
            for (communicator, member) in used.chain(joined) {
                if let (Some(_), Some(member)) = (communicator, member) {
                    peers.insert((communicator, member), rank);
                }
            }
        }
        let of_rank = |(rank, ledger): (usize, &&Ledger)| {
            let anonymous = ledger.signatures.iter().filter(|call| call.communicator.is_none());
            let kinds = anonymous.fold(0, |kinds, call| kinds | 1 << call.pattern as u32);
            let key = |call: &Signature| {
                let peer = || peers.get(&(call.member.and(call.communicator), call.peer?)).copied();
                let pair = match call.pattern {
                    _ if call.size == Some(1) => return None,
                    Pattern::Send => Some((rank, peer()?)),
                    Pattern::Recv => Some((peer()?, rank)),
                    _ => None,
                };
                let kinds = if call.communicator.is_none() && pair.is_none() { kinds } else { 0 };
                Some(CommKey { communicator: call.communicator, pair, kinds })
            };
            ledger.signatures.iter().map(key).collect()
        };
        self.ledgers.iter().enumerate().map(of_rank).collect()
    }

    /// Given each rank's calls, gives the n-th calls of all ranks, if they behave as one collective
    /// does. Calls that it does not match go to `alone`.
    fn by_order(
        &self,
        key: CommKey,
        mut lists: Vec<Vec<Participant>>,
        alone: &mut Vec<Participant>,
    ) -> Vec<Vec<Participant>> {
        if lists.iter().all(|list| self.ledgers[list[0].rank].final_state.end == End::Unseen) {
            self.drop_early_calls(&mut lists, alone);
        }
        let is_like_first = |list: &Vec<Participant>| {
            let pattern = |call| self.signature(call).pattern;
            let unlike = list.iter().zip(&lists[0]).filter(|&(&a, &b)| pattern(a) != pattern(b));
            !MOST_UNLIKE.is_exceeded(unlike.count(), list.len())
                && (key.pair.is_some() || self.end_in_step(&lists[0], list))
        };
        if !lists.iter().all(is_like_first) {
            alone.extend(lists.into_iter().flatten());
            return Vec::new();
        }
        let nth = |at: usize| Vec::from_iter(lists.iter().filter_map(|list| list.get(at).copied()));
        (0..).map(nth).take_while(|calls| !calls.is_empty()).collect()
    }

    /// For traces that began at different times: the wall clocks say which calls all of them saw.
    fn drop_early_calls(&self, lists: &mut [Vec<Participant>], alone: &mut Vec<Participant>) {
        let wall = |call: Participant, time: Ns| Some(self.ledgers[call.rank].zero_ns? + time);
        let began = lists.iter().map(|list| wall(list[0], self.entry(list[0]).start)).max();
        let is_early = |&&call: &&Participant| {
            wall(call, self.entry(call).end()).is_some_and(|end| Some(end) < began.flatten())
        };
        let fewest = lists.iter().map(Vec::len).min().unwrap_or(0);
        for list in lists {
            let early = list[..list.len() - fewest].iter().take_while(is_early).count();
            alone.extend(list.drain(..early));
        }
    }

    /// Whatever their clocks, the members of collectives see the same times from end to end.
    fn end_in_step(&self, one: &[Participant], other: &[Participant]) -> bool {
        let pairs = one.iter().zip(other).map(|(&a, &b)| [a, b].map(|call| self.entry(call)));
        let timed = pairs.filter(|pair| pair.iter().all(|entry| entry.is_timed()));
        let ends = Vec::from_iter(timed.map(|pair| pair.map(Entry::end)));
        let between = ends.windows(2).map(|ends| [0, 1].map(|side| ends[1][side] - ends[0][side]));
        let usual = median(between.clone().map(|[a, _]| a.abs()));
        let difference = median(between.map(|[a, b]| (a - b).abs()));
        !END_JITTER.is_exceeded(difference - NETWORK_LATENCY, usual)
    }

    /// Whether the call's communicator is a split that may have more members than are known.
    pub fn has_unknown_size(&self, call: Participant) -> bool {
        let Signature { communicator, size, .. } = *self.signature(call);
        let groups = &self.ledgers[call.rank].groups;
        size.is_none() && groups.iter().any(|group| Some(group.communicator) == communicator)
    }

    /// For each key, the ranks that are seen in its calls or are known to have joined its communicator.
    pub fn by_key(&self, collectives: &[Collective]) -> BTreeMap<CommKey, BTreeSet<usize>> {
        let mut joined = FxHashMap::<_, Vec<_>>::default();
        for (rank, ledger) in self.ledgers.iter().enumerate() {
            for group in &ledger.groups {
                joined.entry(Some(group.communicator)).or_default().push(rank);
            }
        }
        let mut members = BTreeMap::<_, BTreeSet<_>>::new();
        for all in collectives.chunk_by(|a, b| a.key == b.key) {
            let (key, ranks) = (all[0].key, members.entry(all[0].key).or_default());
            match key.pair {
                Some((sender, receiver)) => ranks.extend([sender, receiver]),
                None => ranks.extend(joined.get(&key.communicator).into_iter().flatten()),
            }
            // Three are enough: where calls are counted from the start, whoever has one has the first.
            for collective in [&all[0], &all[all.len() / 2], &all[all.len() - 1]] {
                ranks.extend(collective.participants.iter().map(|call| call.rank));
            }
        }
        members
    }
}
