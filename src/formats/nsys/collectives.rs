//! NCCL's calls, which an export has as NVTX ranges with their arguments as JSON. The ranges are
//! NCCL's own, or with `--trace nccl` those of nsys's profiler plugin.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::tables::{NVTX, NsysExport, pid_of, thread_of};
use crate::analysis::libraries::communicators::{NcclCall, memberships};
use crate::analysis::libraries::exchanges::is_nccl_exchange;
use crate::plumbing::sqlite::NULL;
use crate::trace::*;

/// The plugin's mark for a communicator that is made.
const PLUGIN_INIT: &str = "NCCL plugin init";

#[derive(Default, Deserialize)]
struct NcclPayload {
    #[serde(rename = "NCCL communicator ID", alias = "Hash")]
    communicator: Option<u64>,
    #[serde(rename = "Parent NCCL communicator ID")]
    parent: Option<u64>,
    #[serde(rename = "No. of ranks", alias = "NumRanks")]
    size: Option<u32>,
    #[serde(rename = "Rank")]
    member: Option<u32>,
    #[serde(rename = "Key")]
    key: Option<i32>,
    num_exclude: Option<u32>,
    #[serde(rename = "Message size [bytes]")]
    bytes: Option<u64>,
    #[serde(rename = "Peer rank", alias = "Root", alias = "Peer")]
    peer: Option<u32>,
    // The rest are the plugin's.
    #[serde(rename = "Count")]
    elements: Option<u64>,
    /// The id of a string.
    #[serde(rename = "Datatype")]
    datatype: Option<Value>,
    /// The same in a call and in the later ranges of its work, of which only those name the peer.
    #[serde(rename = "ApiId")]
    call: Option<u64>,
    /// Only a call has it.
    #[serde(rename = "ApiGroupId")]
    group: Option<u64>,
}

struct NcclRange {
    time: Interval,
    thread: ThreadId,
    name: String,
    payload: NcclPayload,
}

pub fn read(export: &NsysExport, builder: &mut Builder) -> Result<()> {
    let mut by_process = BTreeMap::<_, Vec<_>>::new();
    for event in events(export, builder)? {
        by_process.entry(builder.trace.threads[event.thread].process).or_default().push(event);
    }
    for (process, mut events) in by_process {
        events.sort_by_key(|event| (event.time.start, std::cmp::Reverse(event.time.end)));
        let counted = read_memberships(process, &events, &mut builder.trace);
        read_calls(export, &events, &counted, builder);
    }
    // Groups that nothing joins each have a rank 0.
    let ranks = Vec::from_iter(builder.trace.processes.iter().filter_map(|process| process.rank));
    if FxHashSet::from_iter(&ranks).len() < ranks.len() {
        builder.trace.processes.iter_mut().for_each(|process| process.rank = None);
    } else if let [rank] = ranks[..] {
        builder.trace.origin.rank = Some(rank);
    }
    Ok(())
}

fn events(export: &NsysExport, builder: &mut Builder) -> Result<Vec<NcclRange>> {
    const DOMAIN: i64 = 75;
    let (mut events, mut domains) = (Vec::new(), FxHashSet::default());
    if !export.database.has("NVTX_PAYLOAD_SCHEMAS") {
        return Ok(events);
    }
    let columns =
        ["start", "end", "eventType", "globalTid", "domainId", "textId", "text", "jsonText"];
    export.database.each(NVTX, &columns, |row| {
        let [start, end, kind, global, domain, text] = row.integers();
        let name = row.text(6).filter(|name| !name.is_empty());
        let Some(name) = name.as_deref().or(export.strings.get(text)) else { return Ok(()) };
        let domain = (pid_of(global), domain);
        let time = Interval::new(start, if end == NULL { start } else { end.max(start) });
        if kind == DOMAIN {
            if name == "NCCL" {
                domains.insert(domain);
            }
        } else if (name.starts_with("nccl") || domains.contains(&domain)) && time.is_possible() {
            let payload = row.text(7).and_then(|json| parse(&json)).unwrap_or_default();
            events.push(NcclRange {
                time,
                thread: thread_of(builder, global),
                name: name.into(),
                payload,
            });
        }
        Ok(())
    })?;
    Ok(events)
}

/// The plugin gives a list of two objects: the call, and its communicator.
fn parse(json: &str) -> Option<NcclPayload> {
    if !json.starts_with('[') {
        return serde_json::from_str(json).ok();
    }
    let objects: Vec<Map<String, Value>> = serde_json::from_str(json).ok()?;
    serde_json::from_value(objects.into_iter().flatten().collect::<Map<_, _>>().into()).ok()
}

/// Returns the communicators whose calls were all seen.
fn read_memberships(process: ProcessId, events: &[NcclRange], trace: &mut Trace) -> FxHashSet<u64> {
    let mention = |NcclRange { name, payload, .. }: &NcclRange| {
        let &NcclPayload { communicator: id, parent, size, member, key, num_exclude, .. } = payload;
        let function = if name == PLUGIN_INIT { "ncclCommInitRank" } else { name };
        let is_wanted = id.is_some() || NcclCall::makes_one(function);
        let mention = || NcclCall {
            function: function.into(),
            id,
            parent,
            size,
            member,
            key,
            excluded: num_exclude,
        };
        is_wanted.then(mention)
    };
    let mentions = Vec::from_iter(events.iter().filter_map(mention));
    let found = memberships(process, &mentions);

    // An export's environments are not read, and the whole job is the largest group. A process
    // that drives several GPUs is several members of it, and has no one rank.
    let made = mentions.iter().filter(|mention| mention.function.starts_with("ncclCommInit"));
    let ends = mentions.iter().filter(|mention| !NcclCall::makes_one(&mention.function));
    let ranks = Vec::from_iter(
        made.chain(ends).filter_map(|mention| Some((mention.id, mention.size?, mention.member?))),
    );
    let largest = ranks.iter().rev().max_by_key(|&&(_, size, _)| size).filter(|group| group.1 > 1);
    trace.processes[process].rank = largest
        .filter(|own| {
            ranks.iter().all(|other| (other.0, other.1) != (own.0, own.1) || other.2 == own.2)
        })
        .map(|&(.., member)| member);

    // In a trace that began late, a communicator from before could pass for one made without an id.
    let saw_start =
        mentions.first().is_some_and(|mention| mention.function.starts_with("ncclCommInit"));
    let is_named = |id| {
        let names = |mention: &NcclCall| {
            NcclCall::makes_one(&mention.function) && mention.function != "ncclCommShrink"
        };
        mentions.iter().any(|mention| mention.id == Some(id) && names(mention))
    };
    let counted = found.iter().filter(|(membership, was_made)| {
        *was_made && (saw_start || is_named(membership.communicator))
    });
    trace.memberships.extend(found.iter().map(|&(membership, _)| membership));
    counted.map(|(membership, _)| membership.communicator).collect()
}

fn read_calls(
    export: &NsysExport,
    events: &[NcclRange],
    counted: &FxHashSet<u64>,
    builder: &mut Builder,
) {
    let work = events.iter().map(|event| &event.payload).filter(|payload| payload.group.is_none());
    let peers = FxHashMap::from_iter(
        work.filter_map(|payload| Some(((payload.communicator?, payload.call?), payload.peer?))),
    );
    // For each thread, the ends of the plugin's latest group and of that group's launch.
    let mut groups = FxHashMap::<ThreadId, (Ns, Ns)>::default();
    let mut counts = FxHashMap::<_, u64>::default();
    for &NcclRange { time, thread, ref name, ref payload } in events {
        let (group_end, launch_end) = groups.entry(thread).or_insert((Ns::MIN, Ns::MIN));
        match &**name {
            "API Group" => *group_end = time.end,
            "GroupLaunch" => *launch_end = time.end,
            _ => {}
        }
        let (pattern, is_plugins) = (Pattern::named(name), !name.starts_with("nccl"));
        let function = if is_plugins { format!("nccl{name}") } else { name.clone() };
        // The plugin gives a call's name to the ranges of its work too.
        let is_call = match (is_plugins, payload.communicator) {
            (true, Some(_)) => payload.group.is_some(),
            (true, None) => (*launch_end..*group_end).contains(&time.start),
            (false, described) => described.is_some(),
        };
        if !is_call || !is_nccl_exchange(&function) {
            continue;
        }
        let (communicator, has_root) = (payload.communicator, !pattern.joins_all());
        let peer = payload.peer.or_else(|| peers.get(&communicator.zip(payload.call)?).copied());
        let peer = if has_root { peer } else { None };
        let lane = pattern.is_pairwise().then_some((pattern, peer));
        let is_counted = communicator.is_some_and(|id| counted.contains(&id))
            && lane.is_none_or(|(_, peer)| peer.is_some());
        let count = counts.entry((communicator, lane)).or_default();
        let datatype = payload.datatype.as_ref().and_then(|value| {
            value.as_str().or(export.strings.get(value.as_i64().unwrap_or(NULL)))
        });
        builder.exchange(Exchange {
            communicator,
            sequence: is_counted.then(|| std::mem::replace(count, *count + 1)),
            peer,
            bytes: payload.bytes.or_else(|| payload.elements?.checked_mul(width(datatype?)?)),
            is_inferred: communicator.is_none(),
            ..Exchange::new(time, thread, function)
        });
    }
}

/// The first number in `ncclBfloat16` or `ncclFloat8e4m3` is its bits.
fn width(datatype: &str) -> Option<u64> {
    let bits = datatype.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?;
    Some(bits.parse::<u64>().ok()? / 8)
}
