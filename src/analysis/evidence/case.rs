//! The evidence that rules work from.

use std::sync::Arc;

use super::background::{Background, Memos};
use super::loss::SHORT_PAUSE;
use super::sites::SiteId;
use crate::analysis::graph::{Contents, Graph, NodeId};
use crate::analysis::rulebook::{Machine, Settings};
use crate::trace::*;

/// One piece of a trace, or all of a short one. Its ids of operations and calls are the piece's.
pub struct Case<'t> {
    /// It has the piece's operations and calls, and all names, ranges and samples.
    pub trace: &'t Trace,
    pub scope: &'t Scope,
    pub graph: Graph<'t>,
    /// For what depends on more than the records nearby.
    pub whole: Arc<Background<'t>>,
    pub memos: Memos,
}

impl<'t> Case<'t> {
    pub fn new(trace: &'t Trace, contents: Arc<Contents>, whole: Arc<Background<'t>>) -> Self {
        let graph = Graph::new(trace, contents, &whole.shared);
        Self { trace, scope: whole.scope, graph, whole, memos: Memos::default() }
    }

    /// The wait that closes the span, which no fix removes: the program needs its results.
    pub fn is_closing(&self, call: CallId) -> bool {
        self.whole.closing[self.graph.whole_call(call)]
    }

    /// The piece's id for an operation of the whole trace, if it has that.
    pub fn own_op(&self, op: OpId) -> Option<OpId> {
        self.graph.contents.ops.in_extract(op)
    }

    pub fn site_of_call(&self, call: CallId) -> Option<SiteId> {
        self.whole.sites.of(self.graph.whole_call(call))
    }

    /// Whether the node is of a server's thread that serves no requests.
    #[inline]
    pub fn is_background(&self, node: NodeId) -> bool {
        let Some(requests) = &self.whole.rounds.requests else { return false };
        self.graph.call(node).is_some_and(|call| !requests.serves(self.trace.calls[call].thread))
    }

    /// Whether a request's work, or its wait, comes after an operation of such a thread.
    pub fn follows_background(&self, node: NodeId, from: NodeId) -> bool {
        self.is_background(from) && self.graph.op(from).is_some() && !self.is_background(node)
    }

    pub fn is_collective(&self, op: OpId) -> bool {
        self.whole.collectives[self.trace.ops[op].work]
    }

    /// The part of any pause that a framework needs to get from one operator to the next.
    pub fn framework_time(&self) -> Ns {
        if self.trace.has_framework() { SHORT_PAUSE } else { 0 }
    }

    /// Of the node's process.
    pub fn settings(&self, node: NodeId) -> Settings {
        let of_op =
            self.graph.op(node).map(|op| self.trace.context_of(self.trace.ops[op].stream).process);
        let process = of_op.or(self.graph.call(node).map(|call| self.trace.process_of(call)));
        process.map_or(Settings::of(None), |process| self.graph.rules.settings[process])
    }

    pub fn machine(&self) -> &Machine<'t> {
        &self.graph.rules.machine
    }

    /// The kind of call that put something without a GPU record ahead of the node.
    pub fn gate_kind(&self, node: NodeId) -> Option<CallKind> {
        self.graph.gated.get(&node).map(|&entry| self.trace.api(entry).kind)
    }

    pub fn copies_pageable(&self, call: CallId) -> bool {
        self.graph.submitted(call).is_some_and(|op| self.trace.work(op).is_pageable())
    }
}
