//! The time for which a batcher holds a request back, to collect more.

use super::Gap;
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::plumbing::quantile::{median, quantile};
use crate::trace::*;

/// Samples cannot tell a shorter timer from a thread's way back to work.
pub const SHORTEST_TIMER: Ns = 2 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub struct Timer {
    pub length: Ns,
    /// The thread whose coroutine waits for it, if that hands each batch to another thread.
    pub event_loop: Option<ThreadId>,
}

impl Timer {
    /// A batcher has a request in hand and waits on. That shows in a thread that moves to another
    /// line, or wakes, and then blocks again. Every gap is at least as long as its timer.
    pub(super) fn find(trace: &Trace, signs: &IdVec<StackId, Signs>, gaps: &[Gap]) -> Option<Self> {
        let shortest = quantile(gaps.iter().map(|it| it.1.duration()), 10)?;
        let awaits = |id| signs[id].has(Sign::EventLoop) && trace.stacks[id].frames[0].is_user;
        let awaiting = trace.samples.iter().filter(|it| it.stack.is_some_and(awaits));
        let process = |id: ThreadId| trace.threads[id].process;
        let event_loop = median(awaiting.map(|it| it.thread))
            .filter(|&id| gaps.iter().all(|gap| gap.0 != id && process(gap.0) == process(id)));
        let line = |it: &Sample| trace.stacks[it.stack?].user_frame().map(|it| (it.file, it.line));
        let (mut woken, mut moved) = (0, Vec::new());
        for &(thread, gap) in gaps {
            let samples = trace.samples_during(event_loop.unwrap_or(thread), gap);
            let waits = |it: &Sample| it.state.is_blocked() && it.lies_in(gap);
            let Some(to) = samples.iter().rposition(waits) else { continue };
            let (last, earlier) = (line(&samples[to]), &samples[..to]);
            let arrival = earlier.iter().rfind(|it| waits(it) && line(it) != last);
            moved.extend(arrival.filter(|_| last.is_some()).map(|it| gap.end - it.end));
            let window = gap.end - shortest..gap.end - shortest / 4;
            let mut staying = earlier.iter().skip_while(|it| !(waits(it) && line(it) == last));
            woken += usize::from(staying.any(|it| {
                it.state == ThreadState::Running && it.start > window.start && it.end < window.end
            }));
        }
        let by_line = median(moved.iter().copied())
            .filter(|&time| 10 * moved.len() > gaps.len() && time <= shortest + SHORTEST_TIMER);
        let length = by_line.or((2 * woken > gaps.len()).then_some(shortest))?.min(shortest);
        (length >= SHORTEST_TIMER).then_some(Self { length, event_loop })
    }
}
