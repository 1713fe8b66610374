//! What an event is, and the kinds of copies and of memory.

use crate::formats::chrome::{Event, Raw};
use crate::formats::cuda;
use crate::trace::{Direction, Memory, Transfer};

#[derive(Clone, Copy, PartialEq)]
pub enum Category {
    Kernel,
    Copy,
    Memset,
    Call,
    Range,
    PythonFunction,
    Sync,
    Overhead,
    HostNode,
    /// CUPTI's counters for one kernel. Its times are made up.
    Counters,
}

impl Category {
    /// `None` for an event that has no duration, or is of no use here.
    pub fn of(event: &Event) -> Option<Self> {
        Some(match event.category.0 {
            _ if event.phase.0 != b"X" => return None,
            b"kernel" | b"Kernel" => Self::Kernel,
            b"gpu_memcpy" | b"Memcpy" => Self::Copy,
            b"gpu_memset" | b"Memset" => Self::Memset,
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" => Self::Call,
            b"cpu_op" | b"Operator" | b"user_annotation" => Self::Range,
            b"python_function" => Self::PythonFunction,
            b"cuda_sync" => Self::Sync,
            b"overhead" => Self::Overhead,
            b"graph_host_node" => Self::HostNode,
            b"cuda_profiler_range" => Self::Counters,
            _ => return None,
        })
    }

    pub fn is_operation(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy | Self::Memset)
    }
}

/// Kineto has the kinds in the name, `Memcpy HtoD (Pageable -> Device)`, and Cuspy as arguments.
pub fn transfer(event: &Event) -> Transfer {
    let name = event.name.text();
    let kinds = name.split_once('(').and_then(|(_, kinds)| kinds.split_once("->"));
    let (from, to) = match kinds {
        Some((from, to)) => (memory(from), memory(to)),
        None => (memory(&event.source_kind.text()), memory(&event.target_kind.text())),
    };
    let direction =
        direction(if event.copy_kind.0.is_empty() { event.name } else { event.copy_kind });
    Transfer { direction, bytes: size(event), from, to, is_migration: false }
}

pub fn memset_target(event: &Event) -> Memory {
    match event.name.text().split_once('(') {
        Some((_, kind)) => memory(kind),
        None => memory(&event.target_kind.text()),
    }
}

pub fn size(event: &Event) -> Option<u64> {
    event.bytes.integer()?.try_into().ok()
}

/// From words, or from CUPTI's number.
fn direction(kind: Raw) -> Direction {
    const DIRECTIONS: [(Direction, &[&str]); 5] = [
        (Direction::HostToDevice, &["HtoD", "HtoA", "HostToDevice"]),
        (Direction::DeviceToHost, &["DtoH", "AtoH", "DeviceToHost"]),
        (Direction::DeviceToDevice, &["DtoD", "DtoA", "AtoD", "AtoA", "DeviceToDevice"]),
        (Direction::HostToHost, &["HtoH", "HostToHost"]),
        (Direction::Peer, &["PtoP"]),
    ];
    if let Some(number) = kind.id() {
        return cuda::direction(number);
    }
    let text = kind.text();
    let named = DIRECTIONS.iter().find(|(_, words)| words.iter().any(|word| text.contains(word)));
    named.map_or(Direction::Unknown, |&(direction, _)| direction)
}

/// From the first word of CUPTI's name for it, or from its number.
pub fn memory(kind: &str) -> Memory {
    const KINDS: [(Memory, &str); 5] = [
        (Memory::Pageable, "pageable"),
        (Memory::Pinned, "pinned"),
        (Memory::Device, "device"),
        (Memory::Array, "array"),
        (Memory::Managed, "managed"),
    ];
    let word = kind.trim_start().split([' ', ')', '_', '.']).next().unwrap_or_default();
    match KINDS.iter().find(|(_, name)| name.eq_ignore_ascii_case(word)) {
        Some(&(memory, _)) => memory,
        None => word.parse().map_or(Memory::Unknown, cuda::memory),
    }
}
