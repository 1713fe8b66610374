//! Where the time before the steady state went.

use super::path::{CriticalPath, largest_sums};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::loss::Pause;
use crate::analysis::libraries::signs::Sign;
use crate::analysis::reason::Reason;
use crate::trace::{CallKind, Interval, Ns};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StartUpCost {
    /// Nothing is recorded until CUDA starts.
    BeforeCuda,
    Importing,
    StartingCuda,
    LoadingKernels,
    Allocating,
    Copying,
    Host(Option<Reason>),
    Tracing,
    FirstSteps,
}

impl StartUpCost {
    /// Its name in JSON, and in a sentence.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::BeforeCuda => ("before-cuda", "before the first CUDA call"),
            Self::Importing => ("imports", "imports"),
            Self::StartingCuda => ("starting-cuda", "starting CUDA"),
            Self::LoadingKernels => ("loading-kernels", "loading kernels"),
            Self::Allocating => ("allocating", "allocating"),
            Self::Copying => ("copying", "copying"),
            Self::Host(Some(Reason::Io)) => ("io", "reading and writing"),
            Self::Host(Some(Reason::Sleeping)) => ("sleeping", "waiting"),
            Self::Host(Some(reason)) => (reason.name(), reason.name()),
            Self::Host(None) => ("host-work", "host work"),
            Self::Tracing => ("tracing", "tracing"),
            Self::FirstSteps => ("first-work", "the first GPU work"),
        }
    }
}

/// Adds the path from the span's start to the steady state to the `times` before the span. Most
/// first.
pub fn costs(mut times: Vec<(StartUpCost, Ns)>, path: &CriticalPath) -> Vec<(StartUpCost, Ns)> {
    let mut rest = path.length();
    for (blame, blamed) in &path.by_blame {
        let importing = blamed.time_with(Sign::Import).min(blamed.own);
        let cost = match blame.cause {
            Cause::HostWork => StartUpCost::Host(blame.task.reason),
            Cause::ModuleLoad => StartUpCost::LoadingKernels,
            Cause::AllocFree => StartUpCost::Allocating,
            Cause::PageableCopy => StartUpCost::Copying,
            Cause::Profiler => StartUpCost::Tracing,
            _ => StartUpCost::FirstSteps,
        };
        times.extend([(StartUpCost::Importing, importing), (cost, blamed.own - importing)]);
        rest -= blamed.own;
    }
    times.push((StartUpCost::FirstSteps, rest));
    largest_sums(times)
}

/// What the thread that started CUDA did before the span, unless the user chose its start. The
/// case is of the piece in which the span starts.
pub fn before_span(case: &Case) -> Vec<(StartUpCost, Ns)> {
    let (trace, scope, mut times) = (case.whole.trace, case.scope, Vec::new());
    if scope.filter.range.is_some() || scope.filter.from.is_some() {
        return times;
    }
    let until = scope.span.hull().start;
    let is_chosen = |thread| scope.contains_process(trace.threads[thread].process);
    let calls = trace.calls.iter().filter(|call| !call.is_nested && is_chosen(call.thread));
    let Some(first) = calls.clone().next() else { return times };
    let (thread, mut now) = (first.thread, first.start.min(until));
    let calls = calls.take_while(|call| call.start < until);
    if let Some(started) = trace.recording.as_ref().and_then(|recording| recording.started) {
        times.push((StartUpCost::BeforeCuda, now - started));
    } else if let Some(range) = trace.ranges.iter().find(|range| range.thread == thread) {
        // A framework's profiler shows what came before, such as the wait for a first batch.
        now = now.min(range.start);
    }
    for call in calls.filter(|call| call.thread == thread).map(Some).chain([None]) {
        let interval = Interval::new(now, call.map_or(until, |call| call.start));
        case.whole.host.divide(&case.graph, &Pause { thread, interval }, |activity, time| {
            let is_import = activity.signs.has(Sign::Import);
            let other = StartUpCost::Host(activity.task.reason);
            times.push((if is_import { StartUpCost::Importing } else { other }, time));
        });
        let Some(call) = call else { break };
        let cost = match trace.apis[call.api].kind {
            CallKind::Load | CallKind::KernelLookup => StartUpCost::LoadingKernels,
            _ => StartUpCost::StartingCuda,
        };
        now = call.end.min(until);
        times.push((cost, now - call.start));
    }
    times
}
