//! What the host was doing during a gap.

use super::{Ancestors, Gap};
use crate::plumbing::ratio::Ratio;
use crate::plumbing::search::gallop;
use crate::trace::{ApiId, CallId, Id, IdVec, Interval, Ns, TextId, ThreadId, Trace};

/// How the thread that ended a gap spent most of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostActivity {
    /// The next operation had been submitted before the gap began.
    Ahead,
    InCalls(ApiId),
    /// Outside CUDA, within the given range or operator.
    Elsewhere(Option<TextId>),
}

/// Calls between checkpoints, which bound the work for a gap however many calls it holds.
const STRIDE: usize = 64;

#[derive(Debug, Default)]
struct ThreadIndex {
    calls: Vec<CallId>,
    /// The time spent in each API before every `STRIDE`th call.
    checkpoints: Vec<Vec<Ns>>,
    /// By start.
    ranges: Vec<NestedRange>,
    nesting: Ancestors,
}

#[derive(Clone, Copy, Debug)]
struct NestedRange {
    /// Among the trace's ranges.
    place: u32,
    /// The range that holds it, among its thread's.
    around: Option<u32>,
}

#[derive(Debug)]
pub struct HostIndex<'a> {
    trace: &'a Trace,
    threads: IdVec<ThreadId, ThreadIndex>,
}

impl<'a> HostIndex<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut threads: IdVec<ThreadId, _> =
            trace.threads.ids().map(|_| ThreadIndex::default()).collect();
        let mut totals: IdVec<ThreadId, Vec<Ns>> =
            trace.threads.ids().map(|_| Vec::new()).collect();
        for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
            let (thread, totals) = (&mut threads[call.thread], &mut totals[call.thread]);
            if thread.calls.len().is_multiple_of(STRIDE) {
                totals.resize(trace.apis.len(), 0);
                thread.checkpoints.push(totals.clone());
            }
            thread.calls.push(id);
            totals[call.api.index()] = totals[call.api.index()].saturating_add(call.duration());
        }
        for (place, range) in (0..).zip(&trace.ranges) {
            let holds = |outer: u32| trace.ranges[outer as usize].end >= range.end;
            threads[range.thread].add_range(place, holds);
        }
        Self { trace, threads }
    }

    /// `None` if the trace does not say which thread to look at.
    pub fn during(&self, gap: &Gap) -> Option<HostActivity> {
        let id = self.trace.ops[gap.after.or(gap.before)?].call?;
        let call = &self.trace.calls[id];
        let mut window = gap.time;
        if gap.after.is_some() {
            if call.end <= window.start {
                return Some(HostActivity::Ahead);
            }
            window.end = window.end.min(call.end);
        }
        let thread = &self.threads[call.thread];
        let spent = self.time_in_apis(thread, window, id);
        let outside = spent.iter().fold(window.duration(), |rest, &ns| rest.saturating_sub(ns));
        Some(match spent.into_iter().zip(self.trace.apis.ids()).max() {
            Some((ns, api)) if ns > outside => HostActivity::InCalls(api),
            _ => HostActivity::Elsewhere(self.range_over(thread, window)),
        })
    }

    /// The innermost range or operator in which a call was made.
    pub fn range_around(&self, call: CallId) -> Option<TextId> {
        let call = &self.trace.calls[call];
        self.range_over(
            &self.threads[call.thread],
            Interval::new(call.start, call.end.max(call.start + 1)),
        )
    }

    /// `near` is a call of the thread at one end of the window.
    fn time_in_apis(&self, thread: &ThreadIndex, window: Interval, near: CallId) -> Vec<Ns> {
        let calls = &self.trace.calls;
        let hint = thread.calls.partition_point(|&call| call < near);
        let begun = |time| gallop(&thread.calls, hint, |&call| calls[call].start < time);
        let (first, end) = (begun(window.start).saturating_sub(1), begun(window.end));
        let mut totals = vec![0; self.trace.apis.len()];
        // The first and the last call may stick out, so no checkpoint may stand for them.
        let (from, to) = (first / STRIDE + 1, end.saturating_sub(1) / STRIDE);
        let mut skipped = end..end;
        if from < to {
            skipped = from * STRIDE..to * STRIDE;
            let checkpoints = thread.checkpoints[to].iter().zip(&thread.checkpoints[from]);
            totals = checkpoints.map(|(later, earlier)| later - earlier).collect();
        }
        for place in (first..skipped.start).chain(skipped.end..end) {
            let call = &calls[thread.calls[place]];
            let total = &mut totals[call.api.index()];
            *total = total.saturating_add(call.interval().intersection(window).duration());
        }
        totals
    }

    /// The innermost range that covers at least half of `window`.
    fn range_over(&self, thread: &ThreadIndex, window: Interval) -> Option<TextId> {
        let range = |place: u32| &self.trace.ranges[place as usize];
        let middle = window.start + window.duration() / 2;
        let begun = thread.ranges.partition_point(|nested| range(nested.place).start <= middle);
        let covers = |place: u32| {
            let time = Interval::new(range(place).start, range(place).end);
            Ratio::HALF.is_reached(window.intersection(time).duration(), window.duration())
        };
        thread.innermost(begun, covers).map(|at| range(thread.ranges[at].place).name)
    }
}

impl ThreadIndex {
    fn add_range(&mut self, place: u32, holds: impl Fn(u32) -> bool) {
        let here = self.ranges.len();
        let around = self.innermost(here, holds);
        self.ranges.push(NestedRange { place, around: around.map(|at| at as u32) });
        self.nesting.push();
        if let Some(around) = around {
            self.nesting.attach(here, around);
        }
    }

    /// Of the last range before `end` and those around it, the innermost that passes the test.
    /// Where a range passes, those around it must pass too.
    fn innermost(&self, end: usize, test: impl Fn(u32) -> bool) -> Option<usize> {
        let fails = |at: usize| !test(self.ranges[at].place);
        let around = |at: usize| self.ranges[at].around.map(|at| at as usize);
        let last = end.checked_sub(1)?;
        if fails(last) { around(self.nesting.climb(last, around, fails)) } else { Some(last) }
    }
}
