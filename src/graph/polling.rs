//! Waits that are spelt as a loop of queries.

use rustc_hash::{FxHashMap, FxHashSet};

use super::build::Builder;
use super::lookup::{is_query, is_wait};
use super::{Dependency, Edge, Graph, Node, NodeId};
use crate::trace::{CallId, Id, Interval, MICROSECOND, Ns, OpId, Recorder, ThreadId};

/// Queries of one thread with no other call between them.
#[derive(Clone, Copy, Debug)]
pub struct QueryRun {
    first: CallId,
    count: i64,
}

/// Calls that come after polling which the profiler left out, as nsys does with
/// `cudaStreamQuery`, and the operation that was polled for.
///
/// Such queries still use up correlation ids. A pause counts as polling if it skips several ids
/// and ends within about one polling period of the thread's last operation, and if most pauses
/// between the same two functions do.
pub struct HiddenPolls(FxHashMap<CallId, OpId>);

impl HiddenPolls {
    pub fn new(graph: &Graph) -> Self {
        const SHORTEST: Ns = 60 * MICROSECOND;
        let trace = graph.trace;
        if trace.origin.recorder == Recorder::Cuwhy {
            return Self(FxHashMap::default());
        }
        // Frameworks make dozens of unrecorded calls between any two launches.
        let fewest = if trace.origin.framework.is_some() { 100 } else { 6 };
        let mut threads = vec![(None::<CallId>, None::<OpId>); trace.threads.len()];
        let mut places = FxHashMap::<_, (usize, Vec<(CallId, OpId, i64)>)>::default();
        for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
            let (last, submitted) = &mut threads[call.thread.index()];
            if let (Some(before), Some(op)) = (last.replace(id), *submitted)
                && call.start - trace.calls[before].end > SHORTEST
            {
                let (earlier, end) = (&trace.calls[before], trace.ops[op].end);
                let recorded = 2 * (id.index() - before.index()) as i64;
                let skipped =
                    i64::from(call.correlation) - i64::from(earlier.correlation) - recorded;
                let pause = call.start - earlier.end;
                let (count, hits) = places.entry((call.thread, earlier.api, call.api)).or_default();
                *count += 1;
                if skipped + 2 >= fewest {
                    let latest = (3 * pause / (2 * skipped) + 15 * MICROSECOND).min(pause / 3);
                    if (0..=latest).contains(&(call.start - end)) {
                        hits.push((id, op, skipped));
                    }
                }
            }
            *submitted = graph.submitted(id).or(*submitted);
        }
        let mut confirmed = FxHashSet::<ThreadId>::default();
        for ((thread, ..), (count, hits)) in &places {
            if 10 * hits.len() >= 7 * count && (hits.len() >= 3 || hits[0].2 >= 1000) {
                confirmed.insert(*thread);
            }
        }
        let polls = places.into_iter().filter(|((thread, ..), (count, hits))| {
            confirmed.contains(thread) && 10 * hits.len() >= 7 * count
        });
        Self(polls.flat_map(|(_, (_, hits))| hits).map(|(call, op, _)| (call, op)).collect())
    }
}

impl Builder<'_> {
    pub fn add_hidden_poll(&mut self, id: CallId) {
        let Some(&op) = self.hidden_polls.0.get(&id) else { return };
        let call = self.trace.calls[id];
        let Some(last) = self.threads[call.thread].last else { return };
        let is_asking =
            |call| is_query(self.trace.api(call).kind) || is_wait(self.trace.api(call).kind);
        if self.graph.call(last).is_some_and(is_asking) {
            return;
        }
        let poll = self.graph.add_node(Node::Poll(id), call.start);
        self.graph.connect(poll, Edge::recorded(last, Dependency::Pause), Some(0));
        self.graph.hold(poll, Edge::inferred(self.graph.op_node(op), Dependency::HostWait));
        self.graph.close(poll);
        self.leave(poll, call.thread, true);
    }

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
                awaited.inspect(|&awaited| self.finish_run(node, call.thread, awaited));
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
        const ONE_QUERY: Ns = 20 * MICROSECOND;
        let (trace, call) = (self.trace, self.trace.calls[id]);
        let asking = Interval::new(trace.calls[run.first].start, call.end);
        // A tracer may fold a whole run into one long call.
        if run.count < 3 && call.duration() < ONE_QUERY {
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
            let window = Interval::new(call.end - 2 * period - ONE_QUERY, call.end);
            let guess = self.last_to_end(id, window);
            awaited.extend(guess.map(|from| Edge::inferred(from, Dependency::HostWait)));
        }
        let ended_meanwhile =
            |edge: &Edge| (asking.start..=asking.end).contains(&self.graph.end(edge.from));
        awaited.into_iter().find(ended_meanwhile)
    }
}
