//! What a run printed and wrote, and whether that is what the plain runs did.
//!
//! Lines that differ only in their values are of one form. The values at one position of a form are a
//! column. An `Output` stays on disk, and is read into a `Digest` of its columns, which has a
//! bounded size. `Expected` merges the digests of plain runs, and so knows what varies by itself.

mod digest;
mod expected;
#[cfg(test)]
mod tests;
mod values;

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub use self::expected::{Difference, Expected};
use super::files::WrittenFile;
use crate::plumbing::ratio::Ratio;

pub const STREAMS: [&str; 2] = ["stdout", "stderr"];
/// A file's text is copied aside to be compared by lines. Of a larger one only a hash is kept.
const MOST_TEXT: u64 = 16 << 20;

pub struct Output {
    /// Holds the text of the sources.
    _folder: TempDir,
    sources: Vec<OutputSource>,
    /// Of the files that are no logs, with their names.
    pub results_hash: u64,
}

/// A stream or a file.
struct OutputSource {
    /// As in "the file a.txt".
    title: String,
    /// The same in every run, even if a file's name holds a time or a process's id.
    key: u64,
    content: Content,
}

enum Content {
    Text(PathBuf),
    /// Their hash.
    Bytes(u64),
}

impl Output {
    /// `folder` has a file for each of the `STREAMS`.
    pub fn new(folder: TempDir, files: &[WrittenFile]) -> io::Result<Self> {
        let mut sources = Vec::new();
        for name in STREAMS {
            let path = folder.path().join(name);
            let content = match is_text(&path, 0)? {
                true => Content::Text(path),
                false => Content::Bytes(hash_from(&path, 0)?),
            };
            let (title, key) = ("the output".into(), values::hash((false, name)));
            sources.push(OutputSource { title, key, content });
        }
        let mut results_hash = 0;
        for WrittenFile { path, start, .. } in files {
            let copy = folder.path().join(sources.len().to_string());
            let content = match File::open(path) {
                // The program can write what it may not read.
                Err(_) => continue,
                Ok(file)
                    if file.metadata()?.len() <= start + MOST_TEXT && is_text(path, *start)? =>
                {
                    io::copy(&mut open_at(path, *start)?, &mut File::create(&copy)?)?;
                    Content::Text(copy)
                }
                Ok(_) => Content::Bytes(hash_from(path, *start)?),
            };
            let name = path.to_string_lossy();
            let key = values::hash((true, name.replace(|it: char| it.is_ascii_digit(), "")));
            if !is_log(&name) {
                let bytes = if let Content::Bytes(hash) = content {
                    hash
                } else {
                    hash_from(path, *start)?
                };
                results_hash = values::hash((results_hash, key, bytes));
            }
            sources.push(OutputSource { title: format!("the file {name}"), key, content });
        }
        Ok(Self { _folder: folder, sources, results_hash })
    }

    pub fn file_count(&self) -> usize {
        self.sources.len() - STREAMS.len()
    }
}

/// Judges by its name. TensorBoard's files have "tfevents" in theirs.
fn is_log(path: &str) -> bool {
    let mut words = crate::trace::file_name(path).split(|it: char| !it.is_alphabetic());
    words.any(|word| ["log", "tfevents"].contains(&word))
}

fn open_at(path: &Path, start: u64) -> io::Result<BufReader<File>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(start))?;
    Ok(BufReader::with_capacity(1 << 16, file))
}

/// Judges by its beginning.
fn is_text(path: &Path, start: u64) -> io::Result<bool> {
    // Text in an old encoding is no UTF-8, but has only a few odd bytes.
    const MOST_ODD: Ratio = Ratio::percent(10);
    let mut head = Vec::new();
    open_at(path, start)?.take(1 << 16).read_to_end(&mut head)?;
    let invalid: usize = head.utf8_chunks().map(|it| it.invalid().len()).sum();
    let is_odd = |byte: &&u8| byte.is_ascii_control() && !b"\t\n\r\x08\x1b".contains(byte);
    let odd = invalid + head.iter().filter(is_odd).count();
    Ok(!head.contains(&0) && !MOST_ODD.is_exceeded(odd, head.len()))
}

fn hash_from(path: &Path, start: u64) -> io::Result<u64> {
    let (mut file, mut hasher) = (open_at(path, start)?, DefaultHasher::new());
    while let bytes @ [_, ..] = file.fill_buf()? {
        hasher.write(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(hasher.finish())
}

/// Of a line that is drawn again and again, as a progress bar is, only the last state counts.
fn each_line(path: &Path, mut visit: impl FnMut(&str)) -> io::Result<()> {
    for line in open_at(path, 0)?.split(b'\n') {
        let line = line?;
        let Some(last) = line.rsplit(|&it| it == b'\r').find(|it| !it.trim_ascii().is_empty())
        else {
            continue;
        };
        match str::from_utf8(last) {
            Ok(text) => visit(text),
            Err(_) => visit(&last.escape_ascii().to_string()),
        }
    }
    Ok(())
}
