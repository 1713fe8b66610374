//! What a process held when it ran out of memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::faults::error_of;
use crate::analysis::rounds::Rounds;
use crate::trace::{Api, CallId, CallKind, Ns, Scope, Trace};

/// Growth in fewer steps is a warm-up, or one large input.
const GROWING_STEPS: usize = 3;

pub struct MemoryInUse {
    pub asked: Option<u64>,
    pub is_pinned: bool,
    /// Of the GPU, where that is known.
    pub capacity: Option<u64>,
    /// The most first. Empty where allocations have no recorded sizes.
    pub holders: Vec<SiteAllocations>,
    /// The number of steps, and what each added on average; 0 if they did not keep adding.
    pub growth: Option<(usize, u64)>,
}

/// The live allocations of one line.
pub struct SiteAllocations {
    pub site: Option<String>,
    pub bytes: u64,
    pub count: usize,
}

impl MemoryInUse {
    pub fn at(trace: &Trace, failed: CallId) -> Self {
        let is_pinned = |api: &Api| api.name.contains("Host");
        let device = |call| trace.arguments_of(call).context.map(|id| trace.contexts[id].device);
        let mut live = BTreeMap::<u64, (CallId, u64)>::new();
        let (mut held, mut history) = (0_u64, Vec::<(Ns, u64)>::new());
        for (id, call) in trace.calls.entries().take_while(|&(id, _)| id < failed) {
            let is_own = trace.process_of(id) == trace.process_of(failed);
            if !is_own || call.is_nested || error_of(trace, id).is_some() {
                continue;
            }
            let (api, arguments) = (trace.api(id), trace.arguments_of(id));
            let Some(address) = arguments.address else { continue };
            let is_alike = is_pinned(api) == is_pinned(trace.api(failed))
                && !api.name.contains("Managed")
                && (is_pinned(api) || device(id).zip(device(failed)).is_none_or(|(a, b)| a == b));
            let gone = match (api.kind, arguments.bytes) {
                (CallKind::Allocate | CallKind::AllocateAsync, Some(bytes)) if is_alike => {
                    held = held.saturating_add(bytes);
                    live.insert(address, (id, bytes))
                }
                (CallKind::Free | CallKind::FreeAsync, _) => live.remove(&address),
                _ => continue,
            };
            held = held.saturating_sub(gone.map_or(0, |(_, bytes)| bytes));
            history.push((call.end, held));
        }
        let mut holders = BTreeMap::<_, (u64, usize)>::new();
        for (call, bytes) in live.into_values() {
            let (total, count) = holders.entry(trace.call_site(call)).or_default();
            (*total, *count) = (total.saturating_add(bytes), *count + 1);
        }
        let holder = |(site, (bytes, count))| SiteAllocations { site, bytes, count };
        let mut holders = Vec::from_iter(holders.into_iter().map(holder));
        holders.sort_by_key(|holder| Reverse(holder.bytes));
        let gpu = device(failed).map(|id| &trace.devices[id]).or(trace.devices.first());
        let is_pinned = is_pinned(trace.api(failed));
        Self {
            asked: trace.arguments_of(failed).bytes,
            is_pinned,
            capacity: if is_pinned { None } else { gpu.and_then(|gpu| gpu.memory_bytes) },
            growth: if holders.is_empty() { None } else { growth(trace, &history) },
            holders,
        }
    }
}

fn growth(trace: &Trace, history: &[(Ns, u64)]) -> Option<(usize, u64)> {
    let steps = Rounds::find(trace, &Scope::whole(trace)).steps?;
    let at = |time: Ns| {
        let earlier = &history[..history.partition_point(|&(changed, _)| changed <= time)];
        earlier.last().map_or(0, |&(_, held)| held)
    };
    let held = Vec::from_iter(steps.bounds.iter().map(|bound| at(bound.time)));
    let rises = held.windows(2).filter(|pair| pair[1] > pair[0]).count();
    let (first, middle, last) = (held[0], held[held.len() / 2], held[held.len() - 1]);
    let keeps_growing = rises >= GROWING_STEPS && first < middle && middle < last;
    Some((steps.count(), if keeps_growing { (last - first) / steps.count() as u64 } else { 0 }))
}
