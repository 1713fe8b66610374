//! Gives every nanosecond of a GPU's idle time one cause.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::analysis::Analysis;
use super::path::{CriticalPath, largest_first};
use super::piece::Piece;
use super::stream_gaps::StreamGaps;
use crate::analysis::cause::{Cause, PerCause};
use crate::analysis::evidence::loss::is_hold;
use crate::analysis::graph::{Dependency, Leg, Node, NodeId, Record, is_ordered};
use crate::analysis::stats::{self, Gap, Lane};
use crate::trace::{DeviceId, Id, Interval, MILLISECOND, Ns, OpId};

/// Faults follow each other sooner than this.
const LONG_GAP: Ns = MILLISECOND;

/// Part of a gap on one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleSlice {
    pub device: DeviceId,
    pub interval: Interval,
    pub cause: Cause,
}

/// A gap of a GPU, and the record whose path leads through it.
type Opening = (DeviceId, Interval, Option<Record>);

impl Analysis<'_> {
    /// The idle time of the chosen GPUs, by device and time.
    pub fn idle(&self) -> Vec<IdleSlice> {
        let mut slices = self.fold_idle(Vec::new, |all, slice| all.push(slice)).concat();
        slices.sort_by_key(|slice| (slice.device, slice.interval.start));
        slices
    }

    /// Idle time by cause over the chosen GPUs, most first.
    pub fn idle_by_cause(&self) -> Vec<(Cause, Ns)> {
        let by_piece = self.fold_idle(PerCause::<Ns>::default, |totals, slice| {
            totals[slice.cause as usize] += slice.interval.duration();
        });
        let total = |cause: Cause| (cause, by_piece.iter().map(|it| it[cause as usize]).sum());
        largest_first(Cause::ALL.into_iter().map(total))
    }

    /// One result for each piece.
    fn fold_idle<T: Send>(&self, new: fn() -> T, add: fn(&mut T, IdleSlice)) -> Vec<T> {
        let mut openings = vec![Vec::<Opening>::new(); self.cuts.pieces().len()];
        for gap in stats::gaps(self.trace(), self.scope(), &self.whole.observed, false) {
            let (Lane::Device(device), closer) = (gap.lane, self.closer(&gap)) else { continue };
            openings[self.owner_of_gap(closer)].push((device, gap.time, closer));
        }
        self.in_each_piece(|piece| {
            let (mut result, mut slices) = (new(), Vec::new());
            for &(device, time, closer) in &openings[piece.index()] {
                piece.tile(closer, time, &mut slices);
                slices.dedup_by(|earlier, later| {
                    later.1 == earlier.1 && {
                        later.0.start = earlier.0.start;
                        true
                    }
                });
                for (interval, cause) in slices.drain(..).rev() {
                    add(&mut result, IdleSlice { device, interval, cause });
                }
            }
            result
        })
    }

    /// The main cause of each gap. In a stream's gap, other streams may be busy.
    pub fn gap_causes(&self, gaps: &[Gap]) -> Vec<Option<Cause>> {
        let mut by_piece = BTreeMap::<_, Vec<_>>::new();
        for (at, gap) in gaps.iter().enumerate() {
            by_piece.entry(self.owner_of_gap(self.closer(gap))).or_default().push(at);
        }
        let found = self.ask_owners(by_piece, |piece, places| {
            let of_streams =
                places.iter().map(|&at| &gaps[at]).filter(|it| matches!(it.lane, Lane::Stream(_)));
            let crowd = StreamGaps::new(piece, of_streams.filter_map(|it| it.before.zip(it.after)));
            let cause =
                |at: usize| (at, piece.gap_cause(&gaps[at], self.closer(&gaps[at]), &crowd));
            places.into_par_iter().map(cause).collect::<Vec<_>>()
        });
        let mut causes = vec![None; gaps.len()];
        found.into_iter().flatten().for_each(|(at, cause)| causes[at] = cause);
        causes
    }

    /// The operation that ends a gap, or else the record that ends the gap's stretch of the span.
    fn closer(&self, gap: &Gap) -> Option<Record> {
        let (trace, stretches) = (self.trace(), self.scope().span.intervals());
        let stretch = stretches.partition_point(|stretch| stretch.end < gap.time.end);
        // A long gap that a migration ends is owed to whatever the next real operation waited for.
        let is_real = |op: OpId| is_ordered(trace, &trace.ops[op]);
        let next = match gap.after.filter(|&op| !is_real(op) && gap.time.duration() > LONG_GAP) {
            Some(migration) => (migration.index()..trace.ops.len())
                .map(OpId::new)
                .find(|&op| is_real(op) && trace.device_of(op) == trace.device_of(migration)),
            None => gap.after,
        };
        let is_inside =
            |&op: &OpId| stretches.get(stretch).is_some_and(|it| trace.ops[op].start <= it.end);
        next.filter(is_inside).map(Record::Op).or(self.whole.outline.last_record(stretch))
    }

    fn owner_of_gap(&self, closer: Option<Record>) -> usize {
        closer.map_or(self.needed[0], |record| self.owner(record))
    }
}

impl Piece<'_> {
    fn gap_cause(&self, gap: &Gap, closer: Option<Record>, crowd: &StreamGaps) -> Option<Cause> {
        let (graph, mut time) = (&self.case.graph, gap.time);
        let next = gap.after.filter(|_| matches!(gap.lane, Lane::Stream(_)));
        let next = next.and_then(|op| graph.node_of(Record::Op(op)));
        // A stream may rest for longer than a piece lasts. Its gap is then judged by its last part.
        if next.is_some() && (time.start..time.end).contains(&graph.contents.complete_from) {
            time.start = graph.contents.complete_from;
        }
        let in_full = || {
            self.dominant_wait(next.map(|node| (node, time)).as_slice()).or_else(|| {
                let mut slices = Vec::new();
                self.tile(closer, time, &mut slices);
                main_cause(&slices)
            })
        };
        next.and_then(|node| crowd.glimpsed_cause(self, node, time)).or_else(in_full)
    }

    /// The main cause of stretches of a stream's gap, each with the node that ends its path.
    pub fn cause_along(&self, stretches: &[(NodeId, Interval)]) -> Option<Cause> {
        self.dominant_wait(stretches).or_else(|| {
            let mut slices = Vec::new();
            stretches.iter().for_each(|&(node, time)| self.explain_gap(node, time, &mut slices));
            main_cause(&slices)
        })
    }

    /// Unless a wait spans most of it, a stream's gap is explained like a GPU's.
    fn dominant_wait(&self, stretches: &[(NodeId, Interval)]) -> Option<Cause> {
        let mut path = CriticalPath::default();
        stretches.iter().for_each(|&(node, time)| self.charge(node, time, &mut path));
        let whole: Ns = stretches.iter().map(|(_, time)| time.duration()).sum();
        let &(cause, time) = path.causes().first()?;
        (cause.rule().holds.is_some() && 2 * time > whole).then_some(cause)
    }

    /// Tiles a gap with causes, latest first.
    fn tile(&self, closer: Option<Record>, gap: Interval, slices: &mut Vec<(Interval, Cause)>) {
        let graph = &self.case.graph;
        match closer.and_then(|record| graph.node_of(record)) {
            Some(node) if graph.binding(node).is_some() => self.explain_gap(node, gap, slices),
            // Only migrations depend on nothing.
            Some(_) => slices.push((gap, Cause::UnifiedMemory)),
            None => slices.push((gap, Cause::Unexplained)),
        }
    }

    fn explain_gap(&self, next: NodeId, gap: Interval, slices: &mut Vec<(Interval, Cause)>) {
        let graph = &self.case.graph;
        // Why work that runs elsewhere keeps this gap open.
        let (mut behind, mut holder) = (Cause::Unexplained, None);
        graph.walk(next, gap, |leg, time| {
            // A call that holds a lock is at fault for holding it, as on the critical path.
            let is_elsewhere = matches!(leg, Leg::Running(node) if graph.op(node).is_some() || holder == Some(node));
            let own = self.own_loss(leg, time).filter(|_| !is_elsewhere);
            let rest = match leg {
                _ if is_elsewhere => behind,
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
                holder = (label == Some(Cause::DriverLock)).then(|| graph.edge(id).from);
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

fn main_cause(slices: &[(Interval, Cause)]) -> Option<Cause> {
    let mut totals = PerCause::<Ns>::default();
    slices.iter().for_each(|(time, cause)| totals[*cause as usize] += time.duration());
    largest_first(Cause::ALL.into_iter().zip(totals)).first().map(|&(cause, _)| cause)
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
