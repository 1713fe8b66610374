//! Tells what a file is from its first bytes.

use std::io::Read;

use super::chrome::starts_as_json;
use super::foreign::Foreign;
use super::input::{WHAT_IS_READ, text};

pub enum FileKind {
    Sqlite,
    NsysReport,
    Json,
    Tar,
    Foreign(Foreign),
    /// Not a trace, and why.
    Refused(String),
}

impl FileKind {
    pub fn of(head: &[u8]) -> Self {
        const PACKED: [(&[u8], &str); 6] = [
            (b"PK\x03\x04", "a zip archive"),
            (b"7z\xbc\xaf", "a 7z archive"),
            (b"\xfd7zXZ", "a file or an archive packed with xz"),
            (b"BZh", "a file or an archive packed with bzip2"),
            (b"\x1f\x8b", "packed twice, with gzip inside"),
            (b"\x28\xb5\x2f\xfd", "packed twice, with zstd inside"),
        ];
        const TAR_MARK: std::ops::Range<usize> = 257..262;
        let mut decoded = Vec::new();
        text(head).read_to_end(&mut decoded).expect("memory can be read");
        if head.starts_with(b"SQLite format 3\0") {
            Self::Sqlite
        } else if head.starts_with(b"NVIDIA Tegra Profiler Report") {
            Self::NsysReport
        } else if head.get(TAR_MARK) == Some(b"ustar") && head.contains(&0) {
            Self::Tar
        } else if let Some((_, what)) = PACKED.iter().find(|(magic, _)| head.starts_with(magic)) {
            Self::Refused(format!("it is {what}; unpack it first"))
        } else if let Some(foreign) = Foreign::of_head(&decoded) {
            Self::Foreign(foreign)
        } else if starts_as_json(&decoded) {
            Self::Json
        } else if memchr::memmem::find(&decoded, b"\"schemaVersion\"").is_some() {
            // Log lines come first.
            Self::Json
        } else if head.is_empty() {
            Self::Refused("the file is empty".into())
        } else if head.starts_with(b"version https://git-lfs") {
            Self::Refused("it is a Git LFS pointer; fetch the real file with `git lfs pull`".into())
        } else {
            Self::Refused(format!("it is not a trace; {WHAT_IS_READ}"))
        }
    }
}
