//! What each entry's own time went on. It follows the critical path back from the entry, and
//! charges its time to causes and kernels as the report on one GPU does.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::messages::{Cost, Timed};
use super::model::Entry;
use crate::analysis::Analysis;
use crate::analysis::attribution::partial_path::PartialPath;
use crate::analysis::attribution::path::largest_first;
use crate::analysis::attribution::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::loss::Pause;
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::graph::{NodeId, RecordId};
use crate::analysis::reason::Reason;
use crate::trace::{CallId, IdVec, Interval, Ns, OpId, ThreadId, Work, WorkId};

/// An entry keeps only its largest costs, so that a summary stays small.
const KEPT: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum CostKey {
    Lost(Cause, Option<Reason>, Option<SiteId>),
    Work(WorkId),
}

pub struct CostFinder<'a> {
    analysis: &'a Analysis<'a>,
    keys: IndexSet<CostKey>,
    /// An operation of each work, and a hash that other processes give it too.
    works: FxHashMap<WorkId, (OpId, u32)>,
    /// Filled only if the rank calls MPI.
    calls: IdVec<ThreadId, Vec<CallId>>,
    /// By the latest piece that each still needs.
    walks: BTreeMap<usize, Vec<Walk>>,
}

/// A walk back along the critical path, through one entry's own time.
struct Walk {
    entry: u32,
    window: Interval,
    route: PartialPath,
    /// The host's time outside that route, until the walk's first piece has charged it.
    pauses: Vec<Pause>,
    times: BTreeMap<CostKey, Ns>,
}

impl<'a> CostFinder<'a> {
    pub fn new(analysis: &'a Analysis<'a>) -> Self {
        let (trace, mut works) = (analysis.trace(), FxHashMap::default());
        for (id, op) in analysis.scope().ops(trace) {
            let hash = || match &trace.works[op.work] {
                Work::Kernel(kernel) => {
                    FxBuildHasher.hash_one((&trace.texts[kernel.name], kernel.grid))
                }
                Work::Copy(copy) => FxBuildHasher.hash_one(copy.bytes),
                _ => 0,
            };
            works.entry(op.work).or_insert_with(|| (id, hash() as u32));
        }
        let mut calls: IdVec<ThreadId, _> = vec![Vec::new(); trace.threads.len()].into();
        if trace.exchanges.iter().any(|it| it.is_on_host()) {
            let outer = trace.calls.entries().filter(|(_, call)| !call.is_nested);
            outer.for_each(|(id, call)| calls[call.thread].push(id));
        }
        Self { analysis, keys: IndexSet::new(), works, calls, walks: BTreeMap::new() }
    }

    /// For a kernel, whose own time ends with a node of that piece.
    pub fn add_path(&mut self, entry: u32, (piece, last): (usize, NodeId), window: Interval) {
        let mut walk = Walk::new(entry, window);
        walk.route.add_node(piece, last, window);
        self.walks.entry(piece).or_default().push(walk);
    }

    /// For a call of MPI, whose own time is that of its thread.
    pub fn add_thread(&mut self, entry: u32, thread: ThreadId, window: Interval) {
        let (analysis, calls) = (self.analysis, &self.calls[thread]);
        let time = |call: &CallId| analysis.trace().calls[*call].interval();
        let later = &calls[calls.partition_point(|call| time(call).start < window.start)..];
        let inside = &later[..later.partition_point(|call| time(call).end <= window.end)];
        let (mut walk, mut pauses) = (Walk::new(entry, window), vec![window]);
        if let Some((first, last)) = inside.first().zip(inside.last()) {
            let in_cuda = time(first).hull(time(last));
            walk.route.add(analysis.pieces(), RecordId::Call(*last), in_cuda);
            pauses = vec![
                Interval::new(window.start, in_cuda.start),
                Interval::new(in_cuda.end, window.end),
            ];
        }
        walk.pauses = pauses.into_iter().map(|interval| Pause { thread, interval }).collect();
        self.walks.entry(analysis.pieces().cuts.owner_at(window.end)).or_default().push(walk);
    }

    /// Gives each entry its costs, as indices into the list that it returns.
    pub fn finish(mut self, entries: &mut [Entry]) -> Vec<Cost> {
        let (analysis, last) = (self.analysis, self.walks.keys().next_back().copied());
        let order = Vec::from_iter(last.into_iter().flat_map(|last| (0..=last).rev()));
        analysis.pieces().in_batches(&order, |pieces| {
            for piece in pieces {
                for mut walk in self.walks.remove(&piece.index()).unwrap_or_default() {
                    walk.advance(analysis, piece);
                    match walk.route.next_piece() {
                        Some(next) => self.walks.entry(next).or_default().push(walk),
                        None => self.record(&mut entries[walk.entry as usize], walk),
                    }
                }
            }
        });
        self.costs()
    }

    fn record(&mut self, entry: &mut Entry, walk: Walk) {
        let (trace, whole) = (self.analysis.trace(), &self.analysis.pieces().whole);
        let (window, mut times) = (walk.window, walk.into_times());
        times.retain(|key, ns| {
            let is_idle = match key {
                CostKey::Lost(_, reason, _) => *reason == Some(Reason::Mpi),
                CostKey::Work(work) => {
                    self.works.get(work).is_none_or(|&(op, _)| whole.is_collective(op))
                }
            };
            if is_idle {
                entry.idle_ns += *ns;
            } else if let CostKey::Work(_) = key {
                entry.work_ns += *ns;
            }
            !is_idle
        });
        let later = &trace.ops.split_at(trace.ops.partition_point(|op| op.start < window.start)).1;
        let ran = later
            .iter()
            .take_while(|op| op.start < window.end)
            .filter(|op| whole.scope.contains_op(op));
        let works = ran
            .filter_map(|op| self.works.get(&op.work))
            .filter(|&&(op, _)| !whole.is_collective(op));
        entry.work = works.fold(0, |sum, &(_, hash)| sum.wrapping_add(hash));
        let largest = largest_first(times.into_iter()).into_iter().take(KEPT);
        let numbered = |(key, ns)| Timed { index: self.keys.insert_full(key).0 as u32, ns };
        entry.costs = largest.map(numbered).collect();
    }

    fn costs(&self) -> Vec<Cost> {
        let (trace, sites) = (self.analysis.trace(), &self.analysis.pieces().whole.sites);
        let cost = |key: &CostKey| {
            let (cause, detail, site) = match *key {
                CostKey::Lost(cause, reason, site) => {
                    (Some(cause.name().into()), reason.map(|it| it.name().into()), site)
                }
                CostKey::Work(work) => {
                    let (op, _) = self.works[&work];
                    let site = trace.ops[op].call.and_then(|call| sites.of(call));
                    (None, Some(trace.work_label(&trace.works[work])), site)
                }
            };
            Cost { cause, detail, site: site.map(|site| trace.frame_site(sites.frame(site))) }
        };
        self.keys.iter().map(cost).collect()
    }
}

impl Walk {
    fn new(entry: u32, window: Interval) -> Self {
        Self {
            entry,
            window,
            route: PartialPath::default(),
            pauses: Vec::new(),
            times: BTreeMap::new(),
        }
    }

    fn advance(&mut self, analysis: &Analysis, piece: &Piece) {
        for pause in self.pauses.drain(..) {
            analysis.pieces().whole.host.divide(&piece.case.graph, &pause, |activity, ns| {
                let key = CostKey::Lost(Cause::HostWork, activity.task.reason, activity.site);
                *self.times.entry(key).or_default() += ns;
            });
        }
        self.route.advance(analysis.pieces(), piece);
    }

    fn into_times(self) -> BTreeMap<CostKey, Ns> {
        let (path, mut times) = (&self.route.path, self.times);
        times.extend(path.by_work.iter().map(|(&work, &ns)| (CostKey::Work(work), ns)));
        for (blame, tally) in &path.by_blame {
            *times.entry(CostKey::Lost(blame.cause, blame.task.reason, blame.site)).or_default() +=
                tally.own;
        }
        times
    }
}
