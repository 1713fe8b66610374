//! Launches that return only when their kernel has ended.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "every launch waits for its kernel",
    holds: Some(holds),
    edit: Some(|fix, plan| fix.stop_blocking(plan)),
    advice,
    remedy: Remedy::Setting("CUDA_LAUNCH_BLOCKING", "0"),
    explanation: Explanation {
        rule: "With CUDA_LAUNCH_BLOCKING=1 each launch returns only when its kernel has \
            ended, so nothing overlaps. The variable is meant for debugging, and is \
            often left behind in a shell profile or an image.",
        evidence: "The variable, where the trace records it, or launches that nearly all \
            outlast their kernels.",
        innocent: "Single slow launches.",
        fix: "Unset the variable.",
        before: "CUDA_LAUNCH_BLOCKING=1 ./program",
        after: "./program",
    },
    ..Rule::BASE
};

fn holds(_: &Case, hold: &WaitEdge) -> bool {
    hold.edge.kind == Dependency::HostWait
        && matches!(hold.kind, Some(CallKind::Launch | CallKind::GraphLaunch))
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = match case.settings(loss.node).launches_block {
        true => "Unset CUDA_LAUNCH_BLOCKING.",
        false => {
            "Look for CUDA_LAUNCH_BLOCKING=1 in the environment or in the program's own \
            set-up, and remove it."
        }
    };
    Advice::new(fix, "the program orders its streams itself")
}
