//! How much longer each rank took on its way to a meeting than its peers did. A rank that is only
//! late because it waited elsewhere has no excess.

use std::collections::BTreeMap;

use super::median;
use super::meetings::Seat;
use super::web::{Arrival, PerVisit, Web};
use crate::analysis::ledger::State;
use crate::trace::Ns;

#[derive(Clone, Copy, Default)]
pub struct Excess {
    /// Over the median peer. It is negative for a faster rank.
    pub ns: Ns,
    /// That peer. Absent where there is none to compare with.
    pub peer: Option<Seat>,
    /// Ways that start at the same visit overlap, so only one of them is summed.
    pub is_summed: bool,
}

pub fn excesses(web: &Web) -> PerVisit<Excess> {
    let members = web.members;
    let is_stage = Vec::from_iter((0..members.ledgers.len()).map(|rank| is_stage(web, rank)));
    let mut excesses = members.per_visit(Excess::default());
    let mut messages = BTreeMap::<_, Vec<Arrival>>::new();
    for gathering in web.counted() {
        let mut peers = BTreeMap::<_, Vec<Arrival>>::new();
        for &arrival in &gathering.arrivals {
            let (visit, request) = (members.visit(arrival.seat), members.request(arrival.seat));
            // A pipeline's stages are meant to differ: only those that do the same work compare.
            let work = is_stage[arrival.seat.rank].then_some(visit.work);
            match gathering.meeting.lane.pair {
                None => peers.entry(work).or_default().push(arrival),
                Some(_) if visit.feeder.is_some() && visit.calls[0].0 == arrival.seat.request => {
                    let activity = (request.pattern, request.bytes, &request.site, visit.work);
                    messages
                        .entry((activity, gathering.meeting.sequence))
                        .or_default()
                        .push(arrival);
                }
                Some(_) => {}
            }
        }
        peers.values().for_each(|peers| compare(web, peers, &mut excesses));
    }
    messages.values().for_each(|peers| compare(web, peers, &mut excesses));
    for (ledger, excesses) in members.ledgers.iter().zip(&mut excesses) {
        let mut by_feeder = BTreeMap::<_, usize>::new();
        for (at, visit) in ledger.visits.iter().enumerate() {
            let largest = by_feeder.entry(visit.feeder).or_insert(at);
            if excesses[at].ns.abs() >= excesses[*largest].ns.abs() {
                *largest = at;
            }
        }
        by_feeder.into_values().for_each(|at| excesses[at].is_summed = excesses[at].peer.is_some());
    }
    excesses
}

pub fn is_stage(web: &Web, rank: usize) -> bool {
    let ledger = web.members.ledgers[rank];
    let steady = ledger.visits.iter().filter(|it| it.state == State::Steady);
    steady
        .flat_map(|it| &it.calls)
        .any(|&(it, _)| ledger.requests[it as usize].pattern.is_pairwise())
}

fn compare(web: &Web, peers: &[Arrival], excesses: &mut PerVisit<Excess>) {
    if peers.iter().all(|it| it.seat.rank == peers[0].seat.rank) {
        return;
    }
    // Before a trace's first meeting, nothing says when each rank set out.
    let has_starts = peers.iter().all(|it| web.members.visit(it.seat).feeder.is_some());
    let time = |it: &Arrival| match web.members.visit(it.seat) {
        visit if has_starts => visit.own_ns - visit.idle_ns,
        visit => it.time - visit.queued_ns(),
    };
    let middle = median(peers.iter().map(time));
    let peer = peers.iter().find(|it| time(it) == middle).map(|it| it.seat);
    for it in peers {
        excesses[it.seat.rank][it.seat.visit as usize] =
            Excess { ns: time(it) - middle, peer, is_summed: false };
    }
}
