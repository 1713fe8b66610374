//! The file of samples that `cuwhy run` keeps beside a process's records: Protocol Buffers
//! [`Batch`]es, each after its length.
//!
//! Texts, modules and the two kinds of frame are each numbered from 1 through the whole file, and
//! zero means "none". A frame names its caller, so the number of a frame stands for a stack.

use std::path::{Path, PathBuf};

use prost::Message;

use crate::trace::ThreadState;

pub fn beside(records: &Path) -> PathBuf {
    records.with_extension("samples")
}

/// A flight recorder keeps the spans apart, in a file for each second since the epoch.
pub const SPANS_EXTENSION: &str = "spans";

/// Those files, each with the second by which its spans had ended.
pub fn in_ring(ring: &Path) -> Vec<(u64, PathBuf)> {
    let paths = ring.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let second = |path: &Path| {
        path.file_name()?.to_str()?.strip_suffix(SPANS_EXTENSION)?.strip_suffix('.')?.parse().ok()
    };
    let mut files = Vec::from_iter(paths.filter_map(|path| Some((second(&path)?, path))));
    files.sort();
    files
}

/// A state is stored as its place here. Whether a thread was tracing is told from its stack.
pub const STATES: [ThreadState; 7] = {
    use ThreadState::*;
    [Running, Collecting, Starved, Gil, Io, Sleeping, Waiting]
};

#[cfg(target_os = "linux")]
pub fn state_number(state: ThreadState) -> u32 {
    STATES.iter().position(|&known| known == state).unwrap_or(0) as u32
}

#[derive(Message)]
pub struct Batch {
    #[prost(string, repeated, tag = "1")]
    pub texts: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub modules: Vec<Module>,
    #[prost(message, repeated, tag = "3")]
    pub native: Vec<NativeFrame>,
    #[prost(message, repeated, tag = "4")]
    pub python: Vec<PythonFrame>,
    #[prost(message, repeated, tag = "5")]
    pub spans: Vec<Span>,
}

#[derive(Message)]
pub struct Module {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
    #[prost(uint64, tag = "3")]
    pub bias: u64,
    #[prost(bytes, tag = "4")]
    pub path: Vec<u8>,
    #[prost(bytes, tag = "5")]
    pub build_id: Vec<u8>,
    #[prost(uint64, tag = "6")]
    pub size: u64,
    #[prost(int64, tag = "7")]
    pub modified: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct NativeFrame {
    #[prost(uint32, tag = "1")]
    pub caller: u32,
    #[prost(uint32, tag = "2")]
    pub module: u32,
    /// One past the instruction, as a return address is.
    #[prost(uint64, tag = "3")]
    pub address: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct PythonFrame {
    #[prost(uint32, tag = "1")]
    pub caller: u32,
    #[prost(uint32, tag = "2")]
    pub file: u32,
    #[prost(uint32, tag = "3")]
    pub function: u32,
    #[prost(uint32, tag = "4")]
    pub line: u32,
}

#[derive(Clone, Copy, Message)]
pub struct Span {
    /// Since the process's epoch.
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint32, tag = "4")]
    pub state: u32,
    #[prost(uint32, tag = "5")]
    pub python: u32,
    #[prost(uint32, tag = "6")]
    pub native: u32,
    /// The Python frame of the thread that holds the GIL.
    #[prost(uint32, tag = "7")]
    pub holder: u32,
    /// It is of a process that loads data for this one, and `tid` is that one's pid.
    #[prost(bool, tag = "8")]
    pub is_worker: bool,
}

#[cfg(target_os = "linux")]
pub fn numbered<T>(all: &[T], number: u32) -> Option<&T> {
    all.get(number.checked_sub(1)? as usize)
}

#[cfg(target_os = "linux")]
pub fn chain<T>(all: &[T], innermost: u32, caller: fn(&T) -> u32) -> impl Iterator<Item = &T> {
    // Above what the sampler writes, so that a damaged file costs little.
    const DEEPEST: usize = 2048;
    std::iter::successors(numbered(all, innermost), move |frame| numbered(all, caller(frame)))
        .take(DEEPEST)
}
