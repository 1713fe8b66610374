//! Finds a thread whose last records nsys did not collect, while those of the others go on. That
//! thread's kernels are missing too, and the GPU would seem idle in their place.
//!
//! CUPTI numbers all calls of a process in turn. So a thread that went on unrecorded still used up
//! numbers, and one that really ended did not.

use rustc_hash::FxHashMap;

use crate::plumbing::ratio::Ratio;
use crate::trace::*;

/// A thread with fewer of its process's submissions changes no picture.
const MATTERS: Ratio = Ratio::percent(10);
/// Fewer calls after the thread's last one show no rate.
const FEWEST_CALLS: usize = 1000;

/// Expects calls and nsys's warnings to have been read.
pub fn mark(trace: &mut Trace) {
    if trace.quality.count(Counter::Unflushed) == 0 {
        return;
    }
    let mut processes = FxHashMap::<ProcessId, Vec<Call>>::default();
    for &call in trace.calls.iter().filter(|call| trace.apis[call.api].kind.submits()) {
        processes.entry(trace.threads[call.thread].process).or_default().push(call);
    }
    for mut submissions in processes.into_values() {
        submissions.sort_unstable_by_key(|call| call.correlation);
        // By thread, how many it made and where its last one is.
        let mut threads = FxHashMap::<ThreadId, (usize, usize)>::default();
        for (position, call) in submissions.iter().enumerate() {
            let (count, last) = threads.entry(call.thread).or_default();
            (*count, *last) = (*count + 1, position);
        }
        for (count, last) in threads.into_values() {
            let (before, after) = submissions.split_at(last + 1);
            if MATTERS.is_reached(count, before.len()) && went_on(before, after) {
                trace.quality.add(Counter::ThreadUnflushed, 1);
                trace.blind.push(Interval::new(submissions[last].end, after[after.len() - 1].end));
            }
        }
    }
}

/// Whether the numbers that were skipped after the last thread of `before` fell silent are at least
/// half of what that thread used to take.
fn went_on(before: &[Call], after: &[Call]) -> bool {
    let thread = before[before.len() - 1].thread;
    // Start-up skips many numbers, so the later half gives the usual rate.
    let before = &before[before.len() / 2..];
    let others = before.iter().filter(|call| call.thread != thread).count();
    let numbers =
        |calls: &[Call]| f64::from(calls[calls.len() - 1].correlation - calls[0].correlation);
    if after.len().min(others) < FEWEST_CALLS {
        return false;
    }
    // For each submission of the other threads.
    let (if_it_ended, if_it_went_on) =
        (numbers(before) / before.len() as f64, numbers(before) / others as f64);
    numbers(after) / after.len() as f64 > if_it_ended.midpoint(if_it_went_on)
}

#[test]
fn a_thread_is_taken_for_lost_only_if_its_numbers_go_on_being_used() {
    let blind = |goes_on: bool, has_warning: bool| {
        let (mut sketch, mut number) = (sketch::Sketch::new(), 0);
        for turn in 0..8000 {
            for thread in [1, 2] {
                let is_recorded = thread == 1 || turn < 6000;
                number += 3 * u32::from(is_recorded || goes_on);
                if is_recorded {
                    sketch.on_thread(thread);
                    sketch.call("cudaLaunchKernel", 10 * turn + 1..10 * turn + 2).correlation =
                        number;
                }
            }
        }
        let trace = &mut sketch.builder.trace;
        trace.quality.add(Counter::Unflushed, has_warning.into());
        mark(trace);
        trace.blind.clone()
    };
    assert_eq!(blind(true, true), [Interval::new(59_992, 79_992)]);
    assert_eq!([blind(false, true), blind(true, false)], [[], []]);
}
