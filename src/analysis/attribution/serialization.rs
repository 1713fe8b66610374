//! Work that waited although nobody asked it to: behind the legacy stream, or behind a call that
//! blocked.

use rustc_hash::{FxHashMap, FxHashSet};

use super::blocker::{awaited, long_blocker, next_submitted};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::loss::{Loss, LossKind};
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::graph::{Dependency, Node};
use crate::trace::{
    ApiId, CallId, Id, Interval, MICROSECOND, Ns, OpId, StreamId, StreamKind, Work, WorkId,
};

/// Shorter waits are lost in the latencies around them.
const LEAST_WAIT: Ns = 20 * MICROSECOND;
const IMPLICIT: [Cause; 7] = [
    Cause::LegacyStream,
    Cause::PageableCopy,
    Cause::BlockingCopy,
    Cause::AllocFree,
    Cause::ModuleLoad,
    Cause::Reconfiguration,
    Cause::LaunchBlocking,
];

/// Calls of one key that held back the same work in one stream. The ids are the worst case's.
#[derive(Clone, Copy, Debug)]
pub struct Serialization {
    pub cause: Cause,
    pub call: CallId,
    /// The call's own operation.
    pub op: Option<OpId>,
    pub waited: OpId,
    /// The work in another stream that was running meanwhile.
    pub behind: OpId,
    pub worst: Interval,
    pub count: usize,
    pub total_ns: Ns,
}

impl Serialization {
    /// The case of one loss, with the piece's ids.
    pub fn of(case: &Case, loss: &Loss) -> Option<Self> {
        let (trace, graph) = (case.trace, &case.graph);
        let LossKind::Held(edge) = loss.kind else { return None };
        if loss.interval.duration() < LEAST_WAIT || !IMPLICIT.contains(&loss.cause) {
            return None;
        }
        let (call, edge) = (case.culprit_of(loss)?, graph.edge(edge));
        let own = graph.submitted(call);
        let waited = match graph.node(loss.node) {
            Node::Op(op) | Node::Arrival(op) => op,
            Node::Gate(gate) => next_submitted(graph, gate, gate.index())?,
            _ if edge.kind == Dependency::HostWait => {
                next_submitted(graph, call, call.index() + 1)?
            }
            _ => own?,
        };
        let mut behind = graph.last_op(edge.from)?;
        if Some(behind) == own
            && let Some(root) =
                awaited(graph, graph.op_node(behind)).and_then(|(root, _)| graph.op(root))
            && trace.ops[root].end > loss.interval.start
        {
            behind = root;
        }
        let is_legacy = trace.streams[trace.ops[waited].stream].kind == StreamKind::Legacy;
        // A legacy copy that waits for the other streams usually needs their results.
        let needs_it = is_legacy && matches!(trace.work(waited), Work::Copy(_));
        (trace.ops[behind].stream != trace.ops[waited].stream && !needs_it).then_some(Self {
            cause: loss.cause,
            call,
            op: own,
            waited,
            behind,
            worst: loss.interval,
            count: 1,
            total_ns: loss.interval.duration(),
        })
    }
}

/// The cause, the function and its line, its own work, and the stream that waited.
type RowKey = (Cause, ApiId, Option<SiteId>, Option<WorkId>, StreamId);

#[derive(Default)]
pub struct Serializations(FxHashMap<RowKey, Serialization>);

impl Serializations {
    /// Groups a piece's single cases, and gives them the whole trace's ids.
    pub fn group(case: &Case, mut singles: Vec<Serialization>) -> Self {
        let (trace, graph) = (case.trace, &case.graph);
        // A legacy operation's own wait is part of the wait of the work behind it.
        let holds_others = |single: &&Serialization| single.op != Some(single.waited);
        let holders = singles.iter().filter(holds_others);
        let holders = FxHashSet::from_iter(holders.map(|single| single.call));
        singles.retain(|single| holds_others(&single) || !holders.contains(&single.call));
        let mut rows = Self::default();
        for single in singles {
            let (api, site) = (trace.calls[single.call].api, case.site_of_call(single.call));
            let own = single.op.map(|op| trace.ops[op].work);
            rows.count((single.cause, api, site, own, trace.ops[single.waited].stream), single);
        }
        for row in rows.0.values_mut() {
            let is_elsewhere = |&op: &OpId| trace.ops[op].stream != trace.ops[row.waited].stream;
            let long = long_blocker(graph, row.behind, row.worst).filter(is_elsewhere);
            row.behind = graph.whole_op(long.unwrap_or(row.behind));
            (row.call, row.waited) = (graph.whole_call(row.call), graph.whole_op(row.waited));
            row.op = row.op.map(|op| graph.whole_op(op));
        }
        rows
    }

    /// The others are of an earlier piece.
    pub fn add(&mut self, earlier: Self) {
        let later = std::mem::replace(self, earlier);
        later.0.into_iter().for_each(|(key, row)| self.count(key, row));
    }

    /// Of equally bad cases, the first stays the worst.
    fn count(&mut self, key: RowKey, more: Serialization) {
        let row = self.0.entry(key).or_insert(Serialization { count: 0, total_ns: 0, ..more });
        let worst = if more.worst.duration() > row.worst.duration() { more } else { *row };
        *row = Serialization {
            count: row.count + more.count,
            total_ns: row.total_ns + more.total_ns,
            ..worst
        };
    }

    pub fn longest_first(&self) -> Vec<Serialization> {
        let mut rows = Vec::from_iter(self.0.values().copied());
        rows.sort_by_key(|row| (-row.total_ns, row.worst, row.waited));
        rows
    }
}
