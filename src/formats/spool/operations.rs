//! What CUPTI reported of a process: GPU operations and overhead.

use cupti_sys::*;
use rustc_hash::FxHashSet;

use super::reader::ProcessReader;
use crate::capture::spool::format::{self, Record};
use crate::formats::cuda::{direction, memory};
use crate::trace::*;

impl ProcessReader<'_> {
    pub fn activity(&mut self, record: Record) {
        match record {
            Record::Kernel(record) => {
                let kernel = Kernel {
                    name: self.kernel_name(record.name),
                    grid: record.grid,
                    block: record.block,
                    registers_per_thread: record.registers,
                    static_shared_bytes: record.static_shared,
                    dynamic_shared_bytes: record.dynamic_shared,
                    local_bytes_per_thread: record.local,
                    local_pool_bytes: record.local_pool,
                    configured_shared_bytes: record.configured_shared,
                };
                self.operation(&record.execution, Work::Kernel(kernel));
            }
            // The CPU does these, so they are calls and no operations, as in nsys.
            Record::Transfer(record) if record.kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOH => {}
            Record::Transfer(record) => {
                let (direction, from, to) =
                    (direction(record.kind), memory(record.from), memory(record.to));
                let copy = Transfer {
                    direction,
                    bytes: Some(record.bytes),
                    from,
                    to,
                    is_migration: false,
                };
                self.operation(&record.execution, Work::Copy(copy));
            }
            Record::Memset(record) => {
                self.operation(
                    &record.execution,
                    Work::Memset { bytes: record.bytes, memory: memory(record.memory) },
                );
            }
            Record::Migration(record) => _ = self.migration(&record),
            Record::Overhead(record) => self.overheads.push(record),
            // CUPTI's own record of the load needs a flush, which a hang can block.
            Record::Loaded(record) if self.is_stalled => {
                if let Some(time) = self.time(record.time).filter(|&time| time <= self.cutoff) {
                    let (kind, thread) = (OverheadKind::ModuleLoad, self.thread);
                    self.builder()
                        .overhead(Overhead { start: time, end: time, kind, thread, call: None }, 0);
                }
            }
            _ => {}
        }
    }

    fn operation(&mut self, record: &format::Execution, work: Work) {
        // Without an end it was still running at a forced flush, and its launch shows that.
        let (Some(start), Some(end)) = (self.time(record.start), self.time(record.end)) else {
            return self.untimed += 1;
        };
        let first = self.windows.first().map_or(Ns::MAX, |window| window.start);
        self.past_cutoff += u64::from(end > self.cutoff);
        if end < first || end > self.cutoff {
            return;
        }
        let Some(stream) = self.stream(record.context, record.stream, Some(record.device)) else {
            return;
        };
        let next = self.graph_nodes.len() as u32 + 1;
        let graph_node = match record.graph_node {
            0 => 0,
            node => *self.graph_nodes.entry(node).or_insert(next),
        };
        let channel = record.channel.and_then(|channel| channel.try_into().ok());
        let work = self.builder().work(work);
        let op = Op::new(start, end, stream, work, record.correlation);
        match start > self.chosen.end {
            true => self.late_ops.push(Op { graph_node, channel, ..op }),
            false => self.builder().op(Op { graph_node, channel, ..op }),
        }
    }

    /// Of what ran after the chosen part, keeps what was launched in it.
    pub fn finish_late_ops(&mut self) {
        if self.late_ops.is_empty() {
            return;
        }
        let launches =
            FxHashSet::from_iter(self.logged.iter().map(|logged| logged.call.correlation));
        for op in self.late_ops.drain(..).filter(|op| launches.contains(&op.correlation)) {
            self.shared.builder.op(op);
        }
    }

    fn migration(&mut self, record: &format::Migration) -> Option<()> {
        let start = self.time(record.start).filter(|&start| self.is_in_window(start))?;
        let end = self.time(record.end).filter(|&end| end <= self.cutoff)?;
        let stream = self.migration_stream(record.device)?;
        let work = self.builder().work(Work::Copy(Transfer {
            direction: direction(record.kind),
            bytes: Some(record.bytes),
            from: Memory::Managed,
            to: Memory::Managed,
            is_migration: true,
        }));
        self.builder().op(Op::new(start, end, stream, work, 0));
        Some(())
    }

    /// What the profiler's own threads spend holds up nobody, and is left out.
    pub fn finish_overheads(&mut self) {
        let threads = &self.shared.builder.trace.threads;
        let callers: FxHashSet<_> =
            self.logged.iter().map(|logged| threads[logged.call.thread].tid).collect();
        for record in std::mem::take(&mut self.overheads) {
            let (Some(start), Some(end)) = (self.time(record.start), self.time(record.end)) else {
                continue;
            };
            let (kind, process) = (overhead_kind(record.kind), self.process);
            let is_on_caller = callers.contains(&record.tid.into());
            let is_relevant = is_on_caller || kind != OverheadKind::Profiler;
            if is_relevant && start <= self.cutoff && self.is_in_window(start) {
                let thread =
                    is_on_caller.then(|| self.builder().thread(process, record.tid.into()));
                let overhead = Overhead { start, end, kind, thread, call: None };
                self.builder().overhead(overhead, record.correlation);
            }
        }
    }
}

fn overhead_kind(kind: CUpti_ActivityOverheadKind) -> OverheadKind {
    match kind {
        CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER => OverheadKind::Compilation,
        CUPTI_ACTIVITY_OVERHEAD_RUNTIME_TRIGGERED_MODULE_LOADING => OverheadKind::ModuleLoad,
        CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING => OverheadKind::FunctionLoad,
        CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL => OverheadKind::CommandBufferFull,
        CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH
        | CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION
        | CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE
        | CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST
        | CUPTI_ACTIVITY_OVERHEAD_UVM_ACTIVITY_INIT => OverheadKind::Profiler,
        _ => OverheadKind::Other,
    }
}
