//! Does without the runtime's callbacks for the functions that a program calls most often.
//!
//! `cudaMemcpy` and its like are a thin layer over one driver call, which has all the arguments.
//! Their own callbacks only give the name that the user wrote, and double what the call costs.
//! So the tracer learns where such a function lies in memory, and once it is called often it is
//! *muted*: its callbacks are switched off, and a driver call that has it on its stack is logged
//! under its name.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::functions::Function;
use crate::sys::lock;

/// A function is called often when so many calls come within so long.
const MANY_CALLS: u32 = 256;
const SHORT_TIME_NS: u64 = 100_000_000;
/// The frames of the tracer, CUPTI, the driver and the runtime are fewer than this.
const INNER_FRAMES: usize = 16;
/// Every library that links the runtime statically has its own copy of each function.
const MOST_COPIES: usize = 1024;

/// Decides when one function of the runtime is muted.
#[derive(Default)]
pub struct Gate {
    /// How many threads are inside the function, or `MUTED`.
    inside: AtomicU32,
    is_located: AtomicBool,
    is_frequent: AtomicBool,
    calls: AtomicU32,
    /// When `calls` was last a multiple of `MANY_CALLS`.
    counted_at: AtomicU64,
}

const MUTED: u32 = u32::MAX;

impl Gate {
    /// Returns false if the function is muted. Its callbacks may come for a moment longer.
    pub fn enter(&self) -> bool {
        self.inside.fetch_update(AcqRel, Acquire, |inside| inside.checked_add(1)).is_ok()
    }

    /// Returns true, once, if the callbacks are now to be switched off. That waits until no thread
    /// is inside: a call whose return went unseen would look like a hang.
    pub fn leave(&self, now: u64) -> bool {
        if self.calls.fetch_add(1, Relaxed).is_multiple_of(MANY_CALLS) {
            let before = self.counted_at.swap(now, Relaxed);
            let is_frequent = before != 0 && now.saturating_sub(before) < SHORT_TIME_NS;
            self.is_frequent.store(is_frequent, Relaxed);
        }
        let is_due = self.is_frequent.load(Relaxed) && self.is_located.load(Relaxed);
        if is_due && self.inside.compare_exchange(1, MUTED, AcqRel, Acquire).is_ok() {
            return true;
        }
        self.inside.fetch_sub(1, AcqRel);
        false
    }
}

/// Where the runtime's functions begin in memory.
#[derive(Default)]
pub struct Locations(Mutex<Vec<(usize, &'static Function)>>);

impl Locations {
    /// The function of the runtime that some return addresses lie in.
    pub fn find(&self, returns: &[u64]) -> Option<&'static Function> {
        // The unwinder takes the loader's lock, so ours is not held meanwhile.
        let starts = Vec::from_iter(returns.iter().take(INNER_FRAMES).map_while(start_of));
        let known = lock(&self.0);
        starts
            .iter()
            .find_map(|&start| known.iter().find(|entry| entry.0 == start))
            .map(|entry| entry.1)
    }

    /// Takes the stacks of one call of `function`: at its own callback, and at the driver's.
    pub fn learn(&self, function: &'static Function, own: &[u64], drivers: &[u64]) {
        let Some((start, gate)) = fork(own, drivers, start_of).zip(function.gate.as_ref()) else {
            return;
        };
        let mut known = lock(&self.0);
        if known.len() < MOST_COPIES && known.iter().all(|entry| entry.0 != start) {
            known.push((start, function));
            gate.is_located.store(true, Relaxed);
        }
    }
}

/// The start of the function in which two stacks part: they have the same callers above it, and
/// different return addresses in it.
fn fork(left: &[u64], right: &[u64], start_of: fn(&u64) -> Option<usize>) -> Option<usize> {
    let inner = |stack: &[u64]| 0..INNER_FRAMES.min(stack.len().saturating_sub(1));
    // A deep stack is cut short, so only the callers that both have are compared.
    let have_same_callers =
        |&(l, r): &(usize, usize)| left[l + 1..].iter().zip(&right[r + 1..]).all(|(a, b)| a == b);
    let mut pairs = inner(left).flat_map(|l| inner(right).map(move |r| (l, r)));
    let (l, r) = pairs.find(have_same_callers)?;
    start_of(&left[l]).filter(|&start| start_of(&right[r]) == Some(start))
}

/// The start of the function that a return address lies in, from the unwind tables.
fn start_of(address: &u64) -> Option<usize> {
    unsafe extern "C" {
        /// It only looks the address up.
        safe fn _Unwind_FindEnclosingFunction(address: *const c_void) -> usize;
    }
    Some(_Unwind_FindEnclosingFunction(*address as _)).filter(|&start| start != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located() -> Gate {
        Gate { is_located: true.into(), ..Gate::default() }
    }

    /// After how many calls, each `period` after the last, the function is muted.
    fn calls_until_muted(gate: &Gate, period: u64) -> Option<u64> {
        (1..2000).find(|call| gate.enter() && gate.leave(call * period))
    }

    #[test]
    fn only_a_frequent_function_that_can_be_found_on_a_stack_is_muted() {
        assert_eq!(calls_until_muted(&located(), 10_000), Some(257));
        assert_eq!(calls_until_muted(&located(), 1_000_000), None);
        assert_eq!(calls_until_muted(&Gate::default(), 10_000), None);
    }

    #[test]
    fn muting_waits_for_the_last_thread_to_leave() {
        let gate = located();
        assert!(gate.enter());
        assert_eq!(calls_until_muted(&gate, 10_000), None);
        assert!(gate.leave(20_000_000));
        assert!(!gate.enter());
    }

    #[test]
    fn two_stacks_part_in_the_function_that_made_both_calls() {
        let hundreds = |address: &u64| Some(*address as usize / 100 * 100);
        let own = [110, 210, 510, 610, 710, 810];
        assert_eq!(fork(&own, &[120, 210, 310, 410, 520, 610, 710], hundreds), Some(500));
        assert_eq!(fork(&own, &[120, 210, 310, 610, 710, 810], hundreds), None);
        assert_eq!(fork(&own, &[], hundreds), None);
    }
}
