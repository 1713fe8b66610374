//! The same programs, once run to their end and once stuck at their start, have one order.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::graph::WaitKind;
use super::{StalledRun, WaitGraph, backlog};
use crate::analysis::graph::{self, Dependency, NodeId};
use crate::trace::sketch::Sketch;
use crate::trace::*;

/// Each step is a launch of one of three kernels, a preload, or a record of or a wait for an event.
fn trace(program: &[(u8, u32, u32)], finishes: bool) -> Trace {
    let (mut sketch, mut known) = (Sketch::new(), BTreeSet::new());
    sketch.builder.trace.origin.recorder = Recorder::Cuwhy;
    for (number, kind) in (1..).zip([
        StreamKind::Legacy,
        StreamKind::Blocking,
        StreamKind::Blocking,
        StreamKind::NonBlocking,
    ]) {
        sketch.stream_kind(number, kind);
    }
    for (at, &(action, stream, number)) in (0..).step_by(10).zip(program) {
        let (name, runs) = (format!("k{number}"), (at + 10) * MILLISECOND);
        let kernel = Some(sketch.builder.text(&name));
        let named = Some(sketch.builder.arguments(Arguments { kernel, ..Arguments::default() }));
        if action < 4 && known.insert(number) {
            sketch.call("cuLibraryGetKernel", at..at + 1).arguments = named;
        }
        let call = ["cudaFuncGetAttributes", "cudaEventRecord", "cudaStreamWaitEvent"];
        match action {
            ..3 if finishes => {
                sketch.kernel(&name, stream, at + 2..at + 5, runs..runs + MILLISECOND)
            }
            ..3 => _ = sketch.call_on("cudaLaunchKernel", at + 2..at + 5, Some(stream), None),
            _ => {
                _ = sketch.call_on(
                    call[action as usize - 3],
                    at + 2..at + 5,
                    Some(stream),
                    Some(number.into()),
                )
            }
        }
        let last = sketch.builder.trace.calls.last_mut().unwrap();
        last.arguments = named.filter(|_| action < 3);
    }
    sketch.finish()
}

/// The pairs of launches of which the first comes after the second.
fn order<N: Copy + Ord>(
    launches: &[(CallId, N)],
    sources: impl Fn(N) -> Vec<N>,
) -> Vec<[CallId; 2]> {
    let pairs = launches.iter().flat_map(|&(later, node)| {
        let (mut reached, mut open) = (BTreeSet::new(), sources(node));
        while let Some(next) = open.pop() {
            open.extend(if reached.insert(next) { sources(next) } else { Vec::new() });
        }
        launches.iter().filter(move |it| reached.contains(&it.1)).map(move |it| [later, it.0])
    });
    pairs.collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn both_graphs_agree_on_who_waits_for_whom(program in prop::collection::vec((0..6_u8, 1..5_u32, 1..4_u32), 1..16)) {
        let (ran, stuck, stall) = (trace(&program, true), trace(&program, false), Stall::default());
        let scope = Scope::whole(&ran);
        let finished = graph::Graph::whole(&ran, &scope);
        let run = StalledRun::new(&stuck, &stall);
        let (hung, _) = WaitGraph::build(&run, &backlog::unfinished(&run), Vec::new());

        let ops = Vec::from_iter(ran.ops.entries().map(|(id, op)| (op.call.unwrap(), finished.op_node(id))));
        let by_rule = |node: NodeId| {
            use Dependency::*;
            let edges = finished.edges(node).map(|(_, edge)| edge);
            edges.filter(|it| !it.is_inferred && matches!(it.kind, Stream | Legacy | Event | Member)).map(|it| it.from).collect()
        };
        let work = |call| *hung.streams.values().flatten().find(|&&id| hung.nodes[id].call == call).unwrap();
        let by_link = |node: usize| {
            let waits = hung.nodes[node].waits.iter();
            waits.filter(|it| matches!(it.0, WaitKind::StreamOrder | WaitKind::Legacy | WaitKind::Event)).map(|it| it.1).collect()
        };
        let launches = Vec::from_iter(ops.iter().map(|&(call, _)| (call, work(call))));
        prop_assert_eq!(order(&ops, by_rule), order(&launches, by_link));
        for (call, _) in ops {
            prop_assert_eq!(finished.loading_launches.contains(&call), run.loads_its_kernel(call));
        }
    }
}
