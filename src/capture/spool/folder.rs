//! The files of a spool. Each process has one of records, and may have one of samples and a
//! flight recorder's folder beside it; the supervisor adds one of its own.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::format::{self, chunk};

pub const SUPERVISION_FILE: &str = "run.json";

pub fn is_spool(folder: &Path) -> bool {
    let is_supervised = || {
        let text = std::fs::read(folder.join(SUPERVISION_FILE)).unwrap_or_default();
        let json = serde_json::from_slice::<serde_json::Value>(&text);
        json.is_ok_and(|json| json.get("has_verdict").is_some())
    };
    let has_any = |files: Result<Vec<_>>| files.is_ok_and(|files| !files.is_empty());
    has_any(process_files(folder)) || has_any(untraced_files(folder)) || is_supervised()
}

pub fn process_files(spool: &Path) -> Result<Vec<PathBuf>> {
    files_ending(spool, format::EXTENSION)
}

/// One for each process that started CUDA and could write no records.
pub fn untraced_files(spool: &Path) -> Result<Vec<PathBuf>> {
    files_ending(spool, format::UNTRACED_EXTENSION)
}

fn files_ending(spool: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let paths = spool.read_dir()?.flatten().map(|entry| entry.path());
    let is_ours = |path: &PathBuf| path.extension().is_some_and(|end| end == extension);
    Ok(paths.filter(|path| is_ours(path) && path.is_file()).collect())
}

pub fn word_at(file: &mut File, offset: u64) -> io::Result<u64> {
    let mut word = [0; 8];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut word)?;
    Ok(u64::from_le_bytes(word))
}

/// The numbered files of a flight recorder's folder, the oldest first.
pub fn ring_chunks(ring: &Path) -> Vec<(u64, PathBuf)> {
    let entries = ring.read_dir().into_iter().flatten().flatten();
    let mut chunks = Vec::from_iter(
        entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))),
    );
    chunks.sort();
    chunks
}

/// The trailer of a chunk that is a file, and its length.
pub fn closed_at(path: &Path) -> io::Result<(u64, u64)> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    Ok((
        length.checked_sub(chunk::TRAILER as u64).map_or(Ok(0), |at| word_at(&mut file, at))?,
        length,
    ))
}
