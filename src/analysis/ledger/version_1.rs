//! Reads the ledgers of version 1: these tuples in postcard's encoding, which has no tags. Its
//! numbers for states, endings and waits are still in use.

use super::messages::{
    Cost, NumberedCall, StoredEntry, StoredFinalState, StoredLedger, StoredSignature, Timed,
};

type Text = Option<String>;
type Number = Option<u32>;
type Wide = Option<u64>;

type LedgerRow = (
    Vec<EntryRow>,
    Vec<SignatureRow>,
    Vec<CostRow>,
    Option<i64>,
    f32,
    i64,
    Option<i64>,
    FinalStateRow,
);
#[rustfmt::skip]
type EntryRow = (
    Vec<(u32, Wide)>, i64, i64, u32, Number, i64, Option<(u32, i64)>, i64, i64, u32,
    Vec<(u32, i64)>, i64,
);
type SignatureRow = (String, u32, Wide, Number, Number, Number, Wide, Text, Text, bool);
type CostRow = (Text, Text, Text);
type FinalStateRow = (u32, Text, u32, Text, bool, i64);

pub(super) fn read(bytes: &[u8]) -> Option<StoredLedger> {
    let (entries, signatures, costs, step_ns, host_share, mpi_ns, zero_ns, final_state): LedgerRow =
        postcard::from_bytes(bytes).ok()?;
    let (end, call, waits_for, site, is_earlier, last_seen) = final_state;
    let cost = |(cause, detail, site)| Cost { cause, detail, site };
    Some(StoredLedger {
        entries: entries.into_iter().map(entry).collect(),
        signatures: signatures.into_iter().map(signature).collect(),
        costs: costs.into_iter().map(cost).collect(),
        final_state: Some(StoredFinalState { end, call, waits_for, site, is_earlier, last_seen }),
        groups: Vec::new(),
        step_ns,
        host_share,
        mpi_ns,
        zero_ns,
    })
}

fn entry(row: EntryRow) -> StoredEntry {
    #[rustfmt::skip]
    let (
        calls, start, duration, state, depends_on, own_ns, follows, idle_ns, work_ns, work, costs,
        exposed_ns,
    ) = row;
    let timed = |(index, ns)| Timed { index, ns };
    let calls = calls
        .into_iter()
        .map(|(signature, sequence)| NumberedCall { signature, sequence })
        .collect();
    let (follows, costs) = (follows.map(timed), costs.into_iter().map(timed).collect());
    StoredEntry {
        calls,
        start,
        duration,
        state,
        depends_on,
        own_ns,
        follows,
        idle_ns,
        work_ns,
        work,
        costs,
        exposed_ns,
    }
}

fn signature(row: SignatureRow) -> StoredSignature {
    let (function, _pattern, communicator, member, size, peer, bytes, datatype, site, is_inferred) =
        row;
    StoredSignature {
        function,
        communicator,
        member,
        size,
        peer,
        bytes,
        datatype,
        site,
        is_inferred,
    }
}
