//! The time for which a batcher holds a request back, to collect more.

use crate::analysis::libraries::signs::{Sign, Signs};
use crate::plumbing::quantile::{median, quantile};
use crate::plumbing::ratio::Ratio;
use crate::trace::*;

/// Samples cannot tell a shorter timer from a thread's way back to work.
pub const SHORTEST_TIMER: Ns = 2 * MILLISECOND;
/// This percentile stands for the shortest gap, since a full batch does not wait for the timer.
const SHORTEST_PERCENT: usize = 10;
/// Samples must show the move to another line in more than this share of the gaps.
const SEEN_MOVING: Ratio = Ratio::percent(10);

#[derive(Clone, Copy, Debug)]
pub struct BatchTimer {
    pub length: Ns,
    /// The thread whose coroutine waits for it, if that hands each batch to another thread.
    pub event_loop: Option<ThreadId>,
}

impl BatchTimer {
    /// A batcher has a request in hand and waits on. That shows in a thread that moves to another
    /// line, or wakes, and then blocks again. Every gap is at least as long as its timer.
    pub(super) fn find(
        trace: &Trace,
        signs: &IdVec<StackId, Signs>,
        gaps: &[(ThreadId, Interval)],
    ) -> Option<Self> {
        let shortest = quantile(gaps.iter().map(|(_, gap)| gap.duration()), SHORTEST_PERCENT)?;
        let awaits = |id| signs[id].has(Sign::EventLoop) && trace.stacks[id].frames[0].is_user;
        let awaiting = trace.samples.iter().filter(|sample| sample.stack.is_some_and(awaits));
        let process = |id: ThreadId| trace.threads[id].process;
        let event_loop = median(awaiting.map(|sample| sample.thread))
            .filter(|&id| gaps.iter().all(|gap| gap.0 != id && process(gap.0) == process(id)));
        let line = |sample: &Sample| {
            trace.stacks[sample.stack?].user_frame().map(|frame| (frame.file, frame.line))
        };
        let (mut woken, mut moved) = (0, Vec::new());
        for &(thread, gap) in gaps {
            let samples = trace.samples_during(event_loop.unwrap_or(thread), gap);
            let waits = |sample: &Sample| sample.state.is_blocked() && sample.lies_in(gap);
            let Some(to) = samples.iter().rposition(waits) else { continue };
            let (last, earlier) = (line(&samples[to]), &samples[..to]);
            let arrival = earlier.iter().rfind(|sample| waits(sample) && line(sample) != last);
            if let (Some(arrival), Some(_)) = (arrival, last) {
                moved.push(gap.end - arrival.end);
            }

            let mut staying =
                earlier.iter().skip_while(|sample| !(waits(sample) && line(sample) == last));
            woken += usize::from(staying.any(|sample| {
                sample.state == ThreadState::Running && sample.start > gap.end - shortest
            }));
        }
        let by_line = median(moved.iter().copied()).filter(|&time| {
            SEEN_MOVING.is_exceeded(moved.len(), gaps.len()) && time <= shortest + SHORTEST_TIMER
        });
        let by_waking = Ratio::HALF.is_exceeded(woken, gaps.len()).then_some(shortest);
        let length = by_line.or(by_waking)?.min(shortest);
        (length >= SHORTEST_TIMER).then_some(Self { length, event_loop })
    }
}
