//! The tracer's own stalls.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "the profiler itself holds the program up",
    slow_call: Some(slow_call),
    pause: Some(pause),
    stall: Some(stall),
    advice,
    remedy: Remedy::None("the time is the profiler's, and is gone without it"),
    explanation: Explanation {
        rule: "A profiler allocates and flushes buffers on the program's threads, and \
            instruments kernels at their first launch.",
        evidence: "The profiler's own overhead records cover most of the time.",
        innocent: "The microsecond or so that tracing adds to every launch, which has no \
            record and counts as launch-bound.",
        fix: "None is needed: this time is not there without the profiler.",
        before: "cuwhy report trace.sqlite",
        after: "cuwhy report trace.sqlite --range steady_state",
    },
    ..Rule::BASE
};

fn covered(case: &Case, thread: Option<ThreadId>, interval: Interval, of: Ns) -> Option<Ns> {
    Some(case.whole.profiler_time(thread, interval)).filter(|&time| time > 0 && is_most(time, of))
}

fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    match slow.kind {
        CallKind::Profiler => Some(slow.interval.duration()),
        _ => covered(case, Some(case.trace.calls[slow.call].thread), slow.interval, slow.excess),
    }
}

fn pause(case: &Case, pause: &Pause) -> Option<Ns> {
    covered(case, Some(pause.thread), pause.interval, pause.interval.duration())
}

fn stall(case: &Case, stall: &Delay) -> bool {
    let thread = case.trace.ops[stall.op].call.map(|call| case.trace.calls[call].thread);
    covered(case, thread, stall.interval, stall.interval.duration()).is_some()
}

fn advice(_: &Case, _: &Loss) -> Advice {
    Advice::new(
        "None is needed. Use --range or --from to leave this part out.",
        "the program runs without the profiler",
    )
}
