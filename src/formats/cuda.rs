//! CUDA's and CUPTI's own numbers, which every profiler passes on.

use cupti_sys::*;

use crate::trace::{Api, Direction, MICROSECOND, Memory, Ns};

/// Getters are over a third of some programs' calls, and a quick one explains nothing.
pub fn is_negligible(api: &Api, start: Ns, end: Ns) -> bool {
    const QUICK: Ns = 20 * MICROSECOND;
    end.saturating_sub(start) < QUICK && api.is_trivial()
}

/// `12.6` from 12060.
pub fn version(number: u32) -> Option<String> {
    (number > 0).then(|| format!("{}.{}", number / 1000, number % 1000 / 10))
}

/// An operation's `graph_node`. The lower half of CUPTI's id counts a graph's nodes from 0.
pub fn graph_node(id: i64) -> u32 {
    if id > 0 { (id as u32).saturating_add(1) } else { 0 }
}

/// The upper half is the graph's own id.
pub fn graph_of_node(id: i64) -> u32 {
    (id.max(0) >> 32) as u32
}

pub fn direction(kind: CUpti_ActivityMemcpyKind) -> Direction {
    match kind {
        CUPTI_ACTIVITY_MEMCPY_KIND_HTOD | CUPTI_ACTIVITY_MEMCPY_KIND_HTOA => {
            Direction::HostToDevice
        }
        CUPTI_ACTIVITY_MEMCPY_KIND_DTOH | CUPTI_ACTIVITY_MEMCPY_KIND_ATOH => {
            Direction::DeviceToHost
        }
        CUPTI_ACTIVITY_MEMCPY_KIND_ATOA..=CUPTI_ACTIVITY_MEMCPY_KIND_DTOD => {
            Direction::DeviceToDevice
        }
        CUPTI_ACTIVITY_MEMCPY_KIND_HTOH => Direction::HostToHost,
        CUPTI_ACTIVITY_MEMCPY_KIND_PTOP => Direction::Peer,
        _ => Direction::Unknown,
    }
}

pub fn memory(kind: CUpti_ActivityMemoryKind) -> Memory {
    match kind {
        CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE => Memory::Pageable,
        CUPTI_ACTIVITY_MEMORY_KIND_PINNED => Memory::Pinned,
        CUPTI_ACTIVITY_MEMORY_KIND_DEVICE | CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC => {
            Memory::Device
        }
        CUPTI_ACTIVITY_MEMORY_KIND_ARRAY => Memory::Array,
        CUPTI_ACTIVITY_MEMORY_KIND_MANAGED | CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC => {
            Memory::Managed
        }
        _ => Memory::Unknown,
    }
}
