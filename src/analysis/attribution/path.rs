//! The critical path, and what its time is charged to.

use rustc_hash::FxHashMap;

use super::census::Witness;
use super::piece::Piece;
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::evidence::blame::{Blame, Share, Tally};
use crate::analysis::evidence::loss::{Loss, LossKind};
use crate::analysis::graph::{Dependency, EdgeId, Leg, NodeId};
use crate::trace::{Direction, Interval, Ns, Work, WorkId};

/// What the critical path was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Kernels,
    Collectives,
    Uploads,
    Downloads,
    OtherCopies,
    Calls,
    HostCode,
    Latency,
    Stalls,
    /// Whatever the host does after the last operation.
    Teardown,
}

impl Activity {
    pub const ALL: [Self; 10] = {
        use Activity::*;
        [
            Kernels,
            Collectives,
            Uploads,
            Downloads,
            OtherCopies,
            Calls,
            HostCode,
            Latency,
            Stalls,
            Teardown,
        ]
    };

    /// Its name in JSON, and in a sentence.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Kernels => ("kernels", "kernels"),
            Self::Collectives => ("collectives", "collective kernels"),
            Self::Uploads => ("uploads", "uploads"),
            Self::Downloads => ("downloads", "downloads"),
            Self::OtherCopies => ("other_copies", "memsets and device copies"),
            Self::Calls => ("calls", "CUDA calls"),
            Self::HostCode => ("host_code", "host code"),
            Self::Latency => ("latency", "dispatch latency"),
            Self::Stalls => ("stalls", "stalls"),
            Self::Teardown => ("teardown", "teardown after the last operation"),
        }
    }
}

/// The chain of work and waits that decided the span's length.
#[derive(Clone, Debug, Default)]
pub struct CriticalPath {
    by_activity: [Ns; Activity::ALL.len()],
    by_cause: PerCause<Ns>,
    pub by_work: FxHashMap<WorkId, Ns>,
    pub by_blame: FxHashMap<Blame, Tally>,
}

impl CriticalPath {
    pub fn length(&self) -> Ns {
        self.activities().iter().map(|(_, time)| time).sum()
    }

    /// The path's time by activity, most first. It sums to the span.
    pub fn activities(&self) -> Vec<(Activity, Ns)> {
        largest_first(Activity::ALL.into_iter().zip(self.by_activity))
    }

    pub fn lost(&self, cause: Cause) -> Ns {
        self.by_cause[cause as usize]
    }

    /// The time that the path spent on or behind each cause, most first.
    pub fn causes(&self) -> Vec<(Cause, Ns)> {
        largest_first(Cause::ALL.into_iter().zip(self.by_cause))
    }
}

pub fn largest_first<K: Ord + Copy>(times: impl Iterator<Item = (K, Ns)>) -> Vec<(K, Ns)> {
    let mut times = Vec::from_iter(times.filter(|&(_, time)| time > 0));
    times.sort_by_key(|&(key, time)| (-time, key));
    times
}

/// A wait that holds a path back. It may last beyond the piece that it was found in.
pub struct Hold {
    witness: Witness,
    share: Share,
}

impl Piece<'_> {
    /// Adds the path that ends with `last`, as far as this piece knows it.
    pub fn charge(&self, last: NodeId, window: Interval, path: &mut CriticalPath) {
        let mut holds = Vec::new();
        self.case
            .graph
            .walk(last, window, |leg, time| self.charge_leg(leg, time, &mut holds, path));
    }

    /// Work that ran while a wait held the path back is charged to the innermost such wait.
    pub fn charge_leg(
        &self,
        leg: Leg,
        time: Interval,
        holds: &mut Vec<Hold>,
        path: &mut CriticalPath,
    ) {
        let (case, graph) = (&self.case, &self.case.graph);
        path.by_activity[self.activity(leg, time) as usize] += time.duration();
        let mut add = |loss: Loss, witness: &dyn Fn() -> Witness, share: Share| {
            let slices = case.whole.slice_at(time.start)..case.whole.slice_at(time.end) + 1;
            let tally = path.by_blame.entry(share.blame(loss.cause));
            tally.or_insert_with(|| Tally::new(witness())).add(loss, witness, &share, slices);
            path.by_cause[loss.cause as usize] += share.time;
        };
        while holds.pop_if(|hold| hold.witness.loss.interval.start >= time.end).is_some() {}
        // A call that holds a lock is at fault for holding it, not for its own duration.
        let holds_lock = holds.last().is_some_and(|it| it.witness.loss.cause == Cause::DriverLock);
        let own = self.own_loss(leg, time).filter(|_| !holds_lock);
        let lost = own.map_or(0, |loss| loss.interval.duration());
        if let Some(loss) = own.filter(|_| lost > 0) {
            case.share_out(&loss, lost, |share| add(loss, &|| self.witness(loss), share));
        }
        match leg {
            Leg::Running(node) if lost < time.duration() => {
                if let Some(&Hold { witness, share }) = holds.last() {
                    let held = witness.loss.interval.intersection(time).duration();
                    add(
                        witness.loss,
                        &|| witness,
                        Share { time: held.min(time.duration() - lost), ..share },
                    );
                }
                if let Some(op) = graph.op(node) {
                    *path.by_work.entry(case.trace.ops[op].work).or_default() += time.duration();
                }
            }
            Leg::Following(node, edge) if self.labels.holds(edge, graph.edge(edge).kind) => {
                if let Some(cause) = self.labels.edge(edge) {
                    let (kind, interval) = (LossKind::Held(edge), self.held_on_path(node, edge));
                    let witness = self.witness(Loss { cause, node, kind, interval });
                    // Only a pause has more than one share.
                    case.share_out(&witness.loss, 0, |share| holds.push(Hold { witness, share }));
                }
            }
            _ => {}
        }
    }

    /// A path leaves the host at the last of a run of launches that a full queue paced, and that
    /// one stands for them all.
    fn held_on_path(&self, mut node: NodeId, edge: EdgeId) -> Interval {
        const UNPACED_IN_A_ROW: usize = 64;
        let graph = &self.case.graph;
        let (mut held, mut unpaced) = (graph.held(node, edge), 0);
        while graph.edge(edge).kind == Dependency::QueueFull && unpaced < UNPACED_IN_A_ROW {
            let Some((_, before)) = graph.edges(node).find(|(_, e)| e.kind == Dependency::Pause)
            else {
                break;
            };
            node = before.from;
            match graph.binding(node).map(|id| (id, graph.edge(id).kind)) {
                Some((id, Dependency::QueueFull)) => {
                    (held.start, unpaced) = (graph.held(node, id).start, 0)
                }
                Some((_, Dependency::Pause)) => unpaced += 1,
                _ => break,
            }
        }
        held
    }

    /// The part of a leg that is itself some cause's.
    pub fn own_loss(&self, leg: Leg, time: Interval) -> Option<Loss> {
        let (case, labels) = (&self.case, &self.labels);
        let (node, kind, cause, most) = match leg {
            Leg::Running(node) => {
                let (cause, cost) = labels.cost(case, node)?;
                (node, LossKind::Cost, cause, cost)
            }
            Leg::Stalled(node) => (node, LossKind::Stall, labels.stall(node)?, Ns::MAX),
            Leg::Following(node, edge) => {
                let is_pause =
                    matches!(case.graph.edge(edge).kind, Dependency::Pause | Dependency::Handoff);
                let most = if is_pause { labels.pause(case, edge) } else { Ns::MAX };
                (node, LossKind::Gap(edge), labels.edge(edge)?, most)
            }
            Leg::Beyond(_) => return None,
        };
        Some(Loss {
            cause,
            node,
            kind,
            interval: Interval::new(time.start, time.start + time.duration().min(most)),
        })
    }

    fn activity(&self, leg: Leg, time: Interval) -> Activity {
        let (trace, graph) = (self.case.trace, &self.case.graph);
        match leg {
            Leg::Running(node) => match graph.op(node).map(|op| trace.work(op)) {
                Some(_) if graph.op(node).is_some_and(|op| self.case.is_collective(op)) => {
                    Activity::Collectives
                }
                Some(Work::Kernel(_) | Work::Graph { .. }) => Activity::Kernels,
                Some(Work::Copy(copy)) if copy.direction == Direction::HostToDevice => {
                    Activity::Uploads
                }
                Some(Work::Copy(copy)) if copy.direction == Direction::DeviceToHost => {
                    Activity::Downloads
                }
                Some(_) => Activity::OtherCopies,
                None => Activity::Calls,
            },
            Leg::Stalled(_) => Activity::Stalls,
            Leg::Following(_, edge) => match graph.edge(edge).kind {
                Dependency::Pause | Dependency::Handoff => Activity::HostCode,
                _ => Activity::Latency,
            },
            Leg::Beyond(_) => {
                let is_last =
                    self.case.whole.trace.ops.last().is_some_and(|op| op.end <= time.start);
                match is_last && !trace.is_blind_during(time) {
                    true => Activity::Teardown,
                    false => Activity::HostCode,
                }
            }
        }
    }
}
