//! Copies and memsets without Async that hold the host.

use super::prelude::*;
use crate::analysis::libraries::tags::Situation;

pub static RULE: Rule = Rule {
    summary: "copies without Async hold the host",
    holds: Some(holds),
    edit: Some(|fix, plan| fix.stop_blocking(plan)),
    advice,
    remedy: Remedy::AtSite(Change::PutOffWait),
    explanation: Explanation {
        rule: "cudaMemcpy between the host and the GPU returns only when the copy has \
            ended, pinned memory or not, and so does cudaMemset of host memory. It \
            runs in the default stream, so it first waits for the work there.",
        evidence: "The call returns when its own operation ends.",
        innocent: "Device-to-device copies and memsets of device memory, which return at once \
            (see legacy-stream), and the copy that ends the run.",
        fix: "Use the Async form in the stream that produces or consumes the data, and \
            wait just before the host touches the buffer.",
        before: "cudaMemcpy(d, pinned, size, cudaMemcpyHostToDevice);\n\
            work<<<g, b, 0, s>>>(d);",
        after: "cudaMemcpyAsync(d, pinned, size, cudaMemcpyHostToDevice, s);\n\
            work<<<g, b, 0, s>>>(d);",
    },
    ..Rule::BASE
};

fn holds(case: &Case, hold: &WaitEdge) -> bool {
    use CallKind::*;
    hold.edge.kind == Dependency::HostWait
        && matches!(hold.kind, Some(Copy | Memset | CopyAsync | MemsetAsync))
        && hold.call.is_some_and(|call| !case.is_closing(call))
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = match case.culprit_of(loss).map(|call| case.trace.api(call).kind) {
        Some(CallKind::Copy | CallKind::Memset) => {
            case.trace.tip(Situation::BlockingCopy).unwrap_or(
                "Use the Async form, in the stream that uses the data, and wait only before \
            the host touches the buffer.",
            )
        }
        _ => {
            "This Async call blocks all the same, as copies between host buffers or of \
            managed memory do. Copy between pinned and device memory instead."
        }
    };
    Advice::new(fix, "the host does not need each copy to have ended")
}
