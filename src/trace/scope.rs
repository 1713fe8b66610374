//! The part of a trace that a command looks at: a span of time and a choice of streams.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::{Result, bail, ensure};

use super::{
    Call, CallId, Id, IdVec, Interval, IntervalSet, Ns, Op, OpId, ProcessId, RangeKind, StreamId,
    Trace,
};
use crate::plumbing::units;

/// The part of a trace to look at. An empty list chooses everything.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Filter {
    /// Only the time inside the NVTX ranges or annotations of this name. A final `*` is any ending.
    pub range: Option<String>,
    /// Where to start, in nanoseconds on the trace's clock.
    pub from: Option<Ns>,
    /// Where to end.
    pub to: Option<Ns>,
    /// The numbers of GPUs.
    pub devices: Vec<u32>,
    /// The numbers of streams.
    pub streams: Vec<u32>,
    /// The ids of processes.
    pub pids: Vec<u32>,
    /// What a step is: the ranges of this name, or the rounds of the loop at this `FILE:LINE`.
    pub step: Option<String>,
    /// The name of the ranges that are a server's requests.
    pub requests: Option<String>,
    pub(crate) cutting: Cutting,
}

/// How a trace is cut into pieces for its analysis. The sizes count calls and operations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cutting {
    /// A trace of up to so many stays in one piece.
    pub longest_whole: usize,
    pub longest_piece: usize,
    /// Pieces are shorter where a trace would otherwise have fewer.
    pub fewest_pieces: usize,
    /// What a piece also holds on either side. It must have room for a full launch queue.
    pub margin: usize,
}

impl Cutting {
    pub const NEVER: Self = Self { longest_whole: usize::MAX, ..Self::USUAL };
    /// Such a piece and its graph take about 30 MB, and its margins a tenth of its time.
    const USUAL: Self =
        Self { longest_whole: 600_000, longest_piece: 160_000, fewest_pieces: 1, margin: 8192 };

    /// For a trace of any length.
    pub fn into_about(pieces: usize) -> Self {
        Self { longest_whole: 0, fewest_pieces: pieces, ..Self::USUAL }
    }
}

impl Default for Cutting {
    fn default() -> Self {
        Self::USUAL
    }
}

impl Filter {
    pub(crate) fn chooses_range(&self, name: &str) -> bool {
        self.range.as_deref().is_some_and(|wanted| range_matches(wanted, name))
    }
}

/// A final `*` stands for any ending, since frameworks number their steps.
pub fn range_matches(wanted: &str, name: &str) -> bool {
    wanted.strip_suffix('*').map_or(name == wanted, |start| name.starts_with(start))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    /// The time that counts. It is empty only if the chosen processes submitted nothing.
    pub span: IntervalSet,
    /// What a hung run's final stall would have added to it.
    pub stalled: IntervalSet,
    pub filter: Filter,
    processes: IdVec<ProcessId, bool>,
    streams: IdVec<StreamId, bool>,
}

impl Scope {
    pub fn whole(trace: &Trace) -> Self {
        Self::choose(trace, &Filter::default()).until_stall(trace)
    }

    pub fn new(trace: &Trace, filter: &Filter) -> Result<Self> {
        require_known("GPU", &filter.devices, trace.devices.iter().map(|device| device.number))?;
        require_known("stream", &filter.streams, trace.streams.iter().map(|stream| stream.number))?;
        require_known("process", &filter.pids, trace.processes.iter().map(|process| process.pid))?;
        let mut scope = Self::choose(trace, filter);
        // A rank that has not yet used the GPU may be the one that the others wait for.
        let callers = trace.exchanges.iter().map(|row| trace.threads[row.thread].process);
        let mut ranks = trace.memberships.iter().map(|row| row.process).chain(callers);
        let is_rank = filter.devices.is_empty()
            && filter.streams.is_empty()
            && ranks.any(|process| scope.contains_process(process));
        ensure!(
            is_rank || trace.streams.is_empty() || scope.streams.contains(&true),
            "no stream matches all of --device, --stream and --process"
        );
        if let Some(name) = &filter.range {
            scope.span = scope.ranges_named(trace, name)?;
        }
        if !scope.span.is_empty() && (filter.from.is_some() || filter.to.is_some()) {
            let hull = scope.span.hull();
            let within = |time: Option<Ns>, end| time.unwrap_or(end).clamp(hull.start, hull.end);
            let window =
                Interval::new(within(filter.from, hull.start), within(filter.to, hull.end));
            scope.span = scope.span.intersect(&window.into());
            ensure!(
                !scope.span.is_empty(),
                "--from and --to leave nothing of the span, which runs from {} to {}",
                units::instant(hull.start),
                units::instant(hull.end)
            );
        }
        Ok(scope.until_stall(trace))
    }

    /// For drawing a hung run, with its open calls. No analysis sees this.
    pub fn with_stall(&self) -> Self {
        Self { span: self.span.iter().chain(self.stalled.iter()).collect(), ..self.clone() }
    }

    /// The same choice of streams, in a part of the span.
    pub fn within(&self, window: Interval) -> Self {
        Self { span: self.span.intersect(&window.into()), ..self.clone() }
    }

    /// The same without `--stream`.
    pub fn with_all_streams(&self, trace: &Trace) -> Self {
        if self.filter.streams.is_empty() {
            return self.clone();
        }
        let filter = Filter { streams: Vec::new(), ..self.filter.clone() };
        Self { streams: Self::choose(trace, &filter).streams, filter, ..self.clone() }
    }

    /// The same without `--from` and `--to`.
    pub fn at_any_time(&self, trace: &Trace) -> Self {
        let filter = Filter { from: None, to: None, ..self.filter.clone() };
        let wider = (filter != self.filter).then(|| Self::new(trace, &filter).ok());
        wider.flatten().unwrap_or_else(|| self.clone())
    }

    pub fn span_ns(&self) -> Ns {
        self.span.length()
    }

    /// How much of `interval` lies in the span.
    pub fn clip(&self, interval: Interval) -> Ns {
        self.span.length_within(interval)
    }

    pub fn contains_process(&self, process: ProcessId) -> bool {
        self.processes[process]
    }

    pub fn contains_stream(&self, stream: StreamId) -> bool {
        self.streams[stream]
    }

    pub fn contains_op(&self, op: &Op) -> bool {
        self.streams[op.stream] && self.span.touches(op.interval())
    }

    /// A call that names no stream belongs to every stream of its process.
    pub fn contains_call(&self, trace: &Trace, call: CallId) -> bool {
        let call = &trace.calls[call];
        self.processes[trace.threads[call.thread].process]
            && call.stream.is_none_or(|stream| self.streams[stream])
            && self.span.touches(call.interval())
    }

    /// The operations that count, by start.
    pub fn ops<'a>(&'a self, trace: &'a Trace) -> impl Iterator<Item = (OpId, &'a Op)> + 'a {
        let end = self.span.hull().end;
        trace
            .ops
            .entries()
            .take_while(move |(_, op)| op.start <= end)
            .filter(|(_, op)| self.contains_op(op))
    }

    /// How much of the span has its GPU records missing.
    pub fn blind_ns(&self, trace: &Trace) -> Ns {
        trace.blind.iter().map(|&stretch| self.clip(stretch)).sum()
    }

    /// The span without the stretches whose GPU records are missing.
    pub fn observed(&self, trace: &Trace) -> IntervalSet {
        if trace.ops.is_empty() {
            return IntervalSet::default();
        }
        self.span.subtract(&IntervalSet::from_sorted(trace.blind.iter().copied()))
    }

    /// From the first CUDA call of the chosen processes to their first submission.
    pub fn startup_ns(&self, trace: &Trace) -> Ns {
        let first_call =
            trace.calls.iter().find(|call| self.processes[trace.threads[call.thread].process]);
        first_call
            .zip(self.activity(trace))
            .map_or(0, |(call, activity)| Interval::new(call.start, activity.start).duration())
    }

    /// Work that never ended has no record, so a final stall would pass for idle time and be blamed
    /// on whichever call was open.
    fn until_stall(mut self, trace: &Trace) -> Self {
        if let Some(stall) = trace.stall() {
            let start = self.span.hull().start;
            let end = trace.ops.iter().map(|op| op.end).fold(stall.since.max(start + 1), Ns::max);
            self.stalled = self.span.intersect(&Interval::new(end, self.span.hull().end).into());
            self.span = self.span.intersect(&Interval::new(start, end).into());
        }
        self
    }

    fn choose(trace: &Trace, filter: &Filter) -> Self {
        let processes: IdVec<ProcessId, bool> =
            trace.processes.iter().map(|process| chosen(&filter.pids, process.pid)).collect();
        let streams = trace.streams.iter().map(|stream| {
            let context = &trace.contexts[stream.context];
            processes[context.process]
                && chosen(&filter.devices, trace.devices[context.device].number)
                && chosen(&filter.streams, stream.number)
        });
        let streams = streams.collect();
        let (span, stalled) = Default::default();
        let mut scope = Self { span, stalled, filter: filter.clone(), processes, streams };
        scope.span = scope.activity(trace).unwrap_or_default().into();
        scope
    }

    /// From the first operation or its call to the end of the last operation or wait. In a trace
    /// without GPU records, the calls that submit work stand in for the operations.
    fn activity(&self, trace: &Trace) -> Option<Interval> {
        let is_chosen: IdVec<StreamId, bool> =
            trace.streams.ids().map(|id| self.processes[trace.context_of(id).process]).collect();
        let mut first_call = None::<CallId>;
        let ops = trace.ops.iter().filter(|op| is_chosen[op.stream]).map(|op| {
            first_call = first_call.into_iter().chain(op.call).min();
            op.interval()
        });
        let calls = || {
            let all = trace.calls.iter();
            all.filter(|call| {
                self.processes[trace.threads[call.thread].process] && !call.is_captured
            })
        };
        let submissions = calls().filter(|call| trace.apis[call.api].kind.submits());
        let mut activity = hull(ops).or_else(|| hull(submissions.map(|call| call.interval())))?;
        if let Some(call) = first_call {
            activity.start = activity.start.min(trace.calls[call].start);
        }
        // Exit handlers often synchronize a context that is gone, long after the work.
        let has_failed = |call: &Call| {
            call.start > activity.end
                && call.arguments.is_some_and(|id| trace.arguments[id].status.is_some())
        };
        let waits = calls().filter(|call| {
            call.is_open || (trace.apis[call.api].kind.awaits_work() && !has_failed(call))
        });
        activity.end = waits.fold(activity.end, |end, call| end.max(call.end));
        // An operation of no duration still needs a span to be counted in.
        activity.end = activity.end.max(activity.start.saturating_add(1));
        Some(activity)
    }

    fn ranges_named(&self, trace: &Trace, name: &str) -> Result<IntervalSet> {
        let annotations = || {
            trace.ranges.iter().filter(|range| {
                range.kind == RangeKind::Annotation
                    && range.end > range.start
                    && self.processes[trace.threads[range.thread].process]
            })
        };
        let is_named: Vec<bool> =
            trace.texts.iter().map(|text| self.filter.chooses_range(text)).collect();
        let named = annotations().filter(|range| is_named[range.name.index()]);
        let span =
            IntervalSet::from_sorted(named.map(|range| Interval::new(range.start, range.end)));
        if !span.is_empty() {
            return Ok(span);
        }
        let names: BTreeSet<&str> = annotations().map(|range| &*trace.texts[range.name]).collect();
        if names.is_empty() {
            bail!("no range is named {name:?}: the trace has no NVTX ranges or annotations");
        }
        let alike = names.iter().filter(|other| other.starts_with(name)).count();
        let hint = if alike > 1 {
            format!(". '{name}*' chooses all that begin so")
        } else {
            String::new()
        };
        let mut names = Vec::from_iter(names);
        let likeness = |other: &str| (strsim::jaro(name, other) * 1000.0) as i32;
        if names.len() > MAX_LISTED {
            names.sort_by_cached_key(|other| -likeness(other));
        }
        let quoted = names.iter().map(|name| format!("{name:?}"));
        bail!("no range is named {name:?}; the trace has {}{hint}", listed(quoted))
    }
}

const MAX_LISTED: usize = 40;

fn chosen(wanted: &[u32], number: u32) -> bool {
    wanted.is_empty() || wanted.contains(&number)
}

fn require_known(what: &str, wanted: &[u32], known: impl Iterator<Item = u32>) -> Result<()> {
    let known = BTreeSet::from_iter(known);
    match wanted.iter().find(|number| !known.contains(number)) {
        Some(number) if known.is_empty() => bail!("there is no {what} {number}, nor any other"),
        Some(number) => {
            bail!("there is no {what} {number}; the trace has {}", listed(known.iter()))
        }
        None => Ok(()),
    }
}

pub fn listed(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let list = items.take(MAX_LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{list} and {more} more") } else { list }
}

fn hull(intervals: impl Iterator<Item = Interval>) -> Option<Interval> {
    intervals.reduce(Interval::hull)
}
