//! The form in which a summary carries its ledger: a version, a colon, and base64.
//!
//! Version 2 is the Protocol Buffers message `Ledger` below, whose fields mean what those of the
//! same name in the parent module do. Files on users' disks hold these tags and the places in the
//! three tables, so they never change. A new field takes a new tag, which earlier readers skip.
//! Anything that those would misread needs a new version, and a fixture in `fixtures/summaries`.

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;

use super::{End, State};
use crate::trace::{Awaiting, Pattern};

const VERSION: u32 = 2;

/// A value is stored as its place in a table. The `match` stops the build if one is left out.
macro_rules! table {
    ($name:ident: $type:ident = $($variant:ident),*) => {
        const $name: &[$type] = &[$($type::$variant),*];
        const _: fn($type) = |value| match value { $($type::$variant => {})* };
    };
}

table!(STATES: State = Steady, Outside, Open, Untimed);
table!(ENDS: End = Unseen, Stalled, Exited, Died, Crashed);
table!(WAITS: Awaiting = InheritedLock, Lock, Gil, Thread, Process, Io, Time, Nothing, Unknown, Outside);

#[derive(Message)]
pub(super) struct Ledger {
    #[prost(message, repeated, tag = "1")]
    pub visits: Vec<Visit>,
    #[prost(message, repeated, tag = "2")]
    pub requests: Vec<Request>,
    #[prost(message, repeated, tag = "3")]
    pub burdens: Vec<Burden>,
    #[prost(sint64, optional, tag = "4")]
    pub step_ns: Option<i64>,
    #[prost(float, tag = "5")]
    pub host_share: f32,
    #[prost(sint64, tag = "6")]
    pub mpi_ns: i64,
    #[prost(sint64, optional, tag = "7")]
    pub zero_ns: Option<i64>,
    #[prost(message, optional, tag = "8")]
    pub fate: Option<Fate>,
    #[prost(message, repeated, tag = "9")]
    pub groups: Vec<Group>,
}

#[derive(Message)]
pub(super) struct Visit {
    #[prost(message, repeated, tag = "1")]
    pub calls: Vec<Call>,
    #[prost(sint64, tag = "2")]
    pub start: i64,
    #[prost(sint64, tag = "3")]
    pub duration: i64,
    #[prost(uint32, tag = "4")]
    pub state: u32,
    #[prost(uint32, optional, tag = "5")]
    pub feeder: Option<u32>,
    #[prost(sint64, tag = "6")]
    pub own_ns: i64,
    #[prost(message, optional, tag = "7")]
    pub follows: Option<Timed>,
    #[prost(sint64, tag = "8")]
    pub idle_ns: i64,
    #[prost(sint64, tag = "9")]
    pub work_ns: i64,
    #[prost(fixed32, tag = "10")]
    pub work: u32,
    #[prost(message, repeated, tag = "11")]
    pub burdens: Vec<Timed>,
    #[prost(sint64, tag = "12")]
    pub exposed_ns: i64,
}

#[derive(Message)]
pub(super) struct Call {
    #[prost(uint32, tag = "1")]
    pub request: u32,
    #[prost(uint64, optional, tag = "2")]
    pub sequence: Option<u64>,
}

/// A place in one of the ledger's lists, and a time.
#[derive(Message)]
pub(super) struct Timed {
    #[prost(uint32, tag = "1")]
    pub place: u32,
    #[prost(sint64, tag = "2")]
    pub ns: i64,
}

#[derive(Message)]
pub(super) struct Request {
    #[prost(string, tag = "1")]
    pub function: String,
    #[prost(fixed64, optional, tag = "2")]
    pub communicator: Option<u64>,
    #[prost(uint32, optional, tag = "3")]
    pub member: Option<u32>,
    #[prost(uint32, optional, tag = "4")]
    pub size: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub peer: Option<u32>,
    #[prost(uint64, optional, tag = "6")]
    pub bytes: Option<u64>,
    #[prost(string, optional, tag = "7")]
    pub datatype: Option<String>,
    #[prost(string, optional, tag = "8")]
    pub site: Option<String>,
    #[prost(bool, tag = "9")]
    pub is_inferred: bool,
}

#[derive(Message)]
pub(super) struct Burden {
    #[prost(string, optional, tag = "1")]
    pub cause: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub detail: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub site: Option<String>,
}

#[derive(Message)]
pub(super) struct Fate {
    #[prost(uint32, tag = "1")]
    pub end: u32,
    #[prost(string, optional, tag = "2")]
    pub call: Option<String>,
    #[prost(uint32, tag = "3")]
    pub waits_for: u32,
    #[prost(string, optional, tag = "4")]
    pub site: Option<String>,
    #[prost(bool, tag = "5")]
    pub is_earlier: bool,
    #[prost(sint64, tag = "6")]
    pub last_seen: i64,
}

#[derive(Message)]
pub(super) struct Group {
    #[prost(fixed64, tag = "1")]
    pub communicator: u64,
    #[prost(uint32, optional, tag = "2")]
    pub size: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub member: Option<u32>,
    #[prost(fixed64, optional, tag = "4")]
    pub parent: Option<u64>,
    #[prost(sint32, optional, tag = "5")]
    pub key: Option<i32>,
}

pub fn encode(ledger: super::Ledger) -> String {
    format!("{VERSION}:{}", BASE64_STANDARD.encode(store(ledger).encode_to_vec()))
}

pub fn decode(text: &str) -> Result<super::Ledger> {
    const DAMAGED: &str = "its ledger is damaged";
    let (version, text) = text.split_once(':').context(DAMAGED)?;
    let bytes = BASE64_STANDARD.decode(text).ok();
    let stored = match version.parse() {
        Ok(1) => bytes.and_then(|it| super::version_1::read(&it)),
        Ok(VERSION) => bytes.and_then(|it| Ledger::decode(&it[..]).ok()),
        Ok(later) if later > VERSION => bail!("a newer cuwhy wrote its ledger (version {later})"),
        _ => None,
    };
    stored.and_then(load).context(DAMAGED)
}

/// Builds one struct from another of the same fields, some of which are converted. It names them
/// all, so a field that only one of the two has stops the build.
macro_rules! convert {
    ($value:expr, $from:path => $to:path { $($same:ident),*; $($other:ident: $new:expr),* }) => {{
        use {$from as Source, $to as Target};
        let Source { $($same,)* $($other),* } = $value;
        Target { $($same,)* $($other: $new),* }
    }};
}

fn each<T, U>(list: Vec<T>, convert: impl FnMut(T) -> U) -> Vec<U> {
    list.into_iter().map(convert).collect()
}

fn store(ledger: super::Ledger) -> Ledger {
    fn code<T: PartialEq>(table: &[T], value: T) -> u32 {
        table.iter().position(|it| *it == value).expect("the table has every value") as u32
    }
    let timed = |(place, ns)| Timed { place, ns };
    let visit = |it| {
        convert!(it, super::Visit => Visit {
            start, duration, feeder, own_ns, idle_ns, work_ns, work, exposed_ns;
            calls: each(calls, |(request, sequence)| Call { request, sequence }),
            state: code(STATES, state),
            follows: follows.map(timed),
            burdens: each(burdens, timed)
        })
    };
    let request = |it| {
        let super::Request {
            function,
            communicator,
            member,
            size,
            peer,
            bytes,
            datatype,
            site,
            is_inferred,
            pattern: _,
        } = it;
        Request { function, communicator, member, size, peer, bytes, datatype, site, is_inferred }
    };
    convert!(ledger, super::Ledger => Ledger {
        step_ns, host_share, mpi_ns, zero_ns;
        visits: each(visits, visit),
        requests: each(requests, request),
        burdens: each(burdens, |it| convert!(it, super::Burden => Burden { cause, detail, site; })),
        groups: each(groups, |it| {
            convert!(it, super::Group => Group { communicator, size, member, parent, key; })
        }),
        fate: Some(convert!(fate, super::Fate => Fate {
            call, site, is_earlier, last_seen;
            end: code(ENDS, end),
            waits_for: code(WAITS, waits_for)
        }))
    })
}

fn load(ledger: Ledger) -> Option<super::Ledger> {
    let timed = |Timed { place, ns }| (place, ns);
    let visit = |it| {
        Some(convert!(it, Visit => super::Visit {
            start, duration, feeder, own_ns, idle_ns, work_ns, work, exposed_ns;
            calls: calls.iter().map(|it| (it.request, it.sequence)).collect(),
            state: *STATES.get(state as usize)?,
            follows: follows.map(timed),
            burdens: burdens.iter().map(|it| (it.place, it.ns)).collect()
        }))
    };
    let request = |it| {
        let Request {
            function,
            communicator,
            member,
            size,
            peer,
            bytes,
            datatype,
            site,
            is_inferred,
        } = it;
        let pattern = Pattern::named(&function);
        super::Request {
            function,
            communicator,
            member,
            size,
            peer,
            bytes,
            datatype,
            site,
            is_inferred,
            pattern,
        }
    };
    Some(convert!(ledger, Ledger => super::Ledger {
        step_ns, host_share, mpi_ns, zero_ns;
        visits: visits.into_iter().map(visit).collect::<Option<_>>()?,
        requests: each(requests, request),
        burdens: each(burdens, |it| convert!(it, Burden => super::Burden { cause, detail, site; })),
        groups: each(groups, |it| {
            convert!(it, Group => super::Group { communicator, size, member, parent, key; })
        }),
        fate: convert!(fate?, Fate => super::Fate {
            call, site, is_earlier, last_seen;
            end: *ENDS.get(end as usize)?,
            waits_for: *WAITS.get(waits_for as usize)?
        })
    }))
}
