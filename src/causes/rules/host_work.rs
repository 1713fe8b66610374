//! The host is busy outside CUDA while the GPU waits.

use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "host-work",
    summary: "the GPU waits while the host does other work",
    depth: Depth::Ordinary,
    slow_call: Some(slow_call),
    pause: Some(|case, pause| {
        Some(pause.interval.duration() - super::launch_bound::dispatching(case))
    }),
    advice,
    explanation: Explanation {
        rule: "The GPU has run out of work, and the thread that would submit more spends \
            over 50 µs on something else: loading data, an interpreter, a lock, a slow \
            set-up call.",
        evidence: "A pause between two calls of a thread, on the critical path. The call site \
            is that of the call after the pause. A CPU profiler shows what the thread \
            does there.",
        innocent: "Pauses while the GPU has work queued, and pauses in which a thread sleeps \
            until another has finished.",
        fix: "Prepare the next work in another thread while the GPU runs, or make the \
            preparation cheaper.",
        before: "for (...) {\n\
            \x20 Batch batch = load();\n\
            \x20 launch(batch);\n\
            }",
        after: "auto next = std::async(load);\n\
            for (...) {\n\
            \x20 Batch batch = next.get();\n\
            \x20 next = std::async(load);\n\
            \x20 launch(batch);\n\
            }",
    },
    ..Rule::BASE
};

/// Calls that only set things up are the host's work too.
fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    use CallKind::*;
    (matches!(slow.kind, Other | Context | BeginCapture | EndCapture)
        || creates_context(case, slow))
    .then(|| slow.interval.duration())
}

/// The runtime makes a process's context inside the first call that needs one.
pub fn creates_context(case: &Case, slow: &SlowCall) -> bool {
    use CallKind::*;
    let (trace, process) = (case.trace, case.trace.process_of(slow.call));
    let needs_context = |&call: &CallId| {
        let kind = trace.api(call).kind;
        case.trace.process_of(call) == process
            && (kind.submits() || matches!(kind, Allocate | Free))
    };
    slow.excess > 20 * MILLISECOND
        && trace.calls.ids().find(needs_context) == Some(slow.call)
        && matches!(slow.kind, Allocate | Free)
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = match loss.kind {
        LossKind::Cost => "This call sets something up. Make it once, at start-up, and keep its result.",
        _ if loss.interval.duration() < 500 * MICROSECOND && case.is_pytorch() => {
            "The pauses are short, like Python's own between operators. torch.compile, \
            a CUDA graph or a larger batch removes them."
        }
        _ => case.words(
            "Do this work in another thread, ahead of time, or make it cheaper. A CPU \
            profiler shows what it is.",
            "Prepare data ahead in other processes (DataLoader with num_workers), and \
            move other Python work out of the loop. A CPU profiler shows what it is. Against many short pauses, use torch.compile.", ), };
    Advice::new(fix, "all of this host work leaves the thread that feeds the GPU")
}
