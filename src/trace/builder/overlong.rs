//! Repairs operations whose recorded end is far too late.

use rustc_hash::FxHashMap;

use crate::trace::*;

/// With dependent launch a kernel starts before the one ahead of it ends, and their ends may be
/// recorded out of order. But not by this much.
const OUT_OF_ORDER: Ns = 100 * MICROSECOND;

/// A stream ends its operations in order, so one that outlasts a later one has a wrong end. It gets
/// the longest time that the same work takes elsewhere, but ends when the next starts at the latest.
///
/// Expects sorted and linked operations.
pub fn cut(trace: &mut Trace) {
    let suspects = suspects(trace);
    if suspects.is_empty() {
        return;
    }
    let mut longest = IdVec::<WorkId, Option<Ns>>::from(vec![None; trace.works.len()]);
    for (_, op) in trace.ops.entries().filter(|(id, _)| !suspects.contains_key(id)) {
        longest[op.work] = longest[op.work].max(Some(op.duration()));
    }
    for (id, next_start) in suspects {
        let op = &mut trace.ops[id];
        let usual_end = longest[op.work].map(|longest| op.start + longest);
        // If it is no longer than its like, the fault lies with the later records or the clock.
        if usual_end.is_none_or(|end| op.end > end + OUT_OF_ORDER) {
            op.end = usual_end.map_or(next_start, |end| end.min(next_start));
            trace.quality.add(Counter::Overlong, 1);
        }
    }
}

/// The operations that outlast a later one of their stream, each with the start of the next.
fn suspects(trace: &Trace) -> FxHashMap<OpId, Ns> {
    // The nodes of a graph run side by side, whichever stream their records name.
    let keeps_order = |op: &Op| {
        op.call.is_some_and(|call| trace.api(call).kind != CallKind::GraphLaunch)
            && op.graph_node == 0
            && trace.streams[op.stream].kind != StreamKind::Migrations
    };
    let mut suspects = FxHashMap::default();
    // By stream: the next operation, and the first end of any from there on.
    let mut later = vec![None::<(&Op, Ns)>; trace.streams.len()];
    for (id, op) in trace.ops.entries().rev().filter(|(_, op)| keeps_order(op)) {
        let later = &mut later[op.stream.index()];
        if let Some((next, first_end)) = *later
            && next.call > op.call
            && next.start > op.start
            && op.end > first_end + OUT_OF_ORDER
        {
            suspects.insert(id, next.start);
        }
        *later = Some((op, later.map_or(op.end, |(_, end)| end.min(op.end))));
    }
    suspects
}
