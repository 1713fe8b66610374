//! Works out the size of each communicator that was split or shrunk from another, and each
//! member's rank in it. No one rank is told those. The members are the ranks that know the
//! communicator's id, in the order of their keys and then of their ranks in the parent.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::ledger::{Group, Ledger, Signature};
use crate::trace::Pattern;

/// A rank that knows a communicator, and what it does there.
struct Member {
    /// Its index among the ledgers.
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
    let sizes = |ledger: &'a Ledger| {
        let of_calls = ledger.signatures.iter().map(|call| call.size);
        of_calls.chain(ledger.groups.iter().map(|group| group.size))
    };
    ledgers.flat_map(sizes).flatten().max().unwrap_or(0) as usize
}

/// Completes the groups and the signatures of one window's ledgers, which are in the order of their
/// ranks. A message loses its peer where it cannot be told which rank that is.
pub fn complete(ledgers: &mut [&mut Ledger], least_ranks: usize) {
    let size = job_size(ledgers.iter().map(|ledger| &**ledger)).max(least_ranks);
    let has_all_ranks = ledgers.len() >= size;
    let mut communicators = BTreeMap::<_, Vec<_>>::new();
    for member in ledgers.iter().enumerate().flat_map(|(rank, ledger)| memberships(rank, ledger)) {
        communicators.entry(member.group.communicator).or_default().push(member);
    }
    let known = KnownGroups::new(&communicators, has_all_ranks);
    let mut completed = FxHashMap::default();
    for (&id, members) in &mut communicators {
        let groups = known.complete(members);
        completed.extend(members.iter().map(|member| (member.rank, id)).zip(groups));
    }

    ledgers.iter_mut().for_each(|ledger| ledger.groups.clear());
    for (&(rank, _), own) in &completed {
        ledgers[rank].groups.push(own.group);
    }
    for (rank, ledger) in ledgers.iter_mut().enumerate() {
        for call in &mut ledger.signatures {
            let Some(own) = call.communicator.and_then(|id| completed.get(&(rank, id))) else {
                continue;
            };
            (call.size, call.member) = (own.group.size, own.group.member);
            if let Some(message) = message(call) {
                call.is_inferred |= own.is_guess;
                if own.doubtful.contains(&message) {
                    call.peer = None;
                }
            }
        }
    }
}

/// What the ranks' files say of their communicators.
struct KnownGroups {
    /// By rank and communicator.
    groups: FxHashMap<(usize, u64), Group>,
    /// How many ranks know each communicator.
    counts: FxHashMap<u64, usize>,
    /// How many communicators of a rank have the same size and member.
    alike: FxHashMap<(usize, Option<u32>, Option<u32>), usize>,
    has_all_ranks: bool,
}

/// One member's communicator, with what could be worked out.
struct CompletedGroup {
    group: Group,
    /// The members' order is taken to be that of the job's ranks.
    is_guess: bool,
    /// The messages whose peer cannot be told.
    doubtful: FxHashSet<(Pattern, u32)>,
}

impl KnownGroups {
    fn new(communicators: &BTreeMap<u64, Vec<Member>>, has_all_ranks: bool) -> Self {
        let counts = communicators.iter().map(|(&id, members)| (id, members.len())).collect();
        let (mut groups, mut alike) = (FxHashMap::default(), FxHashMap::default());
        for &Member { rank, group, .. } in communicators.values().flatten() {
            groups.insert((rank, group.communicator), group);
            *alike.entry((rank, group.size, group.member)).or_default() += 1;
        }
        Self { groups, counts, alike, has_all_ranks }
    }

    /// Sorts the members of one communicator into their order, and completes the group of each.
    fn complete(&self, members: &mut [Member]) -> Vec<CompletedGroup> {
        let parent = |member: &Member| self.groups.get(&(member.rank, member.group.parent?));
        let count = members.len() as u32;
        let are_all_seen = self.has_all_ranks && members.iter().any(|member| member.has_met_all);
        // A split that has a payload names the child to all of its members at once.
        let is_whole = |group: &Group| group.size == Some(self.counts[&group.communicator] as u32);
        let are_all_told = members.iter().all(|member| parent(member).is_some_and(is_whole));
        // Earlier releases stored the parent's size and rank as the child's.
        let has_parents_size = |&Member { rank, group, is_implied, .. }: &Member| {
            is_implied
                && group.size > Some(count)
                && self.alike[&(rank, group.size, group.member)] > 1
        };
        if are_all_seen && members.iter().all(has_parents_size) {
            members.iter_mut().for_each(|it| (it.group.size, it.group.member) = (None, None));
        }
        let stated = members.iter().find_map(|member| member.group.size);
        let size = stated.or((are_all_seen || are_all_told).then_some(count));
        let has_all = size == Some(count);

        let order = |member: &Member| member.group.key.zip(parent(member)?.member);
        members.sort_by_key(|member| (order(member), member.rank));
        let is_certain = has_all && members.iter().all(|member| order(member).is_some());
        let is_ordered = is_certain || fits(members);
        let is_guess = !is_certain && members.iter().any(|member| member.group.member.is_none());
        let completed = |(position, own): (u32, &Member)| {
            let member = own.group.member.or(is_ordered.then_some(position));
            // While members may be unknown, a guess holds only where the other end confirms it.
            let is_doubtful = |&message: &(Pattern, u32)| {
                is_guess && !(is_ordered && (has_all || is_answered(members, position, message)))
            };
            let doubtful = own.messages.keys().copied().filter(is_doubtful).collect();
            CompletedGroup { group: Group { size, member, ..own.group }, is_guess, doubtful }
        };
        (0..).zip(&*members).map(completed).collect()
    }
}

fn message(signature: &Signature) -> Option<(Pattern, u32)> {
    if signature.pattern.is_pairwise() { Some((signature.pattern, signature.peer?)) } else { None }
}

fn memberships(rank: usize, ledger: &Ledger) -> impl Iterator<Item = Member> + use<> {
    let new = |group, is_implied| Member {
        rank,
        group,
        is_implied,
        has_met_all: false,
        messages: BTreeMap::new(),
    };
    let declared = ledger.groups.iter().map(|&group| (group.communicator, new(group, false)));
    let mut members = FxHashMap::from_iter(declared);
    // For each signature: whether a call of it is numbered, and whether one has ended.
    let mut uses = vec![(false, false); ledger.signatures.len()];
    for entry in &ledger.entries {
        for call in &entry.calls {
            let (is_numbered, has_ended) = &mut uses[call.signature as usize];
            *is_numbered |= call.sequence.is_some();
            *has_ended |= entry.is_timed();
        }
    }
    for (signature, (is_numbered, has_ended)) in ledger.signatures.iter().zip(uses) {
        let &Signature { communicator: Some(communicator), size, member, .. } = signature else {
            continue;
        };
        // MPI states every size and rank, and PyTorch's profiler a size alone: its peers are job ranks.
        let is_nccls = signature.function.starts_with("nccl") && member.is_some() == size.is_some();
        if is_nccls && is_numbered && !signature.is_inferred {
            let group = Group { communicator, size, member, parent: None, key: None };
            members.entry(communicator).or_insert_with(|| new(group, true));
        }
        let Some(own) = members.get_mut(&communicator) else { continue };
        own.has_met_all |= has_ended && signature.pattern.joins_all();
        if let Some(message) = message(signature) {
            *own.messages.entry(message).or_default() |= has_ended;
        }
    }
    members.into_values()
}

/// Whether the members can be in this order, by the ranks that some were told and by their
/// messages. Without keys it is that of the job's ranks, in which PyTorch makes its groups.
fn fits(members: &[Member]) -> bool {
    (0..).zip(members).all(|(position, own)| {
        let is_possible = |(&message, &has_ended): (&(Pattern, u32), &bool)| {
            is_answered(members, position, message) || !has_ended && message.1 != position
        };
        own.group.member.is_none_or(|told| told == position) && own.messages.iter().all(is_possible)
    })
}

/// Whether the peer has ever made the opposite call.
fn is_answered(members: &[Member], position: u32, (pattern, peer): (Pattern, u32)) -> bool {
    let answer = if pattern == Pattern::Send { Pattern::Recv } else { Pattern::Send };
    members.get(peer as usize).is_some_and(|other| other.messages.contains_key(&(answer, position)))
}
