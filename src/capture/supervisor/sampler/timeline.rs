//! Turns observations of a thread into spans of its time. Each stands for the time that is nearer to
//! it than to any other.

use std::collections::VecDeque;

use crate::trace::{Ns, ThreadState};

/// After a longer pause, as when the sampler itself had no core, the time between is unknown.
const LONGEST_PAUSE_IN_PERIODS: Ns = 16;

/// The stacks are numbers in the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation {
    pub state: ThreadState,
    pub python: u32,
    pub native: u32,
    pub holder: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObservedSpan {
    pub start: Ns,
    pub end: Ns,
    pub seen: Observation,
}

#[derive(Default)]
pub struct Timeline {
    /// Held back for a while, since a wait for a core becomes known only when it is over.
    spans: VecDeque<ObservedSpan>,
    /// Waits too short for a span of their own.
    delay: Ns,
}

impl Timeline {
    pub fn end(&self) -> Option<Ns> {
        self.spans.back().map(|span| span.end)
    }

    pub fn add(&mut self, time: Ns, seen: Observation, period: Ns) {
        let mut start = time - period / 2;
        if let Some(last) = self.spans.back_mut() {
            if time <= last.end {
                return;
            }
            if time - last.end <= LONGEST_PAUSE_IN_PERIODS * period {
                start = last.end.midpoint(time);
                last.end = start;
            }
        }
        self.push(ObservedSpan { start, end: time, seen });
    }

    /// For a thread that is known not to have run since the last observation, however long ago that was.
    pub fn prolong(&mut self, time: Ns, seen: Observation) {
        let start = self.end().unwrap_or(time - 1);
        if start < time {
            self.push(ObservedSpan { start, end: time, seen });
        }
    }

    /// The thread has waited this long for a core, and the wait ended shortly before `time`.
    pub fn starve(&mut self, time: Ns, delay: Ns, period: Ns) {
        self.delay += delay;
        let (Some(first), Some(last)) = (self.spans.front(), self.spans.back()) else { return };
        let shortest_span = period / 2;
        if self.delay < shortest_span || time < last.end {
            return;
        }
        let start = (time - std::mem::take(&mut self.delay)).max(first.start);
        let seen = Observation { state: ThreadState::Starved, native: 0, holder: 0, ..last.seen };
        self.spans.truncate(self.spans.partition_point(|span| span.start < start));
        if let Some(last) = self.spans.back_mut()
            && start - last.end <= LONGEST_PAUSE_IN_PERIODS * period
        {
            last.end = start;
        }
        self.push(ObservedSpan { start, end: time, seen });
    }

    /// Gives up what lies before `time`.
    pub fn take_until(&mut self, time: Ns) -> Option<ObservedSpan> {
        let first = self.spans.front_mut().filter(|span| span.start < time)?;
        if first.end <= time {
            return self.spans.pop_front();
        }
        Some(ObservedSpan {
            start: std::mem::replace(&mut first.start, time),
            end: time,
            seen: first.seen,
        })
    }

    fn push(&mut self, span: ObservedSpan) {
        match self.spans.back_mut() {
            Some(last) if (last.end, last.seen) == (span.start, span.seen) => last.end = span.end,
            _ => self.spans.push_back(span),
        }
    }
}

#[cfg(test)]
mod tests {
    use ThreadState::*;

    use super::*;

    fn seen(state: ThreadState) -> Observation {
        Observation { state, python: 1, native: 0, holder: 0 }
    }

    fn until(timeline: &mut Timeline, time: Ns) -> Vec<(Ns, Ns, ThreadState)> {
        let spans = std::iter::from_fn(|| timeline.take_until(time));
        spans.map(|span| (span.start, span.end, span.seen.state)).collect()
    }

    #[test]
    fn observations_meet_halfway_and_a_long_pause_stays_unknown() {
        let mut timeline = Timeline::default();
        for (time, state) in [(10, Running), (20, Running), (15, Gil), (30, Io), (900, Sleeping)] {
            timeline.add(time, seen(state), 10);
        }
        timeline.prolong(5000, seen(Sleeping));
        assert_eq!(
            until(&mut timeline, 1000),
            [(5, 25, Running), (25, 30, Io), (895, 1000, Sleeping)]
        );
        assert_eq!(until(&mut timeline, Ns::MAX), [(1000, 5000, Sleeping)]);
        timeline.prolong(6000, seen(Sleeping));
        assert_eq!(timeline.end(), Some(6000));
    }

    #[test]
    fn a_wait_for_a_core_replaces_what_was_assumed() {
        let mut timeline = Timeline::default();
        (1..=10).for_each(|tick| timeline.add(10 * tick, seen(Running), 10));
        timeline.starve(100, 2, 10);
        timeline.starve(110, 58, 10);
        assert_eq!(until(&mut timeline, Ns::MAX), [(5, 50, Running), (50, 110, Starved)]);
    }
}
