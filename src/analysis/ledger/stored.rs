//! The text in which a summary carries its ledger: a version, a colon, and base64.

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;

use super::messages::{StoredEntry, StoredFinalState, StoredLedger, StoredSignature};
use super::model::{End, Entry, FinalState, Ledger, Signature, State};
use super::version_1;
use crate::trace::{Awaiting, Pattern};

const VERSION: u32 = 2;

/// A value is stored as its index in a table, so the order never changes.
/// The `match` stops the build if one is left out.
macro_rules! table {
    ($name:ident: $type:ident = $($variant:ident),*) => {
        const $name: &[$type] = &[$($type::$variant),*];
        const _: fn($type) = |value| match value { $($type::$variant => {})* };
    };
}

table!(STATES: State = Steady, Outside, Open, Untimed);
table!(ENDS: End = Unseen, Stalled, Exited, Died, Crashed);
table!(WAITS: Awaiting = InheritedLock, Lock, Gil, Thread, Process, Io, Time, Nothing, Unknown, Outside);

pub fn encode(ledger: Ledger) -> String {
    format!("{VERSION}:{}", BASE64_STANDARD.encode(store(ledger).encode_to_vec()))
}

pub fn decode(text: &str) -> Result<Ledger> {
    const DAMAGED: &str = "its ledger is damaged";
    let (version, text) = text.split_once(':').context(DAMAGED)?;
    let bytes = BASE64_STANDARD.decode(text).ok();
    let stored = match version.parse() {
        Ok(1) => bytes.and_then(|bytes| version_1::read(&bytes)),
        Ok(VERSION) => bytes.and_then(|bytes| StoredLedger::decode(&bytes[..]).ok()),
        Ok(later) if later > VERSION => bail!("a newer cuwhy wrote its ledger (version {later})"),
        _ => None,
    };
    stored.and_then(load).context(DAMAGED)?.validated()
}

/// Builds one struct from another: the fields before the semicolon as they are, and those after it
/// converted. It names every field of both, so one that only one of them has stops the build.
macro_rules! convert {
    ($value:expr, $from:ident $(without $dropped:ident)? => $to:ident {
        $($same:ident),*; $($other:ident: $new:expr),*
    } $(with $added:ident = $derived:expr)?) => {{
        let $from { $($same,)* $($other,)* $($dropped: _)? } = $value;
        $to { $($added: $derived,)? $($same,)* $($other: $new),* }
    }};
}

fn store(ledger: Ledger) -> StoredLedger {
    fn code<T: PartialEq>(table: &[T], value: T) -> u32 {
        table.iter().position(|known| *known == value).expect("the table has every value") as u32
    }
    let entry = |entry| {
        convert!(entry, Entry => StoredEntry {
            calls, start, duration, depends_on, own_ns, follows, idle_ns, work_ns, work, costs,
            exposed_ns;
            state: code(STATES, state)
        })
    };
    let signature = |signature| {
        convert!(signature, Signature without pattern => StoredSignature {
            function, communicator, member, size, peer, bytes, datatype, site, is_inferred;
        })
    };
    convert!(ledger, Ledger => StoredLedger {
        costs, step_ns, host_share, mpi_ns, zero_ns, groups;
        entries: entries.into_iter().map(entry).collect(),
        signatures: signatures.into_iter().map(signature).collect(),
        final_state: Some(convert!(final_state, FinalState => StoredFinalState {
            call, site, is_earlier, last_seen;
            end: code(ENDS, end),
            waits_for: code(WAITS, waits_for)
        }))
    })
}

fn load(ledger: StoredLedger) -> Option<Ledger> {
    let entry = |entry| {
        Some(convert!(entry, StoredEntry => Entry {
            calls, start, duration, depends_on, own_ns, follows, idle_ns, work_ns, work, costs,
            exposed_ns;
            state: *STATES.get(state as usize)?
        }))
    };
    let signature = |signature| {
        convert!(signature, StoredSignature => Signature {
            function, communicator, member, size, peer, bytes, datatype, site, is_inferred;
        } with pattern = Pattern::named(&function))
    };
    Some(convert!(ledger, StoredLedger => Ledger {
        costs, step_ns, host_share, mpi_ns, zero_ns, groups;
        entries: entries.into_iter().map(entry).collect::<Option<_>>()?,
        signatures: signatures.into_iter().map(signature).collect(),
        final_state: convert!(final_state?, StoredFinalState => FinalState {
            call, site, is_earlier, last_seen;
            end: *ENDS.get(end as usize)?,
            waits_for: *WAITS.get(waits_for as usize)?
        })
    }))
}
