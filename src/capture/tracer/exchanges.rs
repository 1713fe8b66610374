//! Logs the calls of NCCL and MPI, numbered so that ranks can be matched in any part of a run.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::format::{self, header};
use crate::spool::OpenRecord;
use crate::sys::{FastMap, lock};
use crate::thread::Thread;
use crate::tracer::TABLE_LIMIT;

/// The peer of sends, or of receives. A communicator's collectives have none.
pub type Lane = Option<(u32, bool)>;

#[derive(Default)]
pub struct Counts {
    calls: Mutex<FastMap<(u64, Lane), u64>>,
    communicators: Mutex<HashSet<u64>>,
}

impl Counts {
    /// `None` once the table is full: a count that began anew would be a wrong one.
    fn next(&self, communicator: u64, lane: Lane) -> Option<u64> {
        let mut counts = lock(&self.calls);
        (counts.len() < TABLE_LIMIT || counts.contains_key(&(communicator, lane))).then_some(())?;
        let count = counts.entry((communicator, lane)).or_default();
        Some(std::mem::replace(count, *count + 1))
    }
}

/// Fills in the time, the stack and the number.
pub fn begin(thread: &mut Thread, call: format::Exchange, lane: Lane) -> Option<OpenRecord> {
    let Thread { log, stacks, .. } = thread;
    log.tracer.spool.set(header::HAS_EXCHANGED, 1);
    crate::background::keep_alive(log.tracer);
    let sequence = call.communicator.and_then(|id| log.tracer.exchanges.next(id, lane));
    // NCCL does not name every communicator as it is made, and this call may not be kept.
    if let (Some(id), Some(0), None) = (call.communicator, sequence, call.size)
        && lock(&log.tracer.exchanges.communicators).insert(id)
    {
        log.tracer.define(&format::Communicator { id: Some(id), ..Default::default() });
    }
    let stack = stacks.take(log, true);
    log.append(&format::Exchange { start: log.now(), stack, sequence, ..call }, log.lasts(false))
}
