//! Work that waited although nobody asked it to: behind the legacy stream, or behind a call that
//! blocked.

use rustc_hash::FxHashMap;

use super::analysis::Analysis;
use super::piece::Piece;
use crate::analysis::cause::Cause;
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

/// Calls of one kind that held back the same work in one stream. The ids are the worst case's.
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

/// The cause, the function and its line, its own work, and the stream that waited.
type Kind = (Cause, ApiId, Option<SiteId>, Option<WorkId>, StreamId);

#[derive(Default)]
pub struct Serializations(FxHashMap<Kind, Serialization>);

impl Serializations {
    /// The others are of an earlier piece.
    pub fn add(&mut self, earlier: Self) {
        let later = std::mem::replace(self, earlier);
        later.0.into_iter().for_each(|(kind, row)| self.count(kind, row));
    }

    /// Of equally bad cases, the first stays the worst.
    fn count(&mut self, kind: Kind, more: Serialization) {
        let row = self.0.entry(kind).or_insert(Serialization { count: 0, total_ns: 0, ..more });
        let worst = if more.worst.duration() > row.worst.duration() { more } else { *row };
        *row = Serialization {
            count: row.count + more.count,
            total_ns: row.total_ns + more.total_ns,
            ..worst
        };
    }
}

impl Analysis<'_> {
    /// Longest total first.
    pub fn serializations(&self) -> Vec<Serialization> {
        let mut rows = Vec::from_iter(self.survey().census.serializations.0.values().copied());
        rows.sort_by_key(|row| (-row.total_ns, row.worst, row.waited));
        rows
    }
}

impl Piece<'_> {
    /// Groups single cases, and gives them the whole trace's ids.
    pub fn serializations(&self, mut cases: Vec<Serialization>) -> Serializations {
        let (trace, graph) = (self.case.trace, &self.case.graph);
        // A legacy operation's own wait is part of the wait of the work behind it.
        let holds_others = |case: &&Serialization| case.op != Some(case.waited);
        let told = rustc_hash::FxHashSet::from_iter(
            cases.iter().filter(holds_others).map(|case| case.call),
        );
        cases.retain(|case| holds_others(&case) || !told.contains(&case.call));
        let mut rows = Serializations::default();
        for case in cases {
            let (api, site) = (trace.calls[case.call].api, self.case.site_of_call(case.call));
            let own = case.op.map(|op| trace.ops[op].work);
            rows.count((case.cause, api, site, own, trace.ops[case.waited].stream), case);
        }
        for row in rows.0.values_mut() {
            let is_elsewhere = |&op: &OpId| trace.ops[op].stream != trace.ops[row.waited].stream;
            let long = self.long_blocker(row.behind, row.worst).filter(is_elsewhere);
            row.behind = graph.whole_op(long.unwrap_or(row.behind));
            (row.call, row.waited) = (graph.whole_call(row.call), graph.whole_op(row.waited));
            row.op = row.op.map(|op| graph.whole_op(op));
        }
        rows
    }

    pub fn serialization(&self, loss: &Loss) -> Option<Serialization> {
        let (trace, graph) = (self.case.trace, &self.case.graph);
        let LossKind::Held(edge) = loss.kind else { return None };
        if loss.interval.duration() < LEAST_WAIT || !IMPLICIT.contains(&loss.cause) {
            return None;
        }
        let (call, edge) = (self.case.culprit_of(loss)?, graph.edge(edge));
        let own = graph.submitted(call);
        let waited = match graph.node(loss.node) {
            Node::Op(op) | Node::Arrival(op) => op,
            Node::Gate(gate) => self.next_submitted(gate, gate.index())?,
            _ if edge.kind == Dependency::HostWait => {
                self.next_submitted(call, call.index() + 1)?
            }
            _ => own?,
        };
        let mut behind = graph.last_op(edge.from)?;
        if Some(behind) == own
            && let Some(root) =
                self.follow(graph.op_node(behind)).and_then(|(root, _)| graph.op(root))
            && trace.ops[root].end > loss.interval.start
        {
            behind = root;
        }
        let is_legacy = trace.streams[trace.ops[waited].stream].kind == StreamKind::Legacy;
        // A legacy copy that waits for the other streams usually needs their results.
        let needs_it = is_legacy && matches!(trace.work(waited), Work::Copy(_));
        (trace.ops[behind].stream != trace.ops[waited].stream && !needs_it).then_some(
            Serialization {
                cause: loss.cause,
                call,
                op: own,
                waited,
                behind,
                worst: loss.interval,
                count: 1,
                total_ns: loss.interval.duration(),
            },
        )
    }
}
