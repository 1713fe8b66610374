//! What a process's other records refer to: its texts, devices, contexts, streams and stacks.

use cupti_sys::*;
use rustc_hash::FxHashMap;

use crate::analysis::libraries::communicators::NcclCall;
use crate::capture::spool::format::{self, Record};
#[cfg(target_os = "linux")]
use crate::capture::symbols::Mapping;
use crate::trace::*;

/// Definitions are kept as they were written, and enter the trace when something refers to them.
#[derive(Default)]
pub struct Definitions {
    pub texts: FxHashMap<u32, String>,
    pub devices: FxHashMap<u32, (Vec<u8>, Device)>,
    pub context_devices: FxHashMap<u32, u32>,
    /// Those of green contexts.
    pub primaries: FxHashMap<u32, u32>,
    pub stream_kinds: FxHashMap<(u32, u32), StreamKind>,
    #[cfg(target_os = "linux")]
    pub mappings: Vec<Mapping>,
    /// With the number of modules that were known by then.
    pub stacks: FxHashMap<u32, (format::Stack, usize)>,
    module_count: usize,
    pub windows: Vec<format::Window>,
    pub communicators: Vec<NcclCall>,
}

impl Definitions {
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Text(record) => _ = self.texts.insert(record.id, text(record.bytes)),
            Record::Device(record) => {
                _ = self.devices.insert(record.id, (record.uuid.to_vec(), device(&record)))
            }
            Record::Context(record) => _ = self.context_devices.insert(record.id, record.device),
            Record::Green(record) => {
                self.context_devices.insert(record.id, record.device);
                self.primaries.insert(record.id, record.primary);
            }
            Record::Stream(record) => {
                let kind = self.stream_kinds.entry((record.context, record.id));
                let kind = kind.or_insert(StreamKind::Unknown);
                *kind = match record.flag {
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NULL => StreamKind::Legacy,
                    _ if *kind != StreamKind::Unknown => *kind,
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_DEFAULT => StreamKind::Blocking,
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING => StreamKind::NonBlocking,
                    _ => StreamKind::Unknown,
                };
            }
            Record::Module(record) => {
                self.module_count += 1;
                #[cfg(target_os = "linux")]
                self.mappings.push(Mapping {
                    start: record.start,
                    end: record.end,
                    bias: record.bias,
                    path: <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(
                        record.path,
                    )
                    .into(),
                    build_id: record.build_id.to_vec(),
                    size: record.size,
                    modified_ns: record.modified as i64,
                });
            }
            Record::Stack(record) => _ = self.stacks.insert(record.id, (record, self.module_count)),
            Record::Window(record) => self.windows.push(record),
            Record::Communicator(record) => {
                let format::Communicator { id, parent, size, member, excluded, .. } = record;
                let (function, key) = (text(record.function), record.key.map(u32::cast_signed));
                self.communicators.push(NcclCall {
                    function,
                    id,
                    parent,
                    size,
                    member,
                    key,
                    excluded,
                });
            }
            _ => {}
        }
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn device(record: &format::Device) -> Device {
    Device {
        number: record.id,
        name: Some(text(record.name)).filter(|name| !name.is_empty()),
        compute_capability: record.major.zip(record.minor),
        sm_count: record.sm_count,
        threads_per_sm: record.threads_per_sm,
        blocks_per_sm: record.blocks_per_sm,
        registers_per_sm: record.registers_per_sm,
        shared_memory_per_sm: record.shared_memory_per_sm,
        copy_engines: record.copy_engines,
        memory_bytes: record.memory_bytes,
        is_discrete: record.is_integrated.map(|is_integrated| is_integrated == 0),
    }
}
