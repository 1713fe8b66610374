//! Some of a trace's calls and operations, as a trace of their own.

use std::ops::Range;

use super::{CallId, Id, Op, OpId, Overhead, Trace};

/// Some rows of a table: one unbroken run, and a few before it and after it. An extract numbers
/// them anew, in the same order.
#[derive(Clone, Debug)]
pub struct Rows<I> {
    before: Vec<I>,
    run: Range<usize>,
    after: Vec<I>,
}

impl<I: Id + Ord> Rows<I> {
    /// `others` come in any order, and may repeat or lie in the run.
    pub fn new(run: Range<usize>, others: impl IntoIterator<Item = I>) -> Self {
        let mut before = Vec::from_iter(others.into_iter().filter(|id| !run.contains(&id.index())));
        before.sort_unstable();
        before.dedup();
        let after = before.split_off(before.partition_point(|id| id.index() < run.start));
        Self { before, run, after }
    }

    /// By their ids in the whole trace.
    pub fn iter(&self) -> impl Iterator<Item = I> {
        let run = self.run.clone().map(I::new);
        self.before.iter().copied().chain(run).chain(self.after.iter().copied())
    }

    /// The id that a row of the extract has in the whole trace.
    #[inline]
    pub fn in_whole(&self, own: I) -> I {
        match own.index().checked_sub(self.before.len()) {
            None => self.before[own.index()],
            Some(offset) if offset < self.run.len() => I::new(self.run.start + offset),
            Some(offset) => self.after[offset - self.run.len()],
        }
    }

    /// The other way round.
    #[inline]
    pub fn in_extract(&self, whole: I) -> Option<I> {
        let index = match whole.index() {
            index if index < self.run.start => self.before.binary_search(&whole).ok()?,
            index if index < self.run.end => self.before.len() + index - self.run.start,
            _ => self.before.len() + self.run.len() + self.after.binary_search(&whole).ok()?,
        };
        Some(I::new(index))
    }
}

impl Trace {
    /// `calls` must hold those of `ops`. Names, ranges and samples are all there, under the same
    /// ids. Exchanges and the recording's details are left out.
    pub fn extract(&self, calls: &Rows<CallId>, ops: &Rows<OpId>) -> Self {
        let own = |call: Option<CallId>| calls.in_extract(call?);
        let run = &(*self.calls)[calls.run.clone()];
        let before = |time| self.overheads.partition_point(|record| record.start < time);
        let first = run.first().map_or(0, |call| before(call.start));
        let end = self
            .calls
            .get(calls.run.end)
            .map_or(self.overheads.len(), |record| before(record.start));
        let overheads = self.overheads.get(first..end).unwrap_or_default().iter();
        Self {
            source_folder: None,
            ops: ops.iter().map(|id| Op { call: own(self.ops[id].call), ..self.ops[id] }).collect(),
            calls: calls.iter().map(|id| self.calls[id]).collect(),
            overheads: overheads
                .map(|record| Overhead { call: own(record.call), ..*record })
                .collect(),
            exchanges: Vec::new(),
            memberships: Vec::new(),
            recording: None,
            origin: self.origin.clone(),
            quality: self.quality.clone(),
            texts: self.texts.clone(),
            processes: self.processes.clone(),
            threads: self.threads.clone(),
            devices: self.devices.clone(),
            contexts: self.contexts.clone(),
            streams: self.streams.clone(),
            events: self.events.clone(),
            works: self.works.clone(),
            apis: self.apis.clone(),
            arguments: self.arguments.clone(),
            stacks: self.stacks.clone(),
            ranges: self.ranges.clone(),
            samples: self.samples.clone(),
            worker_samples: self.worker_samples.clone(),
            blind: self.blind.clone(),
            has_peers: self.has_peers,
        }
    }
}
