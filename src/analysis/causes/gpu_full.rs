//! Kernels that wait because others fill the GPU.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "kernels wait because others fill the GPU",
    holds: Some(|_, hold| hold.edge.kind == Dependency::Multiprocessors),
    edit: None,
    advice,
    remedy: Remedy::None("the time goes into the kernels themselves"),
    explanation: Explanation {
        rule: "Kernels overlap only while there are threads, registers and shared memory \
            to spare. One whose blocks fill the SMs leaves room only in its last wave, \
            and priority never preempts a running block.",
        evidence: "The launch shapes of the running kernels, against the GPU's limits.",
        innocent: "This is no fault of the streams and no idle time, so it has no gain.",
        fix: "Usually none. Give urgent kernels a stream of higher priority, and make \
            the kernels faster.",
        before: "cudaStreamCreate(&urgent);",
        after: "cudaStreamCreateWithPriority(&urgent, cudaStreamNonBlocking, -1);",
    },
    ..Rule::BASE
};

fn advice(_: &Case, _: &Loss) -> Advice {
    Advice::new("None in the streams: the GPU is in full use. Only faster kernels help.", "")
}
