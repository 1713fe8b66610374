//! Reads Nsight Systems SQLite exports. The schema changes without notice, so every table and
//! column is probed for, and no version number is trusted.

mod chains;
mod collectives;
mod gpu;
mod host;
mod machine;
mod report;
mod samples;
mod silence;
#[cfg(test)]
mod tests;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use self::report::{EXPORT_NAME, export};
use super::legacy;
use crate::plumbing::progress::Task;
use crate::plumbing::sqlite::{Database, NULL};
use crate::trace::*;

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const SYNCS: &str = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION";
const EVENTS: &str = "CUPTI_ACTIVITY_KIND_CUDA_EVENT";
const NVTX: &str = "NVTX_EVENTS";
const OS_CALLS: &str = "OSRT_API";
const LOOKS: &str = "COMPOSITE_EVENTS";
const LOOK_CHAINS: &str = "SAMPLING_CALLCHAINS";
const SWITCHES: &str = "SCHED_EVENTS";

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
    LOOKS,
    LOOK_CHAINS,
    SWITCHES,
];

pub fn read(database: &Database) -> Result<Trace> {
    let (source, mut builder) = (&Source::new(database)?, Builder::new(Recorder::Nsys));
    let mut places = gpu::Places::read(source)?;
    gpu::read_ops(source, &mut places, &mut builder)?;
    let has_per_thread_streams = host::read_calls(source, &mut builder)?;
    gpu::read_details(source, &mut places, &mut builder)?;
    gpu::read_peers(source, &mut places, &mut builder)?;
    host::read_ranges(source, &mut builder)?;
    collectives::read(source, &mut builder)?;
    host::read_overheads(source, &mut builder)?;
    samples::read(source, &mut builder);
    machine::describe(source, &mut builder)?;
    silence::mark(source, &mut builder)?;
    let mut trace = builder.finish_renumbered();
    legacy::infer(&mut trace, has_per_thread_streams);
    Ok(trace)
}

/// The trace's time 0 in Unix time. The records stand without it, so damage there is no error.
pub fn session_start(database: &Database) -> Option<Ns> {
    let mut start = None;
    let read = database.each("TARGET_INFO_SESSION_START_TIME", &["utcEpochNs"], |row| {
        start = row.get(0);
        Ok(())
    });
    start.filter(|time| read.is_ok() && (1..1 << 62).contains(time))
}

struct Source<'a> {
    database: &'a Database,
    strings: Strings,
    bar: Task,
}

impl<'a> Source<'a> {
    fn new(database: &'a Database) -> Result<Self> {
        let rows = TABLES.iter().map(|table| database.length(table)).fold(0, u64::saturating_add);
        let (bar, mut strings) = (Task::new("Reading", rows), Strings::default());
        database.each("StringIds", &["id", "value"], |row| {
            strings.0.extend(row.get(0).zip(row.text(1).map(Into::into)));
            Ok(())
        })?;
        Ok(Self { database, strings, bar })
    }

    fn scan<const N: usize>(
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
struct Strings(FxHashMap<i64, Box<str>>);

impl Strings {
    fn get(&self, id: i64) -> Option<&str> {
        self.0.get(&id).map(|text| &**text)
    }

    /// A symbol's or a module's name. For one that it does not know, nsys writes an address.
    fn name(&self, id: i64) -> Option<&str> {
        self.get(id).filter(|name| !name.is_empty() && !name.starts_with("0x"))
    }
}

/// A 32-bit field; 0 if it is missing.
fn small(value: i64) -> u32 {
    value as u32
}

/// The process of a `globalPid` or `globalTid`.
fn pid_of(global: i64) -> u32 {
    (global >> 24) as u32 & 0xFF_FFFF
}

fn thread_of(builder: &mut Builder, global: i64) -> ThreadId {
    let process = builder.process(pid_of(global));
    builder.thread(process, global as u64 & 0xFF_FFFF)
}

/// CUPTI writes 0 for a time that it lost, and nsys may then subtract the session's start.
fn is_lost(start: i64, end: i64) -> bool {
    end == 0 || start.min(end) < -3600 * SECOND
}

/// An id that is all ones means "none".
fn if_set(id: i64) -> Option<u32> {
    (id != NULL && small(id) != u32::MAX).then_some(small(id))
}
