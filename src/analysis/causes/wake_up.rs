//! Waits that return long after their work has ended.

use super::prelude::*;
use crate::analysis::libraries::tags::Situation;
use crate::plumbing::ratio::Ratio;

pub static RULE: Rule = Rule {
    summary: "waits return late because the thread sleeps in them",
    slow_call: Some(slow_call),
    edit: Some(edit),
    advice,
    remedy: Remedy::None("how a thread waits is chosen as its context or event is made"),
    explanation: Explanation {
        rule: "A wait spins, yields or sleeps, as the device's flags say. A sleeping \
            thread takes tens of microseconds to wake, and the GPU is idle meanwhile.",
        evidence: "A wait returns late. There is a gain only if most waits are over 15 µs late.",
        innocent: "The few microseconds of a spinning wait.",
        fix: "Let waits spin, if a CPU core is free for it.",
        before: "cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync);",
        after: "cudaSetDeviceFlags(cudaDeviceScheduleSpin);",
    },
    ..Rule::BASE
};

fn has_blocked(case: &Case, call: CallId) -> bool {
    let (graph, kind) = (&case.graph, case.trace.api(call).kind);
    kind.is_wait()
        && graph
            .binding(graph.call_node(call))
            .is_some_and(|edge| graph.edge(edge).kind == Dependency::HostWait)
}

/// A wait that returns this late has slept, and not spun.
const SLEPT: Ns = 15 * MICROSECOND;
/// Fewer late returns than this may all be the scheduler's doing.
const FEWEST_LATE: usize = 5;

fn waits_sleep(case: &Case) -> bool {
    *case.memos.get(Cause::WakeUp, || {
        let blocked = case.trace.calls.ids().filter(|&call| has_blocked(case, call));
        let lateness = blocked.map(|call| case.graph.plan.duration(case.graph.call_node(call)));
        let (all, late) =
            lateness.fold((0, 0), |(all, late), time| (all + 1, late + usize::from(time > SLEPT)));
        late >= FEWEST_LATE && Ratio::HALF.is_exceeded(late, all)
    })
}

fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    has_blocked(case, slow.call).then(|| slow.interval.duration())
}

/// Single late returns are the scheduler's doing, and no flag cures them.
fn edit(fix: &Fix, plan: &mut Plan) {
    if waits_sleep(fix.case) {
        fix.costly_nodes().for_each(|wait| plan.limit_duration(wait, Machine::SPINNING));
    }
}

fn advice(case: &Case, _: &Loss) -> Advice {
    let fix = case.trace.tip(Situation::LateWakeUp).unwrap_or(
        "Set cudaDeviceScheduleSpin, create events without cudaEventBlockingSync, \
            and leave the thread a CPU core.",
    );
    Advice::new(fix, "each wait returns within 4 µs")
}
