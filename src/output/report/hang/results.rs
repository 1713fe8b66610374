//! A hang and the faults as the library returns them and `--json` prints them.

use indexmap::IndexMap;

use super::wording::{self, ChainEntry, StreamBacklog};
use super::{Failures, mistake};
use crate::analysis::cause::Cause;
use crate::analysis::hang::{self, Stuck};
use crate::output::report::each;
use crate::trace::{CallId, Frame, Ns, Trace};

results! {
    /// Why a run stopped making progress.
    pub struct Hang(failures: &Failures, hang: &wording::HangText)
    with trace = failures.trace;
    {
        verdict: &'static str = hang.verdict.name(),
        /// What made the waits endless, where that is known.
        pub causes: Vec<Cause> = hang.causes.clone(),
        /// Who waits for whom, in a sentence.
        pub summary: String = hang.headline.clone(),
        /// What to change, or to look at next.
        pub fixes: Vec<String> = hang.fixes.clone(),
        stalled_ns: Ns = hang.stalled_for,
        open_calls: Vec<OpenCall> = hang.threads.iter().flat_map(|stuck| open_calls(failures, stuck)).collect(),
        chains: Vec<Vec<Waiter>> = each(&hang.chains, |chain| each(chain, |entry| Waiter::new(trace, entry))),
        streams: Vec<Unfinished> = each(&hang.streams, |row| Unfinished::new(trace, row)),
        not_known: Vec<String> = hang.doubts.clone(),
    }

    struct OpenCall(failures: &Failures, stuck: &Stuck, id: CallId)
    with (trace, (frames, is_sampled)) = (failures.trace, failures.frames(stuck.call));
    with thread = &trace.threads[trace.calls[id].thread];
    {
        name: String = trace.api(id).name.clone(),
        thread: u64 = thread.tid,
        pid: u32 = trace.processes[thread.process].pid,
        inside: Option<String> = (id != stuck.call).then(|| trace.api(stuck.call).name.clone()),
        is_polled: bool = stuck.is_polling,
        waited_ns: Ns = stuck.waited - (trace.calls[id].start - trace.calls[stuck.call].start),
        arguments: IndexMap<&'static str, String> = IndexMap::from_iter(wording::arguments(trace, id)),
        r#where: Option<String> = trace.call_site(stuck.call),
        ranges: Vec<String> = each(failures.ranges(stuck.call), String::from),
        stack: Vec<StackFrame> = each(frames, |frame| StackFrame::new(trace, frame)),
        stack_is_inferred: bool = is_sampled,
    }

    struct StackFrame(trace: &Trace, frame: &Frame)
    with text = |id| trace.texts[id].to_string();
    {
        function: Option<String> = frame.function.map(text),
        file: Option<String> = frame.file.map(text),
        line: Option<u32> = frame.line,
        module: Option<String> = frame.module.map(text),
        offset: Option<u64> = frame.offset,
        is_user: bool = frame.is_user,
    }

    struct Waiter(trace: &Trace, entry: &ChainEntry) {
        relation: &'static str = entry.relation,
        what: String = entry.what.clone(),
        r#where: Option<String> = trace.call_site(entry.call),
        is_inferred: bool = entry.is_inferred,
    }

    struct Unfinished(trace: &Trace, row: &StreamBacklog) {
        stream: u32 = trace.streams[row.stream].number,
        pid: u32 = trace.pid_of(row.stream),
        unfinished: usize = row.unfinished,
        oldest: String = row.what.clone(),
        r#where: Option<String> = trace.call_site(row.oldest),
        waits_for: String = row.waits_for.clone(),
    }

    pub struct Fault(trace: &Trace, fault: &hang::Fault) {
        kind: &'static str = fault.kind.name(),
        name: String = trace.api(fault.call).name.clone(),
        thread: u64 = trace.threads[trace.calls[fault.call].thread].tid,
        start_ns: Ns = trace.calls[fault.call].start,
        status: Option<i32> = fault.status,
        count: usize = fault.count,
        r#where: Option<String> = trace.call_site(fault.call),
        summary: String = format!("{} {}", trace.api(fault.call).name, mistake(trace, fault)),
    }
}

/// The driver's twin of a runtime call adds nothing; a load inside some other call does.
fn open_calls(failures: &Failures, stuck: &Stuck) -> Vec<OpenCall> {
    let kind = |call| failures.trace.api(call).kind;
    let inner = stuck.inner.iter().filter(|&&call| kind(call) != kind(stuck.call));
    each([&stuck.call].into_iter().chain(inner), |&call| OpenCall::new(failures, stuck, call))
}
