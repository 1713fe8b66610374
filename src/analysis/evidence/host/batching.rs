//! The time for which a server holds a request back, to collect more for its batch.

use super::stacks::StackFacts;
use crate::analysis::evidence::activity::{HostTask, ThreadActivity};
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::analysis::reason::Reason;
use crate::analysis::rounds::Requests;
use crate::trace::{IdVec, Interval, Sample, StackId, ThreadId, Trace};

/// Each request's timer, at the line at which the thread mostly waits for it.
pub fn timers(
    trace: &Trace,
    stacks: &IdVec<StackId, StackFacts>,
    requests: &Requests,
) -> Vec<(ThreadId, Interval, ThreadActivity)> {
    let Some(timer) = requests.timer else { return Vec::new() };
    let timers = requests.all.iter().map(|&(thread, time)| {
        let calls = trace.calls_from(time.start).iter();
        let first =
            calls.take_while(|call| call.start < time.end).find(|call| call.thread == thread);
        let end = first.map_or(time.end, |call| call.start).min(time.start + timer.length);
        (thread, Interval::new(time.start, end))
    });
    // The line that started an event loop is in every stack, and is not the one that waits.
    let is_own_wait = |sample: &&Sample| {
        sample.state.is_blocked()
            && sample.stack.is_some_and(|stack| {
                !stacks[stack].signs.has(Sign::EventLoop) || trace.stacks[stack].frames[0].is_user
            })
    };
    let last_wait = |(thread, time)| {
        let samples = trace.samples_during(timer.event_loop.unwrap_or(thread), time).iter();
        samples.filter(|sample| sample.lies_in(time)).rfind(is_own_wait)
    };
    let sites =
        timers.clone().filter_map(last_wait).filter_map(|sample| stacks[sample.stack?].site);
    let site = crate::plumbing::quantile::median(sites);
    let task = HostTask { reason: Some(Reason::Sleeping), place: site };
    let activity = ThreadActivity { task, site, stack: None, signs: Signs::of([Sign::Batching]) };
    timers.map(|(thread, time)| (thread, time, activity)).collect()
}
