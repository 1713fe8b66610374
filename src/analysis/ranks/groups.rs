//! Works out the size of each communicator that was split or shrunk from another, and each
//! member's rank in it. No one rank is told those. The members are the ranks that know the
//! communicator's id, in the order of their keys and then of their ranks in the parent.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::ledger::{Group, Ledger, Request};
use crate::trace::Pattern;

/// A rank that knows a communicator, and what it does there.
struct Member {
    /// Its place among the ledgers.
    rank: usize,
    group: Group,
    /// Only its calls tell of the communicator, as in the files of earlier releases.
    is_implied: bool,
    /// A collective has ended that cannot end before all members have come.
    has_met_all: bool,
    /// Whether any has ended, of its sends to each peer and of its receives from each.
    messages: BTreeMap<(Pattern, u32), bool>,
}

/// The most ranks that the job is known to have.
pub fn job_size<'a>(ledgers: impl Iterator<Item = &'a Ledger>) -> usize {
    let sizes = |it: &'a Ledger| {
        it.requests.iter().map(|it| it.size).chain(it.groups.iter().map(|it| it.size))
    };
    ledgers.flat_map(sizes).flatten().max().unwrap_or(0) as usize
}

/// Completes the groups and the requests of one window's ledgers, which are in the order of their
/// ranks. A message loses its peer where it cannot be told which rank that is.
pub fn settle(ledgers: &mut [&mut Ledger], least_ranks: usize) {
    let has_all_ranks = ledgers.len() >= job_size(ledgers.iter().map(|it| &**it)).max(least_ranks);
    let mut communicators = BTreeMap::<_, Vec<_>>::new();
    for member in ledgers.iter().enumerate().flat_map(|(rank, it)| memberships(rank, it)) {
        communicators.entry(member.group.communicator).or_default().push(member);
    }
    let counts = FxHashMap::from_iter(communicators.iter().map(|(&id, it)| (id, it.len())));
    let all = communicators.values().flatten();
    let told = FxHashMap::from_iter(all.map(|it| ((it.rank, it.group.communicator), it.group)));
    let mut places = FxHashMap::<_, usize>::default();
    told.iter()
        .for_each(|(&(rank, _), it)| *places.entry((rank, it.size, it.member)).or_default() += 1);
    let parent = |it: &Member| told.get(&(it.rank, it.group.parent?));

    let mut settled = FxHashMap::default();
    for (&id, members) in &mut communicators {
        let are_all_seen = has_all_ranks && members.iter().any(|it| it.has_met_all);
        // A split that has a payload names the child to all of its members at once.
        let are_all_told = members.iter().all(|it| {
            parent(it).is_some_and(|it| it.size == Some(counts[&it.communicator] as u32))
        });
        let count = members.len() as u32;
        // Earlier releases stored the parent's size and rank as the child's.
        let has_parents_place = |it: &Member| {
            let Group { size, member, .. } = it.group;
            it.is_implied && size > Some(count) && places[&(it.rank, size, member)] > 1
        };
        if are_all_seen && members.iter().all(has_parents_place) {
            members.iter_mut().for_each(|it| (it.group.size, it.group.member) = (None, None));
        }
        let stated = members.iter().find_map(|it| it.group.size);
        let size = stated.or((are_all_seen || are_all_told).then_some(count));
        let is_whole = size == Some(count);

        let order = |it: &Member| it.group.key.zip(parent(it)?.member);
        members.sort_by_key(|it| (order(it), it.rank));
        let is_certain = is_whole && members.iter().all(|it| order(it).is_some());
        let is_ordered = is_certain || fits(members);
        let is_guess = !is_certain && members.iter().any(|it| it.group.member.is_none());
        for (place, it) in (0..).zip(&*members) {
            let member = it.group.member.or(is_ordered.then_some(place));
            // While members may be unknown, a guess holds only where the other end confirms it.
            let is_doubtful = |&&message: &&(Pattern, u32)| {
                is_guess && !(is_ordered && (is_whole || is_answered(members, place, message)))
            };
            let doubtful = FxHashSet::from_iter(it.messages.keys().filter(is_doubtful).copied());
            settled.insert((it.rank, id), (Group { size, member, ..it.group }, is_guess, doubtful));
        }
    }

    ledgers.iter_mut().for_each(|it| it.groups.clear());
    settled.iter().for_each(|(&(rank, _), it)| ledgers[rank].groups.push(it.0));
    for (rank, ledger) in ledgers.iter_mut().enumerate() {
        for request in &mut ledger.requests {
            let found = request.communicator.and_then(|id| settled.get(&(rank, id)));
            let Some((group, is_guess, doubtful)) = found else { continue };
            (request.size, request.member) = (group.size, group.member);
            if let Some(message) = message(request) {
                request.is_inferred |= is_guess;
                request.peer.take_if(|_| doubtful.contains(&message));
            }
        }
    }
}

fn message(request: &Request) -> Option<(Pattern, u32)> {
    request.peer.filter(|_| request.pattern.is_pairwise()).map(|peer| (request.pattern, peer))
}

fn memberships(rank: usize, ledger: &Ledger) -> impl Iterator<Item = Member> + use<> {
    let new = |group, is_implied| Member {
        rank,
        group,
        is_implied,
        has_met_all: false,
        messages: BTreeMap::new(),
    };
    let declared = ledger.groups.iter().map(|&it| (it.communicator, new(it, false)));
    let mut members = FxHashMap::from_iter(declared);
    // For each request: whether a call of it is numbered, and whether one has ended.
    let mut uses = vec![(false, false); ledger.requests.len()];
    for visit in &ledger.visits {
        for &(request, sequence) in &visit.calls {
            uses[request as usize].0 |= sequence.is_some();
            uses[request as usize].1 |= visit.is_timed();
        }
    }
    for (request, (is_numbered, has_ended)) in ledger.requests.iter().zip(uses) {
        let &Request { communicator: Some(communicator), size, member, .. } = request else {
            continue;
        };
        // MPI states every place, and PyTorch's profiler a size alone: its peers are job ranks.
        let is_nccls = request.function.starts_with("nccl") && member.is_some() == size.is_some();
        if is_nccls && is_numbered && !request.is_inferred {
            let group = Group { communicator, size, member, parent: None, key: None };
            members.entry(communicator).or_insert_with(|| new(group, true));
        }
        let Some(it) = members.get_mut(&communicator) else { continue };
        it.has_met_all |= has_ended && request.pattern.joins_all();
        if let Some(message) = message(request) {
            *it.messages.entry(message).or_default() |= has_ended;
        }
    }
    members.into_values()
}

/// Whether the members can be in this order, by the ranks that some were told and by their
/// messages. Without keys it is that of the job's ranks, in which PyTorch makes its groups.
fn fits(members: &[Member]) -> bool {
    (0..).zip(members).all(|(place, it)| {
        let is_possible = |(&message, &has_ended): (&(Pattern, u32), &bool)| {
            is_answered(members, place, message) || !has_ended && message.1 != place
        };
        it.group.member.is_none_or(|told| told == place) && it.messages.iter().all(is_possible)
    })
}

/// Whether the peer has ever made the opposite call.
fn is_answered(members: &[Member], place: u32, (pattern, peer): (Pattern, u32)) -> bool {
    let answer = if pattern == Pattern::Send { Pattern::Recv } else { Pattern::Send };
    members.get(peer as usize).is_some_and(|it| it.messages.contains_key(&(answer, place)))
}
