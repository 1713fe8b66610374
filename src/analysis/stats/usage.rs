//! Counts, busy time and idle time per GPU and per stream.

use serde::Serialize;

use super::concurrency::{Concurrency, OpClass, Sweep};
use crate::trace::{
    DeviceId, IdVec, Interval, IntervalSet, Ns, Scope, StreamId, Trace, Work, WorkId,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// The chosen GPUs that did anything in the trace, even if outside the span.
    pub devices: Vec<DeviceUsage>,
    /// The chosen streams with an operation in the span, by process, GPU and number.
    pub streams: Vec<StreamUsage>,
}

/// Busy, idle and blind time add up to the span.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceUsage {
    pub id: DeviceId,
    pub counts: Counts,
    pub busy_ns: Ns,
    pub idle_ns: Ns,
    /// No operation is recorded, but records are missing.
    pub blind_ns: Ns,
    pub concurrency: Concurrency,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StreamUsage {
    pub id: StreamId,
    pub counts: Counts,
    pub busy_ns: Ns,
    /// Between its first operation in the span and its last.
    pub gaps_ns: Ns,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Counts {
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub graphs: u64,
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.kernels + self.copies + self.memsets + self.graphs
    }

    fn add(&mut self, work: &Work) {
        *match work {
            Work::Kernel(_) => &mut self.kernels,
            Work::Copy(_) => &mut self.copies,
            Work::Memset { .. } => &mut self.memsets,
            Work::Graph { .. } => &mut self.graphs,
        } += 1;
    }
}

/// A stream or a GPU, as its operations come by.
#[derive(Debug, Default)]
struct LaneTotals {
    counts: Counts,
    active: Option<Interval>,
    busy_ns: Ns,
    /// The part of the busy time in which no records are missing.
    observed_busy_ns: Ns,
}

impl LaneTotals {
    fn add(&mut self, scope: &Scope, observed: &IntervalSet, op: Interval, work: &Work) {
        let active = self.active.get_or_insert(Interval::new(op.start, op.start));
        let fresh = Interval::new(op.start.max(active.end), op.end);
        active.end = active.end.max(op.end);
        self.busy_ns += scope.clip(fresh);
        self.observed_busy_ns += observed.length_within(fresh);
        self.counts.add(work);
    }
}

impl Usage {
    pub fn new(trace: &Trace, scope: &Scope) -> Self {
        let observed = scope.observed(trace);
        let classes: IdVec<WorkId, _> =
            trace.works.iter().map(|work| OpClass::of(trace, work)).collect();
        let mut streams: IdVec<StreamId, _> =
            trace.streams.ids().map(|_| LaneTotals::default()).collect();
        let mut devices: IdVec<DeviceId, Option<(LaneTotals, Sweep)>> =
            trace.devices.ids().map(|_| None).collect();
        for op in trace.ops.iter().filter(|op| scope.contains_stream(op.stream)) {
            let (device, sweep) =
                devices[trace.context_of(op.stream).device].get_or_insert_default();
            if scope.contains_op(op) {
                let work = &trace.works[op.work];
                streams[op.stream].add(scope, &observed, op.interval(), work);
                device.add(scope, &observed, op.interval(), work);
                sweep.add(scope, op.interval(), classes[op.work]);
            }
        }

        let devices = trace.devices.ids().filter_map(|id| {
            let (totals, sweep) = devices[id].take()?;
            let idle_ns = observed.length() - totals.observed_busy_ns;
            Some(DeviceUsage {
                id,
                counts: totals.counts,
                busy_ns: totals.busy_ns,
                idle_ns,
                blind_ns: scope.span_ns() - totals.busy_ns - idle_ns,
                concurrency: sweep.finish(scope),
            })
        });
        let streams = streams.entries().filter_map(|(id, totals)| {
            let gaps_ns = observed.length_within(totals.active?) - totals.observed_busy_ns;
            Some(StreamUsage { id, counts: totals.counts, busy_ns: totals.busy_ns, gaps_ns })
        });
        let mut usage = Self { devices: devices.collect(), streams: streams.collect() };
        usage.devices.sort_by_key(|device| trace.devices[device.id].number);
        usage.streams.sort_by_key(|stream| {
            let context = trace.context_of(stream.id);
            (context.process, trace.devices[context.device].number, trace.streams[stream.id].number)
        });
        usage
    }

    /// A figure summed over the GPUs.
    pub fn total(&self, figure: impl Fn(&DeviceUsage) -> Ns) -> Ns {
        self.devices.iter().map(figure).fold(0, Ns::saturating_add)
    }

    pub fn peak_concurrency(&self) -> usize {
        self.devices.iter().map(|device| device.concurrency.peak()).max().unwrap_or(0)
    }

    /// The `count` busiest streams, in their usual order.
    pub fn busiest_streams(&self, count: usize) -> Vec<&StreamUsage> {
        let mut busiest =
            super::largest(self.streams.iter().enumerate(), count, |(_, stream)| stream.busy_ns);
        busiest.sort_by_key(|(position, _)| *position);
        busiest.into_iter().map(|(_, stream)| stream).collect()
    }
}
