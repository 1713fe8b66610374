//! The time for which a server holds a request back, to collect more for its batch.

use super::{HostActivity, Reading, Sign, Signs, Task};
use crate::analysis::reason::Reason;
use crate::analysis::rounds::Requests;
use crate::trace::{IdVec, Interval, Sample, StackId, ThreadId, Trace};

/// Each request's timer, at the line at which the thread mostly waits for it.
pub fn timers(
    trace: &Trace,
    readings: &IdVec<StackId, Reading>,
    requests: &Requests,
) -> Vec<(ThreadId, Interval, HostActivity)> {
    let Some(timer) = requests.timer else { return Vec::new() };
    let timers = requests.all.iter().map(|&(thread, time)| {
        let calls = trace.calls_from(time.start).iter();
        let first =
            calls.take_while(|call| call.start < time.end).find(|call| call.thread == thread);
        (
            thread,
            Interval::new(
                time.start,
                first.map_or(time.end, |it| it.start).min(time.start + timer.length),
            ),
        )
    });
    // The line that started an event loop is in every stack, and is not the one that waits.
    let is_own_wait = |sample: &&Sample| {
        sample.state.is_blocked()
            && sample.stack.is_some_and(|stack| {
                !readings[stack].signs.has(Sign::EventLoop) || trace.stacks[stack].frames[0].is_user
            })
    };
    let last_wait = |(thread, time)| {
        let samples = trace.samples_during(timer.event_loop.unwrap_or(thread), time).iter();
        samples.filter(|it| it.lies_in(time)).rfind(is_own_wait)
    };
    let sites = timers.clone().filter_map(last_wait).filter_map(|it| readings[it.stack?].site);
    let site = crate::plumbing::quantile::median(sites);
    let task = Task { reason: Some(Reason::Sleeping), place: site };
    let activity = HostActivity { task, site, stack: None, signs: Signs::of([Sign::Batching]) };
    timers.map(|(thread, time)| (thread, time, activity)).collect()
}
