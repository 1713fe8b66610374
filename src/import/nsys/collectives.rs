//! NCCL's description of its calls, which an export has as JSON beside their NVTX ranges.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{NVTX, Source, thread_of};
use crate::trace::{Builder, Exchange, Interval, Pattern};

#[derive(Clone, Copy, Deserialize)]
struct Payload {
    #[serde(rename = "NCCL communicator ID")]
    communicator: u64,
    #[serde(rename = "Message size [bytes]")]
    bytes: Option<u64>,
    #[serde(rename = "No. of ranks")]
    size: Option<u32>,
    #[serde(rename = "Rank")]
    member: Option<u32>,
    #[serde(rename = "Peer rank", alias = "Root")]
    peer: Option<u32>,
}

pub fn read(source: &Source, builder: &mut Builder) -> Result<()> {
    let mut calls = Vec::new();
    let columns = ["start", "end", "globalTid", "textId", "jsonText"];
    let is_described = source.database.has("NVTX_PAYLOAD_SCHEMAS");
    if is_described {
        source.database.each(NVTX, &columns, |row| {
            let [start, end, global, name] = row.integers();
            let payload = row.text(4).and_then(|json| serde_json::from_str::<Payload>(&json).ok());
            calls.extend(
                payload
                    .zip(source.strings.get(name))
                    .map(|it| (Interval::new(start, end.max(start)), global, it)),
            );
            Ok(())
        })?;
    }
    calls.sort_by_key(|call| call.0);
    let (mut places, mut counts, mut largest) =
        (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
    for (time, global, (payload, name)) in calls.into_iter().filter(|call| call.0.is_possible()) {
        let thread = thread_of(builder, global);
        let (process, Payload { communicator, bytes, peer, .. }) =
            (builder.trace.threads[thread].process, payload);
        if let Some((size, member)) = payload.size.zip(payload.member) {
            places.insert((process, communicator), (size, member));
            // An export's environments are not read, and the whole job is the largest group.
            if size > *largest.get(&process).unwrap_or(&1) {
                largest.insert(process, size);
                builder.trace.processes[process].rank = Some(member);
            }
        } else if bytes.is_some() {
            let place = places.get(&(process, communicator)).copied();
            let lane = Pattern::named(name).is_pairwise().then_some((name, peer));
            let count: &mut u64 = counts.entry((process, communicator, lane)).or_default();
            let (sequence, (size, member)) =
                (place.map(|_| std::mem::replace(count, *count + 1)), place.unzip());
            let (communicator, plain) =
                (Some(communicator), Exchange::new(time, thread, name.into()));
            builder.exchange(Exchange {
                communicator,
                sequence,
                member,
                size,
                peer,
                bytes,
                ..plain
            });
        }
    }
    if let [rank] = Vec::from_iter(builder.trace.processes.iter().filter_map(|it| it.rank))[..] {
        builder.trace.origin.rank = Some(rank);
    }
    Ok(())
}
