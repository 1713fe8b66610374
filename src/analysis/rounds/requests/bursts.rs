//! Cuts each thread's calls into bursts, each of which could be a request.

use std::collections::BTreeMap;

use super::served::{FEWEST, Request};
use crate::plumbing::quantile::median;
use crate::plumbing::ratio::Ratio;
use crate::trace::*;

/// A thread that sleeps until work arrives is away for longer than this.
pub const SHORTEST_WAIT: Ns = 200 * MICROSECOND;
/// No one pause counts for more, so that those of start-up do not decide where requests begin.
const MOST_WEIGHT: Ns = 20 * MILLISECOND;
/// Leading bursts this many times the median still pay for start-up.
const WARMING_UP: Ns = 3;

/// The outer calls that submit work or ask for its end.
pub fn working_calls<'t>(trace: &'t Trace, scope: &'t Scope) -> impl Iterator<Item = &'t Call> {
    outer_calls(trace, scope).filter(|call| works(trace, call))
}

fn outer_calls<'t>(trace: &'t Trace, scope: &'t Scope) -> impl Iterator<Item = &'t Call> {
    let chosen = |(id, call): &(CallId, &Call)| !call.is_nested && scope.contains_call(trace, *id);
    trace.calls.entries().filter(chosen).map(|(_, call)| call)
}

fn works(trace: &Trace, call: &Call) -> bool {
    trace.apis[call.api].kind.submits() || asks_for_result(trace, call)
}

pub fn asks_for_result(trace: &Trace, call: &Call) -> bool {
    let kind = trace.apis[call.api].kind;
    kind.awaits_work() || kind.is_query()
}

/// What tells a call from the others of its request.
type CallKey = (ApiId, Option<(Option<TextId>, Option<u32>)>);

fn key(trace: &Trace, call: &Call) -> CallKey {
    // Only some launches have a stack.
    let stack = if trace.apis[call.api].kind == CallKind::Launch { None } else { call.stack };
    (
        call.api,
        stack.and_then(|id| trace.stacks[id].user_frame()).map(|frame| (frame.file, frame.line)),
    )
}

/// The pauses between one wait and one submission.
#[derive(Clone, Copy, Default)]
struct Pauses {
    weight: Ns,
    long: usize,
    all: usize,
}

/// The pairs of calls between which requests end, each with the least pause that counts. Most
/// long pauses lie between one pair; another kind of request may begin or end with other calls.
fn request_ends(trace: &Trace, scope: &Scope) -> BTreeMap<(CallKey, CallKey), Ns> {
    let mut ends = IdVec::<ThreadId, Option<[&Call; 2]>>::from(vec![None; trace.threads.len()]);
    let mut request_ends = BTreeMap::<_, Pauses>::new();
    let mut weigh = |before: &Call, after: &Call, pause: Ns| {
        if asks_for_result(trace, before) && !asks_for_result(trace, after) {
            let pauses = request_ends.entry((key(trace, before), key(trace, after))).or_default();
            let is_long = pause >= SHORTEST_WAIT;
            pauses.weight += if is_long { pause.min(MOST_WEIGHT) } else { 0 };
            (pauses.long, pauses.all) = (pauses.long + usize::from(is_long), pauses.all + 1);
        }
    };
    for call in working_calls(trace, scope) {
        let [_, last] = ends[call.thread].get_or_insert([call; 2]);
        weigh(last, call, call.start - last.end);
        *last = call;
    }
    // A thread may be made for a single request.
    ends.iter().flatten().for_each(|[first, last]| weigh(last, first, MOST_WEIGHT));
    let best = request_ends.iter().max_by_key(|(_, pauses)| pauses.weight);
    let Some((&(last_call, first_call), &best)) =
        best.filter(|(_, pauses)| Ratio::HALF.is_reached(pauses.long, FEWEST))
    else {
        return BTreeMap::new();
    };
    let mean = |pauses: &Pauses| pauses.weight / pauses.all as Ns;
    let is_alike = |pauses: &Pauses| Ratio::HALF.is_reached(mean(pauses), mean(&best));
    let ends_request = |((before, after), pauses): &((CallKey, CallKey), Pauses)| {
        (*before == last_call || *after == first_call) && is_alike(pauses)
    };
    // A request may have a loop of its own, with the same pauses.
    let least = |pauses: Pauses| {
        if Ratio::HALF.is_reached(pauses.long, pauses.all) { 0 } else { SHORTEST_WAIT }
    };
    request_ends
        .into_iter()
        .filter(ends_request)
        .map(|(pair, pauses)| (pair, least(pauses)))
        .collect()
}

/// A thread's calls so far.
#[derive(Clone, Copy)]
struct Burst<'t> {
    /// `None` before its first request.
    start: Option<Ns>,
    last_working: Option<&'t Call>,
    /// The longest pause since that call. Allocations and the like belong to a side of it.
    pause: Interval,
    last_end: Ns,
}

pub fn find(trace: &Trace, scope: &Scope) -> Vec<Request> {
    let request_ends = request_ends(trace, scope);
    if request_ends.is_empty() {
        return Vec::new();
    }
    let new = Burst {
        start: None,
        last_working: None,
        pause: Interval::default(),
        last_end: Ns::MIN / 4,
    };
    let mut open = IdVec::<ThreadId, Burst>::from(vec![new; trace.threads.len()]);
    let mut found = Vec::new();
    for call in outer_calls(trace, scope) {
        let (burst, own) = (&mut open[call.thread], key(trace, call));
        let pause = Interval::new(std::mem::replace(&mut burst.last_end, call.end), call.start);
        burst.pause = std::cmp::max_by_key(burst.pause, pause, |pause| pause.duration());
        if !works(trace, call) {
            continue;
        }
        let (pause, last) = (std::mem::take(&mut burst.pause), burst.last_working.replace(call));
        let least = match (last, burst.start) {
            (Some(last), Some(_)) => request_ends.get(&(key(trace, last), own)),
            _ => request_ends
                .iter()
                .find(|((_, first_call), _)| *first_call == own)
                .map(|(_, least)| least),
        };
        if least.is_some_and(|&least| pause.duration() >= least) {
            let asleep = waiting_in(trace, call.thread, pause).unwrap_or(pause);
            let begun = burst.start.replace(asleep.end);
            found.extend(begun.map(|start| (call.thread, Interval::new(start, asleep.start))));
        }
    }
    let closes =
        |last: &&Call| request_ends.keys().any(|(last_call, _)| *last_call == key(trace, last));
    found.extend(open.iter().filter_map(|burst| {
        let last = burst.last_working.filter(closes)?;
        Some((last.thread, Interval::new(burst.start?, last.end)))
    }));
    without_warm_up(found)
}

/// What a thread does before it first blocks and after it last does is part of a request. A sample
/// can be some milliseconds off, so an end of the pause that is that close is taken for the wait's.
fn waiting_in(trace: &Trace, thread: ThreadId, pause: Interval) -> Option<Interval> {
    const SAMPLE_ERROR: Ns = 4 * MILLISECOND;
    let blocked =
        trace.samples_during(thread, pause).iter().filter(|sample| sample.state.is_blocked());
    let wait = blocked.map(Sample::interval).reduce(Interval::hull)?.intersection(pause);
    let start = if wait.start - pause.start < SAMPLE_ERROR { pause.start } else { wait.start };
    Some(Interval::new(
        start,
        if pause.end - wait.end < SAMPLE_ERROR { pause.end } else { wait.end },
    ))
}

fn without_warm_up(mut bursts: Vec<Request>) -> Vec<Request> {
    bursts.sort_by_key(|&(thread, time)| (time, thread));
    let usual = median(bursts.iter().map(|(_, time)| time.duration())).unwrap_or(0);
    let is_slow = |(_, time): &&Request| time.duration() > WARMING_UP * usual;
    bursts.split_off(bursts.iter().take_while(is_slow).count())
}
