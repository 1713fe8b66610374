//! One side of a comparison.

use std::collections::{BTreeMap, BTreeSet};

use super::work::Durations;
use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::libraries::kernels::WorkClass;
use crate::analysis::stats::{self, DeviceUsage, Usage};
use crate::plumbing::units;
use crate::trace::{CallKind, Id, IdVec, Ns, RangeKind, Scope, ThreadId, Trace, Work, file_name};

/// A cause with less of the critical path than this is not worth a replay.
const MIN_REPLAYED_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CauseTime {
    /// On the critical path.
    pub lost_ns: Ns,
    /// What its fix would gain, with the fixes of the causes that hide it; `None` if that was not
    /// worked out.
    pub gain_ns: Option<Ns>,
}

impl CauseTime {
    pub fn cost_ns(self) -> Ns {
        self.gain_ns.unwrap_or(self.lost_ns)
    }

    pub fn per(self, rounds: f64) -> Self {
        let each = |ns: Ns| (ns as f64 / rounds) as Ns;
        Self { lost_ns: each(self.lost_ns), gain_ns: self.gain_ns.map(each) }
    }
}

pub struct DiffSide<'a> {
    pub trace: &'a Trace,
    pub scope: &'a Scope,
    pub usage: Usage,
    pub(super) classes: BTreeMap<WorkClass, Ns>,
    /// The lengths of the chosen range's occurrences.
    pub(super) ranges: Durations,
    /// The names of the user's source files, as far as stacks show them.
    pub(super) files: BTreeSet<&'a str>,
    /// The causes that the report would name.
    pub(super) findings: Vec<Cause>,
    causes: BTreeMap<Cause, CauseTime>,
    /// How often each cause held something up, on the critical path or off it.
    pub(super) holdups: [Ns; Cause::ALL.len()],
}

impl<'a> DiffSide<'a> {
    pub fn new(analysis: &Analysis<'a>) -> Self {
        let (trace, scope, diagnosis) = (analysis.trace(), analysis.scope(), analysis.diagnosis());
        let lost = diagnosis.path.causes();
        // A server's span is as long as its clients make it, whatever is fixed.
        let is_replayed = |&&(cause, lost_ns): &&(Cause, Ns)| {
            cause.has_fix()
                && units::share(lost_ns, scope.span_ns()) >= MIN_REPLAYED_SHARE
                && diagnosis.requests.is_none()
        };
        let replayed = Vec::from_iter(lost.iter().filter(is_replayed).map(|it| it.0));
        let mut causes = BTreeMap::from_iter(
            lost.iter().map(|&(it, lost_ns)| (it, CauseTime { lost_ns, gain_ns: None })),
        );
        for (&cause, span_ns) in replayed.iter().zip(analysis.spans_without_each(&replayed)) {
            causes.entry(cause).or_default().gain_ns = Some((diagnosis.replay_ns - span_ns).max(0));
        }
        for joint in diagnosis
            .findings
            .iter()
            .filter(|it| it.causes.len() > 1 && diagnosis.requests.is_none())
        {
            for &cause in &joint.causes {
                causes.entry(cause).or_default().gain_ns = Some(joint.gain.span_ns);
            }
        }
        let findings = diagnosis.findings.iter().flat_map(|it| it.causes.iter().copied()).collect();
        let (usage, ranges) = (Usage::new(trace, scope), occurrences(trace, scope));
        let holdups = Cause::ALL.map(|cause| analysis.holdups(cause) as Ns);
        let own = trace.stacks.iter().flat_map(|it| &it.frames).filter(|frame| frame.is_user);
        let files = own.filter_map(|frame| Some(file_name(&trace.texts[frame.file?]))).collect();
        let classes = stats::time_by_class(trace, scope).into_iter().collect();
        Self { trace, scope, usage, classes, ranges, files, findings, causes, holdups }
    }

    /// A figure's mean over the GPUs.
    pub fn per_gpu(&self, figure: impl Fn(&DeviceUsage) -> Ns) -> Ns {
        self.usage.total(figure) / self.usage.devices.len().max(1) as Ns
    }

    pub fn busy_ns(&self) -> Ns {
        self.per_gpu(|gpu| gpu.busy_ns)
    }

    pub fn mean_concurrency(&self) -> f64 {
        units::share(self.work_ns(), self.usage.total(|gpu| gpu.busy_ns))
    }

    /// The operations' times, added up however they overlap.
    pub(super) fn work_ns(&self) -> Ns {
        self.usage.total(|gpu| (gpu.concurrency.mean() * gpu.busy_ns as f64) as Ns)
    }

    pub fn time_of(&self, cause: Cause) -> CauseTime {
        self.causes.get(&cause).copied().unwrap_or_default()
    }

    /// The calls and operations in the span.
    pub(super) fn records(&self) -> Ns {
        let is_counted = |&call: &_| {
            !self.trace.calls[call].is_nested && self.scope.contains_call(self.trace, call)
        };
        self.trace.calls.ids().filter(is_counted).count() as Ns
            + self.usage.total(|gpu| gpu.counts.total() as Ns)
    }

    /// Whether graph launches are recorded whole, node by node, or not at all.
    pub(super) fn graph_detail(&self) -> Option<bool> {
        let launches_graph = |call| self.trace.api(call).kind == CallKind::GraphLaunch;
        let mut ops = self.scope.ops(self.trace);
        let (id, _) = ops.find(|(_, op)| op.call.is_some_and(launches_graph))?;
        Some(!matches!(self.trace.work(id), Work::Graph { .. }))
    }
}

/// On the thread that has the most of them, not counting one inside another.
fn occurrences(trace: &Trace, scope: &Scope) -> Durations {
    let is_named = Vec::from_iter(trace.texts.iter().map(|text| scope.filter.chooses_range(text)));
    let mut threads: IdVec<ThreadId, _> =
        trace.threads.ids().map(|_| (Durations::default(), Ns::MIN)).collect();
    for range in trace.ranges.iter().filter(|range| is_named[range.name.index()]) {
        let (lengths, busy_until) = &mut threads[range.thread];
        if range.kind == RangeKind::Annotation
            && range.start >= *busy_until
            && range.end > range.start
        {
            lengths.add(range.end - range.start);
            *busy_until = range.end;
        }
    }
    threads.iter().map(|&(lengths, _)| lengths).max_by_key(|it| it.count).unwrap_or_default()
}
