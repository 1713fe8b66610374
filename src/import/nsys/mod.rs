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

use anyhow::{Context as _, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::long::{self, Budget, Spill, Survey};

pub use self::report::{EXPORT_NAME, export};
use super::legacy;
use crate::progress::Task;
use crate::sqlite::{Database, NULL};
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
const OP_TABLES: &[&str] = TABLES.split_at(4).0;

pub fn read(database: &Database) -> Result<Trace> {
    let (source, mut builder) = (Source::new(database, &TABLES)?, Builder::new(Recorder::Nsys));
    let mut places = gpu::Places::read(&source)?;
    gpu::read_ops(&source, &mut places, &mut builder, Builder::op)?;
    let has_per_thread_streams = host::read_calls(&source, &mut builder)?;
    read_rest(&source, &mut places, &mut builder, |_, _| true)?;
    let mut trace = builder.finish_renumbered();
    legacy::infer(&mut trace, has_per_thread_streams);
    Ok(trace)
}

/// `None` for a trace that is to be read whole.
pub fn read_excerpt(database: &Database, budget: Budget) -> Result<Option<(Trace, Survey)>> {
    if !budget.is_exceeded_by(rows(database, OP_TABLES)) {
        return Ok(None);
    }
    let (source, mut names) = (Source::new(database, OP_TABLES)?, Builder::new(Recorder::Nsys));
    let (mut places, mut spill, mut spilled) = (gpu::Places::read(&source)?, Spill::new()?, Ok(()));
    gpu::read_ops(&source, &mut places, &mut names, |builder, op| {
        match op.interval().is_possible() {
            true if spilled.is_ok() => spilled = spill.push(op),
            true => {}
            false => builder.op(op),
        }
    })?;
    spilled.context(long::NO_ROOM)?;
    drop(source);
    long::read(spill, budget, |window, spill| {
        let (database, mut builder) = (database.during(window)?, names.clone());
        let source = Source::new(&database, &TABLES[OP_TABLES.len()..])?;
        let has_per_thread_streams = host::read_calls(&source, &mut builder)?;
        let trace = &builder.trace;
        let pid = |thread: ThreadId| trace.processes[trace.threads[thread].process].pid;
        let called =
            FxHashSet::from_iter(trace.calls.iter().map(|it| (pid(it.thread), it.correlation)));
        let pids: IdVec<StreamId, _> = trace.streams.ids().map(|it| trace.pid_of(it)).collect();
        let is_wanted = |op: &Op| match op.correlation {
            0 => window.touches(op.interval()),
            number => called.contains(&(pids[op.stream], number)),
        };
        spill.ops().filter(is_wanted).for_each(|op| builder.op(op));
        read_rest(&source, &mut places.clone(), &mut builder, |pid, number| {
            called.contains(&(pid, number))
        })?;
        let mut trace = builder.finish();
        legacy::infer(&mut trace, has_per_thread_streams);
        Ok(trace)
    })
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

/// `has_call` says whether a process's call with that correlation has been read.
fn read_rest(
    source: &Source,
    places: &mut gpu::Places,
    builder: &mut Builder,
    has_call: impl Fn(u32, u32) -> bool,
) -> Result<()> {
    gpu::read_details(source, places, builder, has_call)?;
    gpu::read_peers(source, places, builder)?;
    host::read_ranges(source, builder)?;
    collectives::read(source, builder)?;
    host::read_overheads(source, builder)?;
    samples::read(source, builder);
    machine::describe(source, builder)?;
    silence::mark(source, builder)
}

fn rows(database: &Database, tables: &[&str]) -> u64 {
    tables.iter().map(|table| database.length(table)).fold(0, u64::saturating_add)
}

struct Source<'a> {
    database: &'a Database,
    strings: Strings,
    bar: Task,
}

impl<'a> Source<'a> {
    /// The bar counts the rows of these tables.
    fn new(database: &'a Database, tables: &[&str]) -> Result<Self> {
        let (bar, mut strings) = (Task::new("Reading", rows(database, tables)), Strings::default());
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
