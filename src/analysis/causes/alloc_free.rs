//! Allocating, freeing and registering memory.

use super::prelude::*;
use crate::analysis::graph::NEARBY;
use crate::analysis::libraries::tags::Situation;
use crate::plumbing::ratio::Ratio;

pub static RULE: Rule = Rule {
    summary: "allocating and freeing memory holds the host",
    holds: Some(holds),
    slow_call: Some(slow_call),
    stall: Some(stall),
    advice,
    remedy: Remedy::AtSite(Change::KeepMemory),
    explanation: Explanation {
        rule: "cudaFree, cudaFreeHost and cudaHostUnregister wait for all work on the \
            GPU, and allocating or pinning takes from 0.1 ms to seconds. A memory pool \
            with the default release threshold gives its memory back at every wait, \
            and must get it again. After a large free, copies start late for some \
            milliseconds.",
        evidence: "The call returns just after unrelated work ends, or its own time is on the \
            critical path. For pools: waits that return late, and slow cudaMallocAsync \
            calls again and again.",
        innocent: "A free with nothing to wait for, allocations while the GPU has work \
            queued, and a pool's first growth.",
        fix: "Allocate once and reuse, or use cudaMallocAsync with \
            cudaMemPoolAttrReleaseThreshold raised.",
        before: "for (int i = 0; i < n; i++) {\n\
            \x20 cudaMalloc(&scratch, size);\n\
            \x20 work<<<g, b, 0, s[i % 4]>>>(scratch);\n\
            \x20 cudaFree(scratch);\n\
            }",
        after: "for (int k = 0; k < 4; k++) cudaMalloc(&scratch[k], size);\n\
            for (int i = 0; i < n; i++) work<<<g, b, 0, s[i % 4]>>>(scratch[i % 4]);",
    },
    ..Rule::BASE
};

/// An Async allocation this slow had to get its memory from the system.
const REGROWING: Ns = 60 * MICROSECOND;
/// A pool that keeps its memory grows once, or now and then. One that trims regrows after most waits.
const FEWEST_REGROWTHS: usize = 2;
/// Only a free of gigabytes takes this long.
const LARGE_FREE: Ns = MILLISECOND;
/// Copies were measured to start late for about twice as long as such a free took.
const AFTERMATH: Ratio = Ratio::new(3, 1);

fn holds(case: &Case, hold: &WaitEdge) -> bool {
    hold.edge.kind == Dependency::HostWait
        && matches!(hold.kind, Some(CallKind::Allocate | CallKind::Free))
        && hold.call.is_some_and(|call| !case.is_closing(call))
}

fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    use CallKind::*;
    match slow.kind {
        _ if super::host_work::creates_context(case, slow) => None,
        Allocate | Free => Some(slow.interval.duration()),
        AllocateAsync | FreeAsync => Some(slow.excess),
        StreamSync | EventSync | DeviceSync
            if slow.excess > Machine::PROMPT_RETURN && pools_trim(case) =>
        {
            Some(slow.interval.duration() - Machine::SPINNING)
        }
        _ => None,
    }
}

/// Copies start late after a large free.
fn stall(case: &Case, stall: &Delay) -> bool {
    let (trace, op) = (case.trace, &case.trace.ops[stall.op]);
    let (Some(call), Some(_)) = (op.call, trace.transfer(stall.op)) else { return false };
    let is_recent = |free: &Call| {
        trace.apis[free.api].kind == CallKind::Free
            && free.duration() >= LARGE_FREE
            && !AFTERMATH.is_reached(op.start - free.end, free.duration())
    };
    let (earlier, _) = trace.calls.split_at(call.index());
    earlier.iter().rev().take(NEARBY).any(is_recent)
}

/// Whether pool allocations are slow again after waits that followed frees.
fn pools_trim(case: &Case) -> bool {
    *case.whole.memos.get(Cause::AllocFree, || {
        let (mut has_freed, mut has_waited, mut regrown, mut chances) = (false, false, 0, 0);
        for call in case.whole.trace.calls.iter() {
            match case.trace.apis[call.api].kind {
                CallKind::FreeAsync => has_freed = true,
                CallKind::StreamSync | CallKind::EventSync | CallKind::DeviceSync => {
                    has_waited = has_freed
                }
                CallKind::AllocateAsync if has_waited => {
                    chances += 1;
                    regrown += usize::from(call.duration() > REGROWING);
                    (has_freed, has_waited) = (false, false);
                }
                _ => {}
            }
        }
        regrown >= FEWEST_REGROWTHS && Ratio::HALF.is_reached(regrown, chances)
    })
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let api = case.culprit_of(loss).map(|call| case.trace.api(call));
    let is_host_memory = api.is_some_and(|api| api.name.contains("Host"));
    let fix = match api.map(|api| api.kind) {
        Some(CallKind::Allocate | CallKind::Free) if is_host_memory => case
            .trace
            .tip(Situation::Pinning)
            .unwrap_or("Pin one staging buffer at start-up and reuse it."),
        Some(CallKind::Allocate | CallKind::Free) => {
            case.trace.tip(Situation::Allocating).unwrap_or(
                "Allocate beforehand and reuse the buffers, or use cudaMallocAsync and \
            cudaFreeAsync.",
            )
        }
        _ if pools_trim(case) => {
            "The pool gives its memory back at every wait. Raise its \
            cudaMemPoolAttrReleaseThreshold."
        }
        _ => "Grow the pool at start-up, and raise its cudaMemPoolAttrReleaseThreshold.",
    };
    Advice::new(
        fix,
        "the memory is there beforehand and no buffer is shared by work that then overlaps",
    )
}
