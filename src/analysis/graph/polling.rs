//! Waits that are spelt as a loop of queries.

use super::build::Builder;
use super::{Dependency, Edge, NodeId};
use crate::analysis::rulebook::Machine;
use crate::trace::{CallId, Interval, ThreadId};

/// Queries of one thread with no other call between them.
#[derive(Clone, Copy, Debug)]
pub struct QueryRun {
    first: CallId,
    count: i64,
}

impl Builder<'_> {
    /// The query that finally succeeds stands for its whole run: it begins where the run began.
    pub fn add_query(&mut self, id: CallId) {
        let (call, node) = (self.trace.calls[id], self.graph.call_node(id));
        let run = self.threads[call.thread].queries.get_or_insert(QueryRun { first: id, count: 0 });
        run.count += 1;
        let run = *run;
        match self.polled(id, run) {
            Some(awaited) if run.first != id => {
                let entries = self.graph.edges(self.graph.call_node(run.first));
                for (entry, edge) in Vec::from_iter(entries) {
                    self.graph.connect(node, edge, self.graph.plan.lag(entry));
                }
                self.finish_run(node, call.thread, awaited);
            }
            awaited => {
                self.enter(node, call.thread, call.start);
                match awaited {
                    Some(awaited) => self.finish_run(node, call.thread, awaited),
                    None => self.add_lock(id, node, call.interval()),
                }
            }
        }
        self.graph.close(node);
    }

    fn finish_run(&mut self, node: NodeId, thread: ThreadId, awaited: Edge) {
        self.graph.hold(node, awaited);
        self.threads[thread].queries = None;
    }

    /// The work whose end this query is the first of its run to see.
    fn polled(&mut self, id: CallId, run: QueryRun) -> Option<Edge> {
        let (trace, call) = (self.trace, self.trace.calls[id]);
        let asking = Interval::new(trace.calls[run.first].start, call.end);
        // A tracer may fold a whole run into one long call.
        if run.count < 2 && call.duration() < Machine::SLOWEST_QUERY {
            return None;
        }
        let next = self.recent.next_call(id).map(|next| &trace.calls[next]);
        if next.is_some_and(|next| {
            (next.api, next.stream, next.event) == (call.api, call.stream, call.event)
        }) {
            return None;
        }
        let (mut awaited, is_certain) = self.awaited(id);
        if !is_certain && run.count >= 3 && next.is_none_or(|next| next.api != call.api) {
            let period = asking.duration() / run.count;
            let window = Interval::new(call.end - 2 * period - Machine::SLOWEST_QUERY, call.end);
            let guess = self.last_to_end(id, window);
            awaited.extend(guess.map(|from| Edge::inferred(from, Dependency::HostWait)));
        }
        let ended_meanwhile =
            |edge: &Edge| (asking.start..=asking.end).contains(&self.graph.end(edge.from));
        awaited.into_iter().find(ended_meanwhile)
    }
}
