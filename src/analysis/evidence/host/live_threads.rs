//! Which threads of a process run the user's code at some time.

use std::collections::BTreeSet;

use crate::trace::{Id, Interval, Ns, Sample, ThreadId, Trace};

/// Only one thread is wanted, and the oldest are the likeliest.
const KEPT: usize = 8;

/// By process: each time at which such a thread began or ended, with those alive from then on.
pub struct LiveThreads(Vec<Vec<(Ns, Vec<ThreadId>)>>);

impl LiveThreads {
    pub fn new(trace: &Trace, is_own: impl Fn(&Sample) -> bool) -> Self {
        let mut changes = vec![Vec::new(); trace.processes.len()];
        let lives = trace.samples.chunk_by(|a, b| a.thread == b.thread);
        for life in lives.filter(|life| life.iter().any(&is_own)) {
            let (first, last) = (life[0], life[life.len() - 1]);
            let ends = [first.start, last.end].map(|time| (time, first.thread));
            changes[trace.threads[first.thread].process.index()].extend(ends);
        }
        let follow = |mut changes: Vec<(Ns, ThreadId)>| {
            changes.sort_unstable();
            let mut alive = BTreeSet::new();
            Vec::from_iter(changes.into_iter().map(|(time, thread)| {
                if !alive.remove(&thread) {
                    alive.insert(thread);
                }
                (time, alive.iter().copied().take(KEPT).collect())
            }))
        };
        Self(changes.into_iter().map(follow).collect())
    }

    /// Another thread of the same process that has samples in this time.
    pub fn beside(&self, trace: &Trace, thread: ThreadId, time: Interval) -> Option<ThreadId> {
        let changes = &self.0[trace.threads[thread].process.index()];
        let first = changes.partition_point(|(since, _)| *since <= time.start).saturating_sub(1);
        let during = changes[first..].iter().take(KEPT).take_while(|(since, _)| *since < time.end);
        let others = during.flat_map(|(_, alive)| alive).copied().filter(|&other| other != thread);
        others.filter(|&other| !trace.samples_during(other, time).is_empty()).min()
    }
}
