//! Calls that put something other than an operation into a stream: events, waits and host
//! functions.

use super::state::{ContextBarrier, GraphBuilder};
use crate::analysis::graph::{Dependency, Edge, NodeId};
use crate::trace::{CallId, CallKind, EventId, StreamId};

/// So many of a thread's next operations may be the one that an unnamed event holds.
const AFTER_UNKNOWN_EVENT: u32 = 4;

impl GraphBuilder<'_> {
    pub fn add_stream_entry(&mut self, id: CallId, kind: CallKind) {
        let call = self.trace.calls[id];
        match (kind, call.stream, call.event) {
            (CallKind::EventRecord, Some(stream), event) => {
                self.pass_context_barriers(stream);
                self.add_legacy_gate(id, stream);
                if let Some(event) = event {
                    self.record_event(event, self.streams[stream].tail);
                    if self.trace.api(id).is_launch_event() {
                        self.threads[call.thread].launch_events.push(event);
                    }
                }
            }
            (CallKind::EventRecord, None, Some(event)) => drop(self.events.remove(&event)),
            (CallKind::StreamWaitEvent, Some(stream), Some(event))
                if self.events.contains_key(&event) =>
            {
                self.add_event_wait(id, stream, event);
            }
            (CallKind::StreamWaitEvent, stream, _) => {
                self.threads[call.thread].unknown_event_waits = AFTER_UNKNOWN_EVENT;
                if let Some(stream) = stream {
                    self.add_legacy_gate(id, stream);
                    if self.rules.awaits_shared_event(id) {
                        self.add_unrecorded_entry(id, stream);
                    }
                }
            }
            (CallKind::ContextRecordEvent, ..) => self.add_context_record(id),
            (CallKind::ContextWaitEvent, ..) if !self.add_context_wait(id) => {
                self.threads[call.thread].unknown_event_waits = AFTER_UNKNOWN_EVENT;
            }
            (
                CallKind::HostFunction
                | CallKind::WaitValue
                | CallKind::WaitExternal
                | CallKind::Prefetch,
                stream,
                _,
            ) => {
                let Some(stream) = stream.or(self.threads[call.thread].stream) else { return };
                if kind == CallKind::HostFunction {
                    let work = self.streams[stream].tail;
                    self.threads[call.thread].callback = work.map(|work| (id, work));
                }
                self.add_unrecorded_entry(id, stream);
            }
            _ => {}
        }
    }

    fn add_event_wait(&mut self, id: CallId, stream: StreamId, event: EventId) {
        if let Some(&kernel) = self.triggers.get(&event) {
            self.streams[stream].trigger = Some((kernel, id));
        }
        let mut edges = self.pass_legacy_barrier(stream);
        if let Some(from) = self.events[&event]
            && Some(from) != self.streams[stream].tail
            && self.graph.stream(from) != Some(stream)
        {
            edges.push(self.event_edge(from, event));
        }
        if !edges.is_empty() {
            self.add_gate(id, stream, edges);
        }
    }

    fn event_edge(&self, from: NodeId, event: EventId) -> Edge {
        let is_inferred = !self.trace.events[event].pairing_is_recorded;
        Edge { from, kind: Dependency::Event, is_inferred }
    }

    fn add_context_record(&mut self, id: CallId) {
        let Some(event) = self.trace.calls[id].event else { return };
        let frontier = self.context_of(id).and_then(|context| self.frontier(context));
        self.record_event(event, frontier);
    }

    /// Returns whether the trace says what the context waits for.
    fn add_context_wait(&mut self, id: CallId) -> bool {
        let event = self.trace.calls[id].event;
        let recorded = event.and_then(|event| self.events.get(&event).copied());
        let (Some(event), Some(recorded), Some(context)) = (event, recorded, self.context_of(id))
        else {
            return false;
        };
        if let Some(from) = recorded {
            let barrier = ContextBarrier { call: id, edge: self.event_edge(from, event) };
            for &context in self.rules.covered(context) {
                self.contexts[context].barriers.push(barrier);
            }
        }
        true
    }

    fn record_event(&mut self, event: EventId, after: Option<NodeId>) {
        self.events.insert(event, after);
        self.triggers.remove(&event);
    }

    fn add_unrecorded_entry(&mut self, call: CallId, stream: StreamId) {
        self.streams[stream].unrecorded_entry = Some(call);
        self.contexts[self.trace.streams[stream].context].unrecorded_entry = Some(call);
    }

    fn add_legacy_gate(&mut self, call: CallId, stream: StreamId) {
        let barrier = self.pass_legacy_barrier(stream);
        if !barrier.is_empty() {
            self.add_gate(call, stream, barrier);
        }
    }
}
