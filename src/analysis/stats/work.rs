//! Which kernels and copies take the time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::libraries::kernels::{WorkClass, WorkFacts};
use crate::trace::{IdVec, Ns, Scope, Trace, Work, WorkId};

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
        let work = work.without_size();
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

/// Clipped to the span. Operations that overlap each count in full.
pub fn time_by_work(trace: &Trace, scope: &Scope) -> IdVec<WorkId, Ns> {
    let mut times = IdVec::<WorkId, Ns>::from(vec![0; trace.works.len()]);
    for (_, op) in scope.ops(trace) {
        times[op.work] = times[op.work].saturating_add(scope.clip(op.interval()));
    }
    times
}

/// The classes that have any, the most time first.
pub fn time_by_class(trace: &Trace, scope: &Scope) -> Vec<(WorkClass, Ns)> {
    let (facts, mut classes) = (WorkFacts::of_all(trace), BTreeMap::<_, Ns>::new());
    for (work, &time) in time_by_work(trace, scope).entries().filter(|(_, time)| **time > 0) {
        let sum = classes.entry(facts[work].class).or_default();
        *sum = sum.saturating_add(time);
    }
    let mut classes = Vec::from_iter(classes);
    classes.sort_by_key(|&(_, time)| Reverse(time));
    classes
}
