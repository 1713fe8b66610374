//! The host is busy outside CUDA while the GPU waits.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "the GPU waits while the host does other work",
    depth: Depth::Ordinary,
    slow_call: Some(slow_call),
    pause: Some(pause),
    advice,
    remedy: Remedy::None("the time goes into the program's own code, not into a CUDA call"),
    explanation: Explanation {
        rule: "The GPU has run out of work, and the thread that would submit more spends \
            over 50 µs on something else: loading data, an interpreter, a lock, a slow \
            set-up call.",
        evidence: "A pause between two calls of a thread, on the critical path. Samples of the \
            thread give the line and the reason: data-loading, gil, garbage-collection, \
            compiling, autotuning, io, sleeping, cpu-starved or computing. Without them, the \
            line is that of the call after the pause.",
        innocent: "Pauses while the GPU has work queued, pauses in which a thread sleeps until \
            another thread or the GPU has finished, time after the last submission, and a \
            framework's way from one operator to \
            the next (see launch-bound).",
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

fn pause(case: &Case, pause: &Pause) -> Option<Ns> {
    let mut own = 0;
    case.whole.host.divide(&case.graph, pause, |_, time| own += time);
    let most = pause.interval.duration() - case.framework_time();
    Some(own.min(most)).filter(|&own| own > 0)
}

/// Calls that only set things up are the host's work too, as is a call's wait for a core.
fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    use CallKind::*;
    let starved = case.whole.host.starved_time(case.trace.calls[slow.call].thread, slow.interval);
    if is_most(starved, slow.interval.duration()) {
        return Some(slow.excess);
    }
    (matches!(slow.kind, Other | Context | BeginCapture | EndCapture)
        || creates_context(case, slow))
    .then(|| slow.interval.duration())
}

/// No context is made in less time.
const QUICKEST_CONTEXT: Ns = 20 * MILLISECOND;

/// The runtime makes a context inside the first call that needs one: at the start, after a reset,
/// and on each further GPU. Only cuwhy's own traces show the call inside it.
pub fn creates_context(case: &Case, slow: &SlowCall) -> bool {
    use CallKind::*;
    if slow.excess <= QUICKEST_CONTEXT || !matches!(slow.kind, Allocate | Free) {
        return false;
    }
    let (trace, call) = (case.trace, &case.trace.calls[slow.call]);
    let later = trace.calls.entries_in(slow.call.index() + 1..trace.calls.len());
    let mut during = later.take_while(|(_, other)| other.start < call.end);
    let is_shown = during.any(|(id, inner)| {
        let fills_it = inner.thread == call.thread && is_most(inner.duration(), call.duration());
        fills_it && trace.api(id).kind == Context
    });
    let earlier = (0..slow.call.index()).rev().map(CallId::new);
    let mut own = earlier.filter(|&id| trace.process_of(id) == trace.process_of(slow.call));
    let last_use = own.find(|&id| {
        let kind = trace.api(id).kind;
        kind.submits() || matches!(kind, Allocate | Free) || trace.destroys_context(id)
    });
    is_shown || last_use.is_none_or(|id| trace.destroys_context(id))
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let api = case.culprit_of(loss).map(|call| case.trace.api(call));
    let fix = match loss.kind {
        LossKind::Cost
            if case.culprit_of(loss).is_some_and(|id| case.trace.destroys_context(id)) =>
        {
            "This call destroys the context, and later work has to make a new one. Keep one \
            context for the whole run."
        }
        LossKind::Cost
            if api.is_some_and(|api| matches!(api.kind, CallKind::Allocate | CallKind::Free)) =>
        {
            "The time goes into making a context, as the first call on a GPU does, and the first \
            after cudaDeviceReset. Make it once, at start-up, and keep it."
        }
        LossKind::Cost if case.trace.has_framework() => {
            "A library sets something up in this call, as it does at its first use: run a warm-up \
            step first. If the call comes back, keep the object that makes it."
        }
        LossKind::Cost => {
            "This call sets something up. Make it once, at start-up, and keep its result."
        }
        _ if api.is_some_and(|api| api.kind == CallKind::Load) => {
            "A module is loaded right after this pause, so most likely it is compiled here, or read \
            from a cache. That is paid once for each: run a warm-up first."
        }
        _ if case.trace.samples.is_empty() => {
            "Do this work in another thread, ahead of time, or make it cheaper. This trace has \
            no samples of the host; `cuwhy run` takes them, and names the work."
        }
        _ => "Do this work in another thread, ahead of time, or make it cheaper.",
    };
    Advice::new(fix, "all of this host work leaves the thread that feeds the GPU")
}
