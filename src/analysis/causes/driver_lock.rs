//! Calls that wait for another thread's call.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "calls are held up by another thread's long call",
    holds: Some(|_, hold| hold.edge.kind == Dependency::Lock),
    advice,
    remedy: Remedy::None("only the program can move the other thread's long call"),
    explanation: Explanation {
        rule: "Pinning memory, loading a module and freeing hold locks in the driver. \
            Other threads' calls wait for them, even plain launches.",
        evidence: "A call that is normally quick lasts as long as another thread's long call, or a \
            call of any kind ends just after it. \
            The finding names that other call.",
        innocent: "The call that waited. Slow calls with no such partner.",
        fix: "Move the long calls to start-up, or to a time when no other thread feeds \
            the GPU.",
        before: "std::thread loader([] { cudaMallocHost(&h, size); read(h); });\n\
            for (...) work<<<g, b, 0, s>>>();",
        after: "cudaMallocHost(&h, size);\n\
            std::thread loader([] { read(h); });\n\
            for (...) work<<<g, b, 0, s>>>();",
    },
    ..Rule::BASE
};

fn advice(case: &Case, loss: &Loss) -> Advice {
    let holder = case.culprit_of(loss).map_or("call", |call| &case.trace.api(call).name);
    let fix = format!("Move the other thread's {holder} to start-up, and reuse what it makes.");
    Advice::new(fix, "that call no longer runs beside this thread's")
}
