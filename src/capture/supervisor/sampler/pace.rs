//! How often to look: every millisecond, and less often as samples pile up, cost too much, or tell
//! nothing that the calls do not.

use std::time::{Duration, Instant};

use crate::trace::{MICROSECOND, MILLISECOND, Ns, SECOND};

/// Not quite a millisecond, so as not to keep step with the program's own timers.
const SHORTEST_PERIOD: Ns = 1_013_000;
const MOST_DOUBLINGS: u32 = 8;
/// The period doubles with each such number of a process's spans, so they grow with the logarithm
/// of a run's length.
const SPANS_PER_DOUBLING: usize = 20_000;
/// Of one core.
const MOST_LOAD: f64 = 0.3;
/// Under half of that, so that halving the period does not exceed it at once.
const LOW_LOAD: f64 = 0.12;
/// A look costs the thread up to 50 µs in a virtual machine. One that makes call after call is the
/// bottleneck, and the stacks of its calls already say where it is.
const DOUBLINGS_WHILE_CALLING: u32 = 2;
/// Of the share of looks that come just after a call. The two lie apart, since a new period takes
/// new timers.
const STARTS_CALLING: f64 = 0.92;
const STOPS_CALLING: f64 = 0.75;
/// Longer than a framework takes from one launch to the next.
const SHORT_SILENCE: Ns = 200 * MICROSECOND;
/// Worth explaining even if it comes only once.
const LONG_SILENCE: Ns = 2 * MILLISECOND;

#[derive(Default)]
pub struct Pace {
    for_size: u32,
    for_load: u32,
    for_calls: u32,
    /// The share of the last ten or so looks that came just after a call.
    calling: f64,
    /// When the load was last measured, and the sampler's CPU time then.
    measured: Option<(Instant, Ns)>,
}

impl Pace {
    pub fn period(&self) -> Ns {
        SHORTEST_PERIOD << self.for_size.max(self.for_load).max(self.for_calls).min(MOST_DOUBLINGS)
    }

    /// `silence` is the longest that any process has been outside CUDA, as of now.
    pub fn on_silence(&mut self, silence: Ns) {
        let is_calling = f64::from(silence < SHORT_SILENCE);
        self.calling =
            if silence < LONG_SILENCE { 0.9 * self.calling + 0.1 * is_calling } else { 0.0 };
        if self.calling > STARTS_CALLING {
            self.for_calls = DOUBLINGS_WHILE_CALLING;
        } else if self.calling < STOPS_CALLING {
            self.for_calls = 0;
        }
    }

    /// `spans` is the most that any living process has.
    pub fn adjust(&mut self, spans: Option<usize>) {
        self.for_size = (spans.unwrap_or(0) / SPANS_PER_DOUBLING) as u32;
        let now = (Instant::now(), clock(libc::CLOCK_THREAD_CPUTIME_ID));
        let then = *self.measured.get_or_insert(now);
        if now.0 - then.0 >= Duration::from_secs(1) {
            self.on_load((now.1 - then.1) as f64 / (now.0 - then.0).as_nanos() as f64);
            self.measured = Some(now);
        }
    }

    fn on_load(&mut self, load: f64) {
        if load > MOST_LOAD {
            self.for_load = self.for_load.max(self.for_size) + 1;
        } else if load < LOW_LOAD {
            self.for_load = self.for_load.saturating_sub(1);
        }
    }
}

pub fn clock(id: libc::clockid_t) -> Ns {
    let time = id.try_into().map(rustix::time::clock_gettime).unwrap_or_default();
    time.tv_sec as Ns * SECOND + time.tv_nsec as Ns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_follows_size_and_load() {
        let mut pace = Pace::default();
        pace.adjust(Some(2 * SPANS_PER_DOUBLING));
        assert_eq!(pace.period(), 4 * SHORTEST_PERIOD);
        pace.on_load(0.9);
        assert_eq!(pace.period(), 8 * SHORTEST_PERIOD);
        (0..5).for_each(|_| pace.on_load(0.01));
        assert_eq!(pace.period(), 4 * SHORTEST_PERIOD);
        pace.adjust(Some(1000 * SPANS_PER_DOUBLING));
        assert_eq!(pace.period(), SHORTEST_PERIOD << MOST_DOUBLINGS);
    }

    #[test]
    fn looks_are_rare_between_dense_calls_and_frequent_in_a_pause() {
        let mut pace = Pace::default();
        let mut period_after = |count: usize, silence: Ns| {
            (0..count).for_each(|_| pace.on_silence(silence));
            pace.period() / SHORTEST_PERIOD
        };
        assert_eq!(period_after(10, 20 * MICROSECOND), 1);
        assert_eq!(period_after(30, 20 * MICROSECOND), 4);
        assert_eq!(period_after(1, 300 * MICROSECOND), 4);
        assert_eq!(period_after(2, 300 * MICROSECOND), 1);
        assert_eq!(period_after(40, 0), 4);
        assert_eq!(period_after(1, 5 * MILLISECOND), 1);
    }
}
