//! Host threads. Some releases number a thread one way in its operators and another way in its
//! CUDA calls; the operator that each call names shows which two are one.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::formats::chrome::{Event, Raw};
use crate::plumbing::ratio::Ratio;
use crate::trace::*;

const SAMPLES_PER_THREAD: usize = 256;

pub struct Threads {
    process: ProcessId,
    pid: Option<u32>,
    /// By pid and tid; a process's own name has no tid.
    names: FxHashMap<(u32, Option<u64>), String>,
    /// The external id of each of the builder's ranges; 0 if it has none.
    range_ids: Vec<u32>,
    /// For each thread, the start and external id of some of its calls.
    samples: FxHashMap<ThreadId, Vec<(Ns, u32)>>,
}

/// A pthread id cut to 32 bits is printed signed in some events and unsigned in others.
fn tid(raw: Raw) -> u64 {
    let tid = unlabelled(raw).unwrap_or(0);
    u64::try_from(tid).unwrap_or((tid as u32).into())
}

pub fn pid(event: &Event) -> Option<u32> {
    unlabelled(event.pid)?.try_into().ok()
}

/// A tool that merges ranks writes 4100 as `[TP01] 4100`.
fn unlabelled(id: Raw) -> Option<i64> {
    id.integer().or_else(|| Raw(&id.0[own_number(id.0)?]).integer())
}

/// Where a labelled id has the id itself: the longest number that is not part of a word.
pub fn own_number(id: &[u8]) -> Option<std::ops::Range<usize>> {
    let is_in_word = |at: usize| id[..at].last().is_some_and(u8::is_ascii_alphabetic);
    digit_runs(id).max_by_key(|digits| (!is_in_word(digits.start), digits.len()))
}

pub fn digit_runs(text: &[u8]) -> impl Iterator<Item = std::ops::Range<usize>> {
    let runs = text.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let runs = runs.scan(0, |end, run| Some(std::mem::replace(end, *end + run.len())..*end));
    runs.filter(|run| text[run.start].is_ascii_digit())
}

impl Threads {
    pub fn new(process: ProcessId) -> Self {
        let (names, range_ids, samples) = Default::default();
        Self { process, pid: None, names, range_ids, samples }
    }

    pub fn of(&mut self, builder: &mut Builder, event: &Event) -> ThreadId {
        self.pid = self.pid.or_else(|| pid(event));
        builder.thread(self.process, tid(event.tid))
    }

    /// Takes a metadata event. A thread's label is `thread 3049 (python)`.
    pub fn name(&mut self, event: &Event) {
        let label = event.label.text();
        let (tid, name) = match event.name.0 {
            b"process_name" => (None, Some(&*label)),
            b"thread_name" => (
                Some(tid(event.tid)),
                label.split_once('(').and_then(|(_, name)| name.strip_suffix(')')),
            ),
            _ => return,
        };
        if let (Some(pid), Some(name)) = (pid(event), name.filter(|name| !name.is_empty())) {
            self.names.insert((pid, tid), name.to_owned());
        }
    }

    pub fn note_range(&mut self, index: usize, event: &Event) {
        self.range_ids.truncate(index);
        self.range_ids.push(event.external_id.id().unwrap_or(0));
    }

    pub fn note_call(&mut self, thread: ThreadId, event: &Event, time: Interval) {
        let samples = self.samples.entry(thread).or_default();
        if samples.len() < SAMPLES_PER_THREAD {
            samples.extend(event.external_id.id().filter(|&id| id != 0).map(|id| (time.start, id)));
        }
    }

    pub fn finish(mut self, builder: &mut Builder) {
        let trace = &mut builder.trace;
        self.merge_aliases(trace);
        let pid = self.pid.unwrap_or(0);
        let name = self.names.remove(&(pid, None));
        trace.processes[self.process] = Process { pid, name, ..Process::default() };
        for thread in trace.threads.iter_mut() {
            thread.name = self.names.remove(&(pid, Some(thread.tid)));
        }
    }

    /// A thread with calls but no operators is the thread whose operators hold most of its calls.
    fn merge_aliases(&mut self, trace: &mut Trace) {
        let mut has_ranges = vec![false; trace.threads.len()];
        trace.ranges.iter().for_each(|range| has_ranges[range.thread.index()] = true);
        self.samples.retain(|thread, samples| !has_ranges[thread.index()] && !samples.is_empty());
        if self.samples.is_empty() {
            return;
        }
        let mut wanted =
            FxHashMap::from_iter(self.samples.values().flatten().map(|&(_, id)| (id, None)));
        for (range, id) in trace.ranges.iter().zip(&self.range_ids) {
            wanted.entry(*id).and_modify(|found| *found = Some(range));
        }
        let mut real = Vec::from_iter(trace.threads.ids());
        for (alias, samples) in &self.samples {
            let mut votes = BTreeMap::new();
            for (start, id) in samples {
                if let Some(range) =
                    wanted[id].filter(|range| (range.start..=range.end).contains(start))
                {
                    *votes.entry(range.thread).or_insert(0) += 1;
                }
            }
            let winner =
                votes.into_iter().find(|&(_, votes)| Ratio::HALF.is_exceeded(votes, samples.len()));
            real[alias.index()] = winner.map_or(*alias, |(thread, _)| thread);
        }
        trace.calls.iter_mut().for_each(|call| call.thread = real[call.thread.index()]);
    }
}
