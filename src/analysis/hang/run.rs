//! What the calls of a stalled run say, one call at a time.

use rustc_hash::FxHashSet;

use crate::analysis::rulebook::{Loads, Rulebook};
use crate::trace::*;

pub struct StalledRun<'t> {
    pub trace: &'t Trace,
    pub stall: &'t Stall,
    pub rules: Rulebook<'t>,
    recorded: FxHashSet<EventId>,
    /// Launches that have to load their kernel first.
    loading_launches: FxHashSet<CallId>,
}

impl<'t> StalledRun<'t> {
    pub fn new(trace: &'t Trace, stall: &'t Stall) -> Self {
        let records =
            trace.calls.iter().filter(|it| trace.apis[it.api].kind == CallKind::EventRecord);
        let recorded = records.filter_map(|call| call.event).collect();
        let mut run = Self {
            trace,
            stall,
            recorded,
            rules: Rulebook::new(trace, None),
            loading_launches: FxHashSet::default(),
        };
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
    pub fn contexts(&self, call: CallId) -> impl Iterator<Item = ContextId> {
        let (known, process) = (self.context(call), self.process(call));
        let all = self.trace.contexts.entries().filter(move |(_, c)| c.process == process);
        let is_meant = move |id| known.is_none_or(|it| it == id || it == self.rules.primary(id));
        all.map(|(id, _)| id).filter(move |&id| is_meant(id))
    }

    /// The contexts in which no work overlaps the call's.
    pub fn fenced_by(&self, call: CallId) -> Vec<ContextId> {
        self.rules.fenced_by(call, self.context(call).into_iter())
    }

    /// The wait is for an IPC event that no call in the trace records.
    pub fn awaits_untraced_process(&self, wait: CallId) -> bool {
        let event = self.trace.calls[wait].event;
        self.rules.awaits_shared_event(wait) && event.is_some_and(|it| !self.recorded.contains(&it))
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

    /// Even the oldest work without a record may have finished.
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
        let (trace, mut loads) = (self.trace, Loads::new(self.trace));
        let loading = trace.calls.ids().filter(|&id| {
            loads.see(trace, id);
            let (kernel, settings) = (self.arguments(id).kernel, self.rules.settings_of(id));
            (self.kind(id), trace.calls[id].is_nested) == (CallKind::Launch, false)
                && loads.launch(trace, id, (self.context(id), kernel), settings).1
        });
        loading.collect()
    }
}
