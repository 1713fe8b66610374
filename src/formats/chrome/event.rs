//! The fields of one trace event that matter here.

use super::json::{Raw, Scan, Scanner};
use crate::trace::Interval;

#[derive(Debug, Default)]
pub struct Event<'a> {
    pub phase: Raw<'a>,
    pub category: Raw<'a>,
    pub name: Raw<'a>,
    pub pid: Raw<'a>,
    pub tid: Raw<'a>,
    pub start: Raw<'a>,
    pub flow: Raw<'a>,
    pub duration: Raw<'a>,
    // From here on, members of `args`.
    pub label: Raw<'a>,
    pub external_id: Raw<'a>,
    pub correlation: Raw<'a>,
    pub device: Raw<'a>,
    pub context: Raw<'a>,
    pub stream: Raw<'a>,
    pub channel: Raw<'a>,
    pub graph: Raw<'a>,
    pub graph_node: Raw<'a>,
    pub bytes: Raw<'a>,
    pub grid: Raw<'a>,
    pub block: Raw<'a>,
    pub registers: Raw<'a>,
    pub shared_memory: Raw<'a>,
    pub awaited_stream: Raw<'a>,
    pub awaited_record: Raw<'a>,
    pub awaited_event: Raw<'a>,
    pub call_stack: Raw<'a>,
    pub rank: Raw<'a>,
    pub collective: Collective<'a>,
    // Cuspy's.
    pub copy_kind: Raw<'a>,
    pub source_kind: Raw<'a>,
    pub target_kind: Raw<'a>,
    /// Set where `stream` is only a lane to draw in.
    pub original_stream: Raw<'a>,
    /// XLA's words on a kernel, a copy or a memset.
    pub details: Raw<'a>,
    /// ONNX Runtime's.
    pub grid_x: Raw<'a>,
}

/// What PyTorch's `record_param_comms` says.
#[derive(Debug, Default)]
pub struct Collective<'a> {
    pub name: Raw<'a>,
    pub datatype: Raw<'a>,
    pub elements_in: Raw<'a>,
    pub elements_out: Raw<'a>,
    pub group: Raw<'a>,
    pub size: Raw<'a>,
    pub peer: Raw<'a>,
    pub members: Raw<'a>,
    pub sequence: Raw<'a>,
}

impl<'a> Event<'a> {
    /// Empty at 0 if either number is missing.
    pub fn time(&self) -> Interval {
        let times = self.start.nanoseconds().zip(self.duration.nanoseconds());
        let (start, duration) = times.unwrap_or((0, 0));
        Interval::new(start, start.saturating_add(duration))
    }

    pub fn scan(&mut self, scanner: &mut Scanner<'a>) -> Scan<()> {
        scanner.object(|scanner, key| {
            let field = match key {
                b"ph" => &mut self.phase,
                b"cat" => &mut self.category,
                b"name" => &mut self.name,
                b"pid" => &mut self.pid,
                b"tid" => &mut self.tid,
                b"ts" => &mut self.start,
                b"id" => &mut self.flow,
                b"dur" => &mut self.duration,
                b"args" if scanner.peek()? == b'{' => return self.scan_arguments(scanner),
                _ => &mut Raw::default(),
            };
            scanner.value().map(|value| *field = value)
        })
    }

    fn scan_arguments(&mut self, scanner: &mut Scanner<'a>) -> Scan<()> {
        scanner.object(|scanner, key| {
            let field = match key {
                b"name" => &mut self.label,
                b"External id" | b"external id" => &mut self.external_id,
                b"correlation" | b"correlation_id" => &mut self.correlation,
                b"device" | b"inDevice" => &mut self.device,
                b"context" | b"inContext" | b"context_id" => &mut self.context,
                b"stream" => &mut self.stream,
                b"channel" => &mut self.channel,
                b"graph id" | b"cuda_graph_id" => &mut self.graph,
                b"graph node id" | b"cuda_graph_node_id" => &mut self.graph_node,
                b"bytes" | b"size" => &mut self.bytes,
                b"grid" => &mut self.grid,
                b"block" => &mut self.block,
                b"registers per thread" => &mut self.registers,
                b"shared memory" => &mut self.shared_memory,
                b"wait_on_stream" => &mut self.awaited_stream,
                b"wait_on_cuda_event_record_corr_id" => &mut self.awaited_record,
                b"wait_on_cuda_event_id" => &mut self.awaited_event,
                b"Call stack" => &mut self.call_stack,
                b"rank" => &mut self.rank,
                b"Collective name" => &mut self.collective.name,
                b"dtype" => &mut self.collective.datatype,
                b"In msg nelems" => &mut self.collective.elements_in,
                b"Out msg nelems" => &mut self.collective.elements_out,
                b"Process Group Name" => &mut self.collective.group,
                b"Process Group Ranks" => &mut self.collective.members,
                b"Seq" => &mut self.collective.sequence,
                b"Group size" => &mut self.collective.size,
                b"Src Rank" | b"Dst Rank" => &mut self.collective.peer,
                b"copy kind" => &mut self.copy_kind,
                b"src kind" => &mut self.source_kind,
                b"dst kind" | b"memory kind" => &mut self.target_kind,
                b"original_stream" => &mut self.original_stream,
                b"kernel_details" | b"memcpy_details" | b"Memset_details" | b"memset_details" => {
                    &mut self.details
                }
                b"grid_x" => &mut self.grid_x,
                _ => &mut Raw::default(),
            };
            scanner.value().map(|value| *field = value)
        })
    }
}
