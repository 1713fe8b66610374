//! The critical path's time, summed by activity, by cause, by kernel and by line.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::piece::Piece;
use super::saved_loss::SavedLoss;
use super::walk::PathSegment;
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::evidence::background::SLICES;
use crate::analysis::evidence::blame::{Blame, Share, Target};
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::loss::{Loss, LossKind};
use crate::analysis::graph::{Dependency, Leg};
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::plumbing::ratio::Ratio;
use crate::trace::{Direction, Interval, Ns, OpId, StackId, Work, WorkId};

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

    fn of(case: &Case, leg: Leg, time: Interval) -> Self {
        let (trace, graph) = (case.trace, &case.graph);
        match leg {
            Leg::Running(node) => graph.op(node).map_or(Self::Calls, |op| Self::of_op(case, op)),
            Leg::Stalled(_) => Self::Stalls,
            Leg::Following(_, edge) => match graph.edge(edge).kind {
                Dependency::Pause | Dependency::Handoff => Self::HostCode,
                _ => Self::Latency,
            },
            Leg::Beyond(_) => {
                let is_last = case.whole.trace.ops.last().is_some_and(|op| op.end <= time.start);
                if is_last && !trace.is_blind_during(time) {
                    Self::Teardown
                } else {
                    Self::HostCode
                }
            }
        }
    }

    fn of_op(case: &Case, op: OpId) -> Self {
        match case.trace.work(op) {
            _ if case.is_collective(op) => Self::Collectives,
            Work::Kernel(_) | Work::Graph { .. } => Self::Kernels,
            Work::Copy(copy) if copy.direction == Direction::HostToDevice => Self::Uploads,
            Work::Copy(copy) if copy.direction == Direction::DeviceToHost => Self::Downloads,
            _ => Self::OtherCopies,
        }
    }
}

/// The chain of work and waits that decided the span's length.
#[derive(Clone, Debug, Default)]
pub struct CriticalPath {
    by_activity: [Ns; Activity::ALL.len()],
    by_cause: PerCause<Ns>,
    pub by_work: FxHashMap<WorkId, Ns>,
    pub by_blame: FxHashMap<Blame, BlamedTime>,
}

/// The lines and tasks of one cause on a path, the costliest first.
pub type Blames<'p> = Vec<(Blame, &'p BlamedTime)>;

/// Whether the sign was seen during more than half of their time.
pub fn is_mostly(blames: &Blames, sign: Sign) -> bool {
    let with_sign: Ns = blames.iter().map(|(_, blamed)| blamed.time_with(sign)).sum();
    let all: Ns = blames.iter().map(|(_, blamed)| blamed.time).sum();
    Ratio::HALF.is_exceeded(with_sign, all)
}

impl CriticalPath {
    pub fn length(&self) -> Ns {
        self.by_activity.iter().sum()
    }

    pub fn time_in(&self, activity: Activity) -> Ns {
        self.by_activity[activity as usize]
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
        largest_causes(self.by_cause)
    }

    /// The time that it spent in each kernel, copy and memset, most first.
    pub fn works(&self) -> Vec<(WorkId, Ns)> {
        largest_first(self.by_work.iter().map(|(&work, &time)| (work, time)))
    }

    pub fn blames(&self, cause: Cause, target: Target) -> Blames<'_> {
        let own =
            self.by_blame.iter().filter(|(blame, _)| blame.cause == cause && blame.is_at(target));
        let mut blames = Vec::from_iter(own.map(|(blame, blamed)| (*blame, blamed)));
        blames.sort_by_key(|(blame, blamed)| (-blamed.time, *blame));
        blames
    }

    pub(super) fn add(&mut self, piece: &Piece, segment: PathSegment) {
        let (case, PathSegment { leg, time, own, waited, .. }) = (&piece.case, &segment);
        self.by_activity[Activity::of(case, *leg, *time) as usize] += time.duration();
        segment.add_to(&mut self.by_cause);
        let mut blame = |loss: Loss, save: &dyn Fn() -> SavedLoss, share: Share| {
            let slices = case.whole.slice_at(time.start)..case.whole.slice_at(time.end) + 1;
            let blamed = self.by_blame.entry(share.blame(loss.cause));
            blamed.or_insert_with(|| BlamedTime::new(save())).add(loss, save, &share, slices);
        };
        let lost = own.map_or(0, |loss| loss.interval.duration());
        if let Some(loss) = *own {
            case.share_out(&loss, lost, |share| {
                blame(loss, &|| SavedLoss::new(piece, loss), share)
            });
        }
        if let Some((wait, time)) = *waited {
            blame(wait.saved.loss, &|| wait.saved, Share { time, ..wait.share });
        }
        if let Leg::Running(node) = *leg
            && lost < time.duration()
            && let Some(op) = case.graph.op(node)
        {
            *self.by_work.entry(case.trace.ops[op].work).or_default() += time.duration();
        }
    }
}

/// The time that one cause has at one line or task of a path.
#[derive(Clone, Debug)]
pub struct BlamedTime {
    pub time: Ns,
    /// The same, without the work that ran while it held the path back.
    pub own: Ns,
    pub worst: SavedLoss,
    pub by_stack: FxHashMap<StackId, Ns>,
    /// The time in which each set of signs was seen.
    by_signs: FxHashMap<Signs, Ns>,
    /// The time whose line is taken from a neighbouring call's stack.
    pub borrowed: Ns,
    /// Its time in each slice of the steady state.
    pub by_slice: [Ns; SLICES],
    worst_share: Ns,
}

impl BlamedTime {
    fn new(worst: SavedLoss) -> Self {
        let (by_stack, by_signs, by_slice) = Default::default();
        Self { time: 0, own: 0, worst, by_stack, by_signs, borrowed: 0, by_slice, worst_share: 0 }
    }

    pub fn time_with(&self, sign: Sign) -> Ns {
        self.by_signs.iter().filter(|(signs, _)| signs.has(sign)).map(|(_, time)| time).sum()
    }

    /// The share is spread evenly over the `slices` that it lasts through.
    fn add(
        &mut self,
        loss: Loss,
        save: &dyn Fn() -> SavedLoss,
        share: &Share,
        slices: Range<usize>,
    ) {
        self.time += share.time;
        self.own += if matches!(loss.kind, LossKind::Held(_)) { 0 } else { share.time };
        let size =
            if loss.cause == Cause::HostWork { share.time } else { loss.interval.duration() };
        if size >= self.worst_share {
            (self.worst, self.worst_share) = (save(), size);
        }
        if let Some(stack) = share.activity.stack {
            *self.by_stack.entry(stack).or_default() += share.time;
        }
        if share.activity.signs != Signs::default() {
            *self.by_signs.entry(share.activity.signs).or_default() += share.time;
        }
        self.borrowed += if share.is_borrowed { share.time } else { 0 };
        let each = share.time / slices.len() as Ns;
        self.by_slice[slices].iter_mut().for_each(|time| *time += each);
    }
}

/// Leaves out those without time.
pub fn largest_first<K: Ord + Copy>(times: impl Iterator<Item = (K, Ns)>) -> Vec<(K, Ns)> {
    let mut times = Vec::from_iter(times.filter(|&(_, time)| time > 0));
    times.sort_by_key(|&(key, time)| (-time, key));
    times
}

/// Sums the times of equal keys first.
pub fn largest_sums<K: Ord + Copy>(times: impl IntoIterator<Item = (K, Ns)>) -> Vec<(K, Ns)> {
    let mut sums = BTreeMap::new();
    times.into_iter().for_each(|(key, time)| *sums.entry(key).or_default() += time);
    largest_first(sums.into_iter())
}

pub fn largest_causes(times: PerCause<Ns>) -> Vec<(Cause, Ns)> {
    largest_first(Cause::ALL.into_iter().zip(times))
}
