//! Builds the graph in one pass over the calls, keeping the state that CUDA itself keeps.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::handoffs::RecentSteps;
use super::lookup::{Lookup, is_ordered};
use super::polling::QueryRun;
use super::slow_calls::SlowCalls;
use super::span::Mark;
use super::streams::{ContextState, StreamState};
use super::{Dependency, Edge, Graph, Node, NodeId, Outline, collectives, settle, sleeps};
use crate::analysis::rulebook::{LegacyBarrier, Rulebook};
use crate::trace::{
    CallId, CallKind, ContextId, EventId, IdVec, Interval, Ns, OpId, StreamId, ThreadId, Trace,
};

pub struct Builder<'t> {
    pub trace: &'t Trace,
    pub graph: Graph<'t>,
    pub lookup: Lookup<'t>,
    pub rules: Arc<Rulebook<'t>>,
    pub barrier: LegacyBarrier<'t>,
    pub origin: NodeId,
    pub threads: IdVec<ThreadId, ThreadState>,
    pub streams: IdVec<StreamId, StreamState>,
    pub contexts: IdVec<ContextId, ContextState>,
    /// What each event's latest record stands for; `None` if its stream was empty.
    pub events: FxHashMap<EventId, Option<NodeId>>,
    /// Of each process, the first context that was given work.
    pub first_used: IdVec<crate::trace::ProcessId, Option<ContextId>>,
    /// The kernels during which events fire that their launches recorded.
    pub triggers: FxHashMap<EventId, OpId>,
    pub recent: RecentSteps,
    pub slow: SlowCalls,

    /// Explanations to try if the operation turns out to have started late.
    pub possible_waits: FxHashMap<OpId, PossibleWaits>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PossibleWaits {
    /// The context may have had to drain first.
    pub drain: Option<Edge>,
    /// Its thread had just made a stream wait for an event that the trace does not name.
    pub follows_unknown_event: bool,
    /// Its stream waited for an event that fires at some time during this kernel.
    pub trigger: Option<(OpId, CallId)>,
}

#[derive(Clone, Debug, Default)]
pub struct ThreadState {
    pub last: Option<NodeId>,
    /// The stream that it submitted to last.
    pub stream: Option<StreamId>,
    /// The same, leaving out blocking copies.
    pub working_stream: Option<StreamId>,
    pub queries: Option<QueryRun>,
    pub unknown_event_waits: u32,
    /// The events that its next launch records.
    pub launch_events: Vec<EventId>,
    /// The host function that it has enqueued since it last submitted work, and what that follows.
    pub callback: Option<(CallId, NodeId)>,
}

pub fn build<'t>(unconnected: Graph<'t>, outline: &Outline) -> Graph<'t> {
    let (trace, contents) = (unconnected.trace, unconnected.contents.clone());
    let mut builder = Builder::new(unconnected, outline);
    let mut unplaced = contents.marks.iter().map(|&it| &outline.marks[it as usize]).peekable();
    let sleeps = sleeps::candidates(trace, &builder.lookup, &outline.naps, &contents.known);
    let mut sleeps = sleeps.into_iter().peekable();
    let mut orphans = trace.ops.entries().filter(|(_, op)| op.call.is_none()).peekable();
    for next in trace.calls.entries().map(Some).chain([None]) {
        next.inspect(|&(id, _)| builder.slow.loads.see(trace, id));
        if next.is_some_and(|(_, call)| call.is_nested) {
            continue;
        }
        let now = next.map_or(Ns::MAX, |(_, call)| call.start);
        loop {
            let marked = unplaced.peek().map_or(now, |mark| mark.time.min(now));
            while let Some(sleep) = sleeps.next_if(|sleep| sleep.woken <= marked) {
                builder.add_sleep(sleep);
            }
            let Some(mark) = unplaced.next_if(|mark| mark.time <= now) else { break };
            builder.place(mark);
        }
        while let Some((id, op)) = orphans.next_if(|(_, op)| op.start <= now) {
            if is_ordered(trace, op) {
                builder.enqueue(id, None);
            }
        }
        if let Some((id, _)) = next {
            builder.add_call(id);
        }
    }
    let Builder { mut graph, lookup, possible_waits, .. } = builder;
    settle::settle(&mut graph, outline.scope, &lookup, &possible_waits);
    collectives::join_peers(&mut graph);
    outline.teardown.iter().for_each(|teardown| graph.connect_teardown(teardown));
    graph
}

impl<'t> Builder<'t> {
    fn new(mut graph: Graph<'t>, outline: &Outline) -> Self {
        let trace = graph.trace;
        let lookup = Lookup::new(trace, &mut graph.first_op);
        Self {
            trace,
            origin: graph.add_node(Node::Origin, outline.origin),
            threads: vec![ThreadState::default(); trace.threads.len()].into(),
            streams: vec![StreamState::default(); trace.streams.len()].into(),
            contexts: vec![ContextState::default(); trace.contexts.len()].into(),
            events: FxHashMap::default(),
            first_used: vec![None; trace.processes.len()].into(),
            triggers: FxHashMap::default(),
            rules: graph.rules.clone(),
            barrier: LegacyBarrier::new(trace),
            recent: RecentSteps::new(trace),
            slow: SlowCalls::new(&graph, outline.launches_block.clone()),

            possible_waits: FxHashMap::default(),
            lookup,
            graph,
        }
    }

    fn place(&mut self, mark: &Mark) {
        let node = self.graph.add_node(Node::Mark(mark.thread), mark.time);
        match self.threads[mark.thread].last.filter(|_| mark.request.is_some() && !mark.is_end) {
            // No other thread woke it: the request did.
            Some(last) => {
                let wait = mark.time - self.graph.end(last);
                self.graph.connect(node, Edge::recorded(last, Dependency::Pause), Some(wait));
            }
            None => self.enter(node, mark.thread, mark.time),
        }
        self.graph.arrivals.extend(mark.request.filter(|_| !mark.is_end).map(|_| node));
        self.graph.close(node);
        self.leave(node, mark.thread, true);
        self.graph.marks.push(node);
    }

    fn add_call(&mut self, id: CallId) {
        let (call, node) = (self.trace.calls[id], self.graph.call_node(id));
        let kind = if call.is_captured { CallKind::Other } else { self.trace.api(id).kind };

        if !kind.is_query() {
            self.threads[call.thread].queries = None;
        }
        if let Some(op) = self.graph.submitted(id) {
            self.add_submission(id, op);
        } else if kind.is_query() {
            self.add_query(id);
        } else {
            self.enter(node, call.thread, call.start);
            if kind.is_wait() {
                self.add_wait(id, node);
            } else {
                self.add_implicit_waits(id, node, kind);
            }
            self.graph.close(node);
            self.add_stream_entry(id, kind);
        }
        self.leave(node, call.thread, kind.submits() || kind.is_wait());
    }

    fn add_submission(&mut self, id: CallId, first: OpId) {
        let (call, node) = (self.trace.calls[id], self.graph.call_node(id));
        let kind = self.trace.api(id).kind;
        self.note_kernel(id, first);
        if self.waits_for_own_work(id, first) {
            self.add_blocking_submission(id, first);
        } else {
            self.enter(node, call.thread, call.start);
            self.add_submission_waits(id, node, first);
            self.graph.close(node);
            self.enqueue_all(id, first, node);
        }
        let (thread, stream) = (&mut self.threads[call.thread], self.trace.ops[first].stream);
        self.triggers.extend(thread.launch_events.drain(..).map(|event| (event, first)));
        (thread.stream, thread.callback) = (Some(stream), None);
        if kind != CallKind::Copy {
            thread.working_stream = Some(stream);
        }
    }

    /// Connects a host node that begins at `time` to what its thread did before.
    pub fn enter(&mut self, node: NodeId, thread: ThreadId, time: Ns) {
        self.add_callback_sleep(thread, time);
        let last = self.threads[thread].last;
        let paused = time - self.graph.end(last.unwrap_or(self.origin));
        let is_locked_out =
            self.add_allocator_lock(node, thread, Interval::new(time - paused, time));
        let pause = match is_locked_out || self.add_handoffs(node, thread, time) {
            true => 0,
            false => paused,
        };
        let edge = Edge::recorded(last.unwrap_or(self.origin), Dependency::Pause);
        self.graph.connect(node, edge, Some(pause));
    }

    pub fn leave(&mut self, node: NodeId, thread: ThreadId, may_hand_off: bool) {
        self.threads[thread].last = Some(node);
        self.recent.push(self.trace, thread, node, may_hand_off);
    }

    /// The context that a call acts on, as far as the trace shows.
    pub fn context_of(&self, id: CallId) -> Option<ContextId> {
        let (trace, call) = (self.trace, &self.trace.calls[id]);
        let of_stream = |stream: StreamId| trace.streams[stream].context;
        (call.stream.map(of_stream))
            .or_else(|| trace.arguments[call.arguments?].context)
            .or_else(|| self.threads[call.thread].stream.map(of_stream))
            .or(self.first_used[trace.process_of(id)])
    }
}
