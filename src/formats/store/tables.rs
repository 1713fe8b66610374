//! The stored tables: one line of columns for each, from which writing and reading both follow.

use rusqlite::types::ValueRef;

use super::cell::Cell;
use crate::trace::*;

/// "cuwy", in the place that SQLite keeps for naming a file's format.
pub const APPLICATION_ID: i64 = 0x6375_7779;

/// Raise it when an older cuwhy would misread a file, and keep a fixture of each version. A new
/// optional column needs no new version: readers take a missing column for NULL.
pub const FORMAT_VERSION: i64 = 2;

/// A row of `N` columns. Every table also has an `id`, which counts its rows from 1.
pub trait TableRow<const N: usize>: Sized {
    const TABLE: &'static str;
    const COLUMNS: [&'static str; N];

    fn types() -> [&'static str; N];

    fn store(&self) -> [ValueRef<'_>; N];

    /// Fails with the name of a column whose value cannot be right.
    fn load(values: [ValueRef; N], trace: &Trace) -> Result<Self, &'static str>;
}

fn type_of<R, C: Cell>(_: fn(&R) -> &C) -> &'static str {
    C::TYPE
}

/// Lists every field of a struct, so a field that is added to the model stops the build here.
macro_rules! record {
    ($table:literal, $type:ident { $($field:ident),* }) => {
        const _: () = {
            const N: usize = [$(stringify!($field)),*].len();

            impl TableRow<N> for $type {
                const TABLE: &'static str = $table;
                const COLUMNS: [&'static str; N] = [$(stringify!($field)),*];

                fn types() -> [&'static str; N] {
                    [$(type_of(|row: &Self| &row.$field)),*]
                }

                fn store(&self) -> [ValueRef<'_>; N] {
                    [$(self.$field.store()),*]
                }

                fn load([$($field),*]: [ValueRef; N], trace: &Trace) -> Result<Self, &'static str> {
                    Ok(Self { $($field: Cell::load($field, trace).ok_or(stringify!($field))?),* })
                }
            }
        };
    };
}

/// For what the model does not keep in flat rows.
macro_rules! row {
    ($table:literal, $type:ident { $($field:ident: $cell:ty),* }) => {
        pub struct $type { $(pub $field: $cell),* }
        record!($table, $type { $($field),* });
    };
}

record! { "raw_origin", Origin {
    recorder, recorder_version, platform, os, driver_version, cuda_version, rank, framework
} }
record! { "raw_threads", Thread { process, tid, name } }
record! { "raw_contexts", Context { process, device, number, primary } }
record! { "raw_streams", Stream { context, number, kind, kind_is_inferred } }
record! { "raw_events", Event { process, number, pairing_is_recorded } }
record! { "raw_arguments", Arguments {
    status, context, kernel, address, source, bytes, value, flags, host_memory, direction,
    content, to_context, from_context
} }
record! { "raw_frames", Frame { function, file, line, module, offset, is_python, is_user, columns } }
record! { "raw_calls", Call {
    start, end, thread, api, correlation, stream, event, arguments, stack, is_open, is_nested,
    is_captured
} }
record! { "raw_ops", Op { start, end, stream, work, call, correlation, graph_node, channel } }
record! { "raw_ranges", Range { start, end, thread, name, kind } }
record! { "raw_overheads", Overhead { start, end, kind, thread, call } }
record! { "raw_samples", Sample { start, end, thread, state, stack, holder } }
record! { "raw_worker_samples", WorkerSample { start, parent, pid, stack, is_starved } }
record! { "raw_exchanges", Exchange {
    start, end, thread, function, communicator, sequence, member, size, peer, bytes, datatype, stack,
    is_open, is_inferred, call, op
} }
record! { "raw_memberships", Membership { process, communicator, size, member, parent, key } }
record! { "raw_blind", Interval { start, end } }

row! { "raw_recording", RecordingRow { json: String } }
row! { "raw_quality", QualityRow { name: String, count: u64, severity: String, meaning: String } }
row! { "raw_texts", TextRow { text: String } }
row! { "raw_apis", ApiRow { name: String } }
row! { "raw_processes", ProcessRow {
    pid: u32, name: Option<String>, has_environment: bool, rank: Option<u32>
} }
row! { "raw_environment", VariableRow { process: ProcessId, name: String, value: String } }
// A frame with all that called it: `caller` is an earlier row of this table.
row! { "raw_paths", PathRow { frame: u32, caller: Option<u32> } }
// `path` has the innermost frame. `site` is only for the views.
row! { "raw_stacks", StackRow { path: Option<u32>, site: Option<String> } }
row! { "raw_stacks", FirstStackRow { frames: u32 } }
row! { "raw_devices", DeviceRow {
    number: u32, name: Option<String>, compute_major: Option<u32>, compute_minor: Option<u32>,
    sm_count: Option<u32>, threads_per_sm: Option<u32>, blocks_per_sm: Option<u32>,
    registers_per_sm: Option<u32>, shared_memory_per_sm: Option<u32>, copy_engines: Option<u32>,
    memory_bytes: Option<u64>, is_discrete: Option<bool>
} }
// `label` is only for the views.
row! { "raw_works", WorkRow {
    kind: String, label: String, name: Option<TextId>,
    grid_x: Option<u32>, grid_y: Option<u32>, grid_z: Option<u32>,
    block_x: Option<u32>, block_y: Option<u32>, block_z: Option<u32>,
    registers_per_thread: Option<u32>, static_shared_bytes: Option<u32>,
    dynamic_shared_bytes: Option<u32>, local_bytes_per_thread: Option<u32>,
    configured_shared_bytes: Option<u32>, bytes: Option<u64>, direction: Option<Direction>,
    from_memory: Option<Memory>, to_memory: Option<Memory>, is_migration: Option<bool>,
    local_pool_bytes: Option<u64>, graph: Option<u32>
} }

impl From<&Device> for DeviceRow {
    fn from(device: &Device) -> Self {
        Self {
            number: device.number,
            name: device.name.clone(),
            compute_major: device.compute_capability.map(|(major, _)| major),
            compute_minor: device.compute_capability.map(|(_, minor)| minor),
            sm_count: device.sm_count,
            threads_per_sm: device.threads_per_sm,
            blocks_per_sm: device.blocks_per_sm,
            registers_per_sm: device.registers_per_sm,
            shared_memory_per_sm: device.shared_memory_per_sm,
            copy_engines: device.copy_engines,
            memory_bytes: device.memory_bytes,
            is_discrete: device.is_discrete,
        }
    }
}

impl From<DeviceRow> for Device {
    fn from(row: DeviceRow) -> Self {
        Self {
            number: row.number,
            name: row.name,
            compute_capability: row.compute_major.zip(row.compute_minor),
            sm_count: row.sm_count,
            threads_per_sm: row.threads_per_sm,
            blocks_per_sm: row.blocks_per_sm,
            registers_per_sm: row.registers_per_sm,
            shared_memory_per_sm: row.shared_memory_per_sm,
            copy_engines: row.copy_engines,
            memory_bytes: row.memory_bytes,
            is_discrete: row.is_discrete,
        }
    }
}

impl WorkRow {
    pub fn new(work: &Work, label: String) -> Self {
        let kernel = if let Work::Kernel(kernel) = work { Some(kernel) } else { None };
        let copy = if let Work::Copy(copy) = work { Some(copy) } else { None };
        let filled = if let Work::Memset { memory, .. } = work { Some(*memory) } else { None };
        Self {
            kind: work.kind_name().into(),
            label,
            name: kernel.map(|kernel| kernel.name),
            grid_x: kernel.map(|kernel| kernel.grid[0]),
            grid_y: kernel.map(|kernel| kernel.grid[1]),
            grid_z: kernel.map(|kernel| kernel.grid[2]),
            block_x: kernel.map(|kernel| kernel.block[0]),
            block_y: kernel.map(|kernel| kernel.block[1]),
            block_z: kernel.map(|kernel| kernel.block[2]),
            registers_per_thread: kernel.map(|kernel| kernel.registers_per_thread),
            static_shared_bytes: kernel.map(|kernel| kernel.static_shared_bytes),
            dynamic_shared_bytes: kernel.map(|kernel| kernel.dynamic_shared_bytes),
            local_bytes_per_thread: kernel.map(|kernel| kernel.local_bytes_per_thread),
            local_pool_bytes: kernel.map(|kernel| kernel.local_pool_bytes),
            configured_shared_bytes: kernel.map(|kernel| kernel.configured_shared_bytes),
            bytes: work.bytes(),
            direction: copy.map(|copy| copy.direction),
            from_memory: copy.map(|copy| copy.from),
            to_memory: copy.map(|copy| copy.to).or(filled),
            is_migration: copy.map(|copy| copy.is_migration),
            graph: if let Work::Graph { id } = work { Some(*id) } else { None },
        }
    }

    pub fn work(&self) -> Option<Work> {
        Some(match self.kind.as_str() {
            "kernel" => Work::Kernel(Kernel {
                name: self.name?,
                grid: [self.grid_x?, self.grid_y?, self.grid_z?],
                block: [self.block_x?, self.block_y?, self.block_z?],
                registers_per_thread: self.registers_per_thread?,
                static_shared_bytes: self.static_shared_bytes?,
                dynamic_shared_bytes: self.dynamic_shared_bytes?,
                local_bytes_per_thread: self.local_bytes_per_thread?,
                local_pool_bytes: self.local_pool_bytes.unwrap_or(0),
                configured_shared_bytes: self.configured_shared_bytes?,
            }),
            "copy" => Work::Copy(Transfer {
                direction: self.direction?,
                bytes: self.bytes,
                from: self.from_memory?,
                to: self.to_memory?,
                is_migration: self.is_migration?,
            }),
            "memset" => Work::Memset { bytes: self.bytes?, memory: self.to_memory? },
            "graph" => Work::Graph { id: self.graph? },
            _ => return None,
        })
    }
}
