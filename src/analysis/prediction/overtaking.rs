//! Requests that share a stream keep their recorded order in the graph. A fix that speeds one up
//! lets it go before work that, in the replay, has not been submitted yet.

use crate::analysis::graph::{Anchor, Dependency, Graph, NodeId, Plan};
use crate::analysis::replay::{Schedule, Settled, replay};

/// Each round frees a request up to its next wait.
const ROUNDS: usize = 3;

/// Replays with each stream in the order in which the replay itself submits.
pub fn replay_requests(graph: &Graph, plan: &Plan, settled: &[(NodeId, Settled)]) -> Schedule {
    let (mut plan, mut schedule) = (plan.clone(), replay(&graph.shape, plan, settled));
    for _ in 0..ROUNDS {
        if !overtake(graph, &mut plan, &schedule) {
            break;
        }
        schedule = replay(&graph.shape, &plan, settled);
    }
    schedule
}

/// Returns whether anything changed.
fn overtake(graph: &Graph, plan: &mut Plan, schedule: &Schedule) -> bool {
    let trace = graph.trace;
    let source = |node, kinds: &[Dependency]| {
        graph
            .edges(node)
            .find(|(_, edge)| kinds.contains(&edge.kind))
            .map(|(id, edge)| (id, edge.from))
    };
    // When the node's thread was ready to make its call: as recorded, and in the replay.
    let called = |node: NodeId| {
        let call = graph.call(node)?;
        let first = source(graph.call_node(call), &[Dependency::SameCall]);
        let (edge, before) = source(
            first.map_or(graph.call_node(call), |(_, submit)| submit),
            &[Dependency::Pause],
        )?;
        let replayed = schedule.end(before) + graph.plan.lag(edge)?;
        Some((trace.calls[call].thread, graph.end(before) + graph.plan.lag(edge)?, replayed))
    };
    let mut has_changed = false;
    for node in graph.shape.nodes() {
        let ordered = source(node, &[Dependency::Stream, Dependency::HostWait]);
        let Some(((edge, ahead), (thread, recorded, replayed))) = ordered.zip(called(node)) else {
            continue;
        };
        let is_overtaken = |other: &NodeId| {
            called(*other).is_some_and(|(its_thread, its_recorded, its_replayed)| {
                its_thread != thread && its_recorded <= recorded && its_replayed > replayed
            })
        };
        if !is_overtaken(&ahead) {
            continue;
        }
        let Some(offset) = plan.lag(edge) else { continue };
        let mut earlier = std::iter::successors(Some(ahead), |&op| {
            source(op, &[Dependency::Stream]).map(|(_, before)| before)
        });
        plan.cut(edge);
        if let Some(ahead) = earlier.find(|op| !is_overtaken(op)) {
            plan.connect(node, Anchor { node: ahead, offset });
        }
        has_changed = true;
    }
    has_changed
}
