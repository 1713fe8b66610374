//! Streams that are told to wait for each other.

use rustc_hash::FxHashSet;

use super::prelude::*;
use crate::analysis::graph::Edge;
use crate::analysis::libraries::tags::Situation;

pub static RULE: Rule = Rule {
    summary: "streams wait for each other's events",
    holds: Some(|_, hold| matches!(hold.edge.kind, Dependency::Event | Dependency::PeerCopy)),
    stall: Some(stall),
    yields: serves_exchange,
    advice,
    blind_spot,
    remedy: Remedy::None("only the program knows which of its work is independent"),
    explanation: Explanation {
        rule: "cudaStreamWaitEvent holds a stream until everything before the event's \
            record has ended, including work that has nothing to do with it. \
            cuStreamWaitValue32 holds it until a value is written, and a semaphore or an IPC \
            event until another program says so. cudaMemcpyPeer waits for all earlier work on \
            both GPUs, and all their later work waits for it.",
        evidence: "An operation starts when the work before the record ends, and was ready \
            before.",
        innocent: "Waits for events that have already happened, and waits for or by a collective \
            or a copy between GPUs, which carry its data. Many other waits are needed too, and a \
            trace cannot tell which: the gain is what this order costs.",
        fix: "Record the event right after the work that is needed, and remove waits \
            that protect no data.",
        before: "produce<<<g, b, 0, s1>>>(x);\n\
            unrelated<<<g, b, 0, s1>>>();\n\
            cudaEventRecord(e, s1);\n\
            cudaStreamWaitEvent(s2, e);",
        after: "produce<<<g, b, 0, s1>>>(x);\n\
            cudaEventRecord(e, s1);\n\
            unrelated<<<g, b, 0, s1>>>();\n\
            cudaStreamWaitEvent(s2, e);",
    },
    ..Rule::BASE
};

/// Whether the call waits for what a collective or a copy between GPUs brings, or makes one wait
/// for its input.
fn serves_exchange(case: &Case, call: CallId) -> bool {
    let (trace, graph) = (case.trace, &case.graph);
    let find = || {
        // By stream: how many more of its operations are collectives than are not.
        let mut lead = vec![0_i64; trace.streams.len()];
        for (id, op) in trace.ops.entries() {
            lead[op.stream.index()] += if case.is_collective(id) { 1 } else { -1 };
        }
        let exchanges =
            |stream: Option<StreamId>| stream.is_some_and(|stream| lead[stream.index()] > 0);
        let mut holds_peer_copy = FxHashSet::default();
        for copy in trace.ops.ids().filter(|&op| is_peer_copy(trace, op)) {
            // Its stream may have been told to wait for several events in a row.
            let ahead = |&node: &NodeId| {
                let mut edges = graph.edges(node).map(|(_, edge)| edge);
                let is_gate = |edge: &Edge| {
                    edge.kind == Dependency::Stream
                        && matches!(graph.node(edge.from), Node::Gate(_))
                };
                edges.find(is_gate).map(|edge| edge.from)
            };
            holds_peer_copy.extend(std::iter::successors(Some(graph.op_node(copy)), ahead));
        }
        let brings_input = |op: OpId, node: NodeId| {
            let gpu = graph.stream(node).map(|stream| trace.context_of(stream).device);
            let is_elsewhere = gpu.is_some_and(|gpu| gpu != trace.device_of(op));
            is_peer_copy(trace, op) || trace.transfer(op).is_some() && is_elsewhere
        };
        let is_needed = |node: NodeId, from: NodeId| {
            let ends = [graph.last_op(from), graph.op(node)].into_iter().flatten();
            let waiting = graph.call(node).and_then(|call| trace.calls[call].stream);
            exchanges(waiting)
                || holds_peer_copy.contains(&node)
                || graph.last_op(from).is_some_and(|op| brings_input(op, node))
                || ends
                    .into_iter()
                    .any(|op| case.is_collective(op) || exchanges(Some(trace.ops[op].stream)))
        };
        let waits = graph.shape.nodes().filter(|&node| {
            graph
                .edges(node)
                .any(|(_, edge)| edge.kind == Dependency::Event && is_needed(node, edge.from))
        });
        FxHashSet::from_iter(waits.filter_map(|node| graph.call(node)))
    };
    case.memos.get(Cause::EventWait, find).contains(&call)
}

/// Where GPUs cannot reach each other, the driver makes it a download and an upload.
fn is_peer_copy(trace: &Trace, op: OpId) -> bool {
    let is_named_so = |call| trace.api(call).name.contains("Peer");
    trace.transfer(op).is_some_and(|copy| {
        copy.direction == Direction::Peer || trace.ops[op].call.is_some_and(is_named_so)
    })
}

fn stall(case: &Case, stall: &Delay) -> bool {
    use CallKind::*;
    matches!(case.gate_kind(stall.node), Some(WaitValue | WaitExternal | StreamWaitEvent))
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    match case.culprit_of(loss).map(|call| case.trace.api(call)) {
        Some(api) if api.is_peer_fence() => {
            return Advice::new(
                "Use cudaMemcpyPeerAsync in a stream, and order it with events.",
                "the work on the two sides of the copy does not depend on it",
            );
        }
        Some(api) if api.kind != CallKind::WaitValue && loss.kind == LossKind::Stall => {
            return Advice::new(
                "The stream waits for work outside this trace. Let the other side signal sooner, \
                    or work a buffer ahead of it.",
                "the signal is there when the stream comes to wait for it",
            );
        }
        _ => {}
    }
    let fix = case.trace.tip(Situation::EventWait).unwrap_or(
        "Record the event right after the work that is needed, and drop the waits \
            that protect no data.",
    );
    Advice::new(fix, "none of these waits is needed, which a trace cannot show")
}

fn blind_spot(whole: &Background) -> Option<&'static str> {
    let is_unnamed = |call: &Call| {
        whole.trace.apis[call.api].kind == CallKind::StreamWaitEvent && call.event.is_none()
    };
    whole
        .trace
        .calls
        .iter()
        .any(is_unnamed)
        .then_some("the waits' events are not recorded; inferred from timing")
}
