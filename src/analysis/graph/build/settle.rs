//! Gives the edges into operations their lags, and finds out why each one started when it did.

use rustc_hash::FxHashMap;

use super::hardware::{Contention, Hardware};
use super::latency::{Latencies, LatencyClass, LatencySamples};
use super::state::PossibleWaits;
use crate::analysis::graph::lookup::{Lookup, is_ordered};
use crate::analysis::graph::{Dependency, Edge, Graph, NodeId};
use crate::analysis::rulebook::Machine;
use crate::plumbing::ratio::Ratio;
use crate::trace::{
    ContextId, Direction, Id, IdVec, Interval, Ns, OpId, Recorder, Scope, Trace, Work,
};

type PossibleWaitsByOp = FxHashMap<OpId, PossibleWaits>;

pub fn settle(
    graph: &mut Graph,
    scope: &Scope,
    lookup: &Lookup,
    possible_waits: &PossibleWaitsByOp,
) {
    let trace = graph.trace;
    let ops = || trace.ops.entries().filter(|(_, op)| is_ordered(trace, op));
    let (mut hardware, mut samples, mut elsewhere) =
        (Hardware::new(graph), LatencySamples::new(), LatencySamples::new());
    let mut contended = Vec::new();
    for (id, op) in ops() {
        let (node, contention) = (graph.op_node(id), hardware.admit(graph, id));
        let Some((ready, edge)) = last_source(graph, node) else { continue };
        let contention = contention.filter(|_| !awaits_input(trace, possible_waits, id));
        match contention.filter(|contention| explains(graph, contention, ready, id)) {
            Some(contention) => {
                let gap = op.start - graph.end(contention.holder);
                if contention.is_pooled && gap > Machine::PROMPT_START {
                    hardware.claims[id.index()].handover = gap as i32;
                }
                contended.push((id, contention));
            }
            None if was_just_submitted(graph, node, edge, ready) => {}
            None => {
                let samples =
                    if scope.span.touches(op.interval()) { &mut samples } else { &mut elsewhere };
                if let Some(class) = LatencyClass::of(graph, id, edge) {
                    samples.add(class, op.start - ready);
                }
            }
        }
    }
    graph.plan.claims = hardware.claims.into();
    let latencies = samples.finish(elsewhere);
    let mut contended = contended.into_iter().peekable();
    let mut last_copy = IdVec::from(vec![None; trace.devices.len()]);
    let mut channels = FxHashMap::<(ContextId, u16, bool), OpId>::default();
    for (id, op) in ops() {
        let node = graph.op_node(id);
        let late = set_lags(graph, &latencies, id);
        let ahead = op.channel.and_then(|channel| {
            let is_copy = matches!(trace.work(id), Work::Copy(_));
            channels.insert((trace.streams[op.stream].context, channel, is_copy), id)
        });
        let crosses_link = matches!(trace.work(id), Work::Copy(copy)
            if matches!(copy.direction, Direction::HostToDevice | Direction::DeviceToHost));
        let copy_ahead =
            if crosses_link { last_copy[trace.device_of(id)].replace(id) } else { None };
        let contention = contended.next_if(|&(other, _)| other == id).map(|(_, found)| found);
        let measured = |graph: &Graph, from: NodeId| Some(op.start - graph.end(from));
        match (contention, late) {
            (Some(Contention { holder, kind, is_pooled: true, .. }), _) => {
                graph.bind_to(node, Edge::inferred(holder, kind), None);
            }
            (_, None) => {}
            (Some(Contention { holder, kind, .. }), _) => {
                graph.bind_to(node, Edge::inferred(holder, kind), measured(graph, holder));
            }
            (None, Some(late)) => {
                let possible = possible_waits.get(&id).copied().unwrap_or_default();
                let drain = possible.drain.filter(|edge| graph.end(edge.from) > late.start);
                let event = || {
                    let edge = unknown_event(graph, lookup, id, late)?;
                    // XLA records no events, and waits for them only where data flows.
                    if trace.origin.recorder == Recorder::Xla
                        || awaits_input(trace, possible_waits, id)
                    {
                        return Some(Edge { kind: Dependency::Data, ..edge });
                    }
                    possible.follows_unknown_event.then_some(edge)
                };
                let in_order = || engine_order(graph, id, copy_ahead?, late);
                // What the trace records goes before what timing suggests.
                let trigger = possible
                    .trigger
                    .and_then(|(kernel, wait)| Some((triggered(graph, id, kernel, late)?, wait)));
                let recorded =
                    drain.filter(|edge| !edge.is_inferred).or(trigger.map(|(edge, _)| edge));
                let channel = || match op.channel {
                    Some(_) => shared_channel(graph, id, ahead?, late),
                    None => unrecorded_channel(graph, id, copy_ahead?, late),
                };
                match recorded.or_else(event).or(drain).or_else(in_order).or_else(channel) {
                    Some(edge) => {
                        graph.gated.extend(trigger.map(|(_, wait)| (node, wait)));
                        graph.bind_to(node, edge, measured(graph, edge.from));
                    }
                    None => {
                        graph.stalls.insert(node, late.duration());
                        graph.plan.advance(&graph.shape, node, -late.duration());
                    }
                }
            }
        }
    }
}

/// A collective behind an event that the trace does not name waits for what it is to exchange.
fn awaits_input(trace: &Trace, possible_waits: &PossibleWaitsByOp, op: OpId) -> bool {
    possible_waits.get(&op).is_some_and(|possible| possible.follows_unknown_event)
        && trace.work(op).kernel_name().is_some_and(|name| trace.is_collective(name))
}

fn last_source(graph: &Graph, node: NodeId) -> Option<(Ns, Edge)> {
    graph.edges(node).map(|(_, edge)| (graph.end(edge.from), edge)).max_by_key(|(end, _)| *end)
}

/// Such an operation is still on its way from the host when the other ends, so its start says
/// nothing of the time between two that are queued.
fn was_just_submitted(graph: &Graph, node: NodeId, last: Edge, ready: Ns) -> bool {
    let is_recent = |edge: Edge| graph.end(edge.from) > ready - Machine::BETWEEN_ENGINES;
    last.kind != Dependency::Submit
        && graph.edges(node).any(|(_, edge)| edge.kind == Dependency::Submit && is_recent(edge))
}

/// Hardware is to blame only if it was taken for most of the wait.
fn explains(graph: &Graph, contention: &Contention, ready: Ns, op: OpId) -> bool {
    /// It may have been free at first for less time than an operation needs to start.
    const BRIEFLY: Ns = Machine::PROMPT_START / 2;
    let start = graph.trace.ops[op].start;
    let has_waited = match graph.end(contention.holder) {
        free if free <= start => free > ready,
        _ => start - ready > Machine::PROMPT_START,
    };
    let free_for = contention.since.saturating_sub(ready);
    has_waited && (free_for <= BRIEFLY || !Ratio::HALF.is_reached(free_for, start - ready))
}

/// Gives the time for which the operation was ready, if its start was too late for a latency.
fn set_lags(graph: &mut Graph, latencies: &Latencies, op: OpId) -> Option<Interval> {
    let (node, start) = (graph.op_node(op), graph.trace.ops[op].start);
    let mut is_late = true;
    for id in graph.shape.edges(node) {
        let edge = graph.edge(id);
        let (latency, slack) =
            (latencies.of(LatencyClass::of(graph, op, edge)), start - graph.end(edge.from));
        is_late &= latency.is_stall(slack);
        graph.plan.lags.set(id.index(), latency.lag(slack, edge.kind == Dependency::Submit));
    }
    let ready = graph.bind_latest(node)?;
    (is_late && ready < start).then_some(Interval::new(ready, start))
}

/// A queue hands its entries to the GPU in order, so an operation waits at least until the one
/// ahead of it has started.
fn shared_channel(graph: &Graph, id: OpId, ahead: OpId, late: Interval) -> Option<Edge> {
    let (op, other) = (&graph.trace.ops[id], &graph.trace.ops[ahead]);
    let tracks =
        |time: Ns| time > late.start && (0..=Machine::PROMPT_START).contains(&(op.start - time));
    (other.stream != op.stream && (tracks(other.start) || tracks(other.end)))
        .then(|| Edge::recorded(graph.op_node(ahead), Dependency::Channel))
}

/// Where queues are not recorded, a copy shows that it shared one: it lets the engine rest, and
/// then starts as the copy of an earlier call ends. As an edge, that wait moves with the other copy
/// in a replay. As a stall it would keep its length, however late its own stream is ready.
fn unrecorded_channel(graph: &Graph, id: OpId, ahead: OpId, late: Interval) -> Option<Edge> {
    let (trace, op) = (graph.trace, &graph.trace.ops[id]);
    let may_share = graph.oversubscribed[trace.streams[op.stream].context];
    let has_own_reason =
        trace.work(id).is_pageable() || graph.gated.contains_key(&graph.op_node(id));
    (may_share && !has_own_reason && follows_earlier_call(graph, id, ahead, late))
        .then(|| Edge::inferred(graph.op_node(ahead), Dependency::Channel))
}

/// Whether a late operation starts as one ends that another stream was given before it.
fn follows_earlier_call(graph: &Graph, id: OpId, ahead: OpId, late: Interval) -> bool {
    let (op, other) = (&graph.trace.ops[id], &graph.trace.ops[ahead]);
    other.stream != op.stream
        && other.call < op.call
        && other.end > late.start
        && (0..=Machine::PROMPT_START).contains(&(op.start - other.end))
}

/// Where both directions share an engine that takes copies in the order of their calls, an upload
/// waits for an earlier download, and so for that download's kernel.
fn engine_order(graph: &Graph, id: OpId, ahead: OpId, late: Interval) -> Option<Edge> {
    let (trace, other) = (graph.trace, &graph.trace.ops[ahead]);
    let direction = |op| trace.transfer(op).map(|copy| copy.direction);
    let has_one_engine = Machine::has_one_copy_engine(&trace.devices[trace.device_of(id)]);
    (follows_earlier_call(graph, id, ahead, late)
        && (has_one_engine
            || (direction(id) != direction(ahead) && other.duration() > Machine::PROMPT_START)))
        .then(|| Edge::inferred(graph.op_node(ahead), Dependency::CopyEngine))
}

/// The moment at which a launch's event fires is not recorded, only the kernel that it lies in.
fn triggered(graph: &Graph, id: OpId, kernel: OpId, late: Interval) -> Option<Edge> {
    let (start, other) = (graph.trace.ops[id].start, &graph.trace.ops[kernel]);
    (other.end > late.start && (other.start..=other.end + Machine::PROMPT_START).contains(&start))
        .then(|| Edge::recorded(graph.op_node(kernel), Dependency::Event))
}

fn unknown_event(graph: &Graph, lookup: &Lookup, id: OpId, late: Interval) -> Option<Edge> {
    let (trace, op) = (graph.trace, &graph.trace.ops[id]);
    let window = Interval::new(late.start.max(op.start - Machine::PROMPT_START), op.start);
    let mut ended = lookup.ended_in(trace.context_of(op.stream).process, window);
    let is_earlier =
        |&other: &OpId| trace.ops[other].stream != op.stream && trace.ops[other].call < op.call;
    ended.find(is_earlier).map(|other| Edge::inferred(graph.op_node(other), Dependency::Event))
}
