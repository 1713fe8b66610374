//! Keeps the span's teardown as long in every replay as it was in the recording.

use super::span::Teardown;
use super::{Dependency, Edge, Graph, Plan, RecordId};

impl Graph<'_> {
    /// Gives the wait an edge from each stream's last operation, which only `keep_teardown` uses.
    pub(super) fn connect_teardown(&mut self, teardown: &Teardown) {
        let records = [RecordId::Call(teardown.wait), RecordId::Op(teardown.last_op)];
        let [Some(wait), Some(last_op)] = records.map(|record| self.node_of(record)) else {
            return;
        };
        for &op in &teardown.ops {
            if let Some(op) = self.node_of(RecordId::Op(op)) {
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
