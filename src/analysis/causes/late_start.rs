//! Work that starts late on an idle GPU.

use super::prelude::*;
use crate::plumbing::ratio::Ratio;

pub static RULE: Rule = Rule {
    summary: "submitted work starts late although the GPU is idle",
    stall: Some(stall),
    advice,
    remedy: Remedy::None(
        "the delay lies outside the program, as when another process uses the GPU",
    ),
    explanation: Explanation {
        rule: "Under Windows' WDDM driver, and so under WSL, launches wait in batches \
            until a query or a wait flushes them. On Linux the usual reasons are a \
            process that the trace does not include, and a GPU that is waking up.",
        evidence: "An operation's call has returned, nothing is in its way, the GPU is idle, \
            and it still starts late.",
        innocent: "The few microseconds that every launch takes.",
        fix: "On Windows: call cudaStreamQuery after the launches, turn on \
            hardware-accelerated GPU scheduling, or use the TCC driver. On Linux: look \
            for other users of the GPU.",
        before: "work<<<g, b, 0, s>>>();\n\
            long_host_work();",
        after: "work<<<g, b, 0, s>>>();\n\
            cudaStreamQuery(s);\n\
            long_host_work();",
    },
    ..Rule::BASE
};

/// A GPU with work for less of the delay than this counts as idle.
const BUSY: Ratio = Ratio::percent(10);

fn stall(case: &Case, stall: &Delay) -> bool {
    let (trace, graph) = (case.trace, &case.graph);
    let is_submitted = |edge| graph.edge(edge).kind == Dependency::Submit;
    let busy = case.whole.gpu_use.load(trace.device_of(stall.op)).length_within(stall.interval);
    trace.ops[stall.op].call.is_some()
        && (graph.binding(stall.node).is_some_and(is_submitted) || is_batched(case))
        && !BUSY.is_reached(busy, stall.interval.duration())
        && !trace.is_blind_during(stall.interval)
}

fn is_batched(case: &Case) -> bool {
    matches!(case.trace.origin.platform, Platform::Windows | Platform::Wsl)
}

fn advice(case: &Case, _: &Loss) -> Advice {
    let fix = match is_batched(case) {
        true => {
            "Windows batches launches. Call cudaStreamQuery after them, turn on \
            hardware-accelerated GPU scheduling, or use the TCC driver."
        }
        false if case.trace.origin.recorder == Recorder::Kineto => {
            "Under WSL, call cudaStreamQuery after the launches. Elsewhere, look for other \
            processes on the GPU (nvidia-smi), and turn on persistence mode."
        }
        false => {
            "No recorded work is in its way. Look for other processes on the GPU (nvidia-smi), \
            and turn on persistence mode."
        }
    };
    Advice::new(fix, "work starts as soon as it is submitted")
}
