//! Stretches of a thread's time that could each be a request.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{FEWEST, Request, percentile};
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
    trace.apis[call.api].kind.submits() || asks(trace, call)
}

pub fn asks(trace: &Trace, call: &Call) -> bool {
    let kind = trace.apis[call.api].kind;
    kind.awaits_work() || kind.is_query()
}

/// The outermost ranges of each name, but for its digits. Those that take most time come first.
pub fn annotated(trace: &Trace, scope: &Scope) -> Vec<(Vec<Request>, Option<String>)> {
    const TRIED: usize = 4;
    let mut by_name = FxHashMap::<TextId, Vec<Request>>::default();
    for range in trace.ranges.iter().filter(|range| range.kind == RangeKind::Annotation) {
        let time = Interval::new(range.start, range.end);
        let is_chosen = scope.contains_process(trace.threads[range.thread].process);
        if is_chosen && 2 * scope.clip(time) > time.duration() {
            by_name.entry(range.name).or_default().push((range.thread, time));
        }
    }
    let mut by_stem = BTreeMap::<String, Vec<Request>>::new();
    for (name, ranges) in by_name {
        let stem = trace.texts[name].replace(|c: char| c.is_ascii_digit(), "");
        let stem = stem.trim_end_matches(['#', ' ', '_', '-', ':', '=']);
        by_stem.entry(stem.into()).or_default().extend(ranges);
    }
    let mut named = Vec::from_iter(by_stem.into_iter().map(|(stem, mut ranges)| {
        ranges.sort_by_key(|&(thread, time)| (thread, time.start, -time.end));
        ranges.dedup_by(|inner, outer| inner.0 == outer.0 && inner.1.start < outer.1.end);
        (ranges, Some(stem))
    }));
    named.retain(|(ranges, _)| ranges.len() >= FEWEST);
    named.sort_by_cached_key(|(all, _)| -all.iter().map(|it| it.1.duration()).sum::<Ns>());
    named.truncate(TRIED);
    named
}

/// What tells a call from the others of its request.
type Mark = (ApiId, Option<(Option<TextId>, Option<u32>)>);

fn mark(trace: &Trace, call: &Call) -> Mark {
    // Only some launches have a stack.
    let stack = call.stack.filter(|_| trace.apis[call.api].kind != CallKind::Launch);
    (call.api, stack.and_then(|id| trace.stacks[id].user_frame()).map(|it| (it.file, it.line)))
}

/// The pauses between one wait and one submission.
#[derive(Clone, Copy, Default)]
struct Seam {
    weight: Ns,
    long: usize,
    all: usize,
}

/// The pairs of calls between which requests end, each with the least pause that counts. Most
/// long pauses lie between one pair; another kind of request may begin or end with other calls.
fn seams(trace: &Trace, scope: &Scope) -> BTreeMap<(Mark, Mark), Ns> {
    let mut ends = IdVec::<ThreadId, Option<[&Call; 2]>>::from(vec![None; trace.threads.len()]);
    let mut seams = BTreeMap::<_, Seam>::new();
    let mut weigh = |before: &Call, after: &Call, pause: Ns| {
        if asks(trace, before) && !asks(trace, after) {
            let seam = seams.entry((mark(trace, before), mark(trace, after))).or_default();
            let is_long = pause >= SHORTEST_WAIT;
            seam.weight += if is_long { pause.min(MOST_WEIGHT) } else { 0 };
            (seam.long, seam.all) = (seam.long + usize::from(is_long), seam.all + 1);
        }
    };
    for call in working_calls(trace, scope) {
        let [_, last] = ends[call.thread].get_or_insert([call; 2]);
        weigh(last, call, call.start - last.end);
        *last = call;
    }
    // A thread may be made for a single request.
    ends.iter().flatten().for_each(|[first, last]| weigh(last, first, MOST_WEIGHT));
    let best = seams.iter().max_by_key(|(_, seam)| seam.weight);
    let Some((&(closer, opener), &best)) = best.filter(|(_, it)| it.long >= FEWEST / 2) else {
        return BTreeMap::new();
    };
    let is_alike = |seam: &Seam| 2 * seam.weight / seam.all as Ns >= best.weight / best.all as Ns;
    let divides = |((before, after), seam): &((Mark, Mark), Seam)| {
        let is_rare = 4 * seam.all < best.all;
        *before == closer && is_rare || (*before == closer || *after == opener) && is_alike(seam)
    };
    // A request may have a loop of its own, with the same seam.
    let least = |seam: Seam| if 2 * seam.long < seam.all { SHORTEST_WAIT } else { 0 };
    seams.into_iter().filter(divides).map(|(pair, seam)| (pair, least(seam))).collect()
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

/// Cuts each thread's calls at the seams.
pub fn bursts(trace: &Trace, scope: &Scope) -> Vec<Request> {
    let seams = seams(trace, scope);
    let new = Burst {
        start: None,
        last_working: None,
        pause: Interval::default(),
        last_end: Ns::MIN / 4,
    };
    let mut open = IdVec::<ThreadId, Burst>::from(vec![new; trace.threads.len()]);
    let mut found = Vec::new();
    for call in outer_calls(trace, scope).take_while(|_| !seams.is_empty()) {
        let (burst, own) = (&mut open[call.thread], mark(trace, call));
        let pause = Interval::new(std::mem::replace(&mut burst.last_end, call.end), call.start);
        burst.pause = std::cmp::max_by_key(burst.pause, pause, |it| it.duration());
        if !works(trace, call) {
            continue;
        }
        let (pause, last) = (std::mem::take(&mut burst.pause), burst.last_working.replace(call));
        let least = match last.filter(|_| burst.start.is_some()) {
            Some(last) => seams.get(&(mark(trace, last), own)),
            None => seams.iter().find(|((_, opener), _)| *opener == own).map(|(_, least)| least),
        };
        if least.is_some_and(|&least| pause.duration() >= least) {
            let asleep = longest_sleep(trace, call.thread, pause).unwrap_or(pause);
            let begun = burst.start.replace(asleep.end);
            found.extend(begun.map(|start| (call.thread, Interval::new(start, asleep.start))));
        }
    }
    let closes = |last: &&Call| seams.keys().any(|(closer, _)| *closer == mark(trace, last));
    found.extend(open.iter().filter_map(|burst| {
        let last = burst.last_working.filter(closes)?;
        Some((last.thread, Interval::new(burst.start?, last.end)))
    }));
    without_warm_up(found)
}

/// What a thread does before and after its sleep is part of a request. A sample can be some
/// milliseconds off, so an end of the pause that is that close is taken for the sleep's.
fn longest_sleep(trace: &Trace, thread: ThreadId, pause: Interval) -> Option<Interval> {
    const BLUR: Ns = 4 * MILLISECOND;
    let is_asleep = |it: &Sample| it.state.is_blocked();
    let runs = trace.samples_during(thread, pause).chunk_by(|a, b| is_asleep(a) == is_asleep(b));
    let sleeps = runs.filter(|run| is_asleep(&run[0]));
    let sleeps = sleeps.map(|run| run[0].interval().hull(run[run.len() - 1].interval()));
    let sleep = sleeps.map(|it| it.intersection(pause)).max_by_key(|it| it.duration())?;
    let start = if sleep.start - pause.start < BLUR { pause.start } else { sleep.start };
    Some(Interval::new(start, if pause.end - sleep.end < BLUR { pause.end } else { sleep.end }))
}

fn without_warm_up(mut bursts: Vec<Request>) -> Vec<Request> {
    bursts.sort_by_key(|&(thread, time)| (time, thread));
    let mut times = Vec::from_iter(bursts.iter().map(|it| it.1.duration()));
    times.sort_unstable();
    let is_slow = |it: &&Request| it.1.duration() > WARMING_UP * percentile(&times, 50);
    bursts.split_off(bursts.iter().take(bursts.len() / 10).take_while(is_slow).count())
}
