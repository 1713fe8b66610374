//! The gaps that follow waits for small device-to-host copies.

use std::collections::BTreeMap;

use crate::analysis::causes::small_readback::is_small_readback;
use crate::analysis::evidence::case::Case;
use crate::analysis::graph::{Dependency, Graph};
use crate::trace::{CallId, Id, IdVec, Interval, Ns, OpId, StreamId};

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
    fn new(stream: StreamId, bytes: u64) -> Self {
        Self { stream, bytes, count: 0, followed: 0, wake_up_ns: 0, host_ns: 0, launch_ns: 0 }
    }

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

/// Sums the rows of all pieces. Longest total gap first.
pub fn merge(of_pieces: &[Readbacks]) -> Vec<Readbacks> {
    let mut rows = BTreeMap::<_, Readbacks>::new();
    for &more in of_pieces {
        rows.entry((more.stream, more.bytes)).and_modify(|row| row.add(more)).or_insert(more);
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| -row.gap_ns());
    rows
}

/// A readback counts in the piece that owns it, and its gap in the one that owns the next work.
pub fn find(Case { trace, scope, graph, .. }: &Case) -> Vec<Readbacks> {
    let first_waits = first_waits(graph);
    let mut rows = BTreeMap::<(StreamId, u64), Readbacks>::new();
    // For each stream that ran a readback last: its end, the wait for it, and its size.
    let mut open = vec![None::<(Ns, CallId, u64)>; trace.streams.len()];
    for (id, op) in scope.ops(trace) {
        let (stream, is_own) = (op.stream, graph.owns(graph.op_node(id)));
        if let Some((ended, wait, bytes)) = open[stream.index()].take() {
            let gap = Interval::new(ended, op.start);
            if is_own && scope.clip(gap) == gap.duration() {
                let within = |time: Ns| time.min(op.start).max(ended);
                let returned = within(trace.calls[wait].end);
                let called = op.call.map_or(op.start, |call| trace.calls[call].start);
                let called = within(called).max(returned);
                let row = rows.get_mut(&(stream, bytes)).expect("it was counted");
                row.followed += 1;
                row.wake_up_ns += returned - ended;
                row.host_ns += called - returned;
                row.launch_ns += within(op.start) - called;
            }
        }
        if let Some(wait) = first_waits[id]
            && is_small_readback(trace.work(id))
        {
            let bytes = trace.work(id).bytes().unwrap_or(0);
            let row = rows.entry((stream, bytes)).or_insert(Readbacks::new(stream, bytes));
            row.count += usize::from(is_own);
            open[stream.index()] = Some((op.end, wait, bytes));
        }
    }
    rows.into_values().filter(|row| row.count + row.followed > 0).collect()
}

/// For each operation, the first call that waited for it.
fn first_waits(graph: &Graph) -> IdVec<OpId, Option<CallId>> {
    let trace = graph.trace;
    let mut waits = IdVec::from(vec![None; trace.ops.len()]);
    for call in trace.calls.ids().rev() {
        let node = graph.call_node(call);
        for (_, edge) in graph.edges(node).filter(|(_, edge)| edge.kind == Dependency::HostWait) {
            let Some(op) = graph.last_op(edge.from) else { continue };
            // A wait for several streams counts only for the operation that it blocked on.
            let has_blocked = graph.binding(node).is_some_and(|id| graph.edge(id) == edge)
                && trace.ops[op].end >= trace.calls[call].start;
            if graph.op(edge.from).is_some() || has_blocked {
                waits[op] = Some(call);
            }
        }
    }
    waits
}
