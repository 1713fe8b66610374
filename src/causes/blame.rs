//! Charges time to causes: the critical path's, and each GPU's idle time.

use rustc_hash::FxHashMap;

use super::cause::PerCause;
use super::labels::is_hold;
use super::rule::{Loss, LossKind};
use super::sites::SiteId;
use super::{Analysis, Cause};
use crate::graph::{Dependency, EdgeId, Leg, Node, NodeId};
use crate::trace::{
    DeviceId, Direction, IdVec, Interval, IntervalSet, Ns, OpId, Work, WorkId, is_collective,
};

const ONE_OFF: Ns = 10 * crate::trace::MILLISECOND;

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
}

impl Activity {
    pub const ALL: [Self; 9] = {
        use Activity::*;
        [Kernels, Collectives, Uploads, Downloads, OtherCopies, Calls, HostCode, Latency, Stalls]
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
        }
    }
}

/// The chain of work and waits that decided the span's length.
#[derive(Clone, Debug, Default)]
pub struct CriticalPath {
    by_activity: [Ns; Activity::ALL.len()],
    by_cause: PerCause<Ns>,
    /// Single long pauses and loads, which are mostly start-up.
    pub(super) one_offs: Vec<Interval>,
    pub(super) by_work: FxHashMap<WorkId, Ns>,
    /// The time lost at each site, and the worst instance there.
    pub(super) by_site: FxHashMap<(Cause, Option<SiteId>), (Ns, Loss)>,
}

impl CriticalPath {
    /// The path's time by activity, most first. It sums to the span.
    pub fn activities(&self) -> Vec<(Activity, Ns)> {
        largest_first(Activity::ALL.into_iter().zip(self.by_activity))
    }

    /// The time that goes into a few long pauses and loads, and when the last of them ends.
    pub fn start_up(&self) -> Option<(Ns, Ns)> {
        const FEW: usize = 40;
        let last = self
            .one_offs
            .iter()
            .map(|time| time.end)
            .max()
            .filter(|_| self.one_offs.len() <= FEW)?;
        Some((self.one_offs.iter().map(|time| time.duration()).sum(), last))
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

/// Part of a gap on one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleSlice {
    pub device: DeviceId,
    pub interval: Interval,
    pub cause: Cause,
}

impl Analysis<'_> {
    pub fn critical_path(&self) -> CriticalPath {
        let mut path = CriticalPath::default();
        for (index, piece) in self.scope().span.iter().enumerate() {
            if let Some(last) = self.case.graph.last_node(index) {
                self.charge(last, piece, &mut path);
            }
        }
        path
    }

    /// Adds the path that ends with `last`. Work that ran while a wait held the path back is
    /// charged to the innermost such wait.
    pub(super) fn charge(&self, last: NodeId, window: Interval, path: &mut CriticalPath) {
        let graph = &self.case.graph;
        let mut holds = Vec::<Loss>::new();
        graph.walk(last, window, |leg, time| {
            path.by_activity[self.activity(leg) as usize] += time.duration();
            let mut add = |loss: Loss, lost: Ns| {
                path.by_cause[loss.cause as usize] += lost;
                let key = (loss.cause, self.site_of(loss.node, loss.kind));
                let (total, worst) = path.by_site.entry(key).or_insert((0, loss));
                *total += lost;
                if loss.interval.duration() >= worst.interval.duration() {
                    *worst = loss;
                }
            };
            while holds.pop_if(|hold| hold.interval.start >= time.end).is_some() {}
            // A call that holds a lock is at fault for holding it, not for its own duration.
            let holds_lock = holds.last().is_some_and(|hold| hold.cause == Cause::DriverLock);
            let own = self.own_loss(leg, time).filter(|_| !holds_lock);
            let lost = own.map_or(0, |loss| loss.interval.duration());
            own.filter(|_| lost > 0).inspect(|&loss| add(loss, lost));
            let sets_up = |loss: &Loss| {
                matches!(loss.cause, Cause::HostWork | Cause::ModuleLoad | Cause::Profiler)
            };
            path.one_offs.extend(
                own.filter(|loss| lost >= ONE_OFF && sets_up(loss)).map(|loss| loss.interval),
            );
            match leg {
                Leg::Running(node) if lost < time.duration() => {
                    if let Some(op) = graph.op(node) {
                        *path.by_work.entry(self.trace().ops[op].work).or_default() +=
                            time.duration();
                    }
                    if let Some(&hold) = holds.last() {
                        add(
                            hold,
                            hold.interval.intersection(time).duration().min(time.duration() - lost),
                        );
                    }
                }
                Leg::Following(node, edge) if is_hold(graph.edge(edge).kind) => {
                    holds.extend(self.labels.edge(edge).map(|cause| Loss {
                        cause,
                        node,
                        kind: LossKind::Held(edge),
                        interval: self.held_on_path(node, edge),
                    }));
                }
                _ => {}
            }
        });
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
    fn own_loss(&self, leg: Leg, time: Interval) -> Option<Loss> {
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

    fn activity(&self, leg: Leg) -> Activity {
        let (trace, graph) = (self.trace(), &self.case.graph);
        match leg {
            Leg::Running(node) => match graph.op(node).map(|op| trace.work(op)) {
                Some(Work::Kernel(kernel)) if is_collective(&trace.texts[kernel.name]) => {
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
            Leg::Beyond(_) => Activity::HostCode,
        }
    }

    /// Gives every nanosecond in which a chosen GPU ran nothing one cause, by device and time.
    pub fn idle(&self, mut visit: impl FnMut(IdleSlice)) {
        let (trace, scope) = (self.trace(), self.scope());
        let mut ops: IdVec<DeviceId, Vec<OpId>> =
            trace.devices.iter().map(|_| Vec::new()).collect();
        scope.ops(trace).for_each(|(id, _)| ops[trace.device_of(id)].push(id));
        let (observed, mut slices) = (scope.observed(trace), Vec::new());
        for (device, ops) in ops.entries().filter(|(_, ops)| !ops.is_empty()) {
            let busy = IntervalSet::from_sorted(ops.iter().map(|&op| trace.ops[op].interval()));
            let mut later = ops.iter().copied().peekable();
            for gap in observed.subtract(&busy).iter() {
                while later.next_if(|&op| trace.ops[op].start < gap.end).is_some() {}
                self.tile(later.peek().copied(), gap, &mut slices);
                slices.dedup_by(|earlier, later| {
                    later.1 == earlier.1 && {
                        later.0.start = earlier.0.start;
                        true
                    }
                });
                slices
                    .drain(..)
                    .rev()
                    .for_each(|(interval, cause)| visit(IdleSlice { device, interval, cause }));
            }
        }
    }

    /// Idle time by cause over the chosen GPUs, most first.
    pub fn idle_by_cause(&self) -> Vec<(Cause, Ns)> {
        let mut totals = PerCause::<Ns>::default();
        self.idle(|slice| totals[slice.cause as usize] += slice.interval.duration());
        largest_first(Cause::ALL.into_iter().zip(totals))
    }

    /// The main cause of a gap that `next` ends. In a stream's gap, other streams may be busy.
    pub fn gap_cause(&self, next: Option<OpId>, gap: Interval, is_stream: bool) -> Option<Cause> {
        let mut path = CriticalPath::default();
        if let Some(op) = next.filter(|_| is_stream) {
            self.charge(self.case.graph.op_node(op), gap, &mut path);
        }
        // Unless a wait spans most of it, a stream's gap is explained like a GPU's.
        let is_wait = |cause: Cause| cause.rule().holds.is_some();
        if let Some(&(cause, _)) =
            path.causes().first().filter(|&&(c, time)| is_wait(c) && 2 * time > gap.duration())
        {
            return Some(cause);
        }
        let (mut slices, mut totals) = (Vec::new(), PerCause::<Ns>::default());
        self.tile(next, gap, &mut slices);
        slices.iter().for_each(|(time, cause)| totals[*cause as usize] += time.duration());
        largest_first(Cause::ALL.into_iter().zip(totals)).first().map(|&(cause, _)| cause)
    }

    /// Tiles a gap with causes, latest first. `next` is the operation that comes after it.
    fn tile(&self, next: Option<OpId>, gap: Interval, slices: &mut Vec<(Interval, Cause)>) {
        let (graph, pieces) = (&self.case.graph, self.scope().span.intervals());
        let piece = pieces.partition_point(|piece| piece.end < gap.end);
        let is_in_piece =
            |&op: &OpId| pieces.get(piece).is_some_and(|p| self.trace().ops[op].start <= p.end);
        match next.filter(is_in_piece).map(|op| graph.op_node(op)).or(graph.last_node(piece)) {
            Some(node) if graph.binding(node).is_some() => self.explain_gap(node, gap, slices),
            // Only migrations depend on nothing.
            Some(_) => slices.push((gap, Cause::UnifiedMemory)),
            None => slices.push((gap, Cause::Unexplained)),
        }
    }

    fn explain_gap(&self, next: NodeId, gap: Interval, slices: &mut Vec<(Interval, Cause)>) {
        let graph = &self.case.graph;
        // Why work that runs elsewhere keeps this gap open.
        let mut behind = Cause::Unexplained;
        graph.walk(next, gap, |leg, time| {
            let is_op = matches!(leg, Leg::Running(node) if graph.op(node).is_some());
            let own = self.own_loss(leg, time).filter(|_| !is_op);
            let rest = match leg {
                _ if is_op => behind,
                Leg::Running(_) => Cause::LaunchBound,
                Leg::Stalled(_) => Cause::Unexplained,
                Leg::Beyond(node)
                    if graph.node(node) != Node::Origin && time.end <= graph.start(node) =>
                {
                    Cause::Unexplained
                }
                Leg::Beyond(_) => Cause::HostWork,
                Leg::Following(_, edge) => match graph.edge(edge).kind {
                    Dependency::Pause | Dependency::Handoff => Cause::HostWork,
                    _ => Cause::Dispatch,
                },
            };
            let split = own.map_or(time.start, |loss| loss.interval.end);
            let parts = [(Interval::new(split, time.end), rest)]
                .into_iter()
                .chain(own.map(|l| (l.interval, l.cause)));
            slices.extend(parts.filter(|(part, _)| part.duration() > 0));
            if let Leg::Following(node, id) = leg {
                let (kind, label) = (graph.edge(id).kind, self.labels.edge(id));
                match (kind, label) {
                    (_, Some(cause)) if is_hold(kind) => {
                        behind = cause;
                        if graph.op(node).is_none() {
                            charge_to_wait(slices, graph.held(node, id), cause);
                        }
                    }
                    (Dependency::HostWait, _) => behind = Cause::ExplicitSync,
                    (Dependency::Peer | Dependency::Data | Dependency::Graph, _)
                        if behind == Cause::Unexplained =>
                    {
                        behind = Cause::EventWait
                    }
                    _ => {}
                }
            }
        });
    }
}

/// Had the host not waited, it would have been ahead by the length of the wait. That much of its
/// ordinary time after the wait is the wait's fault.
fn charge_to_wait(slices: &mut Vec<(Interval, Cause)>, wait: Interval, cause: Cause) {
    let until = wait.end + wait.duration();
    let mut index = slices.len();
    while index > 0 && slices[index - 1].0.start < until && slices.len() - index < 256 {
        index -= 1;
        let (time, ordinary) = slices[index];
        if matches!(ordinary, Cause::HostWork | Cause::LaunchBound) {
            slices[index] = (Interval::new(time.start, time.end.min(until)), cause);
            if time.end > until {
                slices.insert(index, (Interval::new(until, time.end), ordinary));
                return;
            }
        }
    }
}
