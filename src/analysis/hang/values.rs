//! Waits for a memory value, and the logged calls that could meet them.

use std::collections::BTreeMap;

use super::run::StalledRun;
use crate::trace::{CallId, CallKind, ProcessId};

/// Each wait takes one write; more only matter as ways round a deadlock.
const MAX_WRITERS: usize = 8;
/// Bounds the search among a counter's many writes.
const MAX_LOOKED_AT: usize = 4096;

/// The comparison in a wait's flags.
#[derive(Clone, Copy)]
pub enum WaitCondition {
    AtLeast,
    Equal,
    And,
    Nor,
}

impl WaitCondition {
    pub fn of(flags: Option<u32>) -> Self {
        /// The other bits of `CUstreamWaitValue_flags` ask for a flush.
        const OPERATOR_BITS: usize = 0b11;
        [Self::AtLeast, Self::Equal, Self::And, Self::Nor]
            [flags.unwrap_or(0) as usize & OPERATOR_BITS]
    }

    /// CUDA compares cyclically, so that counters may wrap.
    fn holds(self, stored: u64, wanted: u64, bits: u32) -> bool {
        let (stored, wanted) = (stored << (64 - bits), wanted << (64 - bits));
        match self {
            Self::AtLeast => stored.wrapping_sub(wanted) as i64 >= 0,
            Self::Equal => stored == wanted,
            Self::And => stored & wanted != 0,
            Self::Nor => !(stored | wanted) >> (64 - bits) != 0,
        }
    }
}

/// The writes, copies and memsets that touch each awaited address, in order.
pub struct Writes<'f> {
    run: &'f StalledRun<'f>,
    by_address: BTreeMap<(ProcessId, u64), Vec<CallId>>,
}

impl<'f> Writes<'f> {
    pub fn to(run: &'f StalledRun, waits: impl Iterator<Item = CallId>) -> Self {
        use CallKind::{Copy, CopyAsync, Memset, MemsetAsync, WriteValue};
        let place = |call| Some((run.process(call), run.arguments(call).address?));
        let mut by_address: BTreeMap<_, _> =
            waits.filter_map(place).map(|at| (at, vec![])).collect();
        for id in run.trace.calls.ids() {
            let writes =
                matches!(run.kind(id), WriteValue | Copy | CopyAsync | Memset | MemsetAsync);
            if !writes || !run.took_effect(id) {
                continue;
            }
            let Some((process, start)) = place(id) else { continue };
            let end = start.saturating_add(run.arguments(id).bytes.unwrap_or(1).max(1));
            by_address
                .range_mut((process, start)..(process, end))
                .for_each(|(_, all)| all.push(id));
        }
        Self { run, by_address }
    }

    /// The calls that may meet a wait: later ones, and the last one before it.
    pub fn releasing(&self, wait: CallId, is_unfinished: impl Fn(CallId) -> bool) -> Vec<CallId> {
        let run = self.run;
        let place = run.arguments(wait).address.map(|address| (run.process(wait), address));
        let Some(writes) = place.and_then(|place| self.by_address.get(&place)) else {
            return vec![];
        };
        let (earlier, later) = writes.split_at(writes.partition_point(|&write| write < wait));
        let stream = |call| run.trace.calls[call].stream;
        // An earlier write of an unknown value sets the flag up, unless it may race with the wait.
        let may_race = |write| is_unfinished(write) && stream(write) != stream(wait);
        let last =
            earlier.last().filter(|&&write| self.meets(write, wait).unwrap_or(may_race(write)));
        // A later write in the wait's own stream is the next round's.
        let later =
            later.iter().take(MAX_LOOKED_AT).filter(|&&write| stream(write) != stream(wait));
        let later = later.filter(|&&write| self.meets(write, wait) != Some(false));
        last.into_iter().chain(later).take(MAX_WRITERS).copied().collect()
    }

    /// `None` where the value written is unknown.
    fn meets(&self, write: CallId, wait: CallId) -> Option<bool> {
        let (run, wanted) = (self.run, self.run.arguments(wait));
        let stored = match (run.kind(write), run.arguments(write).value?) {
            (CallKind::WriteValue, value)
            | (CallKind::Memset | CallKind::MemsetAsync, value @ 0) => value,
            _ => return None,
        };
        let bits = if run.trace.api(wait).name.contains("64") { 64 } else { 32 };
        Some(WaitCondition::of(wanted.flags).holds(stored, wanted.value?, bits))
    }
}
