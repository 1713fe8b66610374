//! Collective kernels, which look busy while they wait for the same kernel on other GPUs.

use crate::analysis::graph::{Dependency, Edge, Graph, Node, UNBOUND};
use crate::analysis::rulebook::Machine;
use crate::trace::{IdVec, OpId, Work, WorkId};

/// Takes the wait for the last peer out of each collective's duration, and makes it an edge.
pub fn join_peers(graph: &mut Graph) {
    let trace = graph.trace;
    if trace.devices.len() <= 1 {
        return;
    }
    let name = |work: &Work| match work {
        Work::Kernel(kernel) if trace.is_collective(kernel.name) => Some(kernel.name),
        _ => None,
    };
    let names: IdVec<WorkId, _> = trace.works.iter().map(name).collect();
    let name = |op: OpId| names[trace.ops[op].work];
    let mut collectives = Vec::from_iter(trace.ops.ids().filter(|&op| name(op).is_some()));
    collectives
        .sort_by_key(|&op| (&trace.texts[name(op).expect("it was filtered")], trace.ops[op].end));
    // Peers run on different GPUs and end together.
    let mut peers = Vec::<OpId>::new();
    for op in collectives {
        let belongs = peers.first().is_some_and(|&first| {
            let (earliest, this) = (&trace.ops[first], &trace.ops[op]);
            name(first) == name(op)
                && this.start < earliest.end
                && this.end - earliest.end < Machine::PROMPT_RETURN
        });
        if !belongs || peers.iter().any(|&peer| trace.device_of(peer) == trace.device_of(op)) {
            join(graph, &std::mem::take(&mut peers));
        }
        peers.push(op);
    }
    join(graph, &peers);
}

fn join(graph: &mut Graph, peers: &[OpId]) {
    if peers.len() <= 1 {
        return;
    }
    let arrive = |&op: &OpId| {
        let node = graph.op_node(op);
        let arrival = graph.add_node(Node::Arrival(op), graph.trace.ops[op].start);
        graph.shape.first_edge.swap(node.index(), arrival.index());
        graph.shape.edge_count.swap(node.index(), arrival.index());
        graph.binding[arrival.index()] =
            std::mem::replace(&mut graph.binding[node.index()], UNBOUND);
        if let Some(stall) = graph.stalls.remove(&node) {
            graph.stalls.insert(arrival, stall);
        }
        arrival
    };
    let arrivals = Vec::from_iter(peers.iter().map(arrive));
    for (&op, &own) in peers.iter().zip(&arrivals) {
        let node = graph.op_node(op);
        graph.connect(node, Edge::recorded(own, Dependency::SameCall), Some(0));
        for &other in arrivals.iter().filter(|&&other| other != own) {
            graph.connect(node, Edge::inferred(other, Dependency::Peer), Some(0));
        }
        graph.close(node);
    }
}
