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
            Record::Kernel(it) => {
                let kernel = Kernel {
                    name: self.kernel_name(it.name),
                    grid: it.grid,
                    block: it.block,
                    registers_per_thread: it.registers,
                    static_shared_bytes: it.static_shared,
                    dynamic_shared_bytes: it.dynamic_shared,
                    local_bytes_per_thread: it.local,
                    local_pool_bytes: it.local_pool,
                    configured_shared_bytes: it.configured_shared,
                };
                self.operation(&it.execution, Work::Kernel(kernel));
            }
            // The CPU does these, so they are calls and no operations, as in nsys.
            Record::Transfer(it) if it.kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOH => {}
            Record::Transfer(it) => {
                let (direction, from, to) = (direction(it.kind), memory(it.from), memory(it.to));
                let copy =
                    Transfer { direction, bytes: Some(it.bytes), from, to, is_migration: false };
                self.operation(&it.execution, Work::Copy(copy));
            }
            Record::Memset(it) => {
                self.operation(
                    &it.execution,
                    Work::Memset { bytes: it.bytes, memory: memory(it.memory) },
                );
            }
            Record::Migration(it) => _ = self.migration(&it),
            Record::Overhead(it) => self.overheads.push(it),
            // CUPTI's own record of the load needs a flush, which a hang can block.
            Record::Loaded(it) if self.is_stalled => {
                if let Some(time) = self.time(it.time).filter(|&time| time <= self.cutoff) {
                    let (kind, thread) = (OverheadKind::ModuleLoad, self.thread);
                    self.builder()
                        .overhead(Overhead { start: time, end: time, kind, thread, call: None }, 0);
                }
            }
            _ => {}
        }
    }

    fn operation(&mut self, it: &format::Execution, work: Work) {
        // Without an end it was still running at a forced flush, and its launch shows that.
        let (Some(start), Some(end)) = (self.time(it.start), self.time(it.end)) else {
            return self.untimed += 1;
        };
        let first = self.windows.first().map_or(Ns::MAX, |window| window.start);
        self.past_cutoff += u64::from(end > self.cutoff);
        if end < first || end > self.cutoff {
            return;
        }
        let Some(stream) = self.stream(it.context, it.stream, Some(it.device)) else { return };
        let next = self.graph_nodes.len() as u32 + 1;
        let graph_node = match it.graph_node {
            0 => 0,
            node => *self.graph_nodes.entry(node).or_insert(next),
        };
        let channel = it.channel.and_then(|channel| channel.try_into().ok());
        let work = self.builder().work(work);
        let op = Op::new(start, end, stream, work, it.correlation);
        match start > self.chosen.end {
            true => self.late_ops.push(Op { graph_node, channel, ..op }),
            false => self.builder().op(Op { graph_node, channel, ..op }),
        }
    }

    /// Of what ran after the chosen part, keeps what was launched in it.
    pub fn finish_late_ops(&mut self) {
        let calls = self.logged.iter().take_while(|_| !self.late_ops.is_empty());
        let launches = FxHashSet::from_iter(calls.map(|it| it.call.correlation));
        for op in self.late_ops.drain(..).filter(|op| launches.contains(&op.correlation)) {
            self.shared.builder.op(op);
        }
    }

    fn migration(&mut self, it: &format::Migration) -> Option<()> {
        let start = self.time(it.start).filter(|&start| self.is_in_window(start))?;
        let end = self.time(it.end).filter(|&end| end <= self.cutoff)?;
        let stream = self.migration_stream(it.device)?;
        let work = self.builder().work(Work::Copy(Transfer {
            direction: direction(it.kind),
            bytes: Some(it.bytes),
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
            self.logged.iter().map(|it| threads[it.call.thread].tid).collect();
        for it in std::mem::take(&mut self.overheads) {
            let (Some(start), Some(end)) = (self.time(it.start), self.time(it.end)) else {
                continue;
            };
            let (kind, process) = (overhead_kind(it.kind), self.process);
            let is_on_caller = callers.contains(&it.tid.into());
            let is_relevant = is_on_caller || kind != OverheadKind::Profiler;
            if is_relevant && start <= self.cutoff && self.is_in_window(start) {
                let thread = is_on_caller.then(|| self.builder().thread(process, it.tid.into()));
                let overhead = Overhead { start, end, kind, thread, call: None };
                self.builder().overhead(overhead, it.correlation);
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
