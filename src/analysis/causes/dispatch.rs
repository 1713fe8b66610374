//! The microseconds between operations that were already queued.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "the GPU pauses for a microsecond between many short kernels",
    depth: Depth::Ordinary,
    edit: Some(edit),
    advice,
    remedy: Remedy::None("only the program can fuse its kernels or capture them in a graph"),
    explanation: Explanation {
        rule: "The GPU needs about a microsecond from one kernel to the next, and several \
            between a copy and a kernel. That matters when the kernels themselves take \
            only a few.",
        evidence: "The next operation was already submitted when its predecessor ended. Only \
            gaps between kernels outside graphs count towards the gain.",
        innocent: "Gaps in which the GPU waits for the launch (see launch-bound).",
        fix: "Launch the kernels as a graph, or fuse them.",
        before: "for (int k = 0; k < 100; k++) small<<<g, b, 0, s>>>(k);",
        after: "cudaGraphLaunch(captured, s);",
    },
    ..Rule::BASE
};

pub fn edit(fix: &Fix, plan: &mut Plan) {
    let graph = &fix.case.graph;
    let queued = fix.edges().filter(|&(node, edge)| graph.binding(node) == Some(edge));
    queued.for_each(|(node, _)| put_in_graph(fix.case, node, plan));
}

/// A graph's kernels follow each other in no more time than tracing adds to their durations.
pub fn put_in_graph(case: &Case, node: NodeId, plan: &mut Plan) {
    let graph = &case.graph;
    let is_plain_kernel = |node| {
        let is_launched =
            graph.call(node).is_some_and(|call| case.trace.api(call).kind == CallKind::Launch);
        is_launched && graph.op(node).is_some()
    };
    for (id, edge) in graph.edges(node).filter(|_| is_plain_kernel(node)) {
        if edge.kind == Dependency::Stream && is_plain_kernel(edge.from) {
            plan.limit_lag(id, graph.stall(node));
            plan.hand_over_at_once(node);
        }
    }
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = super::launch_bound::advice(case, loss).fix;
    Advice::new(fix, "a graph removes the gaps between consecutive kernels")
}
