//! A thread's clock. It tells the spool's time, but asks the system only now and then, and counts
//! the processor's ticks in between. Every call needs two readings, and the system's clock would
//! cost as much as all else that the tracer does for it.

use std::cell::Cell;

/// Ticks are counted for at most this long after a reading of the system's clock.
const REACH_NS: u64 = 100_000;
/// The rate of the ticks is measured over at least this long.
const BASELINE_NS: u64 = 10_000_000;
/// Two measurements in a row must agree to one part in so many. They do not if the clock was set.
const AGREEMENT: u64 = 4096;
/// A reading that took more ticks was interrupted, and cannot be matched to one of them.
const QUICK_READING: u64 = 500;
/// A count of ticks is less than this ahead of the system's clock.
const LARGEST_ERROR_NS: u64 = 1000;

#[derive(Clone, Copy, Default)]
struct Reading {
    ticks: u64,
    time: u64,
}

#[derive(Default)]
pub struct Clock {
    latest: Cell<Reading>,
    /// `REACH_NS` in ticks; zero while they cannot be relied on.
    reach: Cell<u64>,
    /// Nanoseconds to 2³² ticks.
    rate: Cell<u64>,
    is_rate_steady: Cell<bool>,
    /// Where the current measurement of the rate began.
    base: Cell<Reading>,
    has_ticks: bool,
}

/// Whether the kernel itself keeps time by the ticks. It does so only if they are steady, and the
/// same on all cores.
pub fn has_ticks() -> bool {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    cfg!(target_arch = "x86_64") && std::fs::read(SOURCE).is_ok_and(|name| name == b"tsc\n")
}

#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is used only where the system's clock runs the same instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

impl Clock {
    pub fn new(has_ticks: bool) -> Self {
        Self { has_ticks, ..Self::default() }
    }

    #[inline(always)]
    pub fn now(&self, system: impl Fn() -> u64) -> u64 {
        if self.has_ticks { self.count(ticks, system) } else { system() }
    }

    #[inline(always)]
    fn count(&self, ticks: impl Fn() -> u64, system: impl Fn() -> u64) -> u64 {
        let latest = self.latest.get();
        match ticks().wrapping_sub(latest.ticks) {
            passed if passed < self.reach.get() => latest.time + ((passed * self.rate.get()) >> 32),
            _ => self.read(ticks, system),
        }
    }

    #[inline(never)]
    fn read(&self, ticks: impl Fn() -> u64, system: impl Fn() -> u64) -> u64 {
        let (before, time) = (ticks(), system());
        let taken = ticks().wrapping_sub(before);
        let reading = Reading { ticks: before.wrapping_add(taken / 2), time };
        // Time must not go back, or a call could seem to begin before the one around it.
        let told = self.latest.get().time + if self.reach.take() == 0 { 0 } else { REACH_NS };
        let time = if told.wrapping_sub(time) < LARGEST_ERROR_NS { told } else { time };
        self.latest.set(Reading { time, ..reading });
        if taken <= QUICK_READING {
            self.measure_rate(reading);
            if self.is_rate_steady.get() {
                self.reach.set((REACH_NS << 32) / self.rate.get());
            }
        }
        time
    }

    fn measure_rate(&self, now: Reading) {
        let base = self.base.get();
        // If the clock was set back, this is huge, and the rate agrees with no other.
        let passed = now.time.wrapping_sub(base.time);
        if passed >= BASELINE_NS {
            let ticks = now.ticks.wrapping_sub(base.ticks).max(1);
            let rate = ((u128::from(passed) << 32) / u128::from(ticks)) as u64;
            self.is_rate_steady.set(self.rate.replace(rate).abs_diff(rate) < rate / AGREEMENT);
            self.base.set(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_system_through_interruptions_and_a_change_of_date_and_seldom_asks() {
        let (clock, real, shift) = (Clock::new(true), Cell::new(1), Cell::new(1_u64 << 40));
        let (readings, mut last, mut changed_at) = (Cell::new(0), 0, 0);
        let ticks = || 77_000_000_000 + real.get() * 27 / 10;
        let system = || {
            readings.set(readings.get() + 1);
            let time = real.get() + shift.get();
            real.set(
                real.get() + if readings.get() % 7 == 0 { 30_000 } else { readings.get() % 90 },
            );
            time
        };
        for turn in 1..200_000 {
            real.set(real.get() + turn % 2000);
            if turn == 100_000 {
                (last, changed_at) = (0, real.get());
                shift.set(1 << 39);
            }
            let (expected, now) = (real.get() + shift.get(), clock.count(ticks, system));
            if real.get() > changed_at + REACH_NS {
                assert!(now.abs_diff(expected) < 100 && now >= last, "{now} at {expected}");
                last = now;
            }
        }
        assert!(readings.get() < 50_000, "{}", readings.get());
    }

    #[test]
    fn it_agrees_with_this_machines_clock() {
        let (clock, start) = (Clock::new(has_ticks()), std::time::Instant::now());
        let system = || start.elapsed().as_nanos() as u64 + LARGEST_ERROR_NS;
        while system() < 6 * BASELINE_NS {
            let (before, now, after) = (system(), clock.now(system), system());
            assert!((before - LARGEST_ERROR_NS..after + LARGEST_ERROR_NS).contains(&now));
        }
    }
}
