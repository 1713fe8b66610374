//! Tells a server that is idle from a loop that is starved, by what its threads wait for.

use super::bursts::{SHORTEST_WAIT, asks, working_calls};
use super::timer::{SHORTEST_TIMER, Timer};
use super::{FEWEST, Gap, Requests};
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::plumbing::quantile::quantile;
use crate::trace::*;

/// So many gaps, spread over the run, are looked into.
const EXAMINED: usize = 256;

/// `None` unless the candidates are requests.
pub fn judge(
    trace: &Trace,
    scope: &Scope,
    signs: &IdVec<StackId, Signs>,
    requests: Requests,
) -> Option<Requests> {
    let all = Vec::from_iter(requests.gaps());
    let gaps = Vec::from_iter(all.iter().copied().step_by(all.len() / EXAMINED + 1));
    let length = |percent| quantile(gaps.iter().map(|it| it.1.duration()), percent).unwrap_or(0);
    let has_own_threads = 2 * all.len() < requests.all.len();
    if requests.all.len() < FEWEST || !has_own_threads && length(75) < SHORTEST_WAIT {
        return None;
    }
    // Requests come at random, where a loop keeps one pace.
    let is_irregular = 5 * (length(90) - length(10)) >= 4 * length(50);
    let listens = signs.iter().any(|it| it.has(Sign::Server));
    let seen = Seen::during(trace, signs, &gaps);
    let mostly = |time: Ns| 2 * time > seen.all;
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
    let gaps = Vec::from_iter(gaps.into_iter().filter(|it| it.1.start >= requests.hull.start));
    let Some(timer) = Timer::find(trace, signs, &gaps) else {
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
    let was_awaited = |&(thread, time): &Gap| {
        let before = Interval::new(time.start - 2 * SHORTEST_TIMER, time.start);
        trace.time_in_state(thread, before, ThreadState::is_blocked) > 0
    };
    let first = requests.all.iter().take(requests.all.len() / 2).position(was_awaited).unwrap_or(0);
    Requests::new(trace, scope, requests.all[first..].to_vec(), requests.annotation)
}

/// Threads that wait on one queue are woken in the order in which they came back to it. Others may
/// be loops that each load their own input, unless the program marks each piece of work.
fn are_served_side_by_side(requests: &Requests) -> bool {
    let mut gaps = Vec::from_iter(requests.gaps().map(|it| it.1));
    gaps.sort_unstable();
    let side_by_side = Vec::from_iter(gaps.windows(2).filter(|it| it[1].start < it[0].end));
    let in_order = side_by_side.iter().filter(|it| it[0].end <= it[1].end).count();
    let shares_a_queue = 10 * in_order >= 9 * side_by_side.len();
    // Threads that share out one piece of work wake together.
    let apart = side_by_side
        .iter()
        .filter(|it| 10 * (it[1].end - it[0].end).abs() > it[1].duration())
        .count();
    side_by_side.len() >= FEWEST
        && (shares_a_queue || requests.annotation.is_some())
        && 2 * apart > side_by_side.len()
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
        if let Some(stack) = call.stack.filter(|_| is_serving) {
            seen = seen.with(signs[stack]);
        }
        if matches!(trace.apis[call.api].kind, CallKind::Launch | CallKind::GraphLaunch) {
            let is_beside = (requests.hull.start..requests.hull.end).contains(&call.start);
            own += usize::from(is_beside && requests.serves(call.thread));
            (inside, all) = (inside + usize::from(is_serving), all + 1);
        } else {
            asked += usize::from(is_serving && asks(trace, call));
        }
    }
    let is_whole = inside > 0 && 5 * inside >= 4 * own && 5 * asked >= 4 * requests.all.len();
    (is_whole && 5 * inside >= all).then_some(seen)
}

/// What samples show of the time between requests.
#[derive(Default)]
struct Seen {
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

impl Seen {
    fn during(trace: &Trace, signs: &IdVec<StackId, Signs>, gaps: &[Gap]) -> Self {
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
                    .is_some_and(|id| trace.stacks[id].frames.iter().any(|it| it.is_python));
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
            let running = |&id| trace.time_in_state(id, gap, |it| it == ThreadState::Running);
            seen.supplied += others.iter().map(running).max().unwrap_or(0);
        }
        seen.supplied = seen.supplied.min(seen.on_lock);
        seen
    }
}
