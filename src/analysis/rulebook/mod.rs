//! CUDA's rules of order and blocking, beyond what a call's name says. The graph of a finished run
//! and that of a hung one both ask here.

mod legacy;
mod loads;
mod machine;
pub mod settings;

use std::sync::Arc;

pub use legacy::LegacyBarrier;
pub use loads::LazyLoading;
pub use machine::{Machine, PinnedRates};
use rustc_hash::{FxHashMap, FxHashSet};
pub use settings::Settings;

use crate::trace::*;

pub struct Rulebook<'t> {
    pub machine: Arc<Machine<'t>>,
    pub settings: IdVec<ProcessId, Settings>,
    trace: &'t Trace,
    /// Each context, and after it its green ones.
    covered: IdVec<ContextId, Vec<ContextId>>,
    primaries: IdVec<ContextId, ContextId>,
    /// The frees without Async of memory that came from a pool.
    pool_frees: FxHashSet<CallId>,
    /// The events that other processes can record. `None` stands for those that no call names.
    shared_events: FxHashSet<(ProcessId, Option<EventId>)>,
}

impl<'t> Rulebook<'t> {
    pub fn new(trace: &'t Trace, rates: Option<PinnedRates>) -> Self {
        let numbered =
            trace.contexts.entries().map(|(id, context)| ((context.process, context.number), id));
        let numbered = FxHashMap::from_iter(numbered);
        let primary = |(id, context): (ContextId, &Context)| {
            context
                .primary
                .and_then(|number| numbered.get(&(context.process, number)).copied())
                .unwrap_or(id)
        };
        let mut rules = Self {
            machine: Arc::new(Machine::new(trace, rates)),
            settings: trace.processes.iter().map(|process| Settings::of(Some(process))).collect(),
            trace,
            covered: trace.contexts.ids().map(|id| vec![id]).collect(),
            primaries: trace.contexts.entries().map(primary).collect(),
            pool_frees: FxHashSet::default(),
            shared_events: FxHashSet::default(),
        };
        for (id, &primary) in rules.primaries.entries().filter(|(id, primary)| id != *primary) {
            rules.covered[primary].push(id);
        }
        let mut pooled = FxHashSet::default();
        for (id, call) in trace.calls.entries() {
            let address = || Some((trace.process_of(id), trace.arguments_of(id).address?));
            match trace.apis[call.api].kind {
                CallKind::AllocateAsync if !call.is_nested => pooled.extend(address()),
                CallKind::Free | CallKind::FreeAsync if !call.is_nested => {
                    let is_pooled = address().is_some_and(|address| pooled.remove(&address));
                    if is_pooled && trace.apis[call.api].kind == CallKind::Free {
                        rules.pool_frees.insert(id);
                    }
                }
                CallKind::ShareEvent => {
                    rules.shared_events.insert((trace.process_of(id), call.event));
                }
                _ => {}
            }
        }
        rules
    }

    /// The same findings, for asking about the calls of an extract by their ids there.
    pub fn for_extract(&self, trace: &'t Trace, calls: &Rows<CallId>) -> Self {
        Self {
            machine: self.machine.clone(),
            settings: self.settings.clone(),
            trace,
            covered: self.covered.clone(),
            primaries: self.primaries.clone(),
            pool_frees: self.pool_frees.iter().filter_map(|&call| calls.in_extract(call)).collect(),
            shared_events: self.shared_events.clone(),
        }
    }

    pub fn settings_of(&self, call: CallId) -> &Settings {
        &self.settings[self.trace.process_of(call)]
    }

    /// The contexts that a wait or an event for the whole of this one takes in.
    pub fn covered(&self, context: ContextId) -> &[ContextId] {
        &self.covered[context]
    }

    /// That of a green context, or else the context itself.
    pub fn primary(&self, context: ContextId) -> ContextId {
        self.primaries[context]
    }

    /// A free waits for all earlier work, unless its pointer is null or from a pool.
    pub fn free_drains(&self, free: CallId) -> bool {
        let call = &self.trace.calls[free];
        match self.trace.arguments_of(free).address {
            Some(address) => address != 0 && !self.pool_frees.contains(&free),
            None => call.is_open || call.duration() >= Machine::QUICKEST_FREE,
        }
    }

    /// Whether the event that a call waits for may have been recorded by another process.
    pub fn awaits_shared_event(&self, wait: CallId) -> bool {
        let process = self.trace.process_of(wait);
        let events = [self.trace.calls[wait].event, None];
        events.iter().any(|&event| self.shared_events.contains(&(process, event)))
    }

    /// The contexts in which a peer copy without Async follows all earlier work and precedes all
    /// later work: the current one and those at its two ends. `seen` are those of its operations.
    pub fn ordered_by_peer_copy(
        &self,
        copy: CallId,
        seen: impl Iterator<Item = ContextId>,
    ) -> Vec<ContextId> {
        if !self.trace.api(copy).is_peer_fence() {
            return Vec::new();
        }
        let Arguments { context, to_context, from_context, .. } = self.trace.arguments_of(copy);
        let named = [context, to_context, from_context].into_iter().flatten().chain(seen);
        let mut ordered =
            Vec::from_iter(named.flat_map(|id| self.covered(self.primary(id))).copied());
        ordered.sort_unstable();
        ordered.dedup();
        ordered
    }
}

impl Trace {
    /// Releasing a primary context destroys it only when its count of users reaches zero.
    pub fn destroys_context(&self, call: CallId) -> bool {
        let Api { name, kind } = self.api(call);
        *kind == CallKind::Context
            && (["Reset", "Destroy"].iter().any(|end| name.ends_with(end))
                || name.ends_with("Release") && self.arguments_of(call).value == Some(0))
    }
}
