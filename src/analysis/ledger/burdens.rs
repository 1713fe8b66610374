//! Divides the way to a visit by the rules that divide one GPU's critical path.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Burden, Visit};
use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::path::largest_first;
use crate::analysis::attribution::piece::Piece;
use crate::analysis::attribution::route::Route;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::loss::Pause;
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::graph::{NodeId, Record};
use crate::analysis::reason::Reason;
use crate::trace::{CallId, IdVec, Interval, Ns, OpId, ThreadId, Work, WorkId};

const KEPT: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Lost(Cause, Option<Reason>, Option<SiteId>),
    Work(WorkId),
}

pub struct Scales<'a> {
    analysis: &'a Analysis<'a>,
    keys: IndexSet<Key>,
    /// An operation of each work, and a hash that other processes give it too.
    works: FxHashMap<WorkId, (OpId, u32)>,
    calls: IdVec<ThreadId, Vec<CallId>>,
    /// By the latest piece that each still needs.
    ways: BTreeMap<usize, Vec<Way>>,
}

/// The way to one visit.
struct Way {
    visit: u32,
    window: Interval,
    route: Route,
    /// The host's time outside that route, until the way's first piece has divided it.
    pauses: Vec<Pause>,
    times: BTreeMap<Key, Ns>,
}

impl<'a> Scales<'a> {
    pub fn new(analysis: &'a Analysis<'a>) -> Self {
        let (trace, mut works) = (analysis.trace(), FxHashMap::default());
        for (id, op) in analysis.scope().ops(trace) {
            let hash = || match &trace.works[op.work] {
                Work::Kernel(it) => FxBuildHasher.hash_one((&trace.texts[it.name], it.grid)),
                Work::Copy(it) => FxBuildHasher.hash_one(it.bytes),
                _ => 0,
            };
            works.entry(op.work).or_insert_with(|| (id, hash() as u32));
        }
        let mut calls: IdVec<ThreadId, _> = vec![Vec::new(); trace.threads.len()].into();
        if trace.exchanges.iter().any(|it| it.is_on_host()) {
            let outer = trace.calls.entries().filter(|(_, call)| !call.is_nested);
            outer.for_each(|(id, call)| calls[call.thread].push(id));
        }
        Self { analysis, keys: IndexSet::new(), works, calls, ways: BTreeMap::new() }
    }

    /// For a way that ends with a node of that piece.
    pub fn add_path(&mut self, visit: u32, (piece, last): (usize, NodeId), window: Interval) {
        let mut way = Way::new(visit, window);
        way.route.add_node(piece, last, window);
        self.ways.entry(piece).or_default().push(way);
    }

    pub fn add_thread(&mut self, visit: u32, thread: ThreadId, window: Interval) {
        let (analysis, calls) = (self.analysis, &self.calls[thread]);
        let time = |call: &CallId| analysis.trace().calls[*call].interval();
        let later = &calls[calls.partition_point(|it| time(it).start < window.start)..];
        let inside = &later[..later.partition_point(|it| time(it).end <= window.end)];
        let (mut way, mut pauses) = (Way::new(visit, window), vec![window]);
        if let Some((first, last)) = inside.first().zip(inside.last()) {
            let in_cuda = time(first).hull(time(last));
            way.route.add(analysis, Record::Call(*last), in_cuda);
            pauses = vec![
                Interval::new(window.start, in_cuda.start),
                Interval::new(in_cuda.end, window.end),
            ];
        }
        way.pauses = pauses.into_iter().map(|interval| Pause { thread, interval }).collect();
        self.ways.entry(analysis.cuts.owner_at(window.end)).or_default().push(way);
    }

    /// Gives each visit the burdens of its way, as places in the list that it returns.
    pub fn weigh(mut self, visits: &mut [Visit]) -> Vec<Burden> {
        let (analysis, last) = (self.analysis, self.ways.keys().next_back().copied());
        let order = Vec::from_iter(last.into_iter().flat_map(|last| (0..=last).rev()));
        analysis.in_batches(&order, |pieces| {
            for piece in pieces {
                for mut way in self.ways.remove(&piece.index()).unwrap_or_default() {
                    way.advance(analysis, piece);
                    match way.route.next_piece() {
                        Some(next) => self.ways.entry(next).or_default().push(way),
                        None => self.settle(
                            way.all_times(),
                            way.window,
                            &mut visits[way.visit as usize],
                        ),
                    }
                }
            }
        });
        self.burdens()
    }

    fn settle(&mut self, mut times: BTreeMap<Key, Ns>, window: Interval, visit: &mut Visit) {
        let (trace, whole) = (self.analysis.trace(), &self.analysis.whole);
        times.retain(|key, ns| {
            let is_idle = match key {
                Key::Lost(_, reason, _) => *reason == Some(Reason::Mpi),
                Key::Work(work) => {
                    self.works.get(work).is_none_or(|&(op, _)| whole.is_collective(op))
                }
            };
            visit.idle_ns += if is_idle { *ns } else { 0 };
            visit.work_ns += if !is_idle && matches!(key, Key::Work(_)) { *ns } else { 0 };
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
        visit.work = works.fold(0, |sum, &(_, hash)| sum.wrapping_add(hash));
        let largest = largest_first(times.into_iter()).into_iter().take(KEPT);
        visit.burdens =
            largest.map(|(key, ns)| (self.keys.insert_full(key).0 as u32, ns)).collect();
    }

    fn burdens(&self) -> Vec<Burden> {
        let (trace, sites) = (self.analysis.trace(), &self.analysis.whole.sites);
        let burden = |key: &Key| {
            let (cause, detail, site) = match *key {
                Key::Lost(cause, reason, site) => {
                    (Some(cause.name().into()), reason.map(|it| it.name().into()), site)
                }
                Key::Work(work) => {
                    let (op, _) = self.works[&work];
                    (
                        None,
                        Some(trace.work_label(&trace.works[work])),
                        trace.ops[op].call.and_then(|call| sites.of(call)),
                    )
                }
            };
            Burden { cause, detail, site: site.map(|site| trace.frame_site(sites.frame(site))) }
        };
        self.keys.iter().map(burden).collect()
    }
}

impl Way {
    fn new(visit: u32, window: Interval) -> Self {
        Self { visit, window, route: Route::default(), pauses: Vec::new(), times: BTreeMap::new() }
    }

    fn advance(&mut self, analysis: &Analysis, piece: &Piece) {
        for pause in self.pauses.drain(..) {
            analysis.whole.host.divide(&piece.case.graph, &pause, |activity, ns| {
                let key = Key::Lost(Cause::HostWork, activity.task.reason, activity.site);
                *self.times.entry(key).or_default() += ns;
            });
        }
        self.route.advance(analysis, piece);
    }

    fn all_times(&mut self) -> BTreeMap<Key, Ns> {
        let (path, mut times) = (&self.route.path, std::mem::take(&mut self.times));
        times.extend(path.by_work.iter().map(|(&it, &ns)| (Key::Work(it), ns)));
        for (blame, tally) in &path.by_blame {
            *times.entry(Key::Lost(blame.cause, blame.task.reason, blame.site)).or_default() +=
                tally.own;
        }
        times
    }
}
