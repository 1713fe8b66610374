//! How a rank ended, and where the thread that called its collectives was last seen.

use super::model::{End, FinalState};
use crate::analysis::Analysis;
use crate::trace::{Awaiting, CallId, Ending, Exchange, ThreadId, ThreadState};

/// `last` is the rank's last collective, and `fatal` the call that returned the error of a crash.
pub fn find(analysis: &Analysis, last: Option<&Exchange>, fatal: Option<CallId>) -> FinalState {
    let (trace, scope, sites) =
        (analysis.trace(), analysis.scope(), &analysis.pieces().whole.sites);
    let Some(recording) = &trace.recording else { return FinalState::default() };
    let is_own = |thread: ThreadId| scope.contains_process(trace.threads[thread].process);
    let latest_calls =
        || trace.calls.entries().rev().filter(|(_, call)| is_own(call.thread) && !call.is_nested);
    let samples = || trace.samples.iter().filter(|sample| is_own(sample.thread));
    let ends = latest_calls().map(|(_, call)| call.end).chain(samples().map(|sample| sample.end));
    let last_seen = ends.chain(last.map(|last| last.end)).max().unwrap_or(0);

    let is_own_pid = |pid| {
        trace.processes.entries().any(|(id, own)| own.pid == pid && scope.contains_process(id))
    };
    let in_silence = recording.silence.iter().flat_map(|silence| &silence.threads);
    let dumps =
        Vec::from_iter(recording.threads.iter().chain(in_silence).filter(|it| is_own_pid(it.pid)));
    // Where threads were dumped, a process that has none among them had gone by then.
    let was_alive = !dumps.is_empty() || recording.threads.is_empty();
    let end = match recording.ending {
        _ if fatal.is_some_and(|call| is_own(trace.calls[call].thread)) => End::Crashed,
        _ if trace.is_hung() && was_alive => End::Stalled,
        Ending::Finished => End::Exited,
        Ending::Cut { .. } => End::Died,
        Ending::Running => End::Unseen,
    };

    let thread = last.map(|last| last.thread).or(latest_calls().next().map(|it| it.1.thread));
    let tid = thread.map(|thread| trace.threads[thread].tid);
    let line = |site| trace.frame_site(sites.frame(site));
    // A backward pass calls collectives on a thread that has no line of its own afterwards.
    let dump = dumps.into_iter().filter(|dump| dump.site.is_some());
    let dump = dump.min_by_key(|dump| (Some(dump.tid.into()) != tid, dump.tid != dump.pid));
    let last_call = latest_calls().find(|(_, call)| Some(call.thread) == thread);
    let later_sample = samples()
        .filter_map(|sample| Some((sample, sites.of_stack(sample.stack?)?)))
        .max_by_key(|(sample, _)| (Some(sample.thread) == thread, sample.end))
        .filter(|(sample, _)| last_call.is_none_or(|(_, call)| sample.end > call.end));
    let open_call = || latest_calls().find(|&(id, call)| call.is_open && sites.of(id).is_some());

    let mut state = FinalState { end, last_seen, ..FinalState::default() };
    if let Some(open) = last.filter(|last| last.is_open) {
        state.call = Some(open.function.clone());
        state.site = open.stack.and_then(|stack| sites.of_stack(stack)).map(line);
    } else if let Some((id, _)) = open_call() {
        state.call = Some(trace.api(id).name.clone());
        state.site = sites.of(id).map(line);
    } else if let Some(dump) = dump {
        state.waits_for = dump.waits_for;
        state.site = dump.site.clone();
    } else if let Some((sample, site)) = later_sample {
        state.waits_for = awaited(sample.state);
        state.site = Some(line(site));
    } else {
        state.is_earlier = true;
        state.site = latest_calls().find_map(|(id, _)| sites.of(id)).map(line);
    }
    state
}

fn awaited(state: ThreadState) -> Awaiting {
    match state {
        ThreadState::Gil => Awaiting::Gil,
        ThreadState::Io => Awaiting::Io,
        ThreadState::Sleeping => Awaiting::Time,
        ThreadState::Waiting => Awaiting::Thread,
        _ => Awaiting::Nothing,
    }
}
