//! Divides the way to a visit by the rules that divide one GPU's critical path.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Burden, Visit};
use crate::causes::loss::Pause;
use crate::causes::path::largest_first;
use crate::causes::sites::SiteId;
use crate::causes::{Analysis, Cause, CriticalPath, Reason};
use crate::graph::NodeId;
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
        Self { analysis, keys: IndexSet::new(), works, calls }
    }

    pub fn weigh_path(&mut self, last: NodeId, window: Interval, visit: &mut Visit) {
        self.settle(self.along(last, window), window, visit);
    }

    pub fn weigh_thread(&mut self, thread: ThreadId, window: Interval, visit: &mut Visit) {
        let (case, calls) = (&self.analysis.case, &self.calls[thread]);
        let time = |call: &CallId| case.trace.calls[*call].interval();
        let later = &calls[calls.partition_point(|it| time(it).start < window.start)..];
        let inside = &later[..later.partition_point(|it| time(it).end <= window.end)];
        let (mut times, mut pauses) = (BTreeMap::new(), vec![window]);
        if let Some((first, last)) = inside.first().zip(inside.last()) {
            let in_cuda = time(first).hull(time(last));
            times = self.along(case.graph.call_node(*last), in_cuda);
            pauses = vec![
                Interval::new(window.start, in_cuda.start),
                Interval::new(in_cuda.end, window.end),
            ];
        }
        for interval in pauses {
            case.host.divide(&case.graph, &Pause { thread, interval }, |deed, ns| {
                *times
                    .entry(Key::Lost(Cause::HostWork, deed.task.reason, deed.site))
                    .or_default() += ns;
            });
        }
        self.settle(times, window, visit);
    }

    fn along(&self, last: NodeId, window: Interval) -> BTreeMap<Key, Ns> {
        let mut path = CriticalPath::default();
        self.analysis.charge(last, window, &mut path);
        let mut times =
            BTreeMap::from_iter(path.by_work.iter().map(|(&it, &ns)| (Key::Work(it), ns)));
        for (blame, tally) in &path.by_blame {
            *times.entry(Key::Lost(blame.cause, blame.task.reason, blame.site)).or_default() +=
                tally.own;
        }
        times
    }

    fn settle(&mut self, mut times: BTreeMap<Key, Ns>, window: Interval, visit: &mut Visit) {
        let (trace, case) = (self.analysis.trace(), &self.analysis.case);
        times.retain(|key, ns| {
            let is_idle = match key {
                Key::Lost(_, reason, _) => *reason == Some(Reason::Mpi),
                Key::Work(work) => {
                    self.works.get(work).is_none_or(|&(op, _)| case.is_collective(op))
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
            .filter(|op| case.scope.contains_op(op));
        let works = ran
            .filter_map(|op| self.works.get(&op.work))
            .filter(|&&(op, _)| !case.is_collective(op));
        visit.work = works.fold(0, |sum, &(_, hash)| sum.wrapping_add(hash));
        let largest = largest_first(times.into_iter()).into_iter().take(KEPT);
        visit.burdens =
            largest.map(|(key, ns)| (self.keys.insert_full(key).0 as u32, ns)).collect();
    }

    pub fn burdens(&self) -> Vec<Burden> {
        let (trace, sites) = (self.analysis.trace(), &self.analysis.case.sites);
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
