//! A producer has a rate. While a thread waits for one again and again, as for a loader's workers,
//! no fix to the thread itself makes the next item come sooner.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::host::{Sign, Task};
use crate::analysis::graph::{Anchor, EdgeId, Graph, NodeId, Plan};
use crate::analysis::reason::Reason;
use crate::plumbing::quantile::quantile;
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
    piece: usize,
    node: NodeId,
    /// When the node started.
    delivered: Ns,
    pause: EdgeId,
    waited: Ns,
    /// The producer had only just been started.
    is_first: bool,
}

/// By thread and by what it waits for.
#[derive(Default)]
pub struct Waits(BTreeMap<(ThreadId, Task), Vec<Wait>>);

impl Waits {
    pub fn of(piece @ Piece { case, labels }: &Piece) -> Self {
        let (graph, mut waits) = (&case.graph, Self::default());
        if case.whole.rounds.requests.is_some() || !labels.present[Cause::HostWork as usize] {
            return waits;
        }
        for (node, edge) in
            graph.shape.nodes().flat_map(|node| graph.shape.edges(node).map(move |it| (node, it)))
        {
            let pause = (labels.edge(edge) == Some(Cause::HostWork) && graph.owns(node))
                .then(|| case.pause_of(node, edge));
            let Some(pause) = pause.flatten().filter(|it| it.interval.duration() >= SHORTEST_WAIT)
            else {
                continue;
            };
            let (mut tasks, mut is_first) = (BTreeMap::<Task, Ns>::new(), false);
            case.whole.host.divide(graph, &pause, |activity, time| {
                is_first |= activity.signs.has(Sign::StartsWorkers);
                let takes = [Sign::AwaitsWorkers, Sign::Queue, Sign::Condition]
                    .iter()
                    .any(|&it| activity.signs.has(it));
                if takes
                    && matches!(activity.task.reason, Some(Reason::DataLoading | Reason::Sleeping))
                {
                    *tasks.entry(activity.task).or_default() += time;
                }
            });
            for (task, waited) in tasks.into_iter().filter(|&(_, time)| time >= SHORTEST_WAIT) {
                waits.0.entry((pause.thread, task)).or_default().push(Wait {
                    piece: piece.index(),
                    node,
                    delivered: graph.start(node),
                    pause: edge,
                    waited,
                    is_first,
                });
            }
        }
        waits
    }

    pub fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, waits)| self.0.entry(key).or_default().extend(waits));
    }
}

/// Pairs of waits between which the producer never rested, by the piece of the second.
pub struct Producers {
    pairs: BTreeMap<usize, Vec<[Wait; 2]>>,
    /// By piece, the first waits of the pairs that lie across a cut.
    awaited_later: BTreeMap<usize, Vec<NodeId>>,
}

impl Producers {
    pub fn new(waits: Waits) -> Self {
        let mut all = Self { pairs: BTreeMap::new(), awaited_later: BTreeMap::new() };
        for pair @ [before, wait] in waits.0.into_values().flat_map(paced) {
            all.pairs.entry(wait.piece).or_default().push(pair);
            if before.piece != wait.piece {
                all.awaited_later.entry(before.piece).or_default().push(before.node);
            }
        }
        all
    }

    /// Whether any thread is paced.
    pub fn exist(&self) -> bool {
        !self.pairs.is_empty()
    }

    pub fn awaited_later(&self, piece: usize) -> impl Iterator<Item = NodeId> {
        self.awaited_later.get(&piece).into_iter().flatten().copied()
    }

    /// Keeps the recorded time between items, wherever the plan has not removed the wait itself.
    /// `deliveries` are the replayed starts of what is `awaited_later` in earlier pieces.
    pub fn keep_pace(
        &self,
        graph: &Graph,
        plan: &mut Plan,
        deliveries: &FxHashMap<(usize, NodeId), Ns>,
    ) {
        for pair @ &[before, wait] in self.pairs.get(&graph.contents.index).into_iter().flatten() {
            let removed =
                graph.plan.lag(wait.pause).unwrap_or(0) - plan.lag(wait.pause).unwrap_or(0);
            let delivery = match before.piece == wait.piece {
                true => Some((before.node, -plan.duration(before.node))),
                false => {
                    deliveries.get(&(before.piece, before.node)).map(|&it| (graph.origin(), it))
                }
            };
            if let Some((node, offset)) = delivery.filter(|_| 2 * removed < wait.waited) {
                plan.connect(wait.node, Anchor { node, offset: offset + interval(pair) });
            }
        }
    }
}

fn interval([before, wait]: &[Wait; 2]) -> Ns {
    wait.delivered - before.delivered
}

fn paced(mut waits: Vec<Wait>) -> Vec<[Wait; 2]> {
    waits.sort_by_key(|wait| wait.delivered);
    let mut pairs =
        Vec::from_iter(waits.windows(2).map(|it| [it[0], it[1]]).filter(|it| !it[1].is_first));
    let usual = quantile(pairs.iter().map(interval), 75).unwrap_or(0);
    pairs.retain(|it| interval(it) <= LONGEST_INTERVAL * usual);
    let waited: Ns = pairs.iter().map(|it| it[1].waited).sum();
    let all: Ns = pairs.iter().map(interval).sum();
    if pairs.len() >= FEWEST_WAITS && waited >= all / LEAST_SHARE_DIVISOR {
        pairs
    } else {
        Vec::new()
    }
}
