//! Finds the times that cannot be true. CUPTI writes 0 for a time that it lost, but 0 is also a
//! fine time on a clock that starts with the trace; only the other records tell which.

use std::ops::RangeInclusive;

use super::Builder;
use crate::trace::*;

const HOUR: Ns = 3600 * SECOND;
/// How far from the middle of a trace its records can be.
const REACH: Ns = 180 * 24 * HOUR;

impl Builder {
    /// Expects sorted calls.
    pub(super) fn remove_impossible_times(&mut self) {
        let possible = self.possible_times();
        let is_possible = |start, end| possible.contains(&start) && possible.contains(&end);
        let trace = &mut self.trace;
        let (calls, ranges) = (trace.calls.len(), trace.ranges.len());
        let runtime_starts = first_runtime_starts(trace);
        trace.calls.retain(|call| {
            // Only driver calls happen inside another call.
            let swallows = call.start == 0 && call.end > runtime_starts[call.thread.index()];
            is_possible(call.start, call.end) && !swallows
        });
        trace.ranges.retain(|range| is_possible(range.start, range.end));
        trace.quality.add(Counter::ZeroTimes, (calls - trace.calls.len()) as u64);
        trace.quality.add(Counter::BadRange, (ranges - trace.ranges.len()) as u64);
        trace.samples.retain(|sample| is_possible(sample.start, sample.end));
        self.overheads.retain(|(overhead, _)| is_possible(overhead.start, overhead.end));
        for detail in &mut self.details {
            detail.interval.take_if(|time| !is_possible(time.start, time.end));
        }
        for op in self.untimed_ops.iter_mut().filter(|op| !is_possible(op.start, op.end)) {
            (op.start, op.end) = (0, 0);
        }
        self.untime_ops(|_, op| !is_possible(op.start, op.end));
    }

    /// Expects sorted and linked operations.
    pub(super) fn untime_ops_before_their_launch(&mut self) {
        if self.trace.ops.first().is_some_and(|op| op.start <= 0) {
            self.untime_ops(|trace, op| {
                op.start == 0 && op.call.is_some_and(|call| trace.calls[call].start > 0)
            });
        }
    }

    /// A coarse clock gives short work no duration, but not work that otherwise takes long.
    pub(super) fn untime_ops_without_duration(&mut self) {
        const LONG: Ns = 10 * MICROSECOND;
        let trace = &mut self.trace;
        let mut shortest = vec![None; trace.works.len()];
        for op in trace.ops.iter().filter(|op| op.duration() > 0) {
            let shortest = &mut shortest[op.work.index()];
            *shortest = Some(op.duration().min(shortest.unwrap_or(Ns::MAX)));
        }
        let known = self.untimed_ops.len();
        trace.ops.retain(|op| {
            let is_lost = op.duration() == 0 && shortest[op.work.index()] > Some(LONG);
            if is_lost {
                self.untimed_ops.push(*op);
            }
            !is_lost
        });
        trace.quality.add(Counter::ZeroTimes, (self.untimed_ops.len() - known) as u64);
    }

    fn possible_times(&self) -> RangeInclusive<Ns> {
        let trace = &self.trace;
        let ops = trace.ops.iter().chain(&self.untimed_ops).map(|op| op.start);
        let details = self.details.iter().filter_map(|detail| Some(detail.interval?.start));
        let others = ops.chain(details).chain(trace.ranges.iter().map(|range| range.start));
        let middle = trace.calls.get(trace.calls.len() / 2).map(|call| call.start).or_else(|| {
            crate::plumbing::quantile::median(others.clone().filter(|&start| start != 0))
        });
        let middle = middle.unwrap_or(0);
        let starts = others.chain(trace.calls.iter().map(|call| call.start));
        let is_zero_long_ago =
            starts.filter(|&start| start > 0).min().is_some_and(|first| first > HOUR);
        let earliest = if is_zero_long_ago && middle > 0 { 1 } else { Ns::MIN };
        earliest.max(middle - REACH)..=middle + REACH
    }

    fn untime_ops(&mut self, is_lost: impl Fn(&Trace, &Op) -> bool) {
        let (mut ops, mut lost) = (std::mem::take(&mut self.trace.ops), Vec::new());
        ops.retain(|op| {
            let is_lost = is_lost(&self.trace, op);
            if is_lost {
                lost.push(*op);
            }
            !is_lost
        });
        self.trace.ops = ops;
        lost.into_iter().for_each(|op| self.untimed_op(op));
    }
}

/// For each thread, the first runtime call after time 0. Found only if a call starts that early.
fn first_runtime_starts(trace: &Trace) -> Vec<Ns> {
    let mut starts = vec![Ns::MAX; trace.threads.len()];
    if trace.calls.first().is_some_and(|call| call.start <= 0) {
        let is_runtime = |call: &&Call| trace.apis[call.api].name.starts_with("cuda");
        for call in trace.calls.iter().rev().filter(|call| call.start > 0).filter(is_runtime) {
            starts[call.thread.index()] = call.start;
        }
    }
    starts
}
