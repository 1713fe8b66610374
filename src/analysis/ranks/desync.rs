//! Why a collective does not end or goes wrong: a rank never came, or came with another call.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::matching::{Collective, CommKey, Members, Participant};
use crate::analysis::ledger::{End, Signature, State};
use crate::trace::{MILLISECOND, Ns, Pattern};

/// Ranks that are ended together end within this time of each other.
const TOGETHER: Ns = 100 * MILLISECOND;

#[derive(Clone, Debug)]
pub struct Desync {
    pub kind: DesyncKind,
    /// What the others called, and its number in its communicator.
    pub call: Signature,
    pub sequence: u64,
    pub culprits: Vec<Culprit>,
    /// The ranks that are in that call.
    pub present: Vec<usize>,
    /// Those, and the ranks that wait elsewhere because of them.
    pub waiting: Vec<usize>,
    /// Members of whom there is no trace.
    pub unseen: usize,
    pub is_inferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DesyncKind {
    Missing,
    Function,
    Datatype,
    Size,
    Root,
    /// Ranks enter two communicators in opposite orders.
    Order,
    /// Everyone came with the same call, and it does not end.
    Transfer,
    /// Either that, or a member of a split communicator is absent that has never used it.
    Undecided,
}

#[derive(Clone, Debug)]
pub struct Culprit {
    pub rank: usize,
    /// What it called instead.
    pub call: Option<Signature>,
}

impl DesyncKind {
    pub fn is_mismatch(self) -> bool {
        !matches!(self, Self::Missing | Self::Transfer | Self::Undecided)
    }
}

struct DesyncFinder<'a> {
    members: &'a Members<'a>,
    collectives: &'a [Collective],
    /// The ranks that belong in the collectives of each key.
    expected: BTreeMap<CommKey, BTreeSet<usize>>,
    is_hung: bool,
    /// In a hung job, the first collective that each rank has not come out of.
    stuck: BTreeMap<usize, (Participant, &'a Collective)>,
    without_file: usize,
}

/// `without_file` is how many ranks are known to be missing from `members`.
pub fn find(
    members: &Members,
    collectives: &[Collective],
    is_hung: bool,
    without_file: usize,
) -> Option<Desync> {
    let stuck = if is_hung { stuck(members, collectives) } else { BTreeMap::new() };
    let expected = members.by_key(collectives);
    let finder = DesyncFinder { members, collectives, expected, is_hung, stuck, without_file };
    finder.mismatch().or_else(|| finder.absence()).or_else(|| finder.standstill())
}

fn stuck<'a>(
    members: &Members,
    collectives: &'a [Collective],
) -> BTreeMap<usize, (Participant, &'a Collective)> {
    // A record may be lost with its process, but another member's proves that it ended.
    let proves_end = |&call: &Participant| {
        members.entry(call).is_timed() && members.signature(call).pattern.joins_all()
    };
    let mut stuck = BTreeMap::new();
    for collective in collectives {
        let calls = &collective.participants;
        let is_matched = collective.is_numbered || calls.len() > 1;
        if !is_matched || calls.iter().any(proves_end) {
            continue;
        }
        for &call in calls.iter().filter(|&&call| members.entry(call).state == State::Open) {
            let first = stuck.entry(call.rank).or_insert((call, collective));
            if call.entry < first.0.entry {
                *first = (call, collective);
            }
        }
    }
    stuck
}

/// In what two calls of one collective differ, although they may not.
fn difference(one: &Signature, other: &Signature) -> Option<DesyncKind> {
    use Pattern::*;
    fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
        one.is_some() && other.is_some() && one != other
    }
    let is_vague = |call: &Signature| matches!(call.pattern, Unknown | SendRecv);
    let is_message = one.pattern.is_pairwise() && other.pattern.is_pairwise();
    let reduces = matches!(one.pattern, AllReduce | Reduce | ReduceScatter | Scan);
    let has_one_size = !matches!(one.pattern, AllToAll | Gather | Scatter);
    let has_root = matches!(one.pattern, Broadcast | Reduce | Gather | Scatter);
    if is_vague(one) || is_vague(other) {
        None
    } else if one.pattern != other.pattern && !is_message {
        Some(DesyncKind::Function)
    } else if reduces && differ(&one.datatype, &other.datatype) {
        Some(DesyncKind::Datatype)
    } else if has_one_size && differ(&one.bytes, &other.bytes) {
        Some(DesyncKind::Size)
    } else {
        (has_root && differ(&one.peer, &other.peer)).then_some(DesyncKind::Root)
    }
}

fn absent(rank: usize) -> Culprit {
    Culprit { rank, call: None }
}

impl DesyncFinder<'_> {
    fn desync(
        &self,
        kind: DesyncKind,
        collective: &Collective,
        present: &[Participant],
        culprits: Vec<Culprit>,
    ) -> Desync {
        let call = self.members.signature(present[0]).clone();
        let present = Vec::from_iter(present.iter().map(|call| call.rank));
        let blamed = BTreeSet::from_iter(culprits.iter().map(|culprit| culprit.rank));
        let waiting = BTreeSet::from_iter(present.iter().chain(self.stuck.keys()).copied());
        Desync {
            kind,
            is_inferred: call.is_inferred || !collective.is_numbered,
            call,
            sequence: collective.sequence,
            culprits,
            present,
            waiting: waiting.difference(&blamed).copied().collect(),
            unseen: 0,
        }
    }

    fn culprit(&self, call: Participant) -> Culprit {
        Culprit { rank: call.rank, call: Some(self.members.signature(call).clone()) }
    }

    /// The earliest, since every later call may be off by one.
    fn mismatch(&self) -> Option<Desync> {
        let differ = |a, b| difference(self.members.signature(a), self.members.signature(b));
        let is_mismatched = |collective: &&Collective| {
            let calls = &collective.participants;
            collective.is_numbered && calls.iter().any(|&call| differ(calls[0], call).is_some())
        };
        let mismatched = self.collectives.iter().filter(is_mismatched);
        let collective = mismatched.min_by_key(|collective| collective.earliest_entry())?;
        let mut alike = Vec::<Vec<Participant>>::new();
        for &call in &collective.participants {
            match alike.iter_mut().find(|calls| differ(calls[0], call).is_none()) {
                Some(calls) => calls.push(call),
                None => alike.push(vec![call]),
            }
        }
        // The majority is right. In a tie, the call that its rank has made more often is.
        let times_made = |call: Participant| {
            let earlier = &self.members.ledgers[call.rank].entries[..call.entry as usize];
            let earlier = earlier.iter().flat_map(|entry| &entry.calls);
            earlier.filter(|other| other.signature == call.signature).count()
        };
        alike.sort_by_cached_key(|calls| Reverse((calls.len(), times_made(calls[0]))));
        let (right, wrong) = alike.split_first()?;
        let kind = wrong.iter().find_map(|calls| differ(right[0], calls[0]))?;
        let culprits = wrong.iter().flatten().map(|&call| self.culprit(call)).collect();
        Some(self.desync(kind, collective, right, culprits))
    }

    /// The earliest collective that lacks a member who waits for nobody. One that can name the
    /// member goes first.
    fn absence(&self) -> Option<Desync> {
        let everyone = BTreeSet::from_iter(0..self.members.ledgers.len());
        let all = self.collectives.iter();
        let (collective, (ranks, unseen)) = all
            .filter_map(|collective| Some((collective, self.absent_from(collective, &everyone)?)))
            .min_by_key(|(collective, (ranks, _))| {
                (ranks.is_empty(), collective.earliest_entry())
            })?;
        let (present, culprits) =
            (&collective.participants, ranks.into_iter().map(absent).collect());
        Some(Desync { unseen, ..self.desync(DesyncKind::Missing, collective, present, culprits) })
    }

    /// The absent members that are to blame, and how many more have no trace. `None` if there are
    /// neither.
    fn absent_from(
        &self,
        collective: &Collective,
        everyone: &BTreeSet<usize>,
    ) -> Option<(Vec<usize>, usize)> {
        let calls = &collective.participants;
        let is_open = |call: &Participant| {
            self.stuck.get(&call.rank).is_some_and(|(first, _)| first.entry <= call.entry)
        };
        let may_lack =
            if self.is_hung { calls.iter().any(is_open) } else { collective.is_numbered };
        let stated = self.members.signature(calls[0]).size.unwrap_or(0) as usize;
        let size = if collective.is_message() { 2 } else { stated };
        // A rank that never reached its first collective is known only by the size.
        let is_everyones = size == everyone.len() && self.without_file == 0;
        let expected = if is_everyones { everyone } else { &self.expected[&collective.key] };
        if !may_lack || calls.len() >= size.max(expected.len()) {
            return None;
        }
        let present = BTreeSet::from_iter(calls.iter().map(|call| call.rank));
        let absent = expected.difference(&present).copied();
        let (ranks, unseen) = if self.is_hung {
            let ranks = absent.filter(|&rank| !self.waits_for_another(rank));
            (Vec::from_iter(ranks), size.saturating_sub(expected.len()))
        } else {
            (Vec::from_iter(absent.filter(|&rank| self.died_before(rank, &present))), 0)
        };
        (!ranks.is_empty() || unseen > 0).then_some((ranks, unseen))
    }

    /// Whether it is in a collective or a message that lacks someone else.
    fn waits_for_another(&self, rank: usize) -> bool {
        let ledger = self.members.ledgers[rank];
        let open = ledger.entries.iter().filter(|entry| entry.state == State::Open);
        let mut open_calls = open.flat_map(|entry| ledger.signatures_of(entry));
        let is_in_mpi = ledger.final_state.call.as_ref().is_some_and(|it| it.starts_with("MPI_"));
        let has_unknown_peer = is_in_mpi
            || !self.stuck.contains_key(&rank) && open_calls.any(|call| call.pattern.is_pairwise());
        // A rank that is in no call may be that peer.
        let is_anyone_free = self.members.ledgers.iter().any(|it| it.final_state.call.is_none());
        let lacks_member = |&(call, collective): &(Participant, &Collective)| {
            let count = collective.participants.len();
            let is_short = || count < self.members.signature(call).size.unwrap_or(0) as usize;
            count < self.expected[&collective.key].len()
                || !collective.is_message() && (is_short() || self.members.has_unknown_size(call))
        };
        ledger.final_state.end == End::Stalled
            && (has_unknown_peer && is_anyone_free
                || self.stuck.get(&rank).is_some_and(lacks_member))
    }

    fn died_before(&self, rank: usize, others: &BTreeSet<usize>) -> bool {
        let last_seen = |rank: usize| {
            let ledger = self.members.ledgers[rank];
            Some(ledger.zero_ns? + ledger.final_state.last_seen)
        };
        match self.members.ledgers[rank].final_state.end {
            End::Crashed => true,
            End::Died => last_seen(rank).is_some_and(|own| {
                others.iter().all(|&other| last_seen(other) > Some(own + TOGETHER))
            }),
            _ => false,
        }
    }

    /// Every rank that is needed waits in a collective. It looks at the one that most are in.
    fn standstill(&self) -> Option<Desync> {
        let mut open = BTreeMap::<_, (&Collective, Vec<Participant>)>::new();
        for &(call, collective) in self.stuck.values() {
            let key = (collective.key, collective.sequence);
            open.entry(key).or_insert((collective, Vec::new())).1.push(call);
        }
        let (collective, present) = open.values().rev().max_by_key(|(_, calls)| calls.len())?;
        let desync = |kind, culprits| self.desync(kind, collective, present, culprits);
        let expected = &self.expected[&collective.key];
        let stuck = expected.iter().filter_map(|rank| self.stuck.get(rank));
        let elsewhere = stuck.filter(|(_, other)| other.key != collective.key);
        let elsewhere = Vec::from_iter(elsewhere.map(|&(call, _)| self.culprit(call)));
        let is_gone = |&rank: &usize| self.members.ledgers[rank].final_state.end != End::Stalled;
        let gone = Vec::from_iter(expected.iter().copied().filter(is_gone).map(absent));
        Some(if !elsewhere.is_empty() {
            desync(DesyncKind::Order, elsewhere)
        } else if !gone.is_empty() && gone.len() < expected.len() {
            desync(DesyncKind::Missing, gone)
        } else if self.members.signature(present[0]).size.is_none() && self.without_file > 0 {
            Desync { unseen: self.without_file, ..desync(DesyncKind::Missing, Vec::new()) }
        } else if !collective.is_message() && self.members.has_unknown_size(present[0]) {
            desync(DesyncKind::Undecided, Vec::new())
        } else {
            desync(DesyncKind::Transfer, Vec::new())
        })
    }
}
