//! Where a process had a module, and which file that was.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::capture::spool::samples;

/// A module in a traced process, and what tells whether its file is still the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// What the loader added to the file's own addresses.
    pub bias: u64,
    pub path: PathBuf,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    pub size: u64,
    /// Since the Unix epoch; zero if unknown.
    pub modified_ns: i64,
}

impl From<&samples::Module> for Mapping {
    fn from(module: &samples::Module) -> Self {
        Self {
            start: module.start,
            end: module.end,
            bias: module.bias,
            path: std::ffi::OsStr::from_bytes(&module.path).into(),
            build_id: module.build_id.clone(),
            size: module.size,
            modified_ns: module.modified,
        }
    }
}

pub fn modified_ns(file: &Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
}
