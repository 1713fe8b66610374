//! A span may end with a wait that begins after the last operation has ended: the program checks
//! its results and frees its buffers, and then stops a timer. No GPU work waits for any of that.

use super::lookup::is_ordered;
use super::span::Stretch;
use super::{Dependency, Edge, Graph, Plan, Record};
use crate::trace::{CallId, Op, OpId, Scope, Trace};

#[derive(Clone, Debug)]
pub struct Teardown {
    /// The wait that ends the span.
    pub wait: CallId,
    /// The last operation of each stream, and of all.
    ops: Vec<OpId>,
    pub last_op: OpId,
}

pub fn find(trace: &Trace, scope: &Scope, stretches: &[Stretch]) -> Option<Teardown> {
    let ends = &stretches.last()?.ends;
    let Record::Call(wait) = ends.last()?.record else { return None };
    let is_outstanding = |op: &Op| {
        op.end >= trace.calls[wait].start
            && is_ordered(trace, op)
            && scope.contains_process(trace.context_of(op.stream).process)
    };
    if trace.calls[wait].is_open || trace.ops.iter().rev().any(is_outstanding) {
        return None;
    }
    let op = |record| if let Record::Op(op) = record { Some(op) } else { None };
    let ops = Vec::from_iter(ends.iter().filter_map(|end| op(end.record)));
    let last_op = ops.iter().copied().max_by_key(|&op| trace.ops[op].end)?;
    Some(Teardown { wait, ops, last_op })
}

impl Graph<'_> {
    /// Gives the wait an edge from each stream's last operation, which only `keep_teardown` uses.
    pub(super) fn connect_teardown(&mut self, teardown: &Teardown) {
        let records = [Record::Call(teardown.wait), Record::Op(teardown.last_op)];
        let [Some(wait), Some(last_op)] = records.map(|it| self.node_of(it)) else { return };
        for &op in &teardown.ops {
            if let Some(op) = self.node_of(Record::Op(op)) {
                self.connect(wait, Edge::inferred(op, Dependency::Member), None);
            }
        }
        self.teardown = Some((wait, self.start(wait) - self.end(last_op)));
    }

    /// Makes teardown last as long as it did, so that no fix gains by shortening it or by hiding
    /// it behind the GPU's work.
    pub fn keep_teardown(&self, plan: &mut Plan) {
        let Some((wait, length)) = self.teardown else { return };
        for (id, _) in self.edges(wait).filter(|(_, edge)| edge.kind == Dependency::Member) {
            plan.lags.set(id.index(), length);
        }
    }
}
