//! Loading and compiling kernels.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "kernels are loaded at their first use",
    holds: Some(holds),
    slow_call: Some(slow_call),
    pause: Some(pause),
    advice,
    blind_spot,
    remedy: Remedy::Setting("CUDA_MODULE_LOADING", "EAGER"),
    explanation: Explanation {
        rule: "Since CUDA 12.2 a kernel is loaded at its first launch, and loading can \
            wait until the GPU has drained, even though the launch returns at once. \
            Code without a binary for this GPU is compiled first. Libraries such as \
            cuBLAS load their kernels themselves, whatever CUDA_MODULE_LOADING says.",
        evidence: "CUPTI's load records; a load call; or a kernel's first launch that is \
            slow, or whose kernel starts just as all earlier work ends.",
        innocent: "Later launches of the kernel, and first launches with nothing to wait for.",
        fix: "Run each kernel once at start-up, or set CUDA_MODULE_LOADING=EAGER. Build \
            for the GPU's architecture.",
        before: "./program",
        after: "CUDA_MODULE_LOADING=EAGER ./program",
    },
    ..Rule::BASE
};

fn holds(_: &Case, hold: &WaitEdge) -> bool {
    hold.edge.kind == Dependency::Load
        || (hold.edge.kind == Dependency::HostWait && hold.kind == Some(CallKind::Load))
}

fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    let recorded = case.whole.loading_time(case.trace.calls[slow.call].thread, slow.interval);
    match slow.kind {
        CallKind::Load | CallKind::KernelLookup => Some(slow.interval.duration()),
        _ if super::host_work::creates_context(case, slow) => None,
        CallKind::Free if starts_library(case, slow) => Some(slow.interval.duration()),
        _ if case.graph.loading_launches.contains(&slow.call) => Some(slow.excess),
        _ => (recorded > 0 && is_most(recorded, slow.excess)).then_some(slow.excess),
    }
}

/// No free takes this much longer than usual, even of many gigabytes.
const SLOWEST_FREE: Ns = 200 * MILLISECOND;

/// Libraries start up with `cudaFree(0)`, which loads their modules. No real free takes that long.
fn starts_library(case: &Case, slow: &SlowCall) -> bool {
    case.trace.api(slow.call).name == "cudaFree"
        && match case.trace.arguments_of(slow.call).address {
            Some(address) => address == 0,
            None => slow.excess > SLOWEST_FREE,
        }
}

/// Loads inside calls that the profiler left out, as Kineto does with most of the driver's.
fn pause(case: &Case, pause: &Pause) -> Option<Ns> {
    Some(case.whole.loading_time(pause.thread, pause.interval))
        .filter(|&time| is_most(time, pause.interval.duration()))
}

/// The version of CUDA from which kernels are loaded lazily by default.
const LAZY_SINCE: (u32, u32) = (12, 2);

fn advice(case: &Case, loss: &Loss) -> Advice {
    let is_launch =
        case.culprit_of(loss).is_some_and(|call| case.trace.api(call).kind == CallKind::Launch);
    let version =
        case.trace.origin.cuda_version.as_deref().and_then(|version| version.split_once('.'));
    let version =
        version.and_then(|(major, minor)| major.parse::<u32>().ok().zip(minor.parse::<u32>().ok()));
    let by_default = version.is_some_and(|version| version < LAZY_SINCE);
    let is_eager = case.settings(loss.node).loads_eagerly.unwrap_or(by_default);
    let fix = if case.trace.has_framework() {
        "Run a warm-up step first, with the same shapes and types. This is paid once per process: \
        use --range to look at the steady state."
    } else if is_launch && !is_eager {
        "Launch each kernel once at start-up, or set CUDA_MODULE_LOADING=EAGER."
    } else {
        "Load the module, or call the library once, at start-up, and ship a binary for this GPU so \
        that nothing is compiled."
    };
    Advice::new(fix, "the loading is done before this part begins")
}

fn blind_spot(whole: &Background) -> Option<&'static str> {
    let has_records =
        whole.trace.overheads.iter().any(|overhead| overhead.kind == OverheadKind::FunctionLoad);
    (whole.trace.origin.recorder == Recorder::Nsys && !has_records)
        .then_some("no load records; inferred from first launches")
}
