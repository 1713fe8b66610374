//! Reads the ledgers of version 1: these tuples in postcard's encoding, which has no tags. Its
//! numbers for states, endings and waits are still in use.

use super::stored::{Burden, Call, Fate, Ledger, Request, Timed, Visit};

type Text = Option<String>;
type Number = Option<u32>;
type Wide = Option<u64>;

type LedgerRow =
    (Vec<VisitRow>, Vec<RequestRow>, Vec<BurdenRow>, Option<i64>, f32, i64, Option<i64>, FateRow);
#[rustfmt::skip]
type VisitRow = (
    Vec<(u32, Wide)>, i64, i64, u32, Number, i64, Option<(u32, i64)>, i64, i64, u32,
    Vec<(u32, i64)>, i64,
);
type RequestRow = (String, u32, Wide, Number, Number, Number, Wide, Text, Text, bool);
type BurdenRow = (Text, Text, Text);
type FateRow = (u32, Text, u32, Text, bool, i64);

pub(super) fn read(bytes: &[u8]) -> Option<Ledger> {
    let (visits, requests, burdens, step_ns, host_share, mpi_ns, zero_ns, fate): LedgerRow =
        postcard::from_bytes(bytes).ok()?;
    let (end, call, waits_for, site, is_earlier, last_seen) = fate;
    let burden = |(cause, detail, site)| Burden { cause, detail, site };
    Some(Ledger {
        visits: visits.into_iter().map(visit).collect(),
        requests: requests.into_iter().map(request).collect(),
        burdens: burdens.into_iter().map(burden).collect(),
        fate: Some(Fate { end, call, waits_for, site, is_earlier, last_seen }),
        groups: Vec::new(),
        step_ns,
        host_share,
        mpi_ns,
        zero_ns,
    })
}

fn visit(row: VisitRow) -> Visit {
    #[rustfmt::skip]
    let (
        calls, start, duration, state, feeder, own_ns, follows, idle_ns, work_ns, work, burdens,
        exposed_ns,
    ) = row;
    let timed = |(place, ns)| Timed { place, ns };
    let calls = calls.into_iter().map(|(request, sequence)| Call { request, sequence }).collect();
    let (follows, burdens) = (follows.map(timed), burdens.into_iter().map(timed).collect());
    Visit {
        calls,
        start,
        duration,
        state,
        feeder,
        own_ns,
        follows,
        idle_ns,
        work_ns,
        work,
        burdens,
        exposed_ns,
    }
}

fn request(row: RequestRow) -> Request {
    let (function, _pattern, communicator, member, size, peer, bytes, datatype, site, is_inferred) =
        row;
    Request { function, communicator, member, size, peer, bytes, datatype, site, is_inferred }
}
