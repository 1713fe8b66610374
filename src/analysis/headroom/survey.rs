//! What the rules of headroom look at.

use super::Saving;
use crate::analysis::libraries::kernels::WorkFacts;
use crate::analysis::stats;
use crate::trace::{Device, Id, IdVec, Ns, Op, OpId, Scope, Trace, Work, WorkId};

/// The operations that a change would shorten.
pub type Claims = Vec<(OpId, Saving)>;

pub struct Survey<'a> {
    pub trace: &'a Trace,
    pub scope: &'a Scope,
    pub facts: IdVec<WorkId, WorkFacts>,
    times: IdVec<WorkId, Ns>,
    pub all_ns: Ns,
}

impl<'a> Survey<'a> {
    pub fn new(trace: &'a Trace, scope: &'a Scope) -> Self {
        let times = stats::time_by_work(trace, scope);
        let all_ns = times.iter().copied().fold(0, Ns::saturating_add);
        Self { trace, scope, facts: WorkFacts::of_all(trace), times, all_ns }
    }

    pub fn time_in(&self, is_meant: impl Fn(&Work, WorkFacts) -> bool) -> Ns {
        let meant = self.trace.works.entries().filter(|&(id, work)| is_meant(work, self.facts[id]));
        meant.map(|(id, _)| self.times[id]).fold(0, Ns::saturating_add)
    }

    /// Asks `saving` about each operation whose work `is_meant`.
    pub fn claim(
        &self,
        is_meant: impl Fn(&Work, WorkFacts) -> bool,
        saving: impl Fn(&Op, &Device) -> Option<Saving>,
    ) -> Claims {
        let works = self.trace.works.entries();
        let is_meant = |(id, work)| self.times[id] > 0 && is_meant(work, self.facts[id]);
        let meant: IdVec<WorkId, bool> = works.map(is_meant).collect();
        if !meant.iter().any(|&is_meant| is_meant) {
            return Vec::new();
        }
        let ops = self.scope.ops(self.trace).filter(|(_, op)| meant[op.work]);
        let device = |op| &self.trace.devices[self.trace.device_of(op)];
        ops.filter_map(|(id, op)| Some((id, saving(op, device(id))?))).collect()
    }

    /// Shows `visit` each unbroken run of work that `belongs`, in every stream, with the operations
    /// before and after it.
    pub fn each_run(
        &self,
        belongs: impl Fn(WorkFacts) -> bool,
        mut visit: impl FnMut(Option<OpId>, &[OpId], Option<OpId>),
    ) {
        let mut streams = vec![(None, Vec::new()); self.trace.streams.len()];
        for (id, op) in self.scope.ops(self.trace) {
            let (before, run) = &mut streams[op.stream.index()];
            if belongs(self.facts[op.work]) {
                run.push(id);
                continue;
            }
            if !run.is_empty() {
                visit(*before, run, Some(id));
                run.clear();
            }
            *before = Some(id);
        }
        let unfinished = streams.iter().filter(|(_, run)| !run.is_empty());
        unfinished.for_each(|(before, run)| visit(*before, run, None));
    }

    pub fn facts_of(&self, op: OpId) -> WorkFacts {
        self.facts[self.trace.ops[op].work]
    }

    pub fn duration(&self, op: OpId) -> Ns {
        self.trace.ops[op].duration()
    }
}
