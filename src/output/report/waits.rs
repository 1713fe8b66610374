//! Gaps after small readbacks, and implicit serialization.

use super::Column::{Left, Prose, Right};
use super::{Page, Section, Table, each};
use crate::analysis::Analysis;
use crate::analysis::attribution::readbacks::Readbacks;
use crate::analysis::attribution::serialization::Serialization;
use crate::analysis::cause::Cause;
use crate::plumbing::units::{self, duration};
use crate::trace::{Ns, OpId, Trace};

pub struct ReadbackTable<'a> {
    trace: &'a Trace,
    rows: Vec<Readbacks>,
    top: usize,
}

impl<'a> ReadbackTable<'a> {
    pub fn new(analysis: &Analysis<'a>, top: usize) -> Self {
        Self { trace: analysis.trace(), rows: analysis.readbacks(), top }
    }
}

impl Section for ReadbackTable<'_> {
    fn text(&self, page: &mut Page) {
        if self.rows.is_empty() {
            return;
        }
        let count = units::count(self.rows.iter().map(|row| row.count).sum::<usize>(), "readback");
        page.heading(&format!("Gaps after small DtoH syncs ({count})"));
        let mut table = Table::new([
            Left("stream"),
            Right("size"),
            Right("count"),
            Right("total gap"),
            Right("mean gap"),
            Right("= wake-up"),
            Right("+ host"),
            Right("+ launch"),
        ]);
        let tags = self.trace.stream_tags();
        for row in self.rows.iter().take(self.top) {
            let mean =
                |total: Ns| total.checked_div(row.followed as Ns).map_or("-".into(), duration);
            let lead = [
                tags.of(row.stream),
                units::bytes(row.bytes),
                row.count.to_string(),
                duration(row.gap_ns()),
            ];
            table.row(
                lead.into_iter()
                    .chain([row.gap_ns(), row.wake_up_ns, row.host_ns, row.launch_ns].map(mean)),
            );
        }
        page.table(&table);
        page.more(self.rows.len().min(self.top), self.rows.len());
        page.paragraph("A gap is one stream's, up to its next work. A last readback has none.");
    }
}

pub struct SerializationTable<'a> {
    analysis: &'a Analysis<'a>,
    rows: Vec<Serialization>,
    top: usize,
}

impl<'a> SerializationTable<'a> {
    pub fn new(analysis: &'a Analysis<'a>, top: usize) -> Self {
        Self { analysis, rows: analysis.serializations(), top }
    }

    fn site(&self, row: &Serialization) -> Option<String> {
        self.analysis.site(row.call).map(|frame| self.analysis.trace().frame_site(frame))
    }
}

impl Section for SerializationTable<'_> {
    fn text(&self, page: &mut Page) {
        let trace = self.analysis.trace();
        if self.rows.is_empty() {
            return;
        }
        page.heading("Implicit serialization");
        let mut table = Table::new([
            Right("waited"),
            Right("count"),
            Prose("because of"),
            Prose("what waited, behind what"),
        ]);
        let in_stream = |op: OpId| {
            format!("{} on {}", trace.op_label(op), trace.stream_label(trace.ops[op].stream))
        };
        for row in self.rows.iter().take(self.top) {
            let culprit = [Some(trace.api(row.call).name.clone()), self.site(row)];
            let culprit = Vec::from_iter(culprit.into_iter().flatten()).join(" ");
            table.row([
                duration(row.total_ns),
                row.count.to_string(),
                culprit,
                in_stream(row.waited),
            ]);
            let cause = match row.op {
                Some(op) => format!("({}: {})", row.cause, trace.op_label(op)),
                None => format!("({})", row.cause),
            };
            table.row([
                String::new(),
                String::new(),
                cause,
                format!("behind {}", in_stream(row.behind)),
            ]);
        }
        page.table(&table);
        page.more(self.rows.len().min(self.top), self.rows.len());
    }
}

results! {
    pub struct Waits((readbacks, serialization): (&ReadbackTable, &SerializationTable)) {
        small_readbacks: Vec<SmallReadback> =
            each(&readbacks.rows, |row| SmallReadback::new(readbacks.trace, row)),
        implicit_serialization: Vec<HeldBack> =
            each(&serialization.rows, |row| HeldBack::new(serialization, row)),
    }

    struct SmallReadback(trace: &Trace, row: &Readbacks) {
        pid: u32 = trace.pid_of(row.stream),
        stream: u32 = trace.streams[row.stream].number,
        bytes: u64 = row.bytes,
        count: usize = row.count,
        gap_ns: Ns = row.gap_ns(),
        wake_up_ns: Ns = row.wake_up_ns,
        host_ns: Ns = row.host_ns,
        launch_ns: Ns = row.launch_ns,
    }

    struct HeldBack(table: &SerializationTable, row: &Serialization)
    with trace = table.analysis.trace();
    {
        cause: Cause = row.cause,
        call: String = trace.api(row.call).name.clone(),
        site: Option<String> = table.site(row),
        operation: Option<OpName> = row.op.map(|op| OpName::new(trace, op)),
        waiting: OpName = OpName::new(trace, row.waited),
        behind: OpName = OpName::new(trace, row.behind),
        count: usize = row.count,
        waited_ns: Ns = row.total_ns,
        longest_ns: Ns = row.worst.duration(),
        longest_start_ns: Ns = row.worst.start,
    }

    struct OpName(trace: &Trace, op: OpId) {
        op: usize = op.number(),
        name: String = trace.work_name(trace.work(op)).into(),
        stream: u32 = trace.streams[trace.ops[op].stream].number,
    }
}
