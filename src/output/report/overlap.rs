//! Concurrency levels, overlap by kind of work, and the stream-by-stream matrix.

use super::Column::{Left, Right};
use super::usage::{Device, Span, StreamName, with_share};
use super::{Page, Quality, Section, Table, each};
use crate::analysis::stats::{self, DeviceUsage, Matrix, Usage};
use crate::plumbing::units::{self, duration, percent};
use crate::trace::{Ns, Scope, StreamId, Trace};

/// As many streams as fit side by side in 80 columns.
const GRID_STREAMS: usize = 10;
const LONGEST_HEADING: usize = 5;
const MAX_LEVEL_ROWS: usize = 16;
const BAR_WIDTH: f64 = 40.0;

pub struct Overlap<'a> {
    trace: &'a Trace,
    usage: &'a Usage,
    span_ns: Ns,
    matrix: Matrix,
    /// For each stream of the matrix.
    busy_ns: Vec<Ns>,
}

impl<'a> Overlap<'a> {
    /// The matrix covers the `top` busiest streams.
    pub fn new(trace: &'a Trace, scope: &Scope, usage: &'a Usage, top: usize) -> Self {
        let streams = usage.busiest_streams(top.min(Matrix::MAX_STREAMS));
        let (streams, busy_ns) = streams.iter().map(|stream| (stream.id, stream.busy_ns)).unzip();
        let matrix = Matrix::new(trace, scope, streams);
        Self { trace, usage, span_ns: scope.span_ns(), matrix, busy_ns }
    }

    /// Each pair that overlapped at all, and each stream with itself for its busy time.
    pub fn rows(&self) -> impl Iterator<Item = PairRow> {
        let own = self.busy_ns.iter().enumerate().map(|(stream, &ns)| (stream, stream, ns));
        let name = |at: usize| StreamName::new(self.trace, self.matrix.streams[at]);
        own.chain(self.pairs()).map(move |(a, b, ns)| PairRow::new(name(a), name(b), ns))
    }

    fn pairs(&self) -> impl Iterator<Item = (usize, usize, Ns)> + '_ {
        let size = self.matrix.streams.len();
        let pairs = (0..size).flat_map(move |a| (a + 1..size).map(move |b| (a, b)));
        pairs.map(|(a, b)| (a, b, self.matrix.overlap_ns(a, b))).filter(|&(_, _, ns)| ns > 0)
    }

    fn levels(&self, gpu: &DeviceUsage) -> Table {
        let mut table = Table::new([Right("at once"), Right("time"), Right("of span"), Left("")]);
        let mut row = |label: String, ns: Ns| {
            let bar = "█".repeat((units::share(ns, self.span_ns) * BAR_WIDTH).round() as usize);
            table.row([label, duration(ns), percent(ns, self.span_ns), bar]);
        };
        if gpu.blind_ns > 0 {
            row("unknown".into(), gpu.blind_ns);
        }
        row("0".into(), gpu.idle_ns);
        let levels = &gpu.concurrency.levels;
        let step = levels.len().div_ceil(MAX_LEVEL_ROWS).max(1);
        for (times, first) in levels.chunks(step).zip((1..).step_by(step)) {
            let last = first + times.len() - 1;
            let label = if last > first { format!("{first}-{last}") } else { first.to_string() };
            row(label, times.iter().sum());
        }
        table
    }

    fn grid(&self) -> Table {
        let tags = Vec::from_iter(self.matrix.streams.iter().map(|&id| self.trace.stream_tag(id)));
        // Long tags would not fit as headings, so such streams get letters.
        let is_lettered = tags.iter().any(|tag| tag.len() > LONGEST_HEADING);
        let letters = ('A'..).take(tags.len()).map(String::from).collect();
        let headings = if is_lettered { &letters } else { &tags };
        let columns =
            [Left(""), Left("stream")].into_iter().chain(headings.iter().map(|tag| Right(tag)));
        let mut table = Table::new(columns);
        for (row, tag) in tags.iter().enumerate() {
            let cell = |column| match self.matrix.overlap_ns(row, column) {
                _ if row == column => "·".into(),
                0 => "0".into(),
                ns => format!("{:.0}", (100.0 * units::share(ns, self.busy_ns[row])).max(1.0)),
            };
            let letter = if is_lettered { headings[row].clone() } else { String::new() };
            table.row([letter, tag.clone()].into_iter().chain((0..tags.len()).map(cell)));
        }
        table
    }

    fn pair_list(&self, count: usize) -> Table {
        let mut table = Table::new([Left("stream"), Left("with"), Right("both ran")]);
        for (a, b, ns) in stats::largest(self.pairs(), count, |&(_, _, ns)| ns) {
            let [a, b] = [a, b].map(|at| self.trace.stream_tag(self.matrix.streams[at]));
            table.row([a, b, with_share(ns, self.span_ns)]);
        }
        table
    }
}

fn kinds(gpu: &DeviceUsage) -> Table {
    let mix = &gpu.concurrency;
    let (kernel, upload, download) =
        ((mix.kernel_ns, "kernel"), (mix.upload_ns, "upload"), (mix.download_ns, "download"));
    let mut table = Table::new([Left("running together"), Right("time"), Left("share")]);
    for (label, ns, parts) in [
        ("two or more kernels", mix.kernel_kernel_ns, &[kernel][..]),
        ("kernel and any copy", mix.copy_hidden_ns, &[(mix.copy_ns, "copy")]),
        ("kernel and upload", mix.kernel_upload_ns, &[upload]),
        ("kernel and download", mix.kernel_download_ns, &[download]),
        ("upload and download", mix.upload_download_ns, &[upload, download]),
        ("all three", mix.kernel_upload_download_ns, &[kernel, upload, download]),
    ] {
        if let Some(&(whole, what)) = parts.iter().min().filter(|(whole, _)| *whole > 0) {
            let share = format!("{} of {} {what} time", percent(ns, whole), duration(whole));
            table.row([label.into(), duration(ns), share]);
        }
    }
    table
}

impl Section for Overlap<'_> {
    fn text(&self, page: &mut Page) {
        for gpu in self.usage.devices.iter().filter(|gpu| gpu.busy_ns > 0) {
            let (label, mean) = (self.trace.device_label(gpu.id), gpu.concurrency.mean());
            page.heading(&format!(
                "Operations at once on {label}: {mean:.2} on average while busy"
            ));
            page.table(&self.levels(gpu));
            let kinds = kinds(gpu);
            if !kinds.is_empty() {
                page.blank();
                page.table(&kinds);
            }
        }
        let shown = self.matrix.streams.len();
        match shown {
            0 | 1 => return,
            2..=GRID_STREAMS => {
                page.heading(
                    "Percent of each row's busy time in which the column's stream ran too",
                );
                page.table(&self.grid());
            }
            _ => {
                page.heading("Streams that overlap most");
                page.table(&self.pair_list(shown));
            }
        }
        page.more(shown, self.usage.streams.len());
    }
}

results! {
    pub struct Overlaps(overlap: &Overlap, scope: &Scope)
    with Overlap { trace, usage, matrix, busy_ns, .. } = overlap;
    {
        #[serde(flatten)]
        span: Span = Span::new(scope),
        quality: Quality = Quality::new(trace, scope),
        devices: Vec<Levels> = each(&usage.devices, |gpu| Levels::new(trace, gpu)),
        streams: Vec<BusyStream> =
            each(matrix.streams.iter().zip(busy_ns), |(&id, &ns)| BusyStream::new(trace, id, ns)),
        pairs: Vec<PairRow> = Vec::new(),
    }

    struct Levels(trace: &Trace, gpu: &DeviceUsage) {
        #[serde(flatten)]
        device: Device = Device::new(trace, gpu),
        levels_ns: Vec<Ns> = [&[gpu.idle_ns], &gpu.concurrency.levels[..]].concat(),
    }

    struct BusyStream(trace: &Trace, stream: StreamId, busy: Ns) {
        #[serde(flatten)]
        name: StreamName = StreamName::new(trace, stream),
        busy_ns: Ns = busy,
    }
}

row! {
    pub struct PairRow(a: StreamName, b: StreamName, overlap: Ns) {
        pid_a: u32 = a.pid,
        device_a: u32 = a.device,
        stream_a: u32 = a.stream,
        pid_b: u32 = b.pid,
        device_b: u32 = b.device,
        stream_b: u32 = b.stream,
        overlap_ns: Ns = overlap,
    }
}
