//! A producer has a rate. While a thread waits for one again and again, as for a loader's workers,
//! no fix to the thread itself makes the next item come sooner.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::activity::HostTask;
use crate::analysis::evidence::loss::Pause;
use crate::analysis::graph::{Anchor, EdgeId, Graph, NodeId, Plan};
use crate::analysis::libraries::signs::Sign;
use crate::analysis::reason::Reason;
use crate::plumbing::quantile::quantile;
use crate::plumbing::ratio::Ratio;
use crate::trace::{MILLISECOND, Ns, ThreadId};

/// Taking an item that is ready is quicker than this.
const SHORTEST_WAIT: Ns = MILLISECOND;
/// Fewer waits show no rate.
const FEWEST_WAITS: usize = 4;
/// A thread that waits for under this part of its time is held up by chance, not by the rate.
const LEAST_WAITING: Ratio = Ratio::percent(4);
/// After this many times the usual interval, the producer has filled its queue and stopped.
const LONGEST_INTERVAL: Ratio = Ratio::new(3, 1);

/// A node that comes right after its thread has waited for an item.
#[derive(Clone, Copy)]
struct Delivery {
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
pub struct ProducerWaits(BTreeMap<(ThreadId, HostTask), Vec<Delivery>>);

impl ProducerWaits {
    pub fn of(piece @ Piece { case, labels }: &Piece) -> Self {
        let (graph, mut waits) = (&case.graph, Self::default());
        if case.whole.rounds.requests.is_some() || !labels.present[Cause::HostWork as usize] {
            return waits;
        }
        let shape = &graph.shape;
        for (node, edge) in
            shape.nodes().flat_map(|node| shape.edges(node).map(move |id| (node, id)))
        {
            if labels.edge(edge) != Some(Cause::HostWork) || !graph.owns(node) {
                continue;
            }
            let is_long = |pause: &Pause| pause.interval.duration() >= SHORTEST_WAIT;
            let Some(pause) = case.pause_of(node, edge).filter(is_long) else { continue };
            let (mut tasks, mut is_first) = (BTreeMap::<HostTask, Ns>::new(), false);
            case.whole.host.divide(graph, &pause, |activity, time| {
                is_first |= activity.signs.has(Sign::StartsWorkers);
                let takes = [Sign::AwaitsWorkers, Sign::Queue, Sign::Condition]
                    .iter()
                    .any(|&sign| activity.signs.has(sign));
                if takes
                    && matches!(activity.task.reason, Some(Reason::DataLoading | Reason::Sleeping))
                {
                    *tasks.entry(activity.task).or_default() += time;
                }
            });
            for (task, waited) in tasks.into_iter().filter(|&(_, time)| time >= SHORTEST_WAIT) {
                waits.0.entry((pause.thread, task)).or_default().push(Delivery {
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
    pairs: BTreeMap<usize, Vec<[Delivery; 2]>>,
    /// By piece, the first waits of the pairs that lie across a cut.
    awaited_later: BTreeMap<usize, Vec<NodeId>>,
}

impl Producers {
    pub fn new(waits: ProducerWaits) -> Self {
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
            if Ratio::HALF.is_reached(removed, wait.waited) {
                continue;
            }
            let previous = if before.piece == wait.piece {
                Some((before.node, -plan.duration(before.node)))
            } else {
                deliveries.get(&(before.piece, before.node)).map(|&start| (graph.origin(), start))
            };
            if let Some((node, offset)) = previous {
                plan.connect(wait.node, Anchor { node, offset: offset + interval(pair) });
            }
        }
    }
}

fn interval([before, wait]: &[Delivery; 2]) -> Ns {
    wait.delivered - before.delivered
}

/// The pairs of successive waits that show the producer's rate, if enough do.
fn paced(mut waits: Vec<Delivery>) -> Vec<[Delivery; 2]> {
    waits.sort_by_key(|wait| wait.delivered);
    let mut pairs = Vec::from_iter(waits.windows(2).map(|pair| [pair[0], pair[1]]));
    pairs.retain(|[_, wait]| !wait.is_first);
    let usual = quantile(pairs.iter().map(interval), 75).unwrap_or(0);
    pairs.retain(|pair| !LONGEST_INTERVAL.is_exceeded(interval(pair), usual));
    let waited: Ns = pairs.iter().map(|[_, wait]| wait.waited).sum();
    let all: Ns = pairs.iter().map(interval).sum();
    let shows_rate = pairs.len() >= FEWEST_WAITS && LEAST_WAITING.is_reached(waited, all);
    if shows_rate { pairs } else { Vec::new() }
}
