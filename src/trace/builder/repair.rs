//! Marks the time that damaged records leave unknown.

use rustc_hash::FxHashMap;

use crate::trace::*;

/// The end of the trace's last record.
pub fn last_time(trace: &Trace) -> Option<Ns> {
    let ends = trace.calls.iter().map(|call| call.end).chain(trace.ops.iter().map(|op| op.end));
    ends.chain(trace.ranges.iter().map(|range| range.end)).max()
}

/// In a file that was cut short, nothing is known of the GPU after its last record. Threads are
/// written one after another, so the same holds after the last call of one that went on working.
/// Nor are buffers written in the order of time: a leap in the calls' numbers shows one that is lost.
pub fn blind_after_cut(trace: &mut Trace) {
    /// Calls that profilers leave out take numbers too, but some dozens at a time.
    const LEAP: u32 = 500;
    let mut numbered = Vec::from_iter(trace.calls.iter().filter(|call| call.correlation != 0));
    numbered.sort_by_key(|call| (trace.threads[call.thread].process, call.correlation));
    let leaps = numbered.windows(2).filter(|pair| {
        let [a, b] = [0, 1].map(|at| trace.threads[pair[at].thread].process);
        a == b && pair[1].correlation - pair[0].correlation > LEAP && pair[0].end < pair[1].start
    });
    trace.blind.extend(leaps.map(|pair| Interval::new(pair[0].end, pair[1].start)));
    let mut last_calls = vec![None; trace.threads.len()];
    trace.calls.iter().for_each(|call| last_calls[call.thread.index()] = Some(call.end));
    let went_on = |range: &Range| last_calls[range.thread.index()].filter(|&end| end < range.start);
    let last_op = trace.ops.iter().map(|op| op.end).max();
    let known = last_op.map(|end| trace.ranges.iter().filter_map(went_on).fold(end, Ns::min));
    if let Some((known, last)) = known.zip(last_time(trace)) {
        trace.blind.push(Interval::new(known, last));
    }
}

/// Adds operations that lack a duration as instants, at their start if that is known, else at the
/// earliest time that their launch and their stream allow. What follows each is blind, for as long
/// as the same work ever took, or else until the stream's next operation. Several in a row add up.
pub fn place_untimed(trace: &mut Trace, mut untimed: Vec<Op>) {
    untimed.sort_by_key(|op| (op.call, op.start, op.graph_node, op.work));
    let mut blind_until = vec![Ns::MIN; trace.streams.len()];
    let mut by_stream = vec![Vec::new(); trace.streams.len()];
    let mut longest = FxHashMap::default();
    for op in trace.ops.iter() {
        by_stream[op.stream.index()].push((op.call, op.interval()));
        let longest = longest.entry(op.work).or_insert(0);
        *longest = op.duration().max(*longest);
    }
    let last = last_time(trace);
    for op in untimed {
        let stream = &by_stream[op.stream.index()];
        let (start, next) = match op.call {
            _ if op.start != 0 => {
                (op.start, stream.partition_point(|(_, time)| time.start <= op.start))
            }
            Some(call) => {
                let next = stream.partition_point(|(other, _)| *other <= op.call);
                let launch = trace.calls[call].start;
                (stream[..next].last().map_or(launch, |(_, time)| time.end.max(launch)), next)
            }
            None => continue,
        };
        let limit = stream.get(next).map(|(_, time)| time.start).or(last).unwrap_or(start);
        let queued = start.max(blind_until[op.stream.index()]);
        let end = longest.get(&op.work).map_or(limit, |longest| limit.min(queued + longest));
        blind_until[op.stream.index()] = end;
        trace.blind.push(Interval::new(start, end));
        trace.ops.push(Op { start, end: start, ..op });
    }
}
