//! What the calls of a stalled run say, one call at a time.

use rustc_hash::FxHashSet;

use crate::analysis::rulebook::{LazyLoading, Rulebook};
use crate::trace::*;

pub struct StalledRun<'t> {
    pub trace: &'t Trace,
    pub stall: &'t Stall,
    pub rules: Rulebook<'t>,
    /// The events that some call records.
    recorded: FxHashSet<EventId>,
    /// Launches that have to load their kernel first.
    loading_launches: FxHashSet<CallId>,
}

impl<'t> StalledRun<'t> {
    pub fn new(trace: &'t Trace, stall: &'t Stall) -> Self {
        let records =
            trace.calls.iter().filter(|call| trace.apis[call.api].kind == CallKind::EventRecord);
        let recorded = records.filter_map(|call| call.event).collect();
        let (rules, loading_launches) = (Rulebook::new(trace, None), FxHashSet::default());
        let mut run = Self { trace, stall, recorded, rules, loading_launches };
        run.loading_launches = run.find_loading_launches();
        run
    }

    pub fn kind(&self, call: CallId) -> CallKind {
        self.trace.api(call).kind
    }

    pub fn arguments(&self, call: CallId) -> Arguments {
        self.trace.arguments_of(call)
    }

    pub fn took_effect(&self, id: CallId) -> bool {
        let call = &self.trace.calls[id];
        !call.is_nested && !call.is_captured && self.arguments(id).status.is_none()
    }

    pub fn process(&self, call: CallId) -> ProcessId {
        self.trace.process_of(call)
    }

    /// The context that a call acts on, if the trace says.
    pub fn context(&self, call: CallId) -> Option<ContextId> {
        let of_stream = self.trace.calls[call].stream.map(|id| self.trace.streams[id].context);
        of_stream.or(self.arguments(call).context)
    }

    /// The same with its green ones, or else all of its process's.
    pub fn contexts(&self, call: CallId) -> Vec<ContextId> {
        if let Some(context) = self.context(call) {
            return self.rules.covered(context).to_vec();
        }
        let contexts = self.trace.contexts.entries();
        contexts
            .filter(|(_, context)| context.process == self.process(call))
            .map(|(id, _)| id)
            .collect()
    }

    /// The contexts in which no work overlaps the call's.
    pub fn ordered_contexts(&self, call: CallId) -> Vec<ContextId> {
        self.rules.ordered_by_peer_copy(call, self.context(call).into_iter())
    }

    /// The wait is for an IPC event that no call in the trace records.
    pub fn awaits_untraced_process(&self, wait: CallId) -> bool {
        let event = self.trace.calls[wait].event;
        self.rules.awaits_shared_event(wait)
            && event.is_some_and(|event| !self.recorded.contains(&event))
    }

    pub fn loads_its_kernel(&self, call: CallId) -> bool {
        self.loading_launches.contains(&call)
    }

    /// A copy to the host, which can release nothing on the GPU.
    pub fn is_readback(&self, call: CallId) -> bool {
        self.arguments(call).direction == Some(Direction::DeviceToHost)
    }

    pub fn is_collective(&self, launch: CallId) -> bool {
        self.arguments(launch).kernel.is_some_and(|name| self.trace.is_collective(name))
    }

    pub fn is_pageable(&self, call: CallId) -> bool {
        self.arguments(call).host_memory == Some(Memory::Pageable)
    }

    /// Whether GPU records are missing, so that even the oldest work without one may have finished.
    pub fn lacks_records(&self) -> bool {
        let mut counters = self.trace.quality.entries().map(|(counter, _)| counter);
        let is_loss =
            |counter: Counter| counter.severity() == Severity::Loss && counter != Counter::Withheld;
        self.stall.flush_is_blocked || self.is_hangs_only() || counters.any(is_loss)
    }

    pub fn is_hangs_only(&self) -> bool {
        self.trace.recording.as_ref().is_some_and(|recording| recording.hangs_only)
    }

    fn find_loading_launches(&self) -> FxHashSet<CallId> {
        let (trace, mut loads) = (self.trace, LazyLoading::new(self.trace));
        let loading = trace.calls.ids().filter(|&id| {
            loads.see(trace, id);
            let (kernel, settings) = (self.arguments(id).kernel, self.rules.settings_of(id));
            (self.kind(id), trace.calls[id].is_nested) == (CallKind::Launch, false)
                && loads.launch(trace, id, (self.context(id), kernel), settings).loads
        });
        loading.collect()
    }
}
