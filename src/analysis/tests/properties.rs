//! What must hold for every program.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::programs::{Statement, programs, simulate, trace};
use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::prediction::scenario::Scenario;
use crate::analysis::replay::replay;
use crate::trace::{IntervalSet, MICROSECOND, Ns, Scope, Trace};

fn recorded(program: &[Statement]) -> Trace {
    trace(&simulate(program), 0..program.len(), 0)
}

/// All that the analysis concludes, apart from moments in time.
fn conclusions(trace: &Trace) -> String {
    let scope = Scope::whole(trace);
    let analysis = Analysis::new(trace, &scope);
    let diagnosis = analysis.diagnosis();
    let findings =
        Vec::from_iter(diagnosis.findings.iter().map(|f| (&f.causes, f.lost_ns, f.gain.span_ns)));
    format!(
        "{:?}",
        (diagnosis.replay_ns, findings, diagnosis.path.causes(), analysis.idle_by_cause())
    )
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn blame_tiles_the_idle_time_and_the_path_tiles_the_span(program in programs()) {
        let trace = recorded(&program);
        let scope = Scope::whole(&trace);
        let analysis = Analysis::new(&trace, &scope);
        let idle = scope.span.subtract(&trace.ops.iter().map(|op| op.interval()).collect());
        let slices = Vec::from_iter(analysis.idle().iter().map(|slice| slice.interval));
        prop_assert_eq!(slices.iter().map(|slice| slice.duration()).sum::<Ns>(), idle.length());
        prop_assert_eq!(IntervalSet::from_iter(slices), idle);
        let path = analysis.attribution.overview().paths.span.activities();
        prop_assert_eq!(path.iter().map(|(_, time)| time).sum::<Ns>(), scope.span_ns());
    }

    #[test]
    fn the_model_alone_reproduces_the_run(program in programs()) {
        let trace = recorded(&program);
        let scope = Scope::whole(&trace);
        let analysis = Analysis::new(&trace, &scope);
        prop_assert!(analysis.attribution.pieces.only.as_ref().unwrap().case.graph.stalls.is_empty());
        let error = (analysis.span_without(&[]) - scope.span_ns()).abs();
        prop_assert!(error <= scope.span_ns() / 50 + 10 * MICROSECOND, "{error} of {}", scope.span_ns());
    }

    #[test]
    fn a_replay_breaks_no_dependency(program in programs(), chosen in any::<u64>()) {
        let trace = recorded(&program);
        let scope = Scope::whole(&trace);
        let analysis = Analysis::new(&trace, &scope);
        let causes = Vec::from_iter(Cause::ALL.into_iter().filter(|&cause| chosen >> cause as u32 & 1 == 1));
        let piece = analysis.attribution.pieces.only.as_ref().unwrap();
        let (shape, plan) = (&piece.case.graph.shape, Scenario::without(&causes).plan(piece));
        let schedule = replay(shape, &plan, &[]);
        let start = |node| schedule.end(node) - plan.duration(node);
        for node in shape.nodes() {
            for (edge, lag) in shape.edges(node).filter_map(|edge| Some((edge, plan.lag(edge)?))) {
                prop_assert!(start(node) >= schedule.end(shape.source(edge)) + lag);
            }
        }
        // No fix here may reorder a stream, whatever the edges say.
        let mut ends = vec![0; trace.streams.len()];
        for (id, op) in trace.ops.entries() {
            let (node, end) = (piece.case.graph.op_node(id), &mut ends[crate::trace::Id::index(op.stream)]);
            prop_assert!(start(node) >= std::mem::replace(end, schedule.end(node)));
        }
    }

    #[test]
    fn a_prediction_matches_the_fixed_program(program in programs()) {
        let is_kept = |(index, statement): &(usize, &Statement)| {
            !matches!(statement, Statement::SyncDevice | Statement::SyncStream { .. }) || index + 1 == program.len()
        };
        // The last kernel keeps the waits before it from being ones that close the run.
        let ending = [Statement::Kernel { stream: 3, length: MICROSECOND }, Statement::SyncDevice];
        let whole = |part: Vec<Statement>| [&part[..part.len() - 1], &ending[..]].concat();
        let simple = |s: &Statement| !matches!(s, Statement::Download { .. });
        let bad = whole(program.iter().copied().filter(simple).collect());
        let fixed = whole(program.iter().enumerate().filter(is_kept).map(|(_, s)| *s).filter(simple).collect());
        let (bad, measured) = (recorded(&bad), Scope::whole(&recorded(&fixed)).span_ns());
        let predicted = Analysis::new(&bad, &Scope::whole(&bad)).span_without(&[Cause::ExplicitSync]);
        prop_assert!((predicted - measured).abs() <= measured / 25 + 20 * MICROSECOND, "{predicted} for {measured}");
    }

    #[test]
    fn shifting_times_and_shuffling_rows_change_nothing(
        (program, order) in programs().prop_flat_map(|p| (Just(p.clone()), Just(Vec::from_iter(0..p.len())).prop_shuffle())),
        offset in 0..1i64 << 60,
    ) {
        let moved = trace(&simulate(&program), order.into_iter(), offset);
        prop_assert_eq!(conclusions(&moved), conclusions(&recorded(&program)));
    }

    /// If the model held a recorded start, it would differ between these two traces.
    #[test]
    fn the_replay_is_given_no_moment_in_time(program in programs(), offset in 1..1i64 << 60) {
        let model = |offset| {
            let trace = trace(&simulate(&program), 0..program.len(), offset);
            let scope = Scope::whole(&trace);
            let graph = crate::analysis::graph::Graph::whole(&trace, &scope);
            format!("{:?}", (graph.shape, graph.plan))
        };
        prop_assert_eq!(model(offset), model(0));
    }

    /// Nor does it hold starts relative to the beginning: they follow from what they wait for.
    #[test]
    fn halving_every_kernel_moves_the_replay_as_it_moves_the_run(program in programs()) {
        let program = Vec::from_iter(program.into_iter().filter(|s| !matches!(s, Statement::Download { .. })));
        let halve = |&statement: &Statement| match statement {
            Statement::Kernel { stream, length } => Statement::Kernel { stream, length: length / 2 },
            other => other,
        };
        let measured = Scope::whole(&recorded(&Vec::from_iter(program.iter().map(halve)))).span_ns();
        let trace = recorded(&program);
        let scope = Scope::whole(&trace);
        let graph = crate::analysis::graph::Graph::whole(&trace, &scope);
        let mut plan = graph.plan.clone();
        trace.ops.entries().for_each(|(id, op)| plan.limit_duration(graph.op_node(id), op.duration() / 2));
        let schedule = replay(&graph.shape, &plan, &[]);
        let predicted = graph.shape.nodes().map(|node| schedule.end(node)).max().unwrap();
        prop_assert!((predicted - measured).abs() <= measured / 25 + 20 * MICROSECOND, "{predicted} for {measured}");
    }
}
