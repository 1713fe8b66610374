//! What the graphs of a trace's pieces have in common, and none of them could tell by itself.

use std::sync::Arc;

use super::lookup::{self, is_ordered};
use super::sleeps::{self, SampledWait};
use super::span::{self, Mark, RecordId, SpanInterval, Teardown};
use crate::analysis::rulebook::{Machine, PinnedRates, Rulebook};
use crate::plumbing::ratio::Ratio;
use crate::trace::{
    ApiId, CallId, CallKind, ContextId, IdVec, Interval, Ns, OpId, ProcessId, Scope, ThreadId,
    Trace,
};

pub struct SharedFacts<'t> {
    pub trace: &'t Trace,
    pub scope: &'t Scope,
    /// The trace's first moment, from which replays count.
    pub origin: Ns,
    /// Whether a context has more streams with work in the span than it has hardware queues.
    pub oversubscribed: IdVec<ContextId, bool>,
    /// One for each interval of the span.
    pub intervals: Vec<SpanInterval>,
    /// The marks at which each request starts and ends.
    pub requests: Vec<[RecordId; 2]>,
    pub(super) rules: Arc<Rulebook<'t>>,
    pub(super) usual: IdVec<ApiId, Ns>,
    pub(super) launches_block: IdVec<ProcessId, bool>,
    /// By time.
    pub(super) marks: Vec<Mark>,
    pub(super) sampled_waits: Vec<SampledWait>,
    pub(super) teardown: Option<Teardown>,
    first_op: IdVec<CallId, Option<OpId>>,
}

impl<'t> SharedFacts<'t> {
    pub fn new(
        trace: &'t Trace,
        scope: &'t Scope,
        rates: Option<PinnedRates>,
        requests: &[(ThreadId, Interval)],
    ) -> Self {
        let firsts =
            [trace.calls.first().map(|call| call.start), trace.ops.first().map(|op| op.start)];
        let origin = firsts.into_iter().flatten().fold(scope.span.hull().start, Ns::min);
        let marks = span::marks(trace, scope, requests);
        let mut of_requests = vec![[RecordId::Origin; 2]; requests.len()];
        for (place, mark) in (0..).zip(&marks) {
            if let Some(request) = mark.request {
                of_requests[request][usize::from(mark.is_end)] = RecordId::Mark(place);
            }
        }
        let settings = || {
            let rules = Rulebook::new(trace, rates);
            let (launches_block, oversubscribed) = rayon::join(
                || blocking_processes(trace, &rules),
                || oversubscribed(trace, scope, &rules),
            );
            (rules, launches_block, oversubscribed)
        };
        let ((rules, launches_block, oversubscribed), (intervals, (usual, first_op))) =
            rayon::join(settings, || {
                rayon::join(
                    || span::intervals(trace, scope, &marks, origin),
                    || (lookup::usual_durations(trace), first_ops(trace)),
                )
            });
        Self {
            trace,
            scope,
            origin,
            oversubscribed,
            teardown: span::teardown(trace, scope, &intervals),
            intervals,
            requests: of_requests,
            rules: Arc::new(rules),
            usual,
            launches_block,
            marks,
            sampled_waits: sleeps::sampled_waits(trace),
            first_op,
        }
    }

    /// The first operation that a call submitted.
    pub fn submitted(&self, call: CallId) -> Option<OpId> {
        self.first_op[call]
    }

    /// When the record ended in the recording.
    pub fn end(&self, record: RecordId) -> Ns {
        span::end_of(self.trace, &self.marks, self.origin, record)
    }

    /// The time that decides which piece a record belongs to.
    pub fn submitted_at(&self, record: RecordId) -> Ns {
        match record {
            RecordId::Op(op) => self.trace.submitted_at(op),
            RecordId::Call(call) => self.trace.calls[call].start,
            _ => self.end(record),
        }
    }

    /// The record whose end decided the end of one of the span's intervals.
    pub fn last_record(&self, interval: usize) -> Option<RecordId> {
        Some(self.intervals.get(interval)?.ends.last()?.record)
    }

    /// Where the critical path of that interval ends. Teardown lies beyond it.
    pub fn path_end(&self, interval: usize) -> Option<RecordId> {
        let record = self.last_record(interval)?;
        let teardown =
            self.teardown.as_ref().filter(|teardown| RecordId::Call(teardown.wait) == record);
        Some(teardown.map_or(record, |teardown| RecordId::Op(teardown.last_op)))
    }
}

fn first_ops(trace: &Trace) -> IdVec<CallId, Option<OpId>> {
    let mut first = IdVec::from(vec![None; trace.calls.len()]);
    for (id, op) in trace.ops.entries().rev().filter(|(_, op)| is_ordered(trace, op)) {
        if let Some(call) = op.call {
            first[call] = Some(id);
        }
    }
    first
}

/// The processes whose launches return only when their kernels have ended.
fn blocking_processes(trace: &Trace, rules: &Rulebook) -> IdVec<ProcessId, bool> {
    /// Where the trace lacks the environment, timing shows it: nearly every launch outlasts its
    /// kernel.
    const NEARLY_ALL: Ratio = Ratio::percent(90);
    let mut counts = IdVec::from(vec![(0, 0); trace.processes.len()]);
    for op in trace.ops.iter().filter(|op| op.duration() > Machine::SKEW) {
        if let Some(id) = op.call.filter(|&id| trace.api(id).kind == CallKind::Launch) {
            let (all, outlasted) = &mut counts[trace.process_of(id)];
            *all += 1u64;
            *outlasted += u64::from(op.end <= trace.calls[id].end);
        }
    }
    let blocks = |(id, &(all, outlasted)): (ProcessId, &(u64, u64))| {
        rules.settings[id].launches_block || (all > 1 && NEARLY_ALL.is_reached(outlasted, all))
    };
    counts.entries().map(blocks).collect()
}

fn oversubscribed(trace: &Trace, scope: &Scope, rules: &Rulebook) -> IdVec<ContextId, bool> {
    let mut is_used = IdVec::from(vec![false; trace.streams.len()]);
    let mut counts = IdVec::<ContextId, usize>::from(vec![0; trace.contexts.len()]);
    for (_, op) in scope.ops(trace).filter(|(_, op)| is_ordered(trace, op)) {
        if !std::mem::replace(&mut is_used[op.stream], true) {
            counts[trace.streams[op.stream].context] += 1;
        }
    }
    let queues = |id: ContextId| rules.settings[trace.contexts[id].process].hardware_queues;
    counts.entries().map(|(id, &count)| count > queues(id)).collect()
}
