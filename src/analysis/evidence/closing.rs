//! The waits that no fix removes, since the program needs its results.

use crate::trace::{CallId, Id, IdVec, MICROSECOND, Ns, Scope, Trace};

/// A wait closes its piece of the span if nothing is submitted after it. The exception is a loop's
/// last wait, where host work and another wait follow: like the others, it could have come later.
pub fn closing_waits(trace: &Trace, scope: &Scope) -> IdVec<CallId, bool> {
    /// Two waits this close have no host work between them.
    const BACK_TO_BACK: Ns = 100 * MICROSECOND;
    #[derive(Clone, Copy, Default)]
    struct Later {
        submission: Option<Ns>,
        /// When the next wait begins, and whether it closes.
        wait: Option<(Ns, bool)>,
    }
    let mut submits = vec![false; trace.threads.len()];
    for call in trace.calls.iter() {
        submits[call.thread.index()] |= trace.apis[call.api].kind.submits();
    }
    let mut closing = IdVec::from(vec![false; trace.calls.len()]);
    let mut before_host_work = Vec::new();
    let mut threads = vec![Later::default(); trace.threads.len()];
    let mut processes = vec![None; trace.processes.len()];
    let mut pieces = scope.span.iter().rev().peekable();
    for (id, call) in trace.calls.entries().rev().filter(|(_, call)| !call.is_nested) {
        while pieces.next_if(|piece| piece.start > call.start).is_some() {}
        let Some(piece) = pieces.peek() else { break };
        let (kind, thread) = (trace.apis[call.api].kind, call.thread.index());
        let (later, process) = (&mut threads[thread], trace.threads[call.thread].process.index());
        let submission = if submits[thread] { later.submission } else { processes[process] };
        let wait = later.wait.filter(|&(start, _)| start < piece.end);
        let is_last = submission.is_none_or(|start| start >= piece.end);
        closing[id] =
            is_last && wait.is_none_or(|(start, closes)| closes && start - call.end < BACK_TO_BACK);
        if kind.is_wait() {
            if is_last && !closing[id] {
                before_host_work.push((id, piece.start));
            }
            later.wait = Some((call.start, closing[id]));
        } else if kind.submits() && !call.is_captured {
            (later.submission, processes[process]) = (Some(call.start), Some(call.start));
        }
    }
    let mut previous = vec![None::<CallId>; trace.threads.len()];
    for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
        if !trace.apis[call.api].kind.is_wait() {
            continue;
        }
        let earlier = previous[call.thread.index()].replace(id);
        if let Some((_, since)) = before_host_work.pop_if(|(next, _)| *next == id) {
            let is_like = |other: CallId| {
                let wait = &trace.calls[other];
                !closing[other] && wait.api == call.api && wait.start >= since
            };
            closing[id] = !earlier.is_some_and(is_like);
        }
    }
    closing
}
