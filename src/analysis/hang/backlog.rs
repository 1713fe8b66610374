//! The submitted work that is not known to have finished.
//!
//! A GPU record proves that its work finished, and so does a wait that returned. Either proves the
//! same of all that CUDA orders before it, which makes up for most records that are missing.

use rustc_hash::{FxHashMap, FxHashSet};

use super::run::StalledRun;
use crate::trace::{
    CallId, CallKind, ContextId, EventId, Id, IdVec, Ns, StreamId, StreamKind, Trace, Work,
};

/// Whether a call of this kind takes a place in its stream.
pub fn enqueues(kind: CallKind) -> bool {
    use CallKind::*;
    kind.submits()
        || matches!(
            kind,
            Prefetch
                | HostFunction
                | EventRecord
                | StreamWaitEvent
                | WaitValue
                | WaitExternal
                | WriteValue
        )
}

/// The calls that submitted it, in their order.
pub fn unfinished(run: &StalledRun) -> Vec<CallId> {
    let trace = run.trace;
    let records = records(run);
    let mut finished = Finished::new(trace);
    let mut unfinished = Vec::new();
    for (id, call) in trace.calls.entries().rev() {
        if !run.took_effect(id) {
            continue;
        }
        let kind = run.kind(id);
        match (kind, call.stream) {
            (_, Some(stream)) if enqueues(kind) => {
                let was_awaited = kind == CallKind::EventRecord && finished.take_event(call.event);
                let held_the_host = match kind {
                    CallKind::Launch => run.rules.settings_of(id).launches_block,
                    CallKind::Copy => run.is_readback(id),
                    _ => false,
                };
                let is_proven = was_awaited || held_the_host || finished.covers(stream, call.end);
                let is_finished =
                    records[id.index()] == Recorded::All || is_proven && !call.is_open;
                if is_finished || records[id.index()] == Recorded::Some {
                    finished.work_began(stream, call.start);
                    finished.contexts_drained(run.ordered_contexts(id), call.start);
                }
                if !is_finished {
                    unfinished.push(id);
                } else if kind == CallKind::StreamWaitEvent {
                    finished.events.extend(call.event);
                }
            }
            _ if call.is_open => {}
            (CallKind::StreamSync | CallKind::StreamQuery, Some(stream)) => {
                finished.stream_drained(stream, call.start);
            }
            (CallKind::EventSync | CallKind::EventQuery, _) => finished.events.extend(call.event),
            (CallKind::ContextRecordEvent, _) if finished.take_event(call.event) => {
                finished.contexts_drained(run.contexts(id), call.start);
            }
            // They are over once all that they wait for is, which the graph works out.
            (CallKind::ContextRecordEvent | CallKind::ContextWaitEvent, _) => unfinished.push(id),
            _ if kind == CallKind::DeviceSync || trace.destroys_context(id) => {
                finished.contexts_drained(run.contexts(id), call.start);
            }
            _ => {}
        }
    }
    unfinished.reverse();
    unfinished
}

/// Which of a call's operations have a GPU record.
#[derive(Clone, Copy, PartialEq)]
enum Recorded {
    None,
    /// Nodes of a graph, which may have more.
    Some,
    All,
}

fn records(run: &StalledRun) -> Vec<Recorded> {
    let trace = run.trace;
    let mut records = vec![Recorded::None; trace.calls.len()];
    let mut nodes: FxHashMap<CallId, usize> = FxHashMap::default();
    // An operation that was still running when its record was forced out has no duration.
    for op in trace.ops.iter().filter(|op| op.duration() > 0) {
        let Some(call) = op.call else { continue };
        records[call.index()] = Recorded::All;
        let is_whole_graph = matches!(trace.works[op.work], Work::Graph { .. });
        if run.kind(call) == CallKind::GraphLaunch && !is_whole_graph {
            *nodes.entry(call).or_default() += 1;
        }
    }
    // A graph has as many nodes as the earlier launches with the same arguments showed.
    let mut launches = Vec::from_iter(nodes);
    launches.sort_unstable();
    let mut sizes = FxHashMap::default();
    for (call, nodes) in launches {
        let size = sizes.entry(trace.calls[call].arguments).or_insert(0);
        if *size == 0 || nodes < *size {
            records[call.index()] = Recorded::Some;
        }
        *size = nodes.max(*size);
    }
    records
}

/// The times before which everything submitted has finished, gathered from the last call back.
struct Finished<'t> {
    trace: &'t Trace,
    streams: IdVec<StreamId, Ns>,
    contexts: IdVec<ContextId, FinishedInContext>,
    /// Events whose latest record before this point has completed.
    events: FxHashSet<EventId>,
}

struct FinishedInContext {
    all: Ns,
    blocking: Ns,
    legacy: Ns,
}

impl<'t> Finished<'t> {
    fn new(trace: &'t Trace) -> Self {
        let nothing = |_| FinishedInContext { all: Ns::MIN, blocking: Ns::MIN, legacy: Ns::MIN };
        Self {
            trace,
            streams: vec![Ns::MIN; trace.streams.len()].into(),
            contexts: trace.contexts.ids().map(nothing).collect(),
            events: FxHashSet::default(),
        }
    }

    fn covers(&self, id: StreamId, submitted: Ns) -> bool {
        let stream = &self.trace.streams[id];
        let context = &self.contexts[stream.context];
        let by_barrier = match stream.kind {
            StreamKind::Legacy => context.legacy,
            StreamKind::Blocking => context.blocking,
            _ => Ns::MIN,
        };
        submitted <= self.streams[id].max(context.all).max(by_barrier)
    }

    /// Whether something later has shown that the event's record at this point has completed.
    fn take_event(&mut self, event: Option<EventId>) -> bool {
        event.is_some_and(|event| self.events.remove(&event))
    }

    fn contexts_drained(&mut self, contexts: Vec<ContextId>, before: Ns) {
        for context in contexts {
            self.contexts[context].all = self.contexts[context].all.max(before);
        }
    }

    fn stream_drained(&mut self, id: StreamId, before: Ns) {
        self.streams[id] = self.streams[id].max(before);
        let stream = &self.trace.streams[id];
        if stream.kind == StreamKind::Legacy {
            let context = &mut self.contexts[stream.context];
            context.blocking = context.blocking.max(before);
        }
    }

    fn work_began(&mut self, id: StreamId, submitted: Ns) {
        self.stream_drained(id, submitted);
        let stream = &self.trace.streams[id];
        if stream.kind == StreamKind::Blocking {
            let context = &mut self.contexts[stream.context];
            context.legacy = context.legacy.max(submitted);
        }
    }
}
