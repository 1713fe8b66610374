//! What no evidence accounts for.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "time passes that nothing in the trace accounts for",
    slow_call: Some(slow_call),
    edit: None,
    advice,
    remedy: Remedy::None("its cause is not known"),
    explanation: Explanation {
        rule: "An operation starts late, or a call takes long, and no other rule has the \
            evidence to claim it.",
        evidence: "None. Candidates are other processes, a descheduled thread, throttling, \
            and records that were lost or left out.",
        innocent: "It is never given a gain, since there is no fix to replay.",
        fix: "Record with `cuwhy run`, which sees more than other sources do, on an \
            otherwise idle machine.",
        before: "cuwhy report export.sqlite",
        after: "cuwhy run -- ./program",
    },
    ..Rule::BASE
};

/// Any call may take this much longer than usual.
const BEYOND_JITTER: Ns = 100 * MICROSECOND;

fn slow_call(_: &Case, slow: &SlowCall) -> Option<Ns> {
    (slow.excess > BEYOND_JITTER).then_some(slow.excess)
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = match case.trace.origin.recorder {
        _ if case.trace.is_blind_during(loss.interval) => {
            "GPU records are missing here, for the reason under Data quality. Record again."
        }
        Recorder::Cuwhy => {
            "Look for other processes on the GPU or the CPU, and for throttling (nvidia-smi -q)."
        }
        _ => "Record with `cuwhy run`, which sees more, and look for other processes on the GPU.",
    };
    Advice::new(fix, "")
}
