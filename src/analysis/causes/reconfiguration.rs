//! Changes that the GPU can make only when it is empty.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "the GPU drains so that it can be reconfigured",
    holds: Some(holds),
    slow_call: Some(slow_call),
    advice,
    blind_spot,
    explanation: Explanation {
        rule: "Changing a limit or a cache preference can wait for all earlier work. So \
            does a launch whose kernel needs more local memory than the driver has set \
            aside.",
        evidence: "A configuration call, or a launch that grows the local memory or changes \
            the shared memory's split, that ends or starts just as the GPU drains.",
        innocent: "Different configurations that cause no wait.",
        fix: "Set limits and preferences once, at start-up, and launch the kernel with \
            the largest stack there.",
        before: "for (...) {\n\
            \x20 cudaDeviceSetLimit(cudaLimitStackSize, needed);\n\
            \x20 work<<<g, b, 0, s>>>();\n\
            }",
        after: "cudaDeviceSetLimit(cudaLimitStackSize, largest);\n\
            for (...) work<<<g, b, 0, s>>>();",
    },
    ..Rule::BASE
};

fn holds(_: &Case, hold: &WaitEdge) -> bool {
    hold.edge.kind == Dependency::Reconfigure
        || (hold.edge.kind == Dependency::HostWait && hold.kind == Some(CallKind::Configure))
}

fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    let has_drained =
        case.graph.edges(slow.node).any(|(_, edge)| edge.kind == Dependency::Reconfigure);
    let loading = case.whole.loading_time(case.trace.calls[slow.call].thread, slow.interval);
    let is_loading = is_most(loading, slow.excess);
    (has_drained || (slow.kind == CallKind::Configure && !is_loading)).then_some(slow.excess)
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = match case.culprit_of(loss).map(|call| case.trace.api(call).kind) {
        Some(CallKind::Configure) => "Make this setting once, at start-up.",
        _ if case.graph.op(loss.node).is_some() => {
            "Give kernels that should overlap the same cache preference and \
            shared-memory carve-out, and set limits once."
        }
        _ => {
            "The driver had to grow this kernel's local memory. Launch it once at \
            start-up, or set cudaLimitStackSize there."
        }
    };
    Advice::new(fix, "the configuration no longer changes here")
}

fn blind_spot(whole: &Background) -> Option<&'static str> {
    (whole.trace.origin.recorder == Recorder::Nsys)
        .then_some("nsys leaves out the calls that set limits; they look like host-work")
}
