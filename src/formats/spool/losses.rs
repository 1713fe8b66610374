//! Finds the time for which GPU records are missing, so that it is never taken for idleness.

use rustc_hash::FxHashMap;

use crate::trace::*;

/// What is known of how completely a process was recorded.
pub struct Coverage {
    pub process: ProcessId,
    pub last_sign: Ns,
    /// Whatever had finished by then has its record, unless another profiler took it.
    pub flushed: Ns,
    /// That one is forced, and withholds nothing.
    pub had_last_flush: bool,
    /// How many operations came without their times.
    pub untimed: u64,
    pub windows: Vec<Interval>,
}

#[derive(Clone, Default)]
struct Unexplained {
    by_stream: FxHashMap<StreamId, u64>,
    /// Those known to have finished before a flush that returned.
    were_due: u64,
    has_fault: bool,
}

impl Unexplained {
    /// CUPTI times operations in the order of their launch, and stops at the first unfinished one.
    /// Returns how many launches in other streams than that one's it may have held back.
    fn explain(&mut self, unfinished: StreamId) -> u64 {
        self.were_due = 0;
        let others = self.by_stream.extract_if(|&stream, _| stream != unfinished);
        others.map(|(_, count)| count).sum()
    }
}

/// Marks as blind the pauses in recording, and each submission that lacks its operation for as long
/// as that may have run. Returns for each life whether it had such a submission or an open call.
pub fn account<'a>(trace: &mut Trace, coverages: impl Iterator<Item = &'a Coverage>) -> Vec<bool> {
    let coverages: Vec<_> = coverages.collect();
    debug_assert!(
        coverages.iter().enumerate().all(|(index, coverage)| coverage.process.index() == index)
    );
    let mut first_start = vec![None; trace.calls.len()];
    for op in trace.ops.iter().rev() {
        if let Some(call) = op.call {
            first_start[call.index()] = Some(op.start);
        }
    }
    let pauses = coverages.iter().flat_map(|coverage| coverage.windows.windows(2));
    let mut blind: Vec<_> = pauses.map(|pair| Interval::new(pair[0].end, pair[1].start)).collect();

    // Going backwards: by when all earlier work of each stream and each context is known to be over.
    let mut stream_done = vec![Ns::MAX; trace.streams.len()];
    let mut context_done = vec![Ns::MAX; trace.contexts.len()];
    let mut has_later_op = vec![false; coverages.len()];
    let mut is_incomplete = vec![false; coverages.len()];
    // Launches with no record, which an earlier operation that never finished would explain.
    let mut unexplained = vec![Unexplained::default(); coverages.len()];
    let mut withheld = 0;
    for (id, call) in trace.calls.entries().rev().filter(|(_, call)| !call.is_nested) {
        let process = trace.threads[call.thread].process.index();
        let arguments = trace.arguments_of(id);
        is_incomplete[process] |= call.is_open;
        unexplained[process].has_fault |= arguments.status.is_some_and(is_sticky);
        if call.is_open || call.is_captured || arguments.status.is_some() {
            continue;
        }
        let kind = trace.apis[call.api].kind;
        if let (CallKind::DeviceSync, Some(context)) = (kind, arguments.context) {
            context_done[context.index()] = call.end;
        }
        let Some(stream) = call.stream else { continue };
        let done = &mut stream_done[stream.index()];
        if let Some(start) = first_start[id.index()] {
            (*done, has_later_op[process]) = (start.min(*done), true);
            continue;
        }
        if matches!(kind, CallKind::StreamSync | CallKind::StreamQuery) {
            *done = call.end.min(*done);
        }
        // Some copies and graphs rightly have no record, so they count only where all records stop.
        let is_missing = kind == CallKind::Launch
            || kind.submits()
                && !has_later_op[process]
                && arguments.bytes != Some(0)
                && arguments.direction != Some(Direction::HostToHost);
        let coverage = coverages[process];
        if is_missing && !coverage.windows.is_empty() {
            let done = context_done[trace.streams[stream].context.index()].min(*done);
            blind.push(Interval::new(call.start, done.min(coverage.last_sign)));
            is_incomplete[process] = true;
            let after = coverage.windows.partition_point(|window| window.start <= call.start);
            let window = coverage.windows[..after].last();
            let was_due = window.is_some_and(|window| done < window.end.min(coverage.flushed));
            let later = &mut unexplained[process];
            if done == Ns::MAX && !coverage.had_last_flush {
                withheld += later.explain(stream);
            }
            if kind == CallKind::Launch && window.is_some_and(|window| call.start < window.end) {
                *later.by_stream.entry(stream).or_default() += 1;
                later.were_due += u64::from(was_due);
            }
        }
    }
    trace.quality.add(Counter::Withheld, withheld);
    for (coverage, lost) in coverages.iter().zip(unexplained) {
        let untimed = lost.were_due.min(coverage.untimed);
        let reason = if lost.has_fault { Counter::LostToFault } else { Counter::TakenByProfiler };
        trace.quality.add(if lost.has_fault { reason } else { Counter::ZeroTimes }, untimed);
        trace.quality.add(reason, lost.were_due - untimed);
    }
    blind.append(&mut trace.blind);
    blind.retain(|stretch| stretch.duration() > 0);
    trace.blind = blind.into_iter().collect::<IntervalSet>().iter().collect();
    is_incomplete
}
