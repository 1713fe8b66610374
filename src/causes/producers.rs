//! A producer has a rate. While a thread waits for one again and again, as for a loader's workers,
//! no fix to the thread itself makes the next item come sooner.

use std::collections::BTreeMap;

use super::Cause;
use super::case::Case;
use super::host::{Reason, Sign, Task};
use super::labels::Labels;
use crate::graph::{Anchor, EdgeId, Graph, NodeId, Plan};
use crate::quantile::quantile;
use crate::trace::{MILLISECOND, Ns, ThreadId};

/// Taking an item that is ready is quicker than this.
const SHORTEST_WAIT: Ns = MILLISECOND;
/// Fewer waits show no rate.
const FEWEST_WAITS: usize = 4;
/// A thread that waits for under this part of its time is held up by chance, not by the rate.
const LEAST_SHARE_DIVISOR: Ns = 25;
/// After this many times the usual interval, the producer has filled its queue and stopped.
const LONGEST_INTERVAL: Ns = 3;

/// A node that comes right after its thread has waited for an item.
#[derive(Clone, Copy)]
struct Wait {
    node: NodeId,
    pause: EdgeId,
    waited: Ns,
    /// The producer had only just been started.
    is_first: bool,
}

/// Pairs of waits between which the producer never rested.
#[derive(Default)]
pub struct Producers(Vec<[Wait; 2]>);

impl Producers {
    pub fn new(case: &Case, labels: &Labels) -> Self {
        let graph = &case.graph;
        if case.rounds.requests.is_some() || !labels.present[Cause::HostWork as usize] {
            return Self::default();
        }
        let mut waits = BTreeMap::<(ThreadId, Task), Vec<Wait>>::new();
        for (node, edge) in
            graph.shape.nodes().flat_map(|node| graph.shape.edges(node).map(move |it| (node, it)))
        {
            let pause =
                (labels.edge(edge) == Some(Cause::HostWork)).then(|| case.pause_of(node, edge));
            let Some(pause) = pause.flatten().filter(|it| it.interval.duration() >= SHORTEST_WAIT)
            else {
                continue;
            };
            let (mut tasks, mut is_first) = (BTreeMap::<Task, Ns>::new(), false);
            case.host.divide(graph, &pause, |deed, time| {
                is_first |= deed.signs.has(Sign::StartsWorkers);
                let takes = [Sign::AwaitsWorkers, Sign::Queue, Sign::Condition]
                    .iter()
                    .any(|&it| deed.signs.has(it));
                if takes && matches!(deed.task.reason, Some(Reason::DataLoading | Reason::Sleeping))
                {
                    *tasks.entry(deed.task).or_default() += time;
                }
            });
            for (task, waited) in tasks.into_iter().filter(|&(_, time)| time >= SHORTEST_WAIT) {
                waits.entry((pause.thread, task)).or_default().push(Wait {
                    node,
                    pause: edge,
                    waited,
                    is_first,
                });
            }
        }
        Self(waits.into_values().flat_map(|waits| paced(graph, waits)).collect())
    }

    /// Whether any thread is paced.
    pub fn exist(&self) -> bool {
        !self.0.is_empty()
    }

    /// Keeps the recorded time between items, wherever the plan has not removed the wait itself.
    pub fn keep_pace(&self, graph: &Graph, plan: &mut Plan) {
        for &[before, wait] in &self.0 {
            let removed =
                graph.plan.lag(wait.pause).unwrap_or(0) - plan.lag(wait.pause).unwrap_or(0);
            if 2 * removed < wait.waited {
                let offset = interval(graph, &[before, wait]) - plan.duration(before.node);
                plan.connect(wait.node, Anchor { node: before.node, offset });
            }
        }
    }
}

fn interval(graph: &Graph, [before, wait]: &[Wait; 2]) -> Ns {
    graph.start(wait.node) - graph.start(before.node)
}

fn paced(graph: &Graph, mut waits: Vec<Wait>) -> Vec<[Wait; 2]> {
    waits.sort_by_key(|wait| graph.start(wait.node));
    let mut pairs =
        Vec::from_iter(waits.windows(2).map(|it| [it[0], it[1]]).filter(|it| !it[1].is_first));
    let usual = quantile(pairs.iter().map(|it| interval(graph, it)), 75).unwrap_or(0);
    pairs.retain(|it| interval(graph, it) <= LONGEST_INTERVAL * usual);
    let waited: Ns = pairs.iter().map(|it| it[1].waited).sum();
    let all: Ns = pairs.iter().map(|it| interval(graph, it)).sum();
    if pairs.len() >= FEWEST_WAITS && waited >= all / LEAST_SHARE_DIVISOR {
        pairs
    } else {
        Vec::new()
    }
}
