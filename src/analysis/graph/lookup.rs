//! Indices over a trace that building its graph needs.

use std::cell::OnceCell;

use crate::trace::{
    ApiId, CallId, Id, IdVec, Interval, MICROSECOND, Ns, Op, OpId, ProcessId, StreamKind, Trace,
};

/// How far a search goes through neighbouring records.
pub const NEARBY: usize = 64;

pub struct Lookup<'t> {
    trace: &'t Trace,
    /// The next operation of the same call.
    pub sibling: IdVec<OpId, Option<OpId>>,
    /// The operation that started before it in its stream.
    pub previous: IdVec<OpId, Option<OpId>>,
    by_end: OnceCell<Vec<OpId>>,
}

impl<'t> Lookup<'t> {
    pub fn new(trace: &'t Trace, first_op: &mut IdVec<CallId, Option<OpId>>) -> Self {
        let mut sibling = IdVec::from(vec![None; trace.ops.len()]);
        for (id, op) in trace.ops.entries().rev().filter(|(_, op)| is_ordered(trace, op)) {
            if let Some(call) = op.call {
                sibling[id] = first_op[call].replace(id);
            }
        }
        let mut latest = vec![None; trace.streams.len()];
        let previous = trace.ops.entries().map(|(id, op)| latest[op.stream.index()].replace(id));
        Self { trace, sibling, previous: previous.collect(), by_end: OnceCell::new() }
    }

    /// The operations of a process that ended in the window, latest first.
    pub fn ended_in(&self, process: ProcessId, window: Interval) -> impl Iterator<Item = OpId> {
        let (trace, ops) = (self.trace, &self.trace.ops);
        let by_end = self.by_end.get_or_init(|| {
            let mut ids = Vec::from_iter(ops.ids().filter(|&id| is_ordered(trace, &ops[id])));
            ids.sort_by_key(|&id| ops[id].end);
            ids
        });
        let earlier = &by_end[..by_end.partition_point(|&id| ops[id].end <= window.end)];
        (earlier.iter().copied().rev().take(NEARBY))
            .take_while(move |&id| ops[id].end > window.start)
            .filter(move |&id| trace.context_of(ops[id].stream).process == process)
    }
}

/// Migrations belong to no stream, so they neither wait nor are waited for.
pub fn is_ordered(trace: &Trace, op: &Op) -> bool {
    trace.streams[op.stream].kind != StreamKind::Migrations
}

/// The median of each function's calls, unless most of them were held up.
pub fn usual_durations(trace: &Trace) -> IdVec<ApiId, Ns> {
    const TIMED_CALLS: usize = 4096;
    const LONGEST_USUAL: Ns = 25 * MICROSECOND;
    /// A call that nothing holds up takes at most so many times as long as the quickest tenth do.
    const SLOWER_THAN_QUICK: Ns = 2;
    const QUICK_PERCENT: usize = 10;
    let mut samples: IdVec<ApiId, Vec<Ns>> = trace.apis.iter().map(|_| Vec::new()).collect();
    for call in trace.calls.iter() {
        if samples[call.api].len() < TIMED_CALLS {
            samples[call.api].push(call.duration());
        }
    }
    let usual = |samples: &mut Vec<Ns>| {
        samples.sort_unstable();
        let at = |percent: usize| samples.get(samples.len() * percent / 100).copied().unwrap_or(0);
        at(50).min(SLOWER_THAN_QUICK * at(QUICK_PERCENT)).min(LONGEST_USUAL)
    };
    samples.iter_mut().map(usual).collect()
}
