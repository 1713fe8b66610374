//! How a rank ended, and where the thread that called its collectives was last seen.

use super::{End, Fate};
use crate::analysis::attribution::analysis::Analysis;
use crate::trace::{Awaiting, CallId, Ending, Exchange, ThreadId, ThreadState};

impl Analysis<'_> {
    pub(super) fn fate(&self, last: Option<&Exchange>, fatal: Option<CallId>) -> Fate {
        let (trace, sites) = (self.trace(), &self.whole.sites);
        let Some(recording) = &trace.recording else { return Fate::default() };
        let is_own =
            |thread: ThreadId| self.scope().contains_process(trace.threads[thread].process);
        let calls =
            || trace.calls.entries().rev().filter(|(_, it)| is_own(it.thread) && !it.is_nested);
        let samples = || trace.samples.iter().filter(|it| is_own(it.thread));
        let ends = calls().map(|(_, it)| it.end).chain(samples().map(|it| it.end));
        let last_seen = ends.chain(last.map(|it| it.end)).max().unwrap_or(0);
        let processes =
            || trace.processes.entries().filter(|&(id, _)| self.scope().contains_process(id));

        let dumps =
            recording.threads.iter().chain(recording.silence.iter().flat_map(|it| &it.threads));
        let dumps =
            Vec::from_iter(dumps.filter(|it| processes().any(|(_, own)| own.pid == it.pid)));
        let was_dumped = !recording.threads.is_empty();
        let end = match recording.ending {
            _ if fatal.is_some_and(|call| is_own(trace.calls[call].thread)) => End::Crashed,
            _ if trace.is_hung() && (!dumps.is_empty() || !was_dumped) => End::Stalled,
            Ending::Finished => End::Exited,
            Ending::Cut { .. } => End::Died,
            Ending::Running => End::Unseen,
        };
        let mut fate = Fate { end, last_seen, ..Fate::default() };

        let thread = last.map(|it| it.thread).or(calls().next().map(|(_, it)| it.thread));
        let line = |site| trace.frame_site(sites.frame(site));
        let tid = thread.map(|it| trace.threads[it].tid);
        // A backward pass calls collectives on a thread that has no line of its own afterwards.
        let dump = dumps.into_iter().filter(|it| it.site.is_some());
        let dump = dump.min_by_key(|it| (Some(it.tid.into()) != tid, it.tid != it.pid));
        let sample = samples().filter_map(|it| Some((it, sites.of_stack(it.stack?)?)));
        let sample = sample.max_by_key(|(it, _)| (Some(it.thread) == thread, it.end));
        let last_call = calls().find(|(_, it)| Some(it.thread) == thread);
        if let Some(open) = last.filter(|it| it.is_open) {
            (fate.call, fate.site) = (
                Some(open.function.clone()),
                open.stack.and_then(|it| sites.of_stack(it)).map(line),
            );
        } else if let Some((id, _)) = calls().find(|&(id, it)| it.is_open && sites.of(id).is_some())
        {
            (fate.call, fate.site) = (Some(trace.api(id).name.clone()), sites.of(id).map(line));
        } else if let Some(dump) = dump {
            (fate.waits_for, fate.site) = (dump.waits_for, dump.site.clone());
        } else if let Some((sample, site)) =
            sample.filter(|(it, _)| last_call.is_none_or(|(_, call)| it.end > call.end))
        {
            (fate.waits_for, fate.site) = (awaited(sample.state), Some(line(site)));
        } else {
            (fate.is_earlier, fate.site) =
                (true, calls().find_map(|(id, _)| sites.of(id)).map(line));
        }
        fate
    }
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
