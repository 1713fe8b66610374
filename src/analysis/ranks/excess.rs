//! How much more own time each rank took before a collective than its peers did. A rank that is
//! only late because it waited elsewhere has no excess.

use std::collections::BTreeMap;

use super::graph::{Arrival, JobGraph};
use super::matching::{Members, Participant, PerEntry};
use super::stats::median;
use crate::trace::Ns;

#[derive(Clone, Copy, Default)]
pub struct Excess {
    /// Over the median peer. It is negative for a faster rank.
    pub ns: Ns,
    /// That peer. Absent where there is none to compare with.
    pub peer: Option<Participant>,
    /// Entries that depend on the same one overlap in their own time, so only the largest is summed.
    pub is_summed: bool,
}

pub fn excesses(graph: &JobGraph) -> PerEntry<Excess> {
    let members = graph.members;
    let is_stage = Vec::from_iter(members.ledgers.iter().map(|ledger| ledger.is_pipeline_stage()));
    let mut excesses = members.per_entry(Excess::default());
    // A message's peers are the like messages of other ranks, and not its other end.
    let mut messages = BTreeMap::<_, Vec<Arrival>>::new();
    for timed in graph.steady() {
        let mut peers = BTreeMap::<_, Vec<Arrival>>::new();
        for &arrival in &timed.arrivals {
            let (entry, call) = (members.entry(arrival.call), members.signature(arrival.call));
            if !timed.collective.is_message() {
                // A pipeline's stages are meant to differ: only those that do the same work compare.
                let work = is_stage[arrival.call.rank].then_some(entry.work);
                peers.entry(work).or_default().push(arrival);
            } else if entry.depends_on.is_some()
                && entry.calls[0].signature == arrival.call.signature
            {
                let kind = (call.pattern, call.bytes, &call.site, entry.work);
                messages.entry((kind, timed.collective.sequence)).or_default().push(arrival);
            }
        }
        peers.values().for_each(|peers| compare(members, peers, &mut excesses));
    }
    messages.values().for_each(|peers| compare(members, peers, &mut excesses));
    for (ledger, excesses) in members.ledgers.iter().zip(&mut excesses.0) {
        let mut largest = BTreeMap::<_, usize>::new();
        for (at, entry) in ledger.entries.iter().enumerate() {
            let largest = largest.entry(entry.depends_on).or_insert(at);
            if excesses[at].ns.abs() >= excesses[*largest].ns.abs() {
                *largest = at;
            }
        }
        largest.into_values().for_each(|at| excesses[at].is_summed = excesses[at].peer.is_some());
    }
    excesses
}

fn compare(members: &Members, peers: &[Arrival], excesses: &mut PerEntry<Excess>) {
    if peers.iter().all(|peer| peer.call.rank == peers[0].call.rank) {
        return;
    }
    // Before a trace's first collective, nothing says when each rank's own time began.
    let has_starts = peers.iter().all(|peer| members.entry(peer.call).depends_on.is_some());
    let time = |arrival: &Arrival| {
        let entry = members.entry(arrival.call);
        if has_starts { entry.active_ns() } else { arrival.time - entry.queued_ns() }
    };
    let middle = median(peers.iter().map(time));
    let peer = peers.iter().find(|peer| time(peer) == middle).map(|peer| peer.call);
    for arrival in peers {
        excesses[arrival.call] = Excess { ns: time(arrival) - middle, peer, is_summed: false };
    }
}
