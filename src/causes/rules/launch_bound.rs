//! The GPU runs kernels faster than the host launches them.

use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "launch-bound",
    summary: "the GPU finishes kernels faster than the host launches them",
    depth: Depth::Ordinary,
    slow_call: Some(slow_call),
    edit: Some(edit),
    advice,
    explanation: Explanation {
        rule: "A launch takes the host 3 to 20 µs, and more under a framework. When \
            kernels are shorter than that, the GPU waits for the next one.",
        evidence: "Operations start as soon as their calls submit them, and the host's time \
            goes into calls and pauses of up to 50 µs. Tracing makes launches slower, \
            so the untraced gain is smaller.",
        innocent: "Gaps between kernels that were already queued (see dispatch).",
        fix: "Capture the sequence in a CUDA graph and launch that, or fuse kernels, or \
            give each more work.",
        before: "for (int i = 0; i < steps; i++)\n\
            \x20 for (int k = 0; k < 100; k++) small<<<g, b, 0, s>>>(k);",
        after: "cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);\n\
            for (int k = 0; k < 100; k++) small<<<g, b, 0, s>>>(k);\n\
            cudaStreamEndCapture(s, &graph);\n\
            cudaGraphInstantiate(&exec, graph, 0);\n\
            for (int i = 0; i < steps; i++) cudaGraphLaunch(exec, s);",
    },
    ..Rule::BASE
};

/// Launches vary, and a graph's takes time for each node. Far beyond that, the cause is unknown.
fn slow_call(_: &Case, slow: &SlowCall) -> Option<Ns> {
    let is_ordinary = slow.excess < 500 * MICROSECOND || slow.kind == CallKind::GraphLaunch;
    let is_wait = slow.kind.is_wait() || slow.kind.is_query();
    (is_ordinary && !is_wait && slow.kind != CallKind::Copy).then(|| slow.interval.duration())
}

/// The part of a longer pause that a framework needs for each operator in any case.
pub fn dispatching(case: &Case) -> Ns {
    case.trace.origin.framework.map_or(0, |_| crate::causes::labels::SHORT_PAUSE)
}

/// Each run of launches becomes one graph launch. A wait ends a run, so the call after it stays.
fn edit(fix: &Fix, plan: &mut Plan) {
    let (case, graph) = (fix.case, &fix.case.graph);
    let is_replaced = |node| {
        let follows_wait = graph.edges(node).any(|(_, edge)| {
            edge.kind == Dependency::Pause
                && graph.edges(edge.from).any(|(_, e)| e.kind == Dependency::HostWait)
        });
        !follows_wait
            && graph
                .call(node)
                .is_some_and(|call| case.trace.api(call).kind != CallKind::GraphLaunch)
    };
    for node in fix.costly_nodes().filter(|&node| is_replaced(node)) {
        plan.limit_duration(node, 0);
    }
    for (node, edge) in fix.edges() {
        match graph.edge(edge).kind {
            Dependency::Submit if graph.binding(node) == Some(edge) => {
                super::dispatch::put_in_graph(case, node, plan)
            }
            Dependency::Pause if is_replaced(node) => {
                plan.reduce_lag(edge, fix.labels.pause(case, edge))
            }
            _ => {}
        }
    }
    if dispatching(case) > 0 {
        let long_pauses = Fix { cause: Cause::HostWork, ..*fix };
        for (_, edge) in long_pauses.edges().filter(|&(node, _)| is_replaced(node)) {
            plan.reduce_lag(edge, dispatching(case));
        }
    }
}

fn advice(case: &Case, _: &Loss) -> Advice {
    let fix = case.words(
        "Capture the launches in a CUDA graph and replay it, or fuse the kernels.",
        "Replay the step as a CUDA graph (torch.cuda.graph, or torch.compile with \
            mode=\"reduce-overhead\"), or use a larger batch.",
    );
    Advice::new(
        fix,
        "one graph launch replaces each run of launches and the short host work between them",
    )
}
