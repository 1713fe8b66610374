//! Contexts that take turns on one GPU.

use super::prelude::*;
use crate::plumbing::ratio::Ratio;

pub static RULE: Rule = Rule {
    summary: "several contexts take turns on the GPU",
    stall: Some(stall),
    stretched: Some(stretched),
    edit: Some(edit),
    advice,
    remedy: Remedy::None("the time goes to another context's work"),
    explanation: Explanation {
        rule: "Kernels of different contexts, and so of different processes, never run at \
            the same time without MPS. The GPU switches between them every few \
            milliseconds, in the middle of a kernel if need be.",
        evidence: "Ready work stalls while another traced context runs, or a kernel takes \
            much longer than its twins and spans another context's work.",
        innocent: "Contexts that overlap under MPS, and green contexts. A process that the trace does not include \
            is invisible: its turns appear as late-start or as slow kernels.",
        fix: "Use one context with several streams, or run the processes under MPS.",
        before: "./a & ./b",
        after: "nvidia-cuda-mps-control -d\n\
            ./a & ./b",
    },
    ..Rule::BASE
};

/// Other contexts' work explains a long stall if it fills this much. Switches take the rest.
const MOST_OF_STALL: Ratio = Ratio::percent(60);
/// A kernel that was switched out loses at least this much of the time that it shared.
const LEAST_LOST: Ratio = Ratio::percent(25);
/// A kernel that shares this much time was surely switched out.
const MANY_SWITCHES: Ns = 20 * Machine::CONTEXT_SWITCH;
/// To the other context, and back.
const THERE_AND_BACK: Ns = 2 * Machine::CONTEXT_SWITCH;

/// How long the device's other contexts had work running.
fn elsewhere(case: &Case, op: OpId, interval: Interval) -> Ns {
    let (trace, own) = (case.trace, case.trace.streams[case.trace.ops[op].stream].context);
    let all = case.whole.gpu_use.load(trace.contexts[own].device).length_within(interval);
    (all - case.whole.gpu_use.activity(own).length_within(interval)).min(interval.duration())
}

fn is_kernel(case: &Case, op: OpId) -> bool {
    matches!(case.trace.work(op), Work::Kernel(_) | Work::Graph { .. })
}

fn stall(case: &Case, stall: &Delay) -> bool {
    let Interval { start, end } = stall.interval;
    let taken = elsewhere(case, stall.op, Interval::new(start - Machine::CONTEXT_SWITCH, end));
    taken > 0
        && (MOST_OF_STALL.is_reached(taken, end - start) || taken + THERE_AND_BACK >= end - start)
}

fn stretched(case: &Case) -> Vec<(OpId, Ns)> {
    let (trace, graph) = (case.trace, &case.graph);
    let devices =
        std::collections::BTreeSet::from_iter(trace.contexts.iter().map(|context| context.device));
    if devices.len() == trace.contexts.len() {
        return Vec::new();
    }
    let mut alone = vec![Vec::new(); trace.works.len()];
    let mut shared = Vec::new();
    for (id, op) in case.scope.ops(trace).filter(|&(id, _)| is_kernel(case, id)) {
        let overlap = elsewhere(case, id, op.interval());
        alone[op.work.index()].push(op.duration());
        if overlap > Machine::CONTEXT_SWITCH {
            shared.push((id, overlap));
        }
    }
    alone.iter_mut().for_each(|durations| durations.sort_unstable());
    let takes_turns = graph.stalls.iter().any(|(&node, &length)| {
        let interval = graph.stalled(node);
        length > Machine::CONTEXT_SWITCH
            && graph.op(node).is_some_and(|op| stall(case, &Delay { node, op, interval }))
    });
    let excess = |(id, overlap): (OpId, Ns)| {
        let (own, twins) = (trace.ops[id].duration(), &alone[trace.ops[id].work.index()]);
        // Many of its twins may be stretched too, so the lower quartile stands for the usual time.
        match own - twins[twins.len() / 4] {
            excess
                if excess > Machine::CONTEXT_SWITCH && LEAST_LOST.is_exceeded(excess, overlap) =>
            {
                Some((id, excess.min(overlap + Machine::CONTEXT_SWITCH)))
            }
            // All its twins are stretched too. It had about half of the shared time.
            _ => (takes_turns && overlap > MANY_SWITCHES).then_some((id, overlap / 2)),
        }
    };
    shared.into_iter().filter_map(excess).collect()
}

/// In one context the kernels still compete for SMs; what looked like overlap was none.
fn edit(fix: &Fix, plan: &mut Plan) {
    let case = fix.case;
    fix.remove_all(plan);
    for (id, op) in case.scope.ops(case.trace) {
        if is_kernel(case, id) && elsewhere(case, id, op.interval()) > 0 {
            plan.forget_overlap(case.graph.op_node(id));
        }
    }
}

fn advice(case: &Case, _: &Loss) -> Advice {
    let fix = match case.trace.processes.len() {
        1 => "Use one context, with a stream for each part of the work.",
        _ => "Run the processes under MPS (nvidia-cuda-mps-control -d), or merge them into one.",
    };
    Advice::new(fix, "the contexts' kernels run side by side wherever they fit")
}
