//! The host waits for a few bytes from the GPU.

use rustc_hash::FxHashSet;

use super::prelude::*;
use crate::analysis::libraries::tags::Situation;

pub static RULE: Rule = Rule {
    summary: "the host waits for a few bytes from the GPU before it submits more work",
    depth: Depth::Wait,
    holds: Some(holds),
    edit: Some(edit),
    advice,
    remedy: Remedy::AtSite(Change::PutOffWait),
    explanation: Explanation {
        rule: "A wait on a stream whose last operation is a device-to-host copy of at \
            most 4 KiB. The copy is cheap. The wait is not: it empties the stream, and \
            the thread feeds no other stream meanwhile.",
        evidence: "A stream or event wait, or a loop of queries, whose last operation is such \
            a copy.",
        innocent: "The wait that ends the run, and waits after which the GPU has other work \
            enough.",
        fix: "Keep the value on the GPU, or copy each one to its own pinned slot and \
            wait once, later.",
        before: "for (int i = 0; i < n; i++) {\n\
            \x20 step<<<g, b, 0, s>>>(d);\n\
            \x20 cudaMemcpyAsync(h, d, 4, cudaMemcpyDeviceToHost, s);\n\
            \x20 cudaStreamSynchronize(s);\n\
            }",
        after: "for (int i = 0; i < n; i++) step<<<g, b, 0, s>>>(d + i);\n\
            cudaMemcpyAsync(h, d, 4 * n, cudaMemcpyDeviceToHost, s);\n\
            cudaStreamSynchronize(s);",
    },
    ..Rule::BASE
};

/// Up to this size a copy costs its wait, and not its bytes.
const LARGEST: u64 = 4 << 10;

pub fn is_small_readback(work: &Work) -> bool {
    matches!(work, Work::Copy(copy) if copy.direction == Direction::DeviceToHost
        && !copy.is_migration
        && copy.bytes.is_some_and(|bytes| bytes <= LARGEST))
}

/// Whether the call copies a few bytes that the program waits for at once, or is that wait.
pub fn is_awaited_at_once(case: &Case, call: CallId) -> bool {
    let (trace, graph) = (case.trace, &case.graph);
    let find = || {
        let (mut found, mut latest) = (FxHashSet::default(), vec![None; trace.threads.len()]);
        for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
            let (kind, before) = (trace.api(id).kind, latest[call.thread.index()].take());
            if kind.is_wait()
                && let Some(copy) = before
            {
                found.extend([copy, id]);
            }
            let Some(work) = graph.submitted(id).map(|op| trace.work(op)) else { continue };
            let is_readback = is_small_readback(work);
            let is_staged = matches!(work, Work::Copy(copy) if copy.direction == Direction::HostToDevice
                && copy.bytes.is_some_and(|bytes| bytes <= Machine::STAGED_AT_ONCE));
            match kind {
                _ if !work.is_pageable() => {}
                CallKind::Copy if is_readback => _ = found.insert(id),
                CallKind::CopyAsync if is_readback || is_staged => {
                    latest[call.thread.index()] = Some(id)
                }
                _ => {}
            }
        }
        found
    };
    case.memos.get(Cause::SmallReadback, find).contains(&call)
}

fn holds(case: &Case, hold: &WaitEdge) -> bool {
    let blocks = |call| {
        hold.kind == Some(CallKind::Copy)
            || is_awaited_at_once(case, call) && case.copies_pageable(call)
    };
    let is_copy = hold.edge.kind == Dependency::HostWait && hold.call.is_some_and(blocks);
    let is_wait =
        super::explicit_sync::holds(case, hold) && hold.kind != Some(CallKind::DeviceSync);
    (is_wait || (is_copy && hold.call.is_some_and(|call| !case.is_closing(call))))
        && case
            .graph
            .last_op(hold.edge.from)
            .is_some_and(|op| is_small_readback(case.trace.work(op)))
}

/// The copies go too, since one at the end can fetch all the values.
fn edit(fix: &Fix, plan: &mut Plan) {
    let graph = &fix.case.graph;
    let mut removed = vec![false; fix.case.trace.ops.len()];
    for (node, edge) in fix.edges() {
        remove_operator(fix.case, node, plan);
        if let Some(copy) = graph.last_op(graph.edge(edge).from) {
            removed[copy.index()] = true;
        }
    }
    fix.remove_waits(plan);
    for (id, op) in fix.case.trace.ops.entries() {
        let node = graph.op_node(id);
        let follows_copy = |from| graph.op(from).is_some_and(|from| removed[from.index()]);
        for (edge, _) in graph.edges(node).filter(|(_, edge)| edge.kind == Dependency::Stream) {
            match (removed[id.index()], follows_copy(graph.edge(edge).from)) {
                (true, _) => plan.limit_lag(edge, 0),
                (_, true) => plan.limit_lag(edge, Machine::BETWEEN_KERNELS),
                _ => {}
            }
        }
        if removed[id.index()] {
            plan.limit_duration(node, 0);
            plan.waive_claim(node);
            let Some(call) = op.call.map(|call| graph.call_node(call)) else { continue };
            let halves = graph.edges(call).filter(|(_, edge)| edge.kind == Dependency::SameCall);
            for half in halves.map(|(_, edge)| edge.from).chain([call]) {
                plan.limit_duration(half, 0);
                remove_operator(fix.case, half, plan);
            }
        }
    }
}

/// Without the call, the framework spends no time on its operator either.
fn remove_operator(case: &Case, call: NodeId, plan: &mut Plan) {
    for (id, _) in case.graph.edges(call).filter(|(_, edge)| edge.kind == Dependency::Pause) {
        let pause = plan.lag(id).unwrap_or(0).max(0);
        plan.reduce_lag(id, pause.min(case.framework_time()));
    }
}

fn advice(case: &Case, _: &Loss) -> Advice {
    let fix = case.trace.tip(Situation::Readback).unwrap_or(
        "Keep the value on the GPU, or collect the values there and read them after the loop. If it \
         only decides when to stop, read it every so many rounds.",
    );
    Advice::new(fix, "the host does not need each value at once")
}
