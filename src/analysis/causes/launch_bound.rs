//! The GPU runs kernels faster than the host launches them.

use super::prelude::*;
use crate::analysis::evidence::habits::Habits;
use crate::analysis::evidence::obstacles::Obstacles;
use crate::analysis::libraries::callee::function_under;
use crate::analysis::libraries::tags::Situation;
use crate::plumbing::units;

pub static RULE: Rule = Rule {
    summary: "the GPU finishes kernels faster than the host launches them",
    depth: Depth::Ordinary,
    slow_call: Some(slow_call),
    pause: Some(|_, pause| Some(pause.interval.duration())),
    edit: Some(edit),
    advice,
    remedy: Remedy::None("only the program can fuse its kernels or capture them in a graph"),
    explanation: Explanation {
        rule: "A launch takes the host 3 to 20 µs, and more under a framework. When \
            kernels are shorter than that, the GPU waits for the next one.",
        evidence: "Operations start as soon as their calls submit them, and the host's time \
            goes into calls and pauses of up to 50 µs. Tracing makes launches slower, \
            so the untraced gain is smaller. A graph also closes the gaps between queued \
            kernels, so the gain includes that of dispatch.",
        innocent: "Gaps between kernels that were already queued (see dispatch).",
        fix: "Capture the sequence in a CUDA graph and launch that, or fuse kernels, or \
            give each more work.",
        before: "for (int i = 0; i < steps; i++)\n\
            \x20 for (int k = 0; k < 100; k++) small<<<g, b, 0, s>>>(k);",
        after: "cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);\n\
            for (int k = 0; k < 100; k++) small<<<g, b, 0, s>>>(k);\n\
            cudaStreamEndCapture(s, &graph);\n\
            cudaGraphInstantiate(&exec, graph, 0);\n\
            for (int i = 0; i < steps; i++) cudaGraphLaunch(exec, s);",
    },
    ..Rule::BASE
};

/// No ordinary launch takes this much longer than usual.
const SLOWEST_LAUNCH: Ns = 500 * MICROSECOND;

/// Launches vary, and a graph's takes time for each node. Far beyond that, the cause is unknown.
fn slow_call(_: &Case, slow: &SlowCall) -> Option<Ns> {
    let is_ordinary = slow.excess < SLOWEST_LAUNCH || slow.kind == CallKind::GraphLaunch;
    let is_wait = slow.kind.is_wait() || slow.kind.is_query();
    (is_ordinary && !is_wait && slow.kind != CallKind::Copy).then(|| slow.interval.duration())
}

/// Each run of launches becomes one graph launch. A wait ends a run, so the call after it stays.
fn edit(fix: &Fix, plan: &mut Plan) {
    let (case, graph) = (fix.case, &fix.case.graph);
    let is_replaced = |node| {
        let follows_wait = graph.edges(node).any(|(_, edge)| {
            edge.kind == Dependency::Pause
                && graph.edges(edge.from).any(|(_, e)| e.kind == Dependency::HostWait)
        });
        !follows_wait
            && graph
                .call(node)
                .is_some_and(|call| case.trace.api(call).kind != CallKind::GraphLaunch)
    };
    for node in fix.costly_nodes().filter(|&node| is_replaced(node)) {
        plan.limit_duration(node, 0);
    }
    for (node, edge) in fix.edges() {
        match graph.edge(edge).kind {
            Dependency::Submit if graph.binding(node) == Some(edge) => {
                put_in_graph(case, node, plan)
            }
            Dependency::Pause if is_replaced(node) => {
                plan.reduce_lag(edge, fix.labels.pause(case, edge))
            }
            _ => {}
        }
    }
    close_gaps(&Fix { cause: Cause::Dispatch, ..*fix }, plan);
    if case.trace.has_framework() {
        let long_pauses = Fix { cause: Cause::HostWork, target: Target::Everywhere, ..*fix };
        let is_covered = |&(node, edge): &(NodeId, _)| {
            is_replaced(node) && fix.covers(node, LossKind::Held(edge))
        };
        for (node, edge) in long_pauses.edges().filter(is_covered) {
            let Some(pause) = case.pause_of(node, edge) else { continue };
            let inside = case.whole.observed.length_within(pause.interval);
            plan.reduce_lag(edge, (inside - fix.labels.pause(case, edge)).max(0));
        }
    }
}

/// Removes the gaps between kernels that were already queued.
pub fn close_gaps(fix: &Fix, plan: &mut Plan) {
    let graph = &fix.case.graph;
    let queued = fix.edges().filter(|&(node, edge)| graph.binding(node) == Some(edge));
    queued.for_each(|(node, _)| put_in_graph(fix.case, node, plan));
}

/// A graph's kernels follow each other in no more time than tracing adds to their durations.
fn put_in_graph(case: &Case, node: NodeId, plan: &mut Plan) {
    let graph = &case.graph;
    let is_plain_kernel = |node| {
        let is_launched =
            graph.call(node).is_some_and(|call| case.trace.api(call).kind == CallKind::Launch);
        is_launched && graph.op(node).is_some()
    };
    if !is_plain_kernel(node) {
        return;
    }
    for (id, edge) in graph.edges(node) {
        if edge.kind == Dependency::Stream && is_plain_kernel(edge.from) {
            plan.limit_lag(id, graph.stall(node));
            plan.hand_over_at_once(node);
        }
    }
}

pub fn advice(case: &Case, loss: &Loss) -> Advice {
    if let Some(advice) = advise_on_other_calls(case, loss) {
        return advice;
    }
    let situation = situation(case.trace, case.whole.habits());
    let fix = case.trace.tip(situation).unwrap_or(match situation {
        Situation::LaunchesBesideGraphs => {
            "The program launches graphs already. Bring these launches into them too, or fuse \
            the kernels."
        }
        _ => "Capture the launches in a CUDA graph and replay it, or fuse the kernels.",
    });
    let fix = match case.whole.obstacles() {
        Some(obstacles) if obstacles.can_stay_outside => {
            format!(
                "{fix} {} No graph can hold a wait, so leave that outside.",
                waits_of_step(case, obstacles)
            )
        }
        Some(obstacles) => {
            format!(
                "{} Remove that first: no graph can hold a wait. Then: {fix}",
                waits_of_step(case, obstacles)
            )
        }
        None => fix.into(),
    };
    Advice::new(
        fix,
        "one graph launch replaces each run of launches and the short host work between them",
    )
    .tried_with(case.trace.switches(situation))
}

/// Which of a library's tips on launches fits the program.
pub fn situation(trace: &Trace, habits: &Habits) -> Situation {
    if habits.launches_graphs {
        Situation::LaunchesBesideGraphs
    } else if habits.accumulates && trace.tip(Situation::AccumulatedLaunches).is_some() {
        Situation::AccumulatedLaunches
    } else if habits.is_compiled && trace.tip(Situation::CompiledLaunches).is_some() {
        Situation::CompiledLaunches
    } else {
        Situation::Launches
    }
}

fn waits_of_step(case: &Case, Obstacles { per_step, stack, .. }: Obstacles) -> String {
    let (trace, sites) = (case.trace, &case.whole.sites);
    let line = stack.and_then(|stack| {
        let site = sites.frame(sites.of_stack(stack)?);
        let library = function_under(trace, &trace.stacks[stack], Some(site), false);
        Some(library.unwrap_or_else(|| trace.frame_site(site)))
    });
    let line = line.map(|line| format!(", as at {line}")).unwrap_or_default();
    let waits = units::count(per_step, "wait");
    format!("Each step has {waits} for the GPU{line}.")
}

/// Where the host's time goes into copies or graphs, and not into launching kernels.
fn advise_on_other_calls(case: &Case, loss: &Loss) -> Option<Advice> {
    let is_graph = case
        .culprit_of(loss)
        .is_some_and(|call| case.trace.api(call).kind == CallKind::GraphLaunch);
    if is_graph {
        let fix = "The work is in graphs already. Put more into each one: the launches between them, or several steps.";
        let advice = Advice::new(fix, "only the graph launches are left");
        return Some(
            advice.summarised("the GPU finishes graphs faster than the host launches them"),
        );
    }
    issues_runs_of_copies(case).then(|| {
        let fix = case.trace.tip(Situation::RunsOfCopies).unwrap_or(
            "Merge the copies: gather the pieces into one buffer and copy that, or hand them all to \
             cudaMemcpyBatchAsync.",
        );
        Advice::new(fix, "one call replaces each run of copies")
            .summarised("the GPU finishes small copies faster than the host issues them")
    })
}

/// Whether merging would save most of the time that the host spends on submitting. It saves each
/// copy that comes straight after one in the same direction.
fn issues_runs_of_copies(case: &Case) -> bool {
    let (trace, graph, steady) = (case.trace, &case.graph, case.whole.rounds.steady);
    let (mut mergeable, mut all) = (0, 0);
    let mut latest = vec![None; trace.threads.len()];
    let first = trace.calls.partition_point(|call| call.start < steady.start);
    for (id, call) in trace
        .calls
        .entries_in(first..trace.calls.len())
        .take_while(|(_, call)| call.start < steady.end)
    {
        let Some(op) = graph.submitted(id) else { continue };
        let direction = trace.transfer(op).map(|copy| copy.direction);
        let before = std::mem::replace(&mut latest[call.thread.index()], direction);
        all += graph.usual[call.api];
        if direction.is_some() && direction == before {
            mergeable += graph.usual[call.api];
        }
    }
    is_most(mergeable, all)
}

/// For a line that launches the same few kernels for one tensor after another.
pub fn advise_on_tensor_loop(trace: &Trace, is_optimizer: bool) -> Advice {
    let (situation, summary) = match is_optimizer {
        true => (
            Situation::OptimizerLoop,
            "the optimizer launches kernels for one parameter after another",
        ),
        false => {
            (Situation::TensorLoop, "one line launches small kernels for one tensor after another")
        }
    };
    let fix = trace.tip(situation).unwrap_or("Treat the tensors together, in one kernel.");
    Advice::new(fix, "a few launches replace that loop's")
        .summarised(summary)
        .tried_with(trace.switches(situation))
}
