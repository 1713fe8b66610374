//! The gaps that follow waits for small device-to-host copies.

use std::collections::BTreeMap;

use super::analysis::Analysis;
use super::piece::Piece;
use crate::analysis::causes::small_readback::is_small_readback;
use crate::analysis::graph::Dependency;
use crate::trace::{CallId, Id, Ns, OpId, StreamId};

/// The readbacks of one size in one stream. The times are sums, from each copy's end to the
/// start of the stream's next work.
#[derive(Clone, Copy, Debug)]
pub struct Readbacks {
    pub stream: StreamId,
    pub bytes: u64,
    pub count: usize,
    /// Those that more work followed, within the span.
    pub followed: usize,
    /// Until the wait returned.
    pub wake_up_ns: Ns,
    /// Until the next call into the stream began.
    pub host_ns: Ns,
    /// Until that call's operation started.
    pub launch_ns: Ns,
}

impl Readbacks {
    pub fn gap_ns(&self) -> Ns {
        self.wake_up_ns + self.host_ns + self.launch_ns
    }

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.followed += other.followed;
        self.wake_up_ns += other.wake_up_ns;
        self.host_ns += other.host_ns;
        self.launch_ns += other.launch_ns;
    }
}

impl Analysis<'_> {
    /// Longest total gap first.
    pub fn readbacks(&self) -> Vec<Readbacks> {
        let mut rows = BTreeMap::<_, Readbacks>::new();
        for &more in &self.survey().census.readbacks {
            rows.entry((more.stream, more.bytes)).and_modify(|row| row.add(more)).or_insert(more);
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by_key(|row| -row.gap_ns());
        rows
    }
}

impl Piece<'_> {
    /// A readback counts in the piece that owns it, and its gap in the one that owns the next work.
    pub fn readbacks(&self) -> Vec<Readbacks> {
        let (trace, scope, graph) = (self.case.trace, self.case.scope, &self.case.graph);
        let mut first_wait = vec![None::<CallId>; trace.ops.len()];
        for call in trace.calls.ids().rev() {
            for (_, edge) in
                graph.edges(graph.call_node(call)).filter(|(_, e)| e.kind == Dependency::HostWait)
            {
                let is_awaited = |&op: &OpId| {
                    graph.op(edge.from).is_some()
                        || graph
                            .binding(graph.call_node(call))
                            .is_some_and(|b| graph.edge(b) == edge)
                            && trace.ops[op].end >= trace.calls[call].start
                };
                if let Some(op) = graph.last_op(edge.from).filter(is_awaited) {
                    first_wait[op.index()] = Some(call);
                }
            }
        }
        let mut rows = BTreeMap::<(StreamId, u64), Readbacks>::new();
        let mut open = vec![None::<(OpId, CallId, u64)>; trace.streams.len()];
        for (id, op) in scope.ops(trace) {
            let is_own = graph.owns(graph.op_node(id));
            if let Some((copy, wait, bytes)) = open[op.stream.index()].take() {
                let (ended, row) = (
                    trace.ops[copy].end,
                    rows.get_mut(&(op.stream, bytes)).expect("it was counted"),
                );
                let gap = crate::trace::Interval::new(ended, op.start);
                if is_own && scope.clip(gap) == gap.duration() {
                    let within = |time: Ns| time.min(op.start).max(ended);
                    let returned = within(trace.calls[wait].end);
                    let called = within(op.call.map_or(op.start, |call| trace.calls[call].start))
                        .max(returned);
                    row.followed += 1;
                    row.wake_up_ns += returned - ended;
                    row.host_ns += called - returned;
                    row.launch_ns += within(op.start) - called;
                }
            }
            if let Some(wait) = first_wait[id.index()].filter(|_| is_small_readback(trace.work(id)))
            {
                let (stream, bytes) = (op.stream, trace.work(id).bytes().unwrap_or(0));
                let empty = Readbacks {
                    stream,
                    bytes,
                    count: 0,
                    followed: 0,
                    wake_up_ns: 0,
                    host_ns: 0,
                    launch_ns: 0,
                };
                rows.entry((stream, bytes)).or_insert(empty).count += usize::from(is_own);
                open[stream.index()] = Some((id, wait, bytes));
            }
        }
        rows.into_values().filter(|row| row.count + row.followed > 0).collect()
    }
}
