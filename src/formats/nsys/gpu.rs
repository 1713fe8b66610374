//! Operations, the streams that they ran in, and the rows that say what a call waited for.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::tables::*;
use crate::formats::cuda;
use crate::trace::*;

/// The device and the context of a graph whose first node is a host function.
const ON_HOST: i64 = i32::MAX as i64;

/// Resolves the per-process numbers of devices, contexts and streams.
#[derive(Default)]
pub struct Numbering {
    /// The machine's number for each process's CUDA ordinal.
    gpus: FxHashMap<(u32, u32), u32>,
    /// The same for any process, from exports that have no better.
    ordinals: FxHashMap<u32, u32>,
    /// The ordinal of each process's context.
    contexts: BTreeMap<(u32, u32), u32>,
    /// By process, context and stream.
    kinds: FxHashMap<(u32, u32, u32), StreamKind>,
    streams: FxHashMap<[i64; 4], StreamId>,
}

impl Numbering {
    pub fn read(export: &NsysExport) -> Result<Self> {
        let mut numbering = Self::default();
        export.scan(
            "TARGET_INFO_CUDA_DEVICE",
            ["pid", "cudaId", "gpuId"],
            |[pid, ordinal, gpu]| {
                numbering.gpus.extend(if_set(gpu).map(|gpu| ((small(pid), small(ordinal)), gpu)));
            },
        )?;
        export.scan("TARGET_INFO_GPU", ["cuDevice", "id", "smCount"], |[ordinal, gpu, sms]| {
            // Windows also lists display adapters, which have no SMs and claim ordinal 0.
            if let (Some(ordinal), Some(gpu), true) = (if_set(ordinal), if_set(gpu), sms > 0) {
                let known = numbering.ordinals.entry(ordinal).or_insert(gpu);
                *known = gpu.min(*known);
            }
        })?;
        let columns = ["processId", "contextId", "streamId", "flag"];
        export.scan("TARGET_INFO_CUDA_STREAM", columns, |[pid, context, stream, flag]| {
            let kind = match flag {
                1 => StreamKind::Blocking,
                2 => StreamKind::NonBlocking,
                3 => StreamKind::Legacy,
                _ => return,
            };
            numbering.kinds.insert((small(pid), small(context), small(stream)), kind);
        })?;
        for table in ["TARGET_INFO_CUDA_NULL_STREAM", "TARGET_INFO_CUDA_CONTEXT_INFO"] {
            let columns = ["processId", "deviceId", "contextId", "nullStreamId|streamId"];
            export.scan(table, columns, |row| {
                let [pid, device, context, stream] = row.map(small);
                numbering.contexts.insert((pid, context), device);
                if stream != 0 {
                    numbering.kinds.insert((pid, context, stream), StreamKind::Legacy);
                }
            })?;
        }
        Ok(numbering)
    }

    fn context(&mut self, builder: &mut Builder, pid: u32, ordinal: u32, number: u32) -> ContextId {
        let gpu =
            self.gpus.get(&(pid, ordinal)).or(self.ordinals.get(&ordinal)).unwrap_or(&ordinal);
        let (process, device) = (builder.process(pid), builder.device(*gpu));
        builder.context(process, device, number)
    }

    fn stream(&mut self, builder: &mut Builder, key: [i64; 4]) -> StreamId {
        if let Some(&id) = self.streams.get(&key) {
            return id;
        }
        let (pid, [_, ordinal, context, number]) = (pid_of(key[0]), key.map(small));
        self.contexts.insert((pid, context), ordinal);
        let kind = self.kinds.get(&(pid, context, number)).copied().unwrap_or(StreamKind::Unknown);
        let context = self.context(builder, pid, ordinal, context);
        let id = builder.stream(context, number, kind);
        self.streams.insert(key, id);
        id
    }

    /// The ordinal and the context of a stream, or else the process's first.
    fn owner(&self, pid: u32, stream: u32) -> [u32; 2] {
        let mut contexts = self.contexts.range((pid, 0)..=(pid, u32::MAX));
        let own = contexts
            .clone()
            .find(|((_, context), _)| self.kinds.contains_key(&(pid, *context, stream)));
        own.or(contexts.next()).map_or([0, 1], |(&(_, context), &ordinal)| [ordinal, context])
    }

    /// Migrations name no context, so they go to the process's first one on their device.
    fn migrations(&mut self, builder: &mut Builder, pid: u32, ordinal: u32) -> StreamId {
        let first =
            self.contexts.range((pid, 0)..=(pid, u32::MAX)).find(|&(_, &other)| other == ordinal);
        let context =
            self.context(builder, pid, ordinal, first.map_or(1, |(&(_, number), _)| number));
        builder.stream(context, 0, StreamKind::Migrations)
    }
}

/// The columns that every kind of operation has, followed by its own.
macro_rules! op_columns {
    ($($own:expr),*) => {
        ["globalPid", "deviceId", "contextId", "streamId", "start", "end", "correlationId", "graphNodeId", $($own),*]
    };
}

pub fn read_ops(
    export: &NsysExport,
    numbering: &mut Numbering,
    builder: &mut Builder,
) -> Result<()> {
    let mut works = FxHashMap::default();
    let columns = op_columns![
        "demangledName|shortName|name",
        "gridX",
        "gridY",
        "gridZ",
        "blockX",
        "blockY",
        "blockZ",
        "registersPerThread",
        "staticSharedMemory",
        "dynamicSharedMemory",
        "localMemoryPerThread",
        "sharedMemoryExecuted",
        "localMemoryTotal"
    ];
    export.scan(KERNELS, columns, |row| {
        let [_, _, _, _, _, _, _, _, own @ ..] = row;
        let work = *works.entry(own).or_insert_with(|| kernel(export, builder, own));
        add(builder, numbering, &row, work);
    })?;
    export.scan(MEMSETS, op_columns!["bytes", "memKind"], |row| {
        let [.., bytes, kind] = row;
        let work = builder.work(Work::Memset { bytes: bytes.max(0) as u64, memory: memory(kind) });
        add(builder, numbering, &row, work);
    })?;
    export.scan(GRAPHS, op_columns!["graphId"], |mut row| {
        if row[1..3].contains(&ON_HOST) {
            [row[1], row[2]] = numbering.owner(pid_of(row[0]), small(row[3])).map(i64::from);
        }
        let work = builder.work(Work::Graph { id: small(row[8]) });
        add(builder, numbering, &row, work);
    })?;
    export.scan(COPIES, op_columns!["bytes", "copyKind", "srcKind", "dstKind"], |row| {
        let [.., bytes, kind, from, to] = row;
        let work = builder.work(Work::Copy(Transfer {
            direction: migration(kind).unwrap_or(cuda::direction(small(kind))),
            bytes: bytes.try_into().ok(),
            from: memory(from),
            to: memory(to),
            is_migration: migration(kind).is_some(),
        }));
        add(builder, numbering, &row, work);
    })
}

fn kernel(export: &NsysExport, builder: &mut Builder, row: [i64; 13]) -> WorkId {
    let name = builder.kernel_name(export.strings.get(row[0]).unwrap_or("(unnamed kernel)"));
    let [_, gx, gy, gz, bx, by, bz, registers, fixed, dynamic, local, configured, _] =
        row.map(small);
    builder.work(Work::Kernel(Kernel {
        name,
        grid: [gx, gy, gz],
        block: [bx, by, bz],
        registers_per_thread: registers,
        static_shared_bytes: fixed,
        dynamic_shared_bytes: dynamic,
        local_bytes_per_thread: local,
        local_pool_bytes: row[12].max(0) as u64,
        configured_shared_bytes: configured,
    }))
}

fn add(builder: &mut Builder, numbering: &mut Numbering, row: &[i64], work: WorkId) {
    let &[pid, device, context, stream, start, end, correlation, node, ..] = row else { return };
    let stream = match builder.trace.works[work] {
        Work::Copy(copy) if copy.is_migration => {
            numbering.migrations(builder, pid_of(pid), small(device))
        }
        _ => numbering.stream(builder, [pid, device, context, stream]),
    };
    let graph_node = cuda::graph_node(node);
    let op = Op { graph_node, ..Op::new(start, end, stream, work, small(correlation)) };
    builder.graph_id(&op, cuda::graph_of_node(node));
    if is_lost(start, end) { builder.untimed_op(op) } else { builder.op(op) }
}

/// nsys has CUPTI's kinds of copy, and after them its own for migrations.
fn migration(copy_kind: i64) -> Option<Direction> {
    match copy_kind {
        11 => Some(Direction::HostToDevice),
        12 => Some(Direction::DeviceToHost),
        13 => Some(Direction::DeviceToDevice),
        _ => None,
    }
}

/// Its kinds of memory are CUPTI's less one.
fn memory(kind: i64) -> Memory {
    if_set(kind).map_or(Memory::Unknown, |kind| cuda::memory(kind + 1))
}

/// Gives peer copies without Async the contexts at their two ends, which only their rows name.
pub fn read_peers(
    export: &NsysExport,
    numbering: &mut Numbering,
    builder: &mut Builder,
) -> Result<()> {
    let trace = &builder.trace;
    if !trace.apis.iter().any(Api::is_peer_fence) {
        return Ok(());
    }
    let calls = trace.calls.entries().filter(|(id, _)| trace.api(*id).is_peer_fence());
    let calls: FxHashMap<_, _> = calls
        .map(|(id, call)| ((trace.processes[trace.process_of(id)].pid, call.correlation), id))
        .collect();
    let columns = [
        "globalPid",
        "correlationId",
        "dstDeviceId",
        "dstContextId",
        "srcDeviceId",
        "srcContextId",
    ];
    export.scan(COPIES, columns, |[global, correlation, to_gpu, to, from_gpu, from]| {
        let pid = pid_of(global);
        let Some(&call) = calls.get(&(pid, small(correlation))) else { return };
        let [to_context, from_context] = [(to_gpu, to), (from_gpu, from)].map(|(gpu, number)| {
            Some(numbering.context(builder, pid, if_set(gpu)?, if_set(number)?))
        });
        let arguments = Arguments { to_context, from_context, ..builder.trace.arguments_of(call) };
        builder.trace.calls[call].arguments = Some(builder.arguments(arguments));
    })
}

/// Synchronization and event rows. `syncType` is left unread: its meaning changes between
/// releases, and the call's name or the ids that are set say the same.
pub fn read_details(
    export: &NsysExport,
    numbering: &mut Numbering,
    builder: &mut Builder,
) -> Result<()> {
    let columns = [
        "globalPid",
        "deviceId",
        "contextId",
        "streamId",
        "start",
        "end",
        "correlationId",
        "eventId",
        "eventSyncId",
    ];
    for table in [EVENTS, SYNCS] {
        export.scan(
            table,
            columns,
            |[global, device, number, stream, start, end, correlation, event, pair]| {
                // These rows say device 0 whatever their context's device is.
                let pid = pid_of(global);
                let ordinal =
                    numbering.contexts.get(&(pid, small(number))).copied().unwrap_or(small(device));
                let context = numbering.context(builder, pid, ordinal, small(number));
                let process = builder.trace.contexts[context].process;
                let stream = if_set(stream)
                    .map(|_| numbering.stream(builder, [global, ordinal.into(), number, stream]));
                let event =
                    if_set(event).map(|event| match if_set(pair).filter(|&pair| pair != 0) {
                        Some(pair) => builder.event(process, pair.into(), true),
                        None => builder.event(process, event.into(), false),
                    });
                let interval = (!is_lost(start, end)).then_some(Interval::new(start, end));
                builder.detail(CallDetail {
                    context,
                    correlation: small(correlation),
                    interval,
                    stream,
                    event,
                });
            },
        )?;
    }
    Ok(())
}
