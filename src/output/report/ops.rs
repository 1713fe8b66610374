//! The list of operations.

use std::borrow::Cow;
use std::io::{self, Write};

use super::{Page, Quality, sanitise, truncate};
use crate::analysis::stats;
use crate::plumbing::units;
use crate::trace::{IdVec, Ns, Op, OpId, Scope, StreamId, Trace, Work, WorkId};

pub struct OpList<'a> {
    trace: &'a Trace,
    ops: Vec<OpId>,
}

impl<'a> OpList<'a> {
    /// All operations by start, or only the `longest` ones by duration.
    pub fn new(trace: &'a Trace, scope: &Scope, longest: usize) -> Self {
        let ops = scope.ops(trace).map(|(id, _)| id);
        let ops = match longest {
            usize::MAX => ops.collect(),
            count => stats::largest(ops, count, |&op| trace.ops[op].duration()),
        };
        Self { trace, ops }
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    pub fn rows(&self) -> impl Iterator<Item = OpRow<'a>> {
        self.ops.iter().map(|&id| OpRow::new(self.trace, id))
    }

    /// Laid out here and not by `Table`, which would hold millions of rows in memory.
    pub fn write_text(&self, out: &mut dyn Write, page: &Page) -> io::Result<()> {
        const DURATION: usize = 8;
        let trace = self.trace;
        let namer = trace.stream_tags();
        let mut tags: IdVec<StreamId, Option<String>> = trace.streams.ids().map(|_| None).collect();
        let mut labels: IdVec<WorkId, Option<String>> = trace.works.ids().map(|_| None).collect();
        let [mut number, mut start, mut stream, mut detail] = [2, 5, 6, 10];
        let (mut last, mut earliest, mut latest) = (0, 0, 0);
        for &id in &self.ops {
            let op = &trace.ops[id];
            (last, earliest, latest) =
                (last.max(id.number()), earliest.min(op.start), latest.max(op.start));
            stream = stream.max(tags[op.stream].get_or_insert_with(|| namer.of(op.stream)).len());
            labels[op.work].get_or_insert_with(|| {
                detail = detail.max(shape_or_rate(trace, op).chars().count());
                sanitise(&trace.op_label(id)).into()
            });
        }
        number = number.max(last.to_string().len());
        start = start.max(units::instant(earliest).len()).max(units::instant(latest).len());
        let name =
            page.table_width().saturating_sub(number + start + DURATION + stream + detail + 10);
        let mut line = |[a, b, c, d, e, f]: [&str; 6]| {
            let f = truncate(f, name.max(8));
            writeln!(
                out,
                "{a:>number$}  {b:>start$}  {c:>DURATION$}  {d:stream$}  {e:>detail$}  {f}"
            )
        };
        line(["op", "start", "duration", "stream", "shape/rate", "name"])?;
        for &id in &self.ops {
            let op = &trace.ops[id];
            line([
                &id.number().to_string(),
                &units::instant(op.start),
                &units::duration(op.duration()),
                tags[op.stream].as_deref().unwrap_or_default(),
                &shape_or_rate(trace, op),
                labels[op.work].as_deref().unwrap_or_default(),
            ])?;
        }
        Ok(())
    }
}

/// Blocks × threads of a kernel; the rate of a copy or memset.
fn shape_or_rate(trace: &Trace, op: &Op) -> String {
    let size = |axes: [u32; 3]| axes.map(u128::from).iter().product::<u128>();
    let work = &trace.works[op.work];
    match (work, work.bytes()) {
        (Work::Kernel(kernel), _) if size(kernel.block) > 0 => {
            format!("{} × {}", size(kernel.grid), size(kernel.block))
        }
        (_, Some(bytes)) => work.rate(bytes, op.duration()).map(units::rate).unwrap_or_default(),
        _ => String::new(),
    }
}

row! {
    pub struct OpRow<'a>(trace: &'a Trace, id: OpId)
    with (op, work) = (&trace.ops[id], trace.work(id));
    with (kernel, copy, target) = match work {
        Work::Kernel(kernel) => (Some(kernel).filter(|kernel| kernel.block != [0; 3]), None, None),
        Work::Copy(copy) => (None, Some(copy), Some(copy.to)),
        Work::Memset { memory, .. } => (None, None, Some(*memory)),
        Work::Graph { .. } => (None, None, None),
    };
    {
        op: usize = id.number(),
        start_ns: Ns = op.start,
        duration_ns: Ns = op.duration(),
        kind: &'static str = work.kind_name(),
        name: Cow<'a, str> = trace.work_name(work),
        pid: u32 = trace.pid_of(op.stream),
        device: u32 = trace.devices[trace.device_of(id)].number,
        context: u32 = trace.context_of(op.stream).number,
        stream: u32 = trace.streams[op.stream].number,
        correlation: u32 = op.correlation,
        grid_x: Option<u32> = kernel.map(|kernel| kernel.grid[0]),
        grid_y: Option<u32> = kernel.map(|kernel| kernel.grid[1]),
        grid_z: Option<u32> = kernel.map(|kernel| kernel.grid[2]),
        block_x: Option<u32> = kernel.map(|kernel| kernel.block[0]),
        block_y: Option<u32> = kernel.map(|kernel| kernel.block[1]),
        block_z: Option<u32> = kernel.map(|kernel| kernel.block[2]),
        registers_per_thread: Option<u32> = kernel.map(|kernel| kernel.registers_per_thread),
        static_shared_bytes: Option<u32> = kernel.map(|kernel| kernel.static_shared_bytes),
        dynamic_shared_bytes: Option<u32> = kernel.map(|kernel| kernel.dynamic_shared_bytes),
        bytes: Option<u64> = work.bytes(),
        direction: Option<&'static str> = copy.map(|copy| copy.direction.name()),
        source_memory: Option<&'static str> = copy.map(|copy| copy.from.name()),
        destination_memory: Option<&'static str> = target.map(|memory| memory.name()),
        channel: Option<u16> = op.channel,
        launch_ns: Option<Ns> = op.call.map(|call| trace.calls[call].start),
        site: Option<String> = op.call.and_then(|call| trace.call_site(call)),
    }
}

results! {
    pub struct Ops(trace: &Trace, scope: &Scope) {
        quality: Quality = Quality::new(trace, scope),
        ops: Vec<OpRow<'static>> = Vec::new(),
    }
}
