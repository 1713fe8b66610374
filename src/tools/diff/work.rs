//! Pairs the work of two runs by name, shape and order. Stream numbers play no part.

use std::collections::VecDeque;
use std::hash::Hash;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::analysis::libraries::symbols::short_function_name;
use crate::trace::{Direction, IdVec, Ns, Scope, Trace, Work, WorkId};

/// A change in a mean duration is noise below this share,
const MIN_CHANGE: f64 = 0.05;
/// below what the GPU's clock resolves,
const MIN_NS: f64 = 1000.0;
/// and below this many standard errors.
const MIN_ERRORS: f64 = 3.0;

/// The count, mean and spread of some durations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Durations {
    pub count: u64,
    pub total: f64,
    squares: f64,
}

impl Durations {
    pub fn add(&mut self, ns: Ns) {
        self.merge(Self { count: 1, total: ns as f64, squares: (ns as f64).powi(2) });
    }

    pub fn mean(&self) -> f64 {
        self.total / self.count.max(1) as f64
    }

    /// The difference of two means that chance would rarely exceed.
    pub fn chance_difference(&self, other: &Self) -> f64 {
        let variance_of_mean = |sample: &Self| {
            let count = sample.count as f64;
            (sample.squares / count - sample.mean().powi(2)).max(0.0) / (count - 1.0).max(1.0)
        };
        MIN_ERRORS * (variance_of_mean(self) + variance_of_mean(other)).sqrt()
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.total += other.total;
        self.squares += other.squares;
    }
}

/// What stays the same when a shape, a size or the way a profiler writes names changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum WorkFamily {
    Kernel(String),
    Copy(Direction, bool),
    Memset,
    Graph,
}

/// The executions of one piece of work in one run.
#[derive(Clone, Debug)]
pub struct WorkGroup {
    pub label: String,
    pub kind: &'static str,
    pub durations: Durations,
    family: WorkFamily,
    /// Grid and block, or size.
    shape: ([u32; 3], [u32; 3], Option<u64>),
    /// A kernel's full name; a copy's, which says whether it is pageable.
    name: String,
    is_pageable: bool,
}

/// The groups of a run, in the order of their first execution.
pub fn groups(trace: &Trace, scope: &Scope) -> Vec<WorkGroup> {
    let mut groups = IndexMap::<_, WorkGroup>::new();
    let mut by_work: IdVec<WorkId, Option<usize>> = trace.works.ids().map(|_| None).collect();
    for (_, op) in scope.ops(trace) {
        let at = *by_work[op.work].get_or_insert_with(|| {
            let group = WorkGroup::new(trace, &trace.works[op.work]);
            let entry = groups.entry((group.name.clone(), group.shape));
            let at = entry.index();
            entry.or_insert(group);
            at
        });
        groups[at].durations.add(op.duration());
    }
    groups.into_values().collect()
}

impl WorkGroup {
    fn new(trace: &Trace, work: &Work) -> Self {
        let name = trace.work_name(work).into_owned();
        let mut shape = ([0; 3], [0; 3], work.bytes());
        let family = match work {
            Work::Kernel(kernel) => {
                (shape.0, shape.1) = (kernel.grid, kernel.block);
                let short = short_function_name(&name);
                WorkFamily::Kernel(short.split('<').next().unwrap_or_default().into())
            }
            Work::Copy(copy) => WorkFamily::Copy(copy.direction, copy.is_migration),
            Work::Memset { .. } => WorkFamily::Memset,
            Work::Graph { .. } => WorkFamily::Graph,
        };
        Self {
            label: trace.work_label(work),
            kind: work.kind_name(),
            durations: Durations::default(),
            family,
            shape,
            name,
            is_pageable: work.is_pageable(),
        }
    }
}

/// The same work in run A and run B. One of them may lack it.
#[derive(Clone, Debug)]
pub struct WorkPair {
    pub sides: [Option<WorkGroup>; 2],
    /// Only the name or the direction is the same.
    pub shape_differs: bool,
}

impl WorkPair {
    /// B's group, if it has one.
    pub fn either(&self) -> &WorkGroup {
        self.sides.iter().flatten().last().expect("a pair has a side")
    }

    pub fn samples(&self) -> [Durations; 2] {
        [0, 1]
            .map(|side| self.sides[side].as_ref().map(|group| group.durations).unwrap_or_default())
    }

    pub fn is_copy(&self) -> bool {
        matches!(self.either().family, WorkFamily::Copy(..))
    }

    pub fn is_matched(&self) -> bool {
        self.sides.iter().all(Option::is_some)
    }

    /// One run's copies are pageable and the other's are not.
    pub fn memory_differs(&self) -> bool {
        matches!(&self.sides, [Some(a), Some(b)] if a.is_pageable != b.is_pageable)
    }

    /// B's mean duration less A's, if that is more than noise.
    pub fn mean_change(&self) -> Option<f64> {
        let [a, b] = self.samples();
        let noise = a.chance_difference(&b).max(MIN_NS).max(MIN_CHANGE * a.mean().min(b.mean()));
        Some(b.mean() - a.mean()).filter(|change| self.is_matched() && change.abs() > noise)
    }
}

/// First by full name and shape, then by bare name and shape in order of appearance, and last by
/// bare name alone.
pub fn pair_up(mut groups: [Vec<WorkGroup>; 2]) -> Vec<WorkPair> {
    let mut pairs = Vec::new();
    // A graph's number says only how many were made before it.
    let exact = |group: &WorkGroup| {
        (group.family != WorkFamily::Graph).then(|| (group.name.clone(), group.shape))
    };
    take_matches(&mut groups, &mut pairs, exact);
    take_matches(&mut groups, &mut pairs, |group| Some((group.family.clone(), group.shape)));
    let same_shape = pairs.len();
    let mut groups = groups.map(merge_families);
    take_matches(&mut groups, &mut pairs, |group| Some(group.family.clone()));
    pairs[same_shape..].iter_mut().for_each(|pair| pair.shape_differs = true);
    let [only_a, only_b] = groups;
    let alone = only_a
        .into_iter()
        .map(|a| [Some(a), None])
        .chain(only_b.into_iter().map(|b| [None, Some(b)]));
    pairs.extend(alone.map(|sides| WorkPair { sides, shape_differs: false }));
    pairs
}

fn take_matches<K: Hash + Eq>(
    [a, b]: &mut [Vec<WorkGroup>; 2],
    pairs: &mut Vec<WorkPair>,
    key: impl Fn(&WorkGroup) -> Option<K>,
) {
    let mut waiting: FxHashMap<K, VecDeque<usize>> = FxHashMap::default();
    for (at, key) in b.iter().enumerate().filter_map(|(at, group)| Some((at, key(group)?))) {
        waiting.entry(key).or_default().push_back(at);
    }
    let mut partners = Vec::from_iter(b.drain(..).map(Some));
    for group in std::mem::take(a) {
        match key(&group).and_then(|key| waiting.get_mut(&key)?.pop_front()) {
            Some(at) => {
                pairs.push(WorkPair {
                    sides: [Some(group), partners[at].take()],
                    shape_differs: false,
                });
            }
            None => a.push(group),
        }
    }
    b.extend(partners.into_iter().flatten());
}

fn merge_families(groups: Vec<WorkGroup>) -> Vec<WorkGroup> {
    let mut merged = IndexMap::<_, WorkGroup>::new();
    for group in groups {
        let Some(first) = merged.get_mut(&group.family) else {
            merged.insert(group.family.clone(), group);
            continue;
        };
        first.durations.merge(group.durations);
        if first.label != group.label {
            first.label = match &first.family {
                WorkFamily::Kernel(name) => name.clone(),
                WorkFamily::Copy(direction, _) => format!("{}, various", direction.name()),
                WorkFamily::Memset | WorkFamily::Graph => format!("{}, various", first.kind),
            };
        }
    }
    merged.into_values().collect()
}
