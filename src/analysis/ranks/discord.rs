//! Why a job's ranks do not meet: one of them never came, or came with another call.

use std::collections::{BTreeMap, BTreeSet};

use super::JobCause;
use super::meetings::{Lane, Meeting, Members, Seat, membership};
use crate::analysis::ledger::{End, Request, State};
use crate::trace::{MILLISECOND, Ns, Pattern};

/// Ranks that are ended together end within this time of each other.
const TOGETHER: Ns = 100 * MILLISECOND;

#[derive(Clone, Debug)]
pub struct Discord {
    pub kind: Kind,
    /// What the others called, and its number in its communicator.
    pub call: Request,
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
pub enum Kind {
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
    pub call: Option<Request>,
}

impl Kind {
    pub fn is_mismatch(self) -> bool {
        !matches!(self, Self::Missing | Self::Transfer | Self::Undecided)
    }

    pub fn cause(self) -> Option<JobCause> {
        match self {
            Self::Missing => Some(JobCause::RankMissing),
            Self::Transfer | Self::Undecided => None,
            _ => Some(JobCause::CollectiveMismatch),
        }
    }
}

fn difference(one: &Request, other: &Request) -> Option<Kind> {
    use Pattern::*;
    fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
        one.is_some() && other.is_some() && one != other
    }
    let is_vague = |it: &Request| matches!(it.pattern, Unknown | SendRecv);
    let reduces = matches!(one.pattern, AllReduce | Reduce | ReduceScatter | Scan);
    let has_one_size = !matches!(one.pattern, AllToAll | Gather | Scatter);
    match one.pattern {
        _ if is_vague(one) || is_vague(other) => None,
        pattern
            if pattern != other.pattern
                && !(pattern.is_pairwise() && other.pattern.is_pairwise()) =>
        {
            Some(Kind::Function)
        }
        _ if reduces && differ(&one.datatype, &other.datatype) => Some(Kind::Datatype),
        _ if has_one_size && differ(&one.bytes, &other.bytes) => Some(Kind::Size),
        Broadcast | Reduce | Gather | Scatter if differ(&one.peer, &other.peer) => Some(Kind::Root),
        _ => None,
    }
}

struct Inquest<'a> {
    members: &'a Members<'a>,
    meetings: &'a [Meeting],
    /// The first meeting that each rank has not come out of.
    held: BTreeMap<usize, (Seat, &'a Meeting)>,
    without_file: usize,
}

/// `without_file` is how many ranks are known to be missing from `members`.
pub fn discord(
    members: &Members,
    meetings: &[Meeting],
    is_hung: bool,
    without_file: usize,
) -> Option<Discord> {
    let mut held = BTreeMap::<_, (Seat, _)>::new();
    for meeting in meetings.iter().filter(|it| is_hung && (it.is_numbered || it.seats.len() > 1)) {
        // A record may be lost with its process, but another member's proves that it ended.
        let has_ended =
            |&it: &Seat| members.visit(it).is_timed() && members.request(it).pattern.joins_all();
        let open = meeting.seats.iter().filter(|&&it| members.visit(it).state == State::Open);
        for &seat in open.take(if meeting.seats.iter().any(has_ended) { 0 } else { usize::MAX }) {
            let first = held.entry(seat.rank).or_insert((seat, meeting));
            if seat.visit < first.0.visit {
                *first = (seat, meeting);
            }
        }
    }
    let inquest = Inquest { members, meetings, held, without_file };
    inquest.mismatch().or_else(|| inquest.absence(is_hung)).or_else(|| {
        let found = inquest.standstill()?;
        let may_lack = matches!(found.kind, Kind::Transfer | Kind::Undecided)
            && found.call.size.is_none()
            && without_file > 0;
        Some(if may_lack {
            Discord { kind: Kind::Missing, unseen: without_file, ..found }
        } else {
            found
        })
    })
}

impl Inquest<'_> {
    fn discord(
        &self,
        kind: Kind,
        meeting: &Meeting,
        present: &[Seat],
        culprits: Vec<Culprit>,
    ) -> Discord {
        let call = self.members.request(present[0]).clone();
        let blamed = BTreeSet::from_iter(culprits.iter().map(|it| it.rank));
        let waiting =
            BTreeSet::from_iter(present.iter().map(|it| it.rank).chain(self.held.keys().copied()));
        Discord {
            kind,
            is_inferred: call.is_inferred || !meeting.is_numbered,
            call,
            sequence: meeting.sequence,
            culprits,
            present: present.iter().map(|it| it.rank).collect(),
            waiting: waiting.difference(&blamed).copied().collect(),
            unseen: 0,
        }
    }

    /// The earliest, since every later call may be off by one.
    fn mismatch(&self) -> Option<Discord> {
        let request = |seat: Seat| self.members.request(seat);
        let is_divided = |it: &&Meeting| {
            it.seats.iter().any(|&seat| difference(request(it.seats[0]), request(seat)).is_some())
        };
        let divided = self.meetings.iter().filter(|it| it.is_numbered).filter(is_divided);
        let meeting = divided.min_by_key(|it| it.seats.iter().map(|seat| seat.visit).min())?;
        let mut camps = Vec::<Vec<Seat>>::new();
        for &seat in &meeting.seats {
            match camps
                .iter_mut()
                .find(|camp| difference(request(camp[0]), request(seat)).is_none())
            {
                Some(camp) => camp.push(seat),
                None => camps.push(vec![seat]),
            }
        }
        // Between equals, the call that is right is the one that its rank has made more often.
        let habit = |seat: Seat| {
            let earlier = &self.members.ledgers[seat.rank].visits[..seat.visit as usize];
            earlier.iter().flat_map(|it| &it.calls).filter(|call| call.0 == seat.request).count()
        };
        camps.sort_by_cached_key(|camp| std::cmp::Reverse((camp.len(), habit(camp[0]))));
        let kind = camps[1..]
            .iter()
            .find_map(|camp| difference(request(camps[0][0]), request(camp[0])))?;
        let culprit = |&seat: &Seat| Culprit { rank: seat.rank, call: Some(request(seat).clone()) };
        Some(self.discord(
            kind,
            meeting,
            &camps[0],
            camps[1..].iter().flatten().map(culprit).collect(),
        ))
    }

    /// A meeting lacks a member that waits for nobody itself.
    fn absence(&self, is_hung: bool) -> Option<Discord> {
        let membership = membership(self.members, self.meetings);
        let everyone = BTreeSet::from_iter(0..self.members.ledgers.len());
        let lacking = self.meetings.iter().filter_map(|meeting| {
            let is_open = meeting
                .seats
                .iter()
                .any(|it| self.held.get(&it.rank).is_some_and(|held| held.0.visit <= it.visit));
            (is_open || !is_hung && meeting.is_numbered).then_some(())?;
            let stated = self.members.request(meeting.seats[0]).size.map(|size| size as usize);
            let size = if meeting.lane.pair.is_some() { Some(2) } else { stated };
            // A rank that never reached its first collective is known only by the size.
            let is_everyones = size == Some(everyone.len()) && self.without_file == 0;
            let expected = if is_everyones { &everyone } else { &membership[&meeting.lane] };
            (meeting.seats.len() < size.unwrap_or(0).max(expected.len())).then_some(())?;
            let present = BTreeSet::from_iter(meeting.seats.iter().map(|it| it.rank));
            let is_to_blame = |&rank: &usize| {
                if is_hung {
                    !self.is_kept_from(rank, &membership)
                } else {
                    self.died_before(rank, &present)
                }
            };
            let absent = Vec::from_iter(expected.difference(&present).copied().filter(is_to_blame));
            let unseen = if is_hung { size.unwrap_or(0).saturating_sub(expected.len()) } else { 0 };
            (!absent.is_empty() || unseen > 0).then_some((meeting, absent, unseen))
        });
        let (meeting, absent, unseen) = lacking.min_by_key(|(it, absent, _)| {
            (absent.is_empty(), it.seats.iter().map(|seat| seat.visit).min())
        })?;
        let culprits = absent.into_iter().map(|rank| Culprit { rank, call: None }).collect();
        Some(Discord { unseen, ..self.discord(Kind::Missing, meeting, &meeting.seats, culprits) })
    }

    /// Whether it is in a meeting that lacks someone else.
    fn is_kept_from(&self, rank: usize, membership: &BTreeMap<Lane, BTreeSet<usize>>) -> bool {
        let ledger = self.members.ledgers[rank];
        let is_in_message =
            |&(request, _): &(u32, _)| ledger.requests[request as usize].pattern.is_pairwise();
        let mut open = ledger.visits.iter().filter(|it| it.state == State::Open);
        let has_unknown_peer =
            ledger.fate.call.as_ref().is_some_and(|call| call.starts_with("MPI_"))
                || !self.held.contains_key(&rank)
                    && open.any(|it| it.calls.iter().any(is_in_message));
        let waits_for_someone =
            has_unknown_peer && self.members.ledgers.iter().any(|it| it.fate.call.is_none());
        let lacks = |(seat, it): &(Seat, &Meeting)| {
            let stated = self.members.request(*seat).size.filter(|_| it.lane.pair.is_none());
            it.seats.len() < membership[&it.lane].len().max(stated.unwrap_or(0) as usize)
                || it.lane.pair.is_none() && self.members.has_unknown_size(*seat)
        };
        ledger.fate.end == End::Stalled
            && (waits_for_someone || self.held.get(&rank).is_some_and(lacks))
    }

    fn died_before(&self, rank: usize, others: &BTreeSet<usize>) -> bool {
        let seen = |rank: usize| {
            Some(self.members.ledgers[rank].zero_ns? + self.members.ledgers[rank].fate.last_seen)
        };
        match self.members.ledgers[rank].fate.end {
            End::Crashed => true,
            End::Died => seen(rank)
                .is_some_and(|own| others.iter().all(|&it| seen(it) > Some(own + TOGETHER))),
            _ => false,
        }
    }

    /// Every rank that is needed waits in a collective.
    fn standstill(&self) -> Option<Discord> {
        let mut camps = BTreeMap::<_, (&Meeting, Vec<Seat>)>::new();
        for &(seat, meeting) in self.held.values() {
            camps
                .entry((meeting.lane, meeting.sequence))
                .or_insert((meeting, Vec::new()))
                .1
                .push(seat);
        }
        let (meeting, present) = camps.values().rev().max_by_key(|(_, seats)| seats.len())?;
        let expected = &membership(self.members, self.meetings)[&meeting.lane];
        let elsewhere = self
            .held
            .iter()
            .filter(|(rank, (_, it))| expected.contains(rank) && it.lane != meeting.lane);
        let culprit = |(&rank, &(seat, _)): (&usize, &(Seat, _))| Culprit {
            rank,
            call: Some(self.members.request(seat).clone()),
        };
        let culprits = Vec::from_iter(elsewhere.map(culprit));
        if !culprits.is_empty() {
            return Some(self.discord(Kind::Order, meeting, present, culprits));
        }
        let is_gone = |&&rank: &&usize| self.members.ledgers[rank].fate.end != End::Stalled;
        let gone = Vec::from_iter(
            expected.iter().filter(is_gone).map(|&rank| Culprit { rank, call: None }),
        );
        let kind = if !gone.is_empty() && gone.len() < expected.len() {
            Kind::Missing
        } else if meeting.lane.pair.is_none() && self.members.has_unknown_size(present[0]) {
            Kind::Undecided
        } else {
            Kind::Transfer
        };
        Some(self.discord(
            kind,
            meeting,
            present,
            if kind == Kind::Missing { gone } else { Vec::new() },
        ))
    }
}
