//! The longest gaps, with what ran around them and what the host was doing.

use rayon::prelude::*;

use super::Column::{Left, Name, Right};
use super::accounts::{CauseIdle, IdleByCause};
use super::usage::{Span, UsageResult};
use super::waits::{ReadbackTable, SerializationTable, Waits};
use super::{Headline, Page, Quality, Section, Table, each};
use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::stats::{self, Gap, HostActivity, HostIndex, Lane};
use crate::plumbing::units;
use crate::trace::{Ns, OpId, Trace};

const BATCH: usize = 4096;

pub struct GapList<'a> {
    trace: &'a Trace,
    host: &'a HostIndex<'a>,
    of_streams: bool,
    /// The longest first.
    gaps: Vec<Gap>,
    /// One for each.
    causes: Vec<Option<Cause>>,
    total: usize,
}

impl<'a> GapList<'a> {
    pub fn new(
        analysis: &'a Analysis<'a>,
        host: &'a HostIndex<'a>,
        of_streams: bool,
        top: usize,
    ) -> Self {
        let (trace, scope) = (analysis.trace(), analysis.scope());
        let observed = scope.observed(trace);
        let mut total = 0;
        let all = stats::gaps(trace, scope, &observed, of_streams).inspect(|_| total += 1);
        let gaps = stats::largest(all, top, |gap| gap.time.duration());
        Self { trace, host, of_streams, causes: analysis.gap_causes(&gaps), gaps, total }
    }

    pub fn rows(&self) -> impl Iterator<Item = GapRow> {
        let row = |(gap, cause): (&Gap, &Option<Cause>)| GapRow::new(self, gap, *cause);
        let batches = self.gaps.chunks(BATCH).zip(self.causes.chunks(BATCH));
        batches.flat_map(move |it| it.into_par_iter().map(row).collect::<Vec<_>>())
    }

    fn host_text(&self, gap: &Gap) -> String {
        match self.host.during(gap) {
            None => String::new(),
            Some(HostActivity::Ahead) => "had submitted".into(),
            Some(HostActivity::InCalls(api)) => self.trace.apis[api].name.clone(),
            Some(HostActivity::Elsewhere(None)) => "no CUDA call".into(),
            Some(HostActivity::Elsewhere(Some(range))) => {
                format!("no call, in {}", &self.trace.texts[range])
            }
        }
    }

    /// Two lines a gap, since one cannot hold its names in 80 columns.
    fn table(&self) -> Table {
        let trace = self.trace;
        let mut table = Table::new([
            Left(if self.of_streams { "stream" } else { "GPU" }),
            Right("length"),
            Right("at"),
            Name("cause / host"),
            Right("op"),
            Name("before / after"),
        ]);
        let tags = trace.stream_tags();
        for (gap, cause) in self.gaps.iter().zip(&self.causes) {
            let lane = match gap.lane {
                Lane::Stream(stream) => tags.of(stream),
                Lane::Device(_) if trace.devices.len() == 1 => String::new(),
                Lane::Device(device) => trace.devices[device].number.to_string(),
            };
            let op = |op: Option<OpId>, edge: &str| match op {
                Some(op) => [op.number().to_string(), trace.op_label(op)],
                None => [String::new(), edge.into()],
            };
            let (length, at) =
                (units::duration(gap.time.duration()), units::instant(gap.time.start));
            let cause = cause.map(Cause::name).unwrap_or_default().into();
            table.row([lane, length, at, cause].into_iter().chain(op(gap.before, "(start)")));
            let indent = [String::new(), String::new(), String::new(), self.host_text(gap)];
            table.row(indent.into_iter().chain(op(gap.after, "(end)")));
        }
        table
    }
}

impl Section for GapList<'_> {
    fn text(&self, page: &mut Page) {
        if !self.gaps.is_empty() {
            page.heading(match self.of_streams {
                true => "Longest gaps within a stream",
                false => "Longest gaps with the whole GPU idle",
            });
            page.table(&self.table());
            page.more(self.gaps.len(), self.total);
        }
    }
}

row! {
    pub struct GapRow(list: &GapList, gap: &Gap, cause: Option<Cause>)
    with trace = list.trace;
    with (device, stream) = match gap.lane {
        Lane::Device(device) => (device, None),
        Lane::Stream(stream) => (trace.context_of(stream).device, Some(stream)),
    };
    with name = |op: OpId| trace.work_name(trace.work(op)).into_owned();
    with (host, host_in) = match list.host.during(gap) {
        None => (None, None),
        Some(HostActivity::Ahead) => (Some("ahead"), None),
        Some(HostActivity::InCalls(api)) => (Some("calls"), Some(&*trace.apis[api].name)),
        Some(HostActivity::Elsewhere(range)) => (Some("elsewhere"), range.map(|it| &*trace.texts[it])),
    };
    {
        lane: &'static str = if stream.is_some() { "stream" } else { "device" },
        device: u32 = trace.devices[device].number,
        pid: Option<u32> = stream.map(|stream| trace.pid_of(stream)),
        stream: Option<u32> = stream.map(|stream| trace.streams[stream].number),
        start_ns: Ns = gap.time.start,
        duration_ns: Ns = gap.time.duration(),
        cause: Option<&'static str> = cause.map(Cause::name),
        before_op: Option<usize> = gap.before.map(OpId::number),
        before_name: Option<String> = gap.before.map(name),
        after_op: Option<usize> = gap.after.map(OpId::number),
        after_name: Option<String> = gap.after.map(name),
        host: Option<&'static str> = host,
        host_in: Option<String> = host_in.map(String::from),
    }
}

results! {
    pub struct Gaps(head: &Headline, idle: &IdleByCause, waits: (&ReadbackTable, &SerializationTable)) {
        #[serde(flatten)]
        span: Span = Span::new(head.scope),
        quality: Quality = Quality::new(head.trace, head.scope),
        #[serde(flatten)]
        usage: UsageResult = UsageResult::new(head.trace, head.usage),
        idle_by_cause: Vec<CauseIdle> = each(&idle.0, CauseIdle::new),
        #[serde(flatten)]
        waits: Waits = Waits::new(waits),
        gaps: Vec<GapRow> = Vec::new(),
    }
}
