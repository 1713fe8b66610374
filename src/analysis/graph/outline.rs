//! What the graphs of a trace's pieces have in common, and none of them could tell by itself.

use std::sync::Arc;

use super::lookup::{self, is_ordered};
use super::sleeps::{self, Nap};
use super::span::{self, Mark, Stretch};
use super::teardown::{self, Teardown};
use super::{settle, slow_calls};
use crate::analysis::rulebook::{PinnedRates, Rulebook};
use crate::trace::{
    ApiId, CallId, ContextId, IdVec, Interval, Ns, OpId, ProcessId, Scope, ThreadId, Trace,
};

/// A node by the name that it has in every piece. The ids are the whole trace's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    Op(OpId),
    Call(CallId),
    /// By its place among the outline's marks.
    Mark(u32),
    Origin,
}

pub struct Outline<'t> {
    pub trace: &'t Trace,
    pub scope: &'t Scope,
    /// The trace's first moment, from which replays count.
    pub origin: Ns,
    /// Whether a context has more streams with work in the span than it has hardware queues.
    pub oversubscribed: IdVec<ContextId, bool>,
    /// One for each interval of the span.
    pub stretches: Vec<Stretch>,
    /// The marks at which each request starts and ends.
    pub requests: Vec<[Record; 2]>,
    pub(super) rules: Arc<Rulebook<'t>>,
    pub(super) usual: IdVec<ApiId, Ns>,
    pub(super) launches_block: IdVec<ProcessId, bool>,
    /// By time.
    pub(super) marks: Vec<Mark>,
    pub(super) naps: Vec<Nap>,
    pub(super) teardown: Option<Teardown>,
    first_op: IdVec<CallId, Option<OpId>>,
}

impl<'t> Outline<'t> {
    pub fn new(
        trace: &'t Trace,
        scope: &'t Scope,
        rates: Option<PinnedRates>,
        requests: &[(ThreadId, Interval)],
    ) -> Self {
        let firsts = [trace.calls.first().map(|it| it.start), trace.ops.first().map(|it| it.start)];
        let origin = firsts.into_iter().flatten().fold(scope.span.hull().start, Ns::min);
        let marks = span::marks(trace, scope, requests);
        let mut of_requests = vec![[Record::Origin; 2]; requests.len()];
        for (place, mark) in (0..).zip(&marks) {
            if let Some(request) = mark.request {
                of_requests[request][usize::from(mark.is_end)] = Record::Mark(place);
            }
        }
        let settings = || {
            let rules = Rulebook::new(trace, rates);
            let (launches_block, oversubscribed) = rayon::join(
                || slow_calls::blocking_processes(trace, &rules),
                || settle::oversubscribed(trace, scope, &rules),
            );
            (rules, launches_block, oversubscribed)
        };
        let ((rules, launches_block, oversubscribed), (stretches, (usual, first_op))) =
            rayon::join(settings, || {
                rayon::join(
                    || span::stretches(trace, scope, &marks, origin),
                    || (lookup::usual_durations(trace), first_ops(trace)),
                )
            });
        Self {
            trace,
            scope,
            origin,
            oversubscribed,
            teardown: teardown::find(trace, scope, &stretches),
            stretches,
            requests: of_requests,
            rules: Arc::new(rules),
            usual,
            launches_block,
            marks,
            naps: sleeps::naps(trace),
            first_op,
        }
    }

    /// The first operation that a call submitted.
    pub fn submitted(&self, call: CallId) -> Option<OpId> {
        self.first_op[call]
    }

    /// When the record ended in the recording.
    pub fn end(&self, record: Record) -> Ns {
        span::end_of(self.trace, &self.marks, self.origin, record)
    }

    /// The time that decides which piece a record belongs to.
    pub fn submitted_at(&self, record: Record) -> Ns {
        match record {
            Record::Op(op) => self.trace.submitted_at(op),
            Record::Call(call) => self.trace.calls[call].start,
            _ => self.end(record),
        }
    }

    /// The record whose end decided the end of a stretch.
    pub fn last_record(&self, stretch: usize) -> Option<Record> {
        Some(self.stretches.get(stretch)?.ends.last()?.record)
    }

    /// Where the critical path of a stretch ends. Teardown lies beyond it.
    pub fn path_end(&self, stretch: usize) -> Option<Record> {
        let record = self.last_record(stretch)?;
        let teardown = self.teardown.as_ref().filter(|it| Record::Call(it.wait) == record);
        Some(teardown.map_or(record, |it| Record::Op(it.last_op)))
    }
}

fn first_ops(trace: &Trace) -> IdVec<CallId, Option<OpId>> {
    let mut first = IdVec::from(vec![None; trace.calls.len()]);
    for (id, op) in trace.ops.entries().rev().filter(|(_, op)| is_ordered(trace, op)) {
        op.call.inspect(|&call| first[call] = Some(id));
    }
    first
}
