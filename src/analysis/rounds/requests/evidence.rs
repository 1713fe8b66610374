//! Tells a server that is idle from a loop that is starved, by what its threads wait for.

use super::bursts::{SHORTEST_WAIT, asks_for_result, working_calls};
use super::served::{FEWEST, Idle, Requests};
use super::timer::{BatchTimer, SHORTEST_TIMER};
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::analysis::rounds::counting::NEARLY_ALL;
use crate::plumbing::quantile::quantile;
use crate::plumbing::ratio::Ratio;
use crate::trace::*;

/// So many gaps, spread over the run, are looked into.
const EXAMINED: usize = 256;
/// A loaded server still waits before a quarter of its requests, so this percentile of gaps is
/// long.
const WAITING_PERCENT: usize = 75;
/// Requests come at random, so their gaps spread over this much of the median. A loop keeps one
/// pace.
const IRREGULAR: Ratio = Ratio::percent(80);
/// Threads that share out one piece of work wake within this share of their wait.
const TOGETHER: Ratio = Ratio::percent(10);
/// Requests have this share of their threads' launches, and this share of them asks for a result.
const COMPLETE: Ratio = Ratio::percent(80);
/// With less of the program's launches, serving is a sideline, such as a status page.
const LEAST_OF_PROGRAM: Ratio = Ratio::percent(20);
/// A request was waited for if its thread was blocked within this time before it.
const JUST_BEFORE: Ns = 2 * SHORTEST_TIMER;

/// `None` unless the candidates are requests.
pub fn judge(
    trace: &Trace,
    scope: &Scope,
    signs: &IdVec<StackId, Signs>,
    requests: Requests,
) -> Option<Requests> {
    let all = Vec::from_iter(requests.gaps());
    let gaps = Vec::from_iter(all.iter().copied().step_by(all.len() / EXAMINED + 1));
    let length =
        |percent| quantile(gaps.iter().map(|(_, gap)| gap.duration()), percent).unwrap_or(0);
    // A server may start a thread for each request, which leaves few gaps.
    let has_own_threads = !Ratio::HALF.is_reached(all.len(), requests.all.len());
    if requests.all.len() < FEWEST || !has_own_threads && length(WAITING_PERCENT) < SHORTEST_WAIT {
        return None;
    }
    let is_irregular = IRREGULAR.is_reached(length(90) - length(10), length(50));
    let listens = signs.iter().any(|signs| signs.has(Sign::Server));
    let seen = IdleTimes::during(trace, signs, &gaps);
    let mostly = |time: Ns| Ratio::HALF.is_exceeded(time, seen.all);
    // A client waits on a socket too, for an answer; and an event loop waits for anything.
    let waits_outside = mostly(seen.on_socket)
        && (listens || is_irregular && !mostly(seen.in_event_loop))
        || mostly(seen.in_epoll)
        || listens && mostly(seen.on_socket + seen.on_lock - seen.supplied);
    let is_pool = is_irregular
        && are_served_side_by_side(&requests)
        && !mostly(seen.sampled - seen.on_lock + seen.supplied);
    if !(waits_outside || is_pool || listens) {
        return None;
    }
    let callers = callers_if_whole(trace, scope, signs, &requests)?;
    let is_called_by_server = callers.has(Sign::Server)
        && (has_own_threads || !mostly(seen.sampled - seen.on_lock - seen.on_socket));
    let come_from_outside = waits_outside || is_called_by_server;
    if !come_from_outside {
        return is_pool.then_some(requests);
    }
    let requests = without_warm_up(trace, scope, requests)?;
    let gaps = Vec::from_iter(gaps.into_iter().filter(|(_, gap)| gap.start >= requests.hull.start));
    let Some(timer) = BatchTimer::find(trace, signs, &gaps) else {
        return Some(Requests { come_from_outside, ..requests });
    };
    let mut ends = vec![Ns::MIN; trace.threads.len()];
    let held_back = requests.all.iter().map(|&(thread, time)| {
        let earliest = std::mem::replace(&mut ends[thread.index()], time.end);
        (thread, Interval::new((time.start - timer.length).max(earliest), time.end))
    });
    let longer = Requests::new(trace, scope, held_back.collect(), requests.annotation.clone())?;
    Some(Requests { come_from_outside, timer: Some(timer), ..longer })
}

/// A server may run its model a few times before it waits for the first request.
fn without_warm_up(trace: &Trace, scope: &Scope, requests: Requests) -> Option<Requests> {
    let was_awaited = |&(thread, time): &Idle| {
        let before = Interval::new(time.start - JUST_BEFORE, time.start);
        trace.time_in_state(thread, before, ThreadState::is_blocked) > 0
    };
    let first_half = &requests.all[..requests.all.len() / 2];
    let first = first_half.iter().position(was_awaited).unwrap_or(0);
    Requests::new(trace, scope, requests.all[first..].to_vec(), requests.annotation)
}

/// Threads that wait on one queue are woken in the order in which they came back to it. Others may
/// be loops that each load their own input, unless the program marks each piece of work.
fn are_served_side_by_side(requests: &Requests) -> bool {
    let mut gaps = Vec::from_iter(requests.gaps().map(|(_, gap)| gap));
    gaps.sort_unstable();
    let side_by_side = Vec::from_iter(gaps.windows(2).filter(|pair| pair[1].start < pair[0].end));
    let in_order = side_by_side.iter().filter(|pair| pair[0].end <= pair[1].end).count();
    let shares_a_queue = NEARLY_ALL.is_reached(in_order, side_by_side.len());

    let apart = side_by_side
        .iter()
        .filter(|pair| TOGETHER.is_exceeded((pair[1].end - pair[0].end).abs(), pair[1].duration()))
        .count();
    side_by_side.len() >= FEWEST
        && (shares_a_queue || requests.annotation.is_some())
        && Ratio::HALF.is_exceeded(apart, side_by_side.len())
}

/// What the stacks of the requests' calls give away. `None` unless each asks for its result, and
/// together they have most of their threads' launches and much of the program's.
fn callers_if_whole(
    trace: &Trace,
    scope: &Scope,
    signs: &IdVec<StackId, Signs>,
    requests: &Requests,
) -> Option<Signs> {
    let (mut inside, mut own, mut all, mut asked, mut seen) = (0, 0, 0, 0, Signs::default());
    for call in working_calls(trace, scope) {
        let is_serving = requests.at(call.thread, call.start).is_some();
        if is_serving && let Some(stack) = call.stack {
            seen = seen.with(signs[stack]);
        }
        if matches!(trace.apis[call.api].kind, CallKind::Launch | CallKind::GraphLaunch) {
            let is_beside = (requests.hull.start..requests.hull.end).contains(&call.start);
            own += usize::from(is_beside && requests.serves(call.thread));
            (inside, all) = (inside + usize::from(is_serving), all + 1);
        } else {
            asked += usize::from(is_serving && asks_for_result(trace, call));
        }
    }
    let is_whole = inside > 0
        && COMPLETE.is_reached(inside, own)
        && COMPLETE.is_reached(asked, requests.all.len());
    (is_whole && LEAST_OF_PROGRAM.is_reached(inside, all)).then_some(seen)
}

/// What samples show of the time between requests.
#[derive(Default)]
struct IdleTimes {
    all: Ns,
    sampled: Ns,
    on_socket: Ns,
    /// Parts of that: in asyncio's loop, and in a native one.
    in_event_loop: Ns,
    in_epoll: Ns,
    /// On a queue, a lock or a timer.
    on_lock: Ns,
    /// The part of that in which a thread that serves no requests is at work.
    supplied: Ns,
}

impl IdleTimes {
    fn during(trace: &Trace, signs: &IdVec<StackId, Signs>, gaps: &[Idle]) -> Self {
        let mut seen = Self::default();
        let others = trace.samples.chunk_by(|a, b| a.thread == b.thread).map(|own| own[0].thread);
        let others = Vec::from_iter(others.filter(|&id| gaps.iter().all(|gap| gap.0 != id)));
        for &(thread, gap) in gaps {
            seen.all += gap.duration();
            for sample in trace.samples_during(thread, gap) {
                let time = sample.interval().intersection(gap).duration();
                let has = |sign| sample.stack.is_some_and(|id| signs[id].has(sign));
                let is_python = sample
                    .stack
                    .is_some_and(|id| trace.stacks[id].frames.iter().any(|frame| frame.is_python));
                seen.sampled += time;
                // PyTorch's profiler does not tell a function that runs from one that waits.
                if has(Sign::Loader)
                    || has(Sign::Client)
                    || !(sample.state.is_blocked() || has(Sign::Queue))
                {
                    continue;
                }
                if has(Sign::Queue) || sample.state != ThreadState::Io {
                    seen.on_lock += time;
                } else if has(Sign::Socket) || has(Sign::Server) {
                    seen.on_socket += time;
                    seen.in_event_loop += if has(Sign::EventLoop) { time } else { 0 };
                    seen.in_epoll += if has(Sign::EventLoop) && !is_python { time } else { 0 };
                }
            }
            let running = |&id| trace.time_in_state(id, gap, |state| state == ThreadState::Running);
            seen.supplied += others.iter().map(running).max().unwrap_or(0);
        }
        seen.supplied = seen.supplied.min(seen.on_lock);
        seen
    }
}
