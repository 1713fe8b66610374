//! An export's tables, and how their ids and times are written.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::plumbing::progress::Progress;
use crate::plumbing::sqlite::{Database, NULL};
use crate::trace::*;

pub const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
pub const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
pub const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
pub const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
pub const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
pub const SYNCS: &str = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION";
pub const EVENTS: &str = "CUPTI_ACTIVITY_KIND_CUDA_EVENT";
pub const NVTX: &str = "NVTX_EVENTS";
pub const OS_CALLS: &str = "OSRT_API";
pub const CPU_SAMPLES: &str = "COMPOSITE_EVENTS";
pub const CPU_SAMPLE_CHAINS: &str = "SAMPLING_CALLCHAINS";
pub const SWITCHES: &str = "SCHED_EVENTS";

const TABLES: [&str; 12] = [
    KERNELS,
    COPIES,
    MEMSETS,
    GRAPHS,
    CALLS,
    SYNCS,
    EVENTS,
    NVTX,
    OS_CALLS,
    CPU_SAMPLES,
    CPU_SAMPLE_CHAINS,
    SWITCHES,
];

/// Kinds of NVTX event: the two ways to make a range.
pub const PUSH_POP: i64 = 59;
pub const START_END: i64 = 60;

pub struct NsysExport<'a> {
    pub database: &'a Database,
    pub strings: Strings,
    pub bar: Progress,
}

impl<'a> NsysExport<'a> {
    pub fn new(database: &'a Database) -> Result<Self> {
        let rows = TABLES.iter().map(|table| database.length(table)).fold(0, u64::saturating_add);
        let (bar, mut strings) = (Progress::new("Reading", rows), Strings::default());
        database.each("StringIds", &["id", "value"], |row| {
            strings.0.extend(row.get(0).zip(row.text(1).map(Into::into)));
            Ok(())
        })?;
        Ok(Self { database, strings, bar })
    }

    pub fn scan<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        mut visit: impl FnMut([i64; N]),
    ) -> Result<()> {
        self.database.scan(table, columns, &self.bar, |row| {
            visit(row);
            Ok(())
        })
    }
}

#[derive(Default)]
pub struct Strings(pub FxHashMap<i64, Box<str>>);

impl Strings {
    pub fn get(&self, id: i64) -> Option<&str> {
        self.0.get(&id).map(|text| &**text)
    }

    /// A symbol's or a module's name. For one that it does not know, nsys writes an address.
    pub fn name(&self, id: i64) -> Option<&str> {
        self.get(id).filter(|name| !name.is_empty() && !name.starts_with("0x"))
    }
}

/// A 32-bit field; 0 if it is missing.
pub fn small(value: i64) -> u32 {
    value as u32
}

/// The process of a `globalPid` or `globalTid`.
pub fn pid_of(global: i64) -> u32 {
    (global >> 24) as u32 & 0xFF_FFFF
}

pub fn tid_of(global: i64) -> u64 {
    global as u64 & 0xFF_FFFF
}

pub fn thread_of(builder: &mut Builder, global: i64) -> ThreadId {
    let process = builder.process(pid_of(global));
    builder.thread(process, tid_of(global))
}

/// CUPTI writes 0 for a time that it lost, and nsys may then subtract the session's start.
pub fn is_lost(start: i64, end: i64) -> bool {
    /// No session takes this long to start.
    const FAR_BEFORE_START: Ns = -3600 * SECOND;
    end == 0 || start.min(end) < FAR_BEFORE_START
}

/// An id that is all ones means "none".
pub fn if_set(id: i64) -> Option<u32> {
    (id != NULL && small(id) != u32::MAX).then_some(small(id))
}
