//! The headline, and the tables of GPUs and streams.

use super::Column::{Left, Name, Right};
use super::{Page, Section, Table, each, why_no_gpu_records};
use crate::analysis::stats::{Concurrency, Counts, DeviceUsage, StreamUsage, Usage};
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{self, duration, percent};
use crate::trace::{Ns, Scope, StreamId, StreamKind, Trace};

/// Less time without records cannot move the busy share by a rounded percent.
const NOTABLE_BLINDNESS: Ratio = Ratio::new(1, 200);

/// The first line: `NVIDIA H200 · 65.5 ms · busy 93% · 4 streams, never more than 1 at once`.
pub struct Headline<'a> {
    pub trace: &'a Trace,
    pub scope: &'a Scope,
    pub usage: &'a Usage,
}

impl Headline<'_> {
    pub fn sentence(&self) -> String {
        self.sentence_of(None)
    }

    /// For a scope that is so many steps or requests.
    pub fn sentence_of(&self, steps: Option<String>) -> String {
        let Self { trace, scope, usage } = self;
        if let Some(reason) = why_no_gpu_records(trace) {
            return reason;
        }
        let name = |gpu: &DeviceUsage| trace.devices[gpu.id].name.as_deref();
        let gpus = match &usage.devices[..] {
            [] => return "The chosen GPUs, streams and processes ran nothing.".into(),
            [only] => trace.device_label(only.id),
            all @ [first, ..] => match name(first) {
                Some(model) if all.iter().all(|gpu| name(gpu) == Some(model)) => {
                    format!("{} × {model}", all.len())
                }
                _ => format!("{} GPUs", all.len()),
            },
        };
        let streams = usage.streams.iter().map(|stream| trace.streams[stream.id].kind);
        let streams = streams.filter(|&kind| kind != StreamKind::Migrations).count();
        let blind = usage.total(|gpu| gpu.blind_ns);
        let known = if blind > 0 && NOTABLE_BLINDNESS.is_reached(blind, scope.span_ns()) {
            " where known"
        } else {
            ""
        };
        let at_once = match usage.peak_concurrency() {
            // Dependent launches let one stream's kernels overlap a little.
            _ if streams <= 1 && steps.is_some() => String::new(),
            0 | 1 if streams <= 1 => String::new(),
            0 | 1 if steps.is_some() => ", 1 at a time".into(),
            0 | 1 => ", never more than 1 at once".into(),
            peak if peak > streams => format!(", up to {peak} operations at once"),
            peak => format!(", up to {peak} at once"),
        };
        let each = if usage.devices.len() > 1 && !at_once.is_empty() { " on a GPU" } else { "" };
        // The loop's name needs the room, and the report says elsewhere that there is one stream.
        let streams = match (streams, &steps) {
            (1, Some(_)) => String::new(),
            _ => format!(" · {}{at_once}{each}", units::count(streams, "stream")),
        };
        format!(
            "{gpus} · {}{} · busy {}{known}{streams}",
            steps.map(|steps| format!("{steps} in ")).unwrap_or_default(),
            duration(scope.span_ns()),
            percent(usage.total(|gpu| gpu.busy_ns), usage.total(|gpu| gpu.busy_ns + gpu.idle_ns)),
        )
    }
}

impl Section for Headline<'_> {
    fn text(&self, page: &mut Page) {
        page.heading(&self.sentence());
    }
}

pub struct UsageTables<'a> {
    pub trace: &'a Trace,
    pub usage: &'a Usage,
    pub span_ns: Ns,
    pub top: usize,
}

impl UsageTables<'_> {
    fn devices(&self) -> Table {
        let columns = ["GPU", "busy", "idle", "unknown", "at once", "peak", "copies hidden"];
        let mut table = Table::new(columns.map(Right));
        for gpu in &self.usage.devices {
            let mix = &gpu.concurrency;
            table.row([
                self.trace.devices[gpu.id].number.to_string(),
                with_share(gpu.busy_ns, self.span_ns),
                with_share(gpu.idle_ns, self.span_ns),
                unless_zero(gpu.blind_ns, duration),
                format!("{:.2}", mix.mean()),
                mix.peak().to_string(),
                unless_zero(mix.copy_ns, |ns| with_share(mix.copy_hidden_ns, ns)),
            ]);
        }
        table
    }

    fn streams(&self) -> Table {
        let figures = ["GPU", "kernels", "copies", "memsets", "graphs", "busy", "gaps"].map(Right);
        let mut table = Table::new([Left("stream"), Name("kind")].into_iter().chain(figures));
        let tags = self.trace.stream_tags();
        for stream in self.usage.busiest_streams(self.top) {
            let Counts { kernels, copies, memsets, graphs } = stream.counts;
            let device = &self.trace.devices[self.trace.context_of(stream.id).device];
            let described = &self.trace.streams[stream.id];
            let kind = match described.kind {
                StreamKind::Unknown | StreamKind::Migrations => String::new(),
                kind if described.kind_is_inferred => format!("{}?", kind.name()),
                kind => kind.name().into(),
            };
            let gpu = (self.usage.devices.len() > 1).then(|| device.number.to_string());
            let counts =
                [kernels, copies, memsets, graphs].map(|n| unless_zero(n, |n| n.to_string()));
            let times = [with_share(stream.busy_ns, self.span_ns), duration(stream.gaps_ns)];
            let names = [tags.of(stream.id), kind, gpu.unwrap_or_default()];
            table.row(names.into_iter().chain(counts).chain(times));
        }
        table
    }
}

impl Section for UsageTables<'_> {
    fn text(&self, page: &mut Page) {
        if !self.usage.streams.is_empty() {
            page.heading("GPUs and streams");
            page.table(&self.devices());
            page.blank();
            page.table(&self.streams());
            page.more(self.top, self.usage.streams.len());
        }
    }
}

/// `49.8 ms (76%)`.
pub fn with_share(part: Ns, whole: Ns) -> String {
    format!("{} ({})", duration(part), percent(part, whole))
}

pub(super) fn unless_zero<T: Default + PartialEq>(value: T, show: impl Fn(T) -> String) -> String {
    if value == T::default() { String::new() } else { show(value) }
}

results! {
    pub struct Span(scope: &Scope) {
        range: Option<String> = scope.filter.range.clone(),
        span_ns: Ns = scope.span_ns(),
        start_ns: Ns = scope.span.hull().start,
        end_ns: Ns = scope.span.hull().end,
    }

    pub struct UsageResult(trace: &Trace, usage: &Usage) {
        devices: Vec<Device> = each(&usage.devices, |gpu| Device::new(trace, gpu)),
        streams: Vec<Stream> = each(&usage.streams, |stream| Stream::new(trace, stream)),
    }

    pub struct Device(trace: &Trace, gpu: &DeviceUsage) {
        device: u32 = trace.devices[gpu.id].number,
        name: Option<String> = trace.devices[gpu.id].name.clone(),
        #[serde(flatten)]
        counts: Counts = gpu.counts,
        busy_ns: Ns = gpu.busy_ns,
        idle_ns: Ns = gpu.idle_ns,
        blind_ns: Ns = gpu.blind_ns,
        peak_concurrency: usize = gpu.concurrency.peak(),
        mean_concurrency: f64 = gpu.concurrency.mean(),
        overlap_ns: Ns = gpu.concurrency.overlap_ns(),
        #[serde(flatten)]
        concurrency: Concurrency = gpu.concurrency.clone(),
    }

    struct Stream(trace: &Trace, stream: &StreamUsage) {
        #[serde(flatten)]
        name: StreamName = StreamName::new(trace, stream.id),
        kind: &'static str = trace.streams[stream.id].kind.name(),
        kind_is_inferred: bool = trace.streams[stream.id].kind_is_inferred,
        #[serde(flatten)]
        counts: Counts = stream.counts,
        busy_ns: Ns = stream.busy_ns,
        gaps_ns: Ns = stream.gaps_ns,
    }

    pub struct StreamName(trace: &Trace, stream: StreamId) {
        pub pid: u32 = trace.pid_of(stream),
        pub device: u32 = trace.devices[trace.context_of(stream).device].number,
        context: u32 = trace.context_of(stream).number,
        pub stream: u32 = trace.streams[stream].number,
    }
}
