//! Joins records to the calls that they belong to.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Builder, CallDetail, graphs, missing, overlong, repair, skew};
use crate::plumbing::search::gallop;
use crate::trace::*;

impl Builder {
    /// Expects sorted calls, and leaves calls and operations sorted.
    pub(super) fn link(&mut self) {
        let mut index = CallIndex::new(&mut self.trace);
        if self.apply_details(&mut index) {
            self.sort_calls();
            index = CallIndex::new(&mut self.trace);
        }
        self.sort_ops();
        let mut ops = std::mem::take(&mut self.trace.ops);
        for op in ops.iter_mut().chain(&mut self.untimed_ops) {
            let process = self.trace.context_of(op.stream).process;
            let call = index.find(&self.trace, process, op.correlation, op.start);
            op.call = call.map(|call| index.outermost(call));
        }
        self.trace.ops = ops;
        link_conditional_bodies(&mut self.trace);
        self.link_overheads(&mut index);
        drop(index);
        self.untime_ops_before_their_launch();
        self.untime_ops_without_duration();
        overlong::cut(&mut self.trace);
        if skew::correct(&mut self.trace) {
            self.sort_ops();
        }
        let untimed = Vec::from_iter(self.untimed_ops.iter().filter_map(|op| op.call));
        if !self.untimed_ops.is_empty() {
            repair::place_untimed(&mut self.trace, std::mem::take(&mut self.untimed_ops));
            self.sort_ops();
        }
        let lost = missing::match_calls_with_ops(&mut self.trace, self.has_downloads_within_host);
        missing::blind_until_later_work(&mut self.trace, &lost);
        missing::blind_in_next_waits(&mut self.trace, [lost, untimed].concat());
        graphs::mark_lost_nodes(&mut self.trace, &self.graph_ids);
        missing::count_unpaired_waits(&mut self.trace);
        if !self.trace.ops.is_empty() {
            super::backlog::mark(&mut self.trace);
        }
    }

    /// Returns whether calls had to be made up.
    fn apply_details(&mut self, index: &mut CallIndex) -> bool {
        let mut orphans = Vec::new();
        for detail in std::mem::take(&mut self.details) {
            let process = self.trace.contexts[detail.context].process;
            let near = detail.interval.map_or(0, |time| time.start);
            let Some(exact) = index.find(&self.trace, process, detail.correlation, near) else {
                orphans.extend(detail.interval.map(|time| (time, detail)));
                continue;
            };
            let outer = index.outermost(exact);
            self.apply(&detail, exact);
            if outer != exact && self.trace.api(outer).kind == self.trace.api(exact).kind {
                self.apply(&detail, outer);
            }
        }
        orphans.sort_unstable_by_key(|(time, detail)| (*time, detail.context, detail.correlation));
        self.make_up_calls(&orphans);
        !orphans.is_empty()
    }

    fn apply(&mut self, detail: &CallDetail, id: CallId) {
        let mut call = self.trace.calls[id];
        let kind = self.trace.apis[call.api].kind;
        if kind.is_context_wide() {
            call.event =
                if kind == CallKind::DeviceSync { None } else { call.event.or(detail.event) };
            let known = call.arguments.map(|id| self.trace.arguments[id]).unwrap_or_default();
            call.arguments =
                Some(self.arguments(Arguments { context: Some(detail.context), ..known }));
        } else {
            call.event = call.event.or(detail.event);
            if !matches!(kind, CallKind::EventSync | CallKind::EventQuery) {
                call.stream = call.stream.or(detail.stream);
            }
        }
        self.trace.calls[id] = call;
    }

    /// A made-up call goes to the thread whose call had the nearest correlation before it, unless
    /// that thread was busy, and else to a thread numbered 0.
    fn make_up_calls(&mut self, orphans: &[(Interval, CallDetail)]) {
        const NEIGHBOURS: usize = 64;
        const LONGEST_QUERY: Ns = 200 * MICROSECOND;
        let (real, mut waits) = (self.trace.calls.len(), 0);
        for (time, detail) in orphans {
            let trace = &self.trace;
            let process = trace.contexts[detail.context].process;
            let at = trace.calls.split_at(real).0.partition_point(|call| call.start < time.start);
            let (before, after) = trace.calls.split_at(real).0.split_at(at);
            let neighbours =
                before.iter().rev().take(NEIGHBOURS).chain(after.iter().take(NEIGHBOURS));
            let is_busy = |thread| {
                neighbours.clone().any(|call| {
                    call.thread == thread && call.interval().intersection(*time).duration() > 0
                })
            };
            let thread = neighbours
                .clone()
                .filter(|call| trace.threads[call.thread].process == process)
                .min_by_key(|call| call.correlation.abs_diff(detail.correlation))
                .map(|call| call.thread)
                .filter(|&thread| !is_busy(thread));
            let thread = thread.unwrap_or_else(|| self.thread(process, 0));
            // nsys keeps the rows of queries but not their calls. A wait loses its call only if it
            // was under way when the capture began.
            let is_query = at > 0 && time.duration() < LONGEST_QUERY;
            waits += u64::from(!is_query);
            let api = self.api(match (detail.stream, detail.event) {
                (Some(_), None) if is_query => "cudaStreamQuery",
                (None, Some(_)) if is_query => "cudaEventQuery",
                (Some(_), Some(_)) => "cudaStreamWaitEvent",
                (Some(_), None) => "cudaStreamSynchronize",
                (None, Some(_)) => "cudaEventSynchronize",
                (None, None) => "cudaDeviceSynchronize",
            });
            let id = self.trace.calls.push(Call::new(
                time.start,
                time.end,
                thread,
                api,
                detail.correlation,
            ));
            self.apply(detail, id);
        }
        self.trace.quality.add(Counter::SyncWithoutCall, waits);
    }

    fn link_overheads(&mut self, index: &mut CallIndex) {
        let trace = &mut self.trace;
        self.overheads.sort_unstable_by_key(|(overhead, _)| overhead.start);
        let mut latest: Vec<Option<CallId>> = vec![None; trace.threads.len()];
        let mut calls = trace.calls.entries().filter(|(_, call)| !call.is_nested).peekable();
        for &(overhead, correlation) in &self.overheads {
            while let Some((id, call)) = calls.next_if(|(_, call)| call.start <= overhead.start) {
                latest[call.thread.index()] = Some(id);
            }
            let is_around = |&id: &CallId| trace.calls[id].end > overhead.start;
            let call = match overhead.thread {
                Some(thread) => latest[thread.index()].filter(is_around).or_else(|| {
                    let process = trace.threads[thread].process;
                    let call = index.find(trace, process, correlation, overhead.start)?;
                    Some(index.outermost(call))
                }),
                // With no thread, only a call that alone covers it can be its owner.
                None if overhead.kind != OverheadKind::Profiler => {
                    let covers =
                        |id: &CallId| trace.calls[*id].end >= overhead.end && is_around(id);
                    let mut around = latest.iter().flatten().copied().filter(covers);
                    match (around.next(), around.next()) {
                        (only, None) => only,
                        _ => None,
                    }
                }
                None => None,
            };
            let thread = overhead.thread.or(call.map(|id| trace.calls[id].thread));
            trace.overheads.push(Overhead { call, thread, ..overhead });
        }
    }
}

/// Finds calls by process and correlation.
struct CallIndex {
    /// Per process, sorted by correlation and then by time.
    calls: Vec<Vec<(u32, CallId)>>,
    /// Per process, where the last search ended. Searches come nearly in order.
    hints: Vec<usize>,
    outer: FxHashMap<CallId, CallId>,
}

impl CallIndex {
    /// Also marks the nested calls.
    fn new(trace: &mut Trace) -> Self {
        let mut calls = vec![Vec::new(); trace.processes.len()];
        let mut outer = FxHashMap::default();
        let mut open: Vec<Option<(CallId, Ns)>> = vec![None; trace.threads.len()];
        for (id, call) in trace.calls.ids().zip(trace.calls.iter_mut()) {
            let open = &mut open[call.thread.index()];
            let around = open.filter(|&(_, end)| call.start < end && call.end <= end);
            call.is_nested = around.is_some();
            match around {
                Some((around, _)) => _ = outer.insert(id, around),
                None => *open = Some((id, call.end)),
            }
            if call.correlation != 0 {
                calls[trace.threads[call.thread].process.index()].push((call.correlation, id));
            }
        }
        calls.iter_mut().for_each(|calls| calls.par_sort_unstable());
        Self { hints: vec![0; calls.len()], calls, outer }
    }

    fn outermost(&self, call: CallId) -> CallId {
        self.outer.get(&call).copied().unwrap_or(call)
    }

    /// Correlations wrap around, so of several calls the one that began nearest to `near` wins.
    fn find(
        &mut self,
        trace: &Trace,
        process: ProcessId,
        correlation: u32,
        near: Ns,
    ) -> Option<CallId> {
        let calls = &self.calls[process.index()];
        let hint = &mut self.hints[process.index()];
        *hint = gallop(calls, *hint, |&(other, _)| other < correlation);
        let rest = &calls[*hint..];
        let same = &rest[..gallop(rest, 0, |&(other, _)| other == correlation)];
        if let [(_, only)] = same {
            return Some(*only);
        }
        let at = same.partition_point(|&(_, id)| trace.calls[id].start <= near);
        let candidates = same[at.saturating_sub(1)..].iter().take(2).map(|&(_, id)| id);
        candidates.min_by_key(|&id| trace.calls[id].start.abs_diff(near))
    }
}
