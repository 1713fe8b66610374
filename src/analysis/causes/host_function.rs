//! Callbacks that hold their stream.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "a host function holds up the work behind it in its stream",
    slow_call: Some(slow_call),
    stall: Some(stall),
    edit: Some(edit),
    advice,
    remedy: Remedy::None("the time goes into the program's own host function"),
    explanation: Explanation {
        rule: "A host function runs when the work before it in its stream has ended, and \
            the work after it waits until it returns. Those of different streams may \
            run one at a time.",
        evidence: "A stream stalls, or a wait returns late, right after a cudaLaunchHostFunc \
            or cudaStreamAddCallback, or a graph stalls in a program that has given one a \
            host node.",
        innocent: "The call that enqueues the function, and functions in a stream with \
            nothing behind them.",
        fix: "Let the function only signal a worker thread, or put it in a stream of its \
            own behind an event.",
        before: "cudaLaunchHostFunc(s, process_results, data);\n\
            next<<<g, b, 0, s>>>();",
        after: "cudaLaunchHostFunc(s, wake_worker, data);\n\
            next<<<g, b, 0, s>>>();",
    },
    ..Rule::BASE
};

fn stall(case: &Case, stall: &Delay) -> bool {
    case.gate_kind(stall.node) == Some(CallKind::HostFunction)
        || is_most(case.whole.host_nodes.length_within(stall.interval), stall.interval.duration())
        || may_follow_host_node(case, stall.node)
}

/// Few profilers time a graph's host nodes, but the call that made one is in the trace.
fn may_follow_host_node(case: &Case, node: NodeId) -> bool {
    let trace = case.trace;
    let launch = case.graph.op(node).and_then(|op| trace.ops[op].call);
    let Some(launch) = launch.filter(|&id| trace.api(id).kind == CallKind::GraphLaunch) else {
        return false;
    };
    let first_made = case.whole.memos.get(Cause::HostFunction, || {
        let trace = case.whole.trace;
        let mut first = vec![None; trace.processes.len()];
        let adds =
            Vec::from_iter(trace.apis.iter().map(|api| api.name.contains("GraphAddHostNode")));
        for (id, call) in trace.calls.entries() {
            let is_captured = call.is_captured && trace.api(id).kind == CallKind::HostFunction;
            if is_captured || adds[call.api.index()] {
                first[trace.process_of(id).index()].get_or_insert(id);
            }
        }
        first
    });
    case.whole.host_nodes.length() == 0
        && first_made[trace.process_of(launch).index()]
            .is_some_and(|id| id < case.graph.whole_call(launch))
}

fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    (case.gate_kind(slow.node) == Some(CallKind::HostFunction)).then_some(slow.excess)
}

fn edit(fix: &Fix, plan: &mut Plan) {
    let graph = &fix.case.graph;
    fix.costly_nodes().for_each(|wait| plan.limit_duration(wait, Machine::ROUND_TRIP));
    for node in fix.stalled_nodes() {
        plan.advance(&graph.shape, node, (graph.stall(node) - Machine::ROUND_TRIP).max(0));
    }
}

fn advice(_: &Case, _: &Loss) -> Advice {
    Advice::new(
        "Let the function only signal a worker thread, or move it to a stream of \
            its own behind an event.",
        "later work does not need the function's results, and a callback that only signals takes 0.1 ms",
    )
}
