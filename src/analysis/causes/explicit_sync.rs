//! The program asks the host to wait.

use super::prelude::*;
use crate::analysis::libraries::tags::Situation;

pub static RULE: Rule = Rule {
    summary: "the host waits for the GPU before it submits more work",
    depth: Depth::Wait,
    holds: Some(holds),
    edit: Some(|fix, plan| fix.remove_waits(plan)),
    advice,
    remedy: Remedy::AtSite(Change::PutOffWait),
    explanation: Explanation {
        rule: "A stream, event or device wait, or a loop of queries, holds the thread \
            until earlier work has ended. Work for other streams is submitted late, \
            and host work no longer overlaps the GPU's.",
        evidence: "The call returns when the work that it names ends. A run of queries counts as one \
            wait, from the first to the one that succeeds.",
        innocent: "The wait that ends the run, and one after which managed memory moves to the host. Time spent waiting for a busy GPU is no loss \
            in itself: only the replay says what removing the wait gains.",
        fix: "Wait later and for less: once after the loop, or on an event just before \
            the result is used. Order streams with cudaStreamWaitEvent, which does not \
            hold the host.",
        before: "for (int i = 0; i < n; i++) {\n\
            \x20 work<<<g, b, 0, s[i % 4]>>>(d[i]);\n\
            \x20 cudaDeviceSynchronize();\n\
            }",
        after: "for (int i = 0; i < n; i++) work<<<g, b, 0, s[i % 4]>>>(d[i]);\n\
            cudaDeviceSynchronize();",
    },
    ..Rule::BASE
};

pub fn holds(case: &Case, hold: &WaitEdge) -> bool {
    let is_wait = hold.kind.is_some_and(|kind| kind.is_wait() || kind.is_query());
    let is_removable =
        |call| !case.is_closing(call) && !super::unified_memory::host_reads_after(case, call);
    let is_followed = |woken: Ns| {
        let last = case.whole.trace.ops.last();
        last.is_some_and(|op| op.start > woken)
    };
    hold.edge.kind == Dependency::HostWait
        && match case.graph.sleep(hold.node) {
            Some(sleep) => is_followed(sleep.woken),
            None => is_wait && hold.call.is_some_and(is_removable),
        }
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let kind = case.culprit_of(loss).map(|call| case.trace.api(call).kind);
    let awaited = case
        .graph
        .binding(loss.node)
        .and_then(|edge| case.graph.last_op(case.graph.edge(edge).from));
    let is_copy = awaited.and_then(|op| case.trace.transfer(op)).is_some();
    let tip = |situation| case.trace.tip(situation);
    let specific = match kind {
        None => tip(Situation::WaitOutsideCuda),
        Some(CallKind::StreamSync) if is_copy => tip(Situation::WaitAfterCopy),
        Some(CallKind::DeviceSync) => tip(Situation::DeviceWait).or(Some(
            "Wait once, after the loop, or only for the stream or event whose result is needed.",
        )),
        _ => None,
    };
    let fix = specific.or(tip(Situation::Wait)).unwrap_or(
        "Submit the next work first, and wait only when its result is needed. Between streams, \
        use cudaStreamWaitEvent.",
    );
    Advice::new(fix, "what follows each wait does not need the results that it waits for")
}
