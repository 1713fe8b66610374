//! The microseconds between operations that were already queued.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "the GPU pauses for a microsecond between many short kernels",
    depth: Depth::Ordinary,
    edit: Some(super::launch_bound::close_gaps),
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

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = super::launch_bound::advice(case, loss).fix;
    Advice::new(fix, "a graph removes the gaps between consecutive kernels")
}
