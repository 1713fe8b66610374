//! Finds the CPython of a process that has no tracer to say where it is.

use super::images::Image;
use crate::capture::cpython::{LAYOUTS, Memory};
use crate::capture::supervisor::maps;
use crate::capture::supervisor::sampler::interpreter::Interpreter;
use crate::capture::supervisor::sampler::memory::RemoteMemory;

const SYMBOLS: [&str; 7] = [
    "_PyRuntime",
    "PyCode_Type",
    "PyBytes_Type",
    "_Py_NoneStruct",
    "PyType_Type",
    "Py_Version",
    "PyIter_Send",
];

/// The words that a tracer would put in its header.
#[derive(Clone, Copy)]
pub struct Python([u64; 6]);

impl Python {
    pub fn find(pid: u32) -> Option<Self> {
        let (memory, program) =
            (RemoteMemory { pid }, std::fs::read_link(format!("/proc/{pid}/exe")).ok()?);
        let mut regions = maps::read(pid);
        regions.retain(|it| it.path == program || it.path.to_string_lossy().contains("libpython3"));
        // The executable's copy of an object is the one in use.
        regions.sort_by_key(|region| region.path != program);
        let images =
            Vec::from_iter(regions.iter().filter_map(|it| Image::read(memory, it, &SYMBOLS)));
        let [runtime, code_type, bytes_type, none, type_type, version, since_3_10] =
            SYMBOLS.map(|name| images.iter().find_map(|image| image.symbol(name)));
        let minor = match version {
            Some(version) => released_minor(memory.int(version)?)?,
            None => since_3_10.map(|_| 10)?,
        };
        let (runtime, code_type) = (runtime?, code_type?);
        let layout = LAYOUTS.iter().position(|layout| {
            layout.minor == minor && memory.word(code_type + layout.header as u64 - 8) == type_type
        })?;
        // The runtime points to its newest interpreter and then to its main one. From 3.13 on, a
        // table at its start says where.
        let newest = match minor {
            10 => 32,
            11 | 12 => 40,
            _ => memory.word(runtime + 40)?,
        };
        let main = memory.word(runtime.wrapping_add(newest).wrapping_add(8))?;
        Some(Self([layout as u64, runtime, code_type, bytes_type?, none?, main]))
    }

    pub fn interpreter(self, pid: u32) -> Option<Interpreter> {
        Interpreter::find_running(RemoteMemory { pid }, self.0)
    }
}

/// Of a version as in `PY_VERSION_HEX`. Layouts still change in alphas and betas.
fn released_minor(version: i32) -> Option<u32> {
    const RELEASE_CANDIDATE: u8 = 0xc0;
    let [major, minor, _, level] = version.to_be_bytes();
    (major == 3 && level >= RELEASE_CANDIDATE).then_some(minor.into())
}
