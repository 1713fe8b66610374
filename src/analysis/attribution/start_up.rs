//! Where the time before the steady state went.

use std::collections::BTreeMap;

use super::analysis::Analysis;
use super::path::largest_first;
use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::host::{HostActivity, Sign};
use crate::analysis::evidence::loss::Pause;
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

impl Analysis<'_> {
    /// Most first.
    pub fn start_up(&self) -> Vec<(StartUpCost, Ns)> {
        let path = &self.survey().paths.start_up;
        let mut times = BTreeMap::from_iter(self.survey().preparations.iter().copied());
        let mut add = |cost, time| *times.entry(cost).or_default() += time;
        let mut rest: Ns = path.length();
        for (blame, tally) in &path.by_blame {
            let importing = tally.time_with(Sign::Import).min(tally.own);
            add(StartUpCost::Importing, importing);
            let cost = match blame.cause {
                Cause::HostWork => StartUpCost::Host(blame.task.reason),
                Cause::ModuleLoad => StartUpCost::LoadingKernels,
                Cause::AllocFree => StartUpCost::Allocating,
                Cause::PageableCopy => StartUpCost::Copying,
                Cause::Profiler => StartUpCost::Tracing,
                _ => StartUpCost::FirstSteps,
            };
            add(cost, tally.own - importing);
            rest -= tally.own;
        }
        add(StartUpCost::FirstSteps, rest);
        largest_first(times.into_iter())
    }
}

impl Piece<'_> {
    /// What came before the span, unless the user chose its start. This is the piece where it starts.
    pub fn preparations(&self) -> Vec<(StartUpCost, Ns)> {
        let (mut times, filter) = (BTreeMap::<StartUpCost, Ns>::new(), &self.case.scope.filter);
        if filter.range.is_none() && filter.from.is_none() {
            self.before_span(|cost, time| *times.entry(cost).or_default() += time);
        }
        times.into_iter().collect()
    }

    /// Follows the thread that started CUDA.
    fn before_span(&self, mut add: impl FnMut(StartUpCost, Ns)) {
        let (trace, scope) = (self.case.whole.trace, self.case.scope);
        let until = scope.span.hull().start;
        let is_chosen = |thread| scope.contains_process(trace.threads[thread].process);
        let early = trace.calls.iter().take_while(|call| call.start < until);
        let mut calls = early.filter(|call| !call.is_nested && is_chosen(call.thread)).peekable();
        let Some(&first) = calls.peek() else { return };
        let (thread, mut now) = (first.thread, first.start);
        if let Some(started) = trace.recording.as_ref().and_then(|recording| recording.started) {
            add(StartUpCost::BeforeCuda, now - started);
        }
        for call in calls.filter(|call| call.thread == thread).map(Some).chain([None]) {
            let interval = Interval::new(now, call.map_or(until, |call| call.start));
            self.case.whole.host.divide(
                &self.case.graph,
                &Pause { thread, interval },
                |activity: HostActivity, time| {
                    let is_import = activity.signs.has(Sign::Import);
                    add(
                        if is_import {
                            StartUpCost::Importing
                        } else {
                            StartUpCost::Host(activity.task.reason)
                        },
                        time,
                    );
                },
            );
            let Some(call) = call else { break };
            let cost = match trace.apis[call.api].kind {
                CallKind::Load | CallKind::KernelLookup => StartUpCost::LoadingKernels,
                _ => StartUpCost::StartingCuda,
            };
            now = call.end.min(until);
            add(cost, now - call.start);
        }
    }
}
