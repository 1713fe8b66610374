//! Every place where a cause held something up, for the commands that list or count them.

use std::collections::BTreeMap;

use super::overview::Attribution;
use super::piece::Piece;
use super::totals::LEAST_HOLDUP;
use crate::analysis::cause::Cause;
use crate::analysis::causes::labelling::{self, LabelBy};
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::labels::Labels;
use crate::analysis::evidence::loss::Loss;
use crate::analysis::graph::Dependency;
use crate::trace::{CallId, Frame, Id, Interval, Ns, OpId};

#[derive(Clone, Copy, Debug)]
pub struct Occurrence {
    pub interval: Interval,
    /// The call to blame.
    pub call: Option<CallId>,
    /// The operation that was held up, if it was not the host.
    pub op: Option<OpId>,
    /// Where the host worked for most of the time, if that is not the call's line.
    pub host_line: Option<Frame>,
}

/// For each cause, by time. They include those for which findings name another cause, because
/// its fix is the one that works.
pub fn find(attribution: &Attribution, causes: &[Cause]) -> Vec<Vec<Occurrence>> {
    let mut by_piece = attribution.in_each_piece(|Piece { case, labels }| {
        let both = [labels, &labelling::label(case, LabelBy::Evidence)];
        let of_cause = |&cause| distinct(both.map(|labels| labelled(case, labels, cause)).concat());
        Vec::from_iter(causes.iter().map(of_cause))
    });
    let of_cause = |at: usize| {
        let all = by_piece.iter_mut().flat_map(|by_cause| std::mem::take(&mut by_cause[at]));
        let mut found = distinct(all.collect());
        found.sort_unstable_by_key(|it| (it.interval, it.call, it.op));
        found
    };
    (0..causes.len()).map(of_cause).collect()
}

pub fn blocking_async_calls(attribution: &Attribution) -> Vec<CallId> {
    let apis = &attribution.whole().trace.apis;
    let is_async = Vec::from_iter(apis.iter().map(|api| api.name.contains("Async")));
    let by_piece = attribution.in_each_piece(|Piece { case, .. }| {
        let (trace, graph) = (case.trace, &case.graph);
        let has_waited = |call: CallId| {
            graph.binding(graph.call_node(call)).is_some_and(|edge| {
                matches!(graph.edge(edge).kind, Dependency::HostWait | Dependency::QueueFull)
            })
        };
        let calls = trace.calls.entries().filter(|(_, call)| is_async[call.api.index()]);
        let chosen = calls
            .map(|(id, _)| id)
            .filter(|&id| graph.owns(graph.call_node(id)) && case.scope.contains_call(trace, id));
        let blocking = chosen.filter(|&id| has_waited(id) || case.copies_pageable(id));
        Vec::from_iter(blocking.map(|id| graph.whole_call(id)))
    });
    by_piece.concat()
}

/// Of those that begin together at one call and operation, the longest.
fn distinct(mut all: Vec<Occurrence>) -> Vec<Occurrence> {
    all.sort_by_key(|it| (it.call, it.op, it.interval.start, -it.interval.end));
    all.dedup_by_key(|it| (it.call, it.op, it.interval.start));
    all.shrink_to_fit();
    all
}

fn labelled(case: &Case, labels: &Labels, cause: Cause) -> Vec<Occurrence> {
    let (graph, mut found) = (&case.graph, Vec::new());
    labels.losses(case, cause, |loss: Loss| {
        if loss.interval.duration() >= LEAST_HOLDUP {
            let call = case.culprit_of(&loss);
            found.push(Occurrence {
                interval: loss.interval,
                call: call.map(|call| graph.whole_call(call)),
                op: graph.op(loss.node).map(|op| graph.whole_op(op)),
                host_line: host_line(case, &loss, call),
            });
        }
    });
    found
}

fn host_line(case: &Case, loss: &Loss, call: Option<CallId>) -> Option<Frame> {
    if loss.cause != Cause::HostWork {
        return None;
    }
    let mut times = BTreeMap::<_, Ns>::new();
    case.share_out(loss, loss.interval.duration(), |share| {
        if !share.is_borrowed {
            *times.entry(share.activity.site).or_default() += share.time;
        }
    });
    let site = times.into_iter().max_by_key(|&(_, time)| time)?.0?;
    let own = call.and_then(|call| case.site_of_call(call));
    (own != Some(site)).then(|| *case.whole.sites.frame(site))
}
