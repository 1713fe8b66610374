//! Waits that are spelt as a loop of queries.

use super::state::{GraphBuilder, PollingLoop};
use crate::analysis::graph::{Dependency, Edge, NodeId};
use crate::analysis::rulebook::Machine;
use crate::trace::{CallId, Interval, MILLISECOND, Ns, ThreadId};

/// With so many queries, timing alone may show which work they asked about.
const LEAST_FOR_GUESS: i64 = 3;
/// The loop sees that work end within so many of its periods.
const PERIODS_TO_NOTICE: i64 = 2;
/// A thread that submits nothing and asks more seldom than this is not waiting. It may be an
/// allocator's or a watchdog's, which asks in between its own work.
const LONGEST_PERIOD: Ns = MILLISECOND;

impl GraphBuilder<'_> {
    /// The query that finally succeeds stands for its whole loop: it begins where the loop began.
    pub fn add_query(&mut self, id: CallId) {
        let (call, node) = (self.trace.calls[id], self.graph.call_node(id));
        let thread = &mut self.threads[call.thread];
        let only_looks = thread.working_stream.is_none();
        thread.queries.take_if(|earlier| only_looks && call.start - earlier.end > LONGEST_PERIOD);
        let polling = thread.queries.get_or_insert(PollingLoop { first: id, count: 0, end: 0 });
        (polling.count, polling.end) = (polling.count + 1, call.end);
        let polling = *polling;
        match self.polled(id, polling) {
            Some(awaited) if polling.first != id => {
                let entries = self.graph.edges(self.graph.call_node(polling.first));
                for (entry, edge) in Vec::from_iter(entries) {
                    self.graph.connect(node, edge, self.graph.plan.lag(entry));
                }
                self.finish_polling(node, call.thread, awaited);
            }
            awaited => {
                self.enter(node, call.thread, call.start);
                match awaited {
                    Some(awaited) => self.finish_polling(node, call.thread, awaited),
                    None => self.add_lock(id, node, call.interval()),
                }
            }
        }
        self.graph.close(node);
    }

    fn finish_polling(&mut self, node: NodeId, thread: ThreadId, awaited: Edge) {
        self.graph.hold(node, awaited);
        self.threads[thread].queries = None;
    }

    /// The work whose end this query is the first of its loop to see.
    fn polled(&mut self, id: CallId, polling: PollingLoop) -> Option<Edge> {
        let (trace, call) = (self.trace, self.trace.calls[id]);
        let asking = Interval::new(trace.calls[polling.first].start, call.end);
        // A tracer may fold a whole loop into one long call.
        if polling.count == 1 && call.duration() < Machine::SLOWEST_QUERY {
            return None;
        }
        let next = self.next_call(id).map(|next| &trace.calls[next]);
        if next.is_some_and(|next| {
            (next.api, next.stream, next.event) == (call.api, call.stream, call.event)
        }) {
            return None;
        }
        let (mut awaited, is_certain) = self.awaited(id);
        if !is_certain
            && polling.count >= LEAST_FOR_GUESS
            && next.is_none_or(|next| next.api != call.api)
        {
            let period = asking.duration() / polling.count;
            let window = Interval::new(
                call.end - PERIODS_TO_NOTICE * period - Machine::SLOWEST_QUERY,
                call.end,
            );
            let guess = self.last_to_end(id, window);
            awaited.extend(guess.map(|from| Edge::inferred(from, Dependency::HostWait)));
        }
        let ended_meanwhile =
            |edge: &Edge| (asking.start..=asking.end).contains(&self.graph.end(edge.from));
        awaited.into_iter().find(ended_meanwhile)
    }
}
