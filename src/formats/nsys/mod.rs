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
mod tables;
#[cfg(test)]
mod tests;
mod unflushed;

use anyhow::Result;

pub use self::report::{EXPORT_NAME, export};
use self::tables::NsysExport;
use super::legacy;
use crate::plumbing::sqlite::Database;
use crate::trace::*;

pub fn read(database: &Database) -> Result<Trace> {
    let (export, mut builder) = (&NsysExport::new(database)?, Builder::new(Recorder::Nsys));
    let mut numbering = gpu::Numbering::read(export)?;
    gpu::read_ops(export, &mut numbering, &mut builder)?;
    let has_per_thread_streams = host::read_calls(export, &mut builder)?;
    gpu::read_details(export, &mut numbering, &mut builder)?;
    gpu::read_peers(export, &mut numbering, &mut builder)?;
    host::read_ranges(export, &mut builder)?;
    collectives::read(export, &mut builder)?;
    host::read_overheads(export, &mut builder)?;
    samples::read(export, &mut builder);
    machine::describe(export, &mut builder)?;
    silence::mark(export, &mut builder)?;
    unflushed::mark(&mut builder.trace);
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
