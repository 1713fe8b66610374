//! The barrier around work in the legacy default stream.

use super::prelude::*;
use crate::analysis::libraries::tags::Situation;

pub static RULE: Rule = Rule {
    summary: "work in the legacy default stream makes the other streams wait",
    holds: Some(|_, hold| hold.edge.kind == Dependency::Legacy),
    advice,
    blind_spot,
    remedy: Remedy::AtSite(Change::LiftBarrier),
    explanation: Explanation {
        rule: "Anything in the legacy default stream waits for all earlier work in the \
            context's blocking streams, and all their later work waits for it. \
            cudaMemset, cudaMemcpy, cudaEventRecord and launches without a stream go \
            there, even when they return at once. Per-thread default streams are \
            blocking streams.",
        evidence: "An operation starts when a legacy operation ends, or the other way round, \
            and was ready before.",
        innocent: "Streams made with cudaStreamNonBlocking, other contexts, and programs with \
            one stream.",
        fix: "Give the operation a stream, or create the streams with \
            cudaStreamNonBlocking.",
        before: "a<<<g, b, 0, s1>>>();\n\
            cudaMemset(d, 0, size);\n\
            b<<<g, b, 0, s2>>>();",
        after: "a<<<g, b, 0, s1>>>();\n\
            cudaMemsetAsync(d, 0, size, s1);\n\
            b<<<g, b, 0, s2>>>();",
    },
    ..Rule::BASE
};

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = match case.culprit_of(loss).map(|call| case.trace.api(call).kind) {
        Some(CallKind::Copy | CallKind::Memset) => {
            "Use the Async form with a stream, or create the other streams with \
            cudaStreamNonBlocking."
        }
        _ => {
            "Pass a stream to this call, or create the other streams with \
            cudaStreamNonBlocking."
        }
    };
    let fix = case.trace.tip(Situation::LegacyStream).unwrap_or(fix);
    Advice::new(fix, "the work on the two sides of the barrier is independent")
}

fn blind_spot(whole: &Background) -> Option<&'static str> {
    let is_unknown =
        |(_, op): (OpId, &Op)| whole.trace.streams[op.stream].kind == StreamKind::Unknown;
    let has_unknown = whole.trace.streams.iter().any(|stream| stream.kind == StreamKind::Unknown);
    (has_unknown && whole.scope.ops(whole.trace).any(is_unknown))
        .then_some("the streams' flags are not recorded")
}
