//! What a process's other records refer to: its texts, devices, contexts, streams and stacks.

use cupti_sys::*;
use rustc_hash::FxHashMap;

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
    pub communicators: Vec<Mention>,
}

impl Definitions {
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Text(it) => _ = self.texts.insert(it.id, text(it.bytes)),
            Record::Device(it) => _ = self.devices.insert(it.id, (it.uuid.to_vec(), device(&it))),
            Record::Context(it) => _ = self.context_devices.insert(it.id, it.device),
            Record::Green(it) => {
                self.context_devices.insert(it.id, it.device);
                self.primaries.insert(it.id, it.primary);
            }
            Record::Stream(it) => {
                let kind = self.stream_kinds.entry((it.context, it.id));
                let kind = kind.or_insert(StreamKind::Unknown);
                *kind = match it.flag {
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NULL => StreamKind::Legacy,
                    _ if *kind != StreamKind::Unknown => *kind,
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_DEFAULT => StreamKind::Blocking,
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING => StreamKind::NonBlocking,
                    _ => StreamKind::Unknown,
                };
            }
            Record::Module(it) => {
                self.module_count += 1;
                #[cfg(target_os = "linux")]
                self.mappings.push(Mapping {
                    start: it.start,
                    end: it.end,
                    bias: it.bias,
                    path: <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(it.path)
                        .into(),
                    build_id: it.build_id.to_vec(),
                    size: it.size,
                    modified_ns: it.modified as i64,
                });
            }
            Record::Stack(it) => _ = self.stacks.insert(it.id, (it, self.module_count)),
            Record::Window(it) => self.windows.push(it),
            Record::Communicator(it) => {
                let format::Communicator { id, parent, size, member, excluded, .. } = it;
                let (function, key) = (text(it.function), it.key.map(u32::cast_signed));
                self.communicators.push(Mention {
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
