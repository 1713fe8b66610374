//! Builds the graph in one pass over the calls, keeping the state that CUDA itself keeps.
//!
//! Each file adds methods to the builder of `state`, and calls only those of files before it:
//! `streams`, `events`, `enqueue`, `locks`, `sleeps`, `threads`, `waits`, `polling` and
//! `implicit_waits`. After that pass, `settle` decides why each operation started when it did.

mod assemble;
mod collectives;
mod enqueue;
mod events;
mod hardware;
mod implicit_waits;
mod latency;
mod locks;
mod polling;
mod settle;
mod sleeps;
mod state;
mod streams;
mod threads;
mod waits;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use state::GraphBuilder;

use super::lookup::{Lookup, is_ordered};
use super::span::Mark;
use super::{Contents, Dependency, Edge, Graph, Node, SharedFacts};
use crate::analysis::rulebook::{LazyLoading, LegacyBarrier};
use crate::trace::{CallId, CallKind, Id, IdVec, Ns, OpId, OverheadKind, Trace};

impl<'t> Graph<'t> {
    /// `trace` has just the contents' records.
    pub fn new(trace: &'t Trace, contents: Arc<Contents>, shared: &SharedFacts<'t>) -> Self {
        let mut builder = GraphBuilder::new(Self::unconnected(trace, contents, shared), shared);
        builder.add_records(shared);
        let GraphBuilder { mut graph, lookup, possible_waits, .. } = builder;
        settle::settle(&mut graph, shared.scope, &lookup, &possible_waits);
        collectives::join_peers(&mut graph);
        if let Some(teardown) = &shared.teardown {
            graph.connect_teardown(teardown);
        }
        graph
    }

    #[cfg(test)]
    pub fn whole(trace: &'t Trace, scope: &'t crate::trace::Scope) -> Self {
        let shared = SharedFacts::new(trace, scope, None, &[]);
        Self::new(trace, Arc::new(Contents::whole(&shared)), &shared)
    }
}

impl<'t> GraphBuilder<'t> {
    fn new(mut graph: Graph<'t>, shared: &SharedFacts) -> Self {
        let trace = graph.trace;
        let (lookup, loads) = (Lookup::new(trace, &mut graph.first_op), LazyLoading::new(trace));
        let full = trace
            .overheads
            .iter()
            .filter(|overhead| overhead.kind == OverheadKind::CommandBufferFull);
        Self {
            trace,
            lookup,
            rules: graph.rules.clone(),
            origin: graph.add_node(Node::Origin, shared.origin),
            next_calls: next_calls(trace),
            launches_block: shared.launches_block.clone(),
            lock_holders: locks::holders(&graph, &loads),
            recorded_full_queues: full.filter_map(|overhead| overhead.call).collect(),
            threads: vec![Default::default(); trace.threads.len()].into(),
            active: vec![Vec::new(); trace.processes.len()].into(),
            streams: vec![Default::default(); trace.streams.len()].into(),
            contexts: vec![Default::default(); trace.contexts.len()].into(),
            legacy: LegacyBarrier::new(trace),
            loads,
            events: FxHashMap::default(),
            triggers: FxHashMap::default(),
            first_used: vec![None; trace.processes.len()].into(),
            possible_waits: FxHashMap::default(),
            graph,
        }
    }

    /// Adds the calls in order, and between them the sleeps, marks and operations without a call.
    fn add_records(&mut self, shared: &SharedFacts) {
        let (trace, contents) = (self.trace, self.graph.contents.clone());
        let mut marks = contents.marks.iter().map(|&at| &shared.marks[at as usize]).peekable();
        let sleeps =
            super::sleeps::candidates(trace, &self.lookup, &shared.sampled_waits, &contents.known);
        let mut sleeps = sleeps.into_iter().peekable();
        let orphans =
            trace.ops.entries().filter(|(_, op)| op.call.is_none() && is_ordered(trace, op));
        let mut orphans = orphans.peekable();
        let mut catch_up = |builder: &mut Self, now: Ns| {
            loop {
                let until = marks.peek().map_or(now, |mark| mark.time.min(now));
                while let Some(sleep) = sleeps.next_if(|sleep| sleep.woken <= until) {
                    builder.add_sleep(sleep);
                }
                let Some(mark) = marks.next_if(|mark| mark.time <= now) else { break };
                builder.add_mark(mark);
            }
            while let Some((id, _)) = orphans.next_if(|(_, op)| op.start <= now) {
                builder.enqueue(id, None);
            }
        };
        for (id, call) in trace.calls.entries() {
            self.loads.see(trace, id);
            if !call.is_nested {
                catch_up(self, call.start);
                self.add_call(id);
            }
        }
        catch_up(self, Ns::MAX);
    }

    fn add_mark(&mut self, mark: &Mark) {
        let node = self.graph.add_node(Node::Mark(mark.thread), mark.time);
        let is_arrival = mark.request.is_some() && !mark.is_end;
        match self.threads[mark.thread].last {
            // No other thread woke it: the request did.
            Some(last) if is_arrival => {
                let wait = mark.time - self.graph.end(last);
                self.graph.connect(node, Edge::recorded(last, Dependency::Pause), Some(wait));
            }
            _ => self.enter(node, mark.thread, mark.time),
        }
        if is_arrival {
            self.graph.arrivals.push(node);
        }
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
        let drain = self.note_kernel(id, first);
        if self.waits_for_own_work(id, first) {
            self.add_blocking_submission(id, first);
        } else {
            self.enter(node, call.thread, call.start);
            self.add_submission_waits(id, node, first, drain);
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
}

fn next_calls(trace: &Trace) -> IdVec<CallId, Option<CallId>> {
    let mut next = IdVec::from(vec![None; trace.calls.len()]);
    let mut later = vec![None; trace.threads.len()];
    for (id, call) in trace.calls.entries().rev().filter(|(_, call)| !call.is_nested) {
        next[id] = later[call.thread.index()].replace(id);
    }
    next
}
