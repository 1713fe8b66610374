//! Launches that wait for room in their stream's queue.

use super::prelude::*;
use crate::plumbing::ratio::Ratio;

pub static RULE: Rule = Rule {
    summary: "launches block on one full queue while other work could be submitted",
    holds: Some(|_, hold| hold.edge.kind == Dependency::QueueFull),
    edit: Some(edit),
    advice,
    remedy: Remedy::Setting("CUDA_SCALE_LAUNCH_QUEUES", "4x"),
    explanation: Explanation {
        rule: "About a thousand operations can be pending in a stream. After that each \
            launch waits until one has ended, and its thread cannot feed other streams \
            or GPUs.",
        evidence: "CUPTI's command-buffer-full records, or slow launches that return as \
            operations end while the stream is that far behind.",
        innocent: "A full queue when there is nothing else to submit: the GPU is the limit \
            then.",
        fix: "Feed the streams in turn, give each its own thread, or launch graphs. \
            CUDA_SCALE_LAUNCH_QUEUES=4x makes the queues deeper.",
        before: "for (auto s : streams)\n\
            \x20 for (int i = 0; i < 5000; i++) work<<<g, b, 0, s>>>();",
        after: "for (int i = 0; i < 5000; i++)\n\
            \x20 for (auto s : streams) work<<<g, b, 0, s>>>();",
    },
    ..Rule::BASE
};

/// Launches into a stream that is far behind can wait until the others are fed, so where a queue
/// filled they hold nothing up.
fn edit(fix: &Fix, plan: &mut Plan) {
    /// An operation that is queued for so many times its own duration has a long queue ahead.
    const FAR_BEHIND: Ratio = Ratio::new(32, 1);
    let (trace, graph) = (fix.case.trace, &fix.case.graph);
    let mut has_filled = vec![false; trace.streams.len()];
    for (node, edge) in fix.edges() {
        plan.cut(edge);
        if graph.binding(node) == Some(edge)
            && let Some(stream) = graph.stream(node)
        {
            has_filled[stream.index()] = true;
        }
    }
    for (_, op) in fix.case.scope.ops(trace).filter(|(_, op)| has_filled[op.stream.index()]) {
        if let Some(call) = op
            .call
            .filter(|&call| FAR_BEHIND.is_exceeded(op.start - trace.calls[call].end, op.duration()))
        {
            let node = graph.call_node(call);
            plan.limit_duration(node, 0);
            for (id, _) in
                graph.edges(node).filter(|&(id, _)| fix.labels.edge(id) == Some(Cause::LaunchBound))
            {
                plan.limit_lag(id, 0);
            }
        }
    }
}

/// The largest value that CUDA_SCALE_LAUNCH_QUEUES takes.
const DEEPEST_QUEUES: f64 = 4.0;

fn advice(case: &Case, loss: &Loss) -> Advice {
    let mut fix = String::from(match case.whole.habits().feeds_several_streams {
        true => "Feed the streams in turn, or give each stream or GPU a thread of its own.",
        false => {
            "Launch fewer kernels, fused or in a graph, so that the host can get further ahead."
        }
    });
    if case.settings(loss.node).queue_scale < DEEPEST_QUEUES {
        fix += " CUDA_SCALE_LAUNCH_QUEUES=4x helps too.";
    }
    Advice::new(fix, "the work that was submitted late does not depend on the queued work")
}
