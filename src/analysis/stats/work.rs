//! Which kernels and copies take the time.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::trace::{IdVec, Kernel, Memory, Ns, Scope, Trace, Transfer, Work, WorkId};

/// All executions of one kernel name, one kind of copy, one graph, or of memsets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WorkTotal {
    /// Without its shape or size.
    pub work: Work,
    pub count: u64,
    /// Whole durations, also of operations that stick out of the span.
    pub total_ns: Ns,
    pub max_ns: Ns,
    pub bytes: u64,
}

impl WorkTotal {
    pub fn mean_ns(&self) -> Ns {
        self.total_ns / self.count.max(1) as Ns
    }

    /// Bytes per second.
    pub fn rate(&self) -> Option<f64> {
        if self.bytes > 0 { self.work.rate(self.bytes, self.total_ns) } else { None }
    }
}

/// The most time first.
pub fn work_totals(trace: &Trace, scope: &Scope) -> Vec<WorkTotal> {
    let mut totals = Vec::new();
    let mut places = FxHashMap::default();
    let place = |work: &Work| {
        let work = match *work {
            Work::Kernel(kernel) => Work::Kernel(Kernel::named(kernel.name)),
            Work::Copy(copy) => Work::Copy(Transfer { bytes: None, ..copy }),
            Work::Memset { .. } => Work::Memset { bytes: 0, memory: Memory::Unknown },
            graph @ Work::Graph { .. } => graph,
        };
        *places.entry(work).or_insert_with(|| {
            totals.push(WorkTotal { work, count: 0, total_ns: 0, max_ns: 0, bytes: 0 });
            totals.len() - 1
        })
    };
    let place_of: IdVec<WorkId, usize> = trace.works.iter().map(place).collect();
    for (_, op) in scope.ops(trace) {
        let total = &mut totals[place_of[op.work]];
        total.count += 1;
        total.total_ns = total.total_ns.saturating_add(op.duration());
        total.max_ns = total.max_ns.max(op.duration());
        total.bytes = total.bytes.saturating_add(trace.works[op.work].bytes().unwrap_or(0));
    }
    totals.retain(|total| total.count > 0);
    totals.sort_by_key(|total| Reverse(total.total_ns));
    totals
}
