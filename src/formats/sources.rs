//! The program's source files. A trace holds only their digests, and a line is read when it is shown.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use twox_hash::XxHash64;

use crate::trace::{Columns, Frame, Ns, Trace};

/// Nobody writes a larger file by hand.
const LARGEST_FILE: u64 = 4 << 20;

pub struct SourceLine {
    pub number: u32,
    /// Without its indentation.
    pub text: String,
    /// The bytes of the text that the frame's expression takes, unless that is all of them.
    pub mark: Option<Range<usize>>,
    /// The file has the digest that was recorded. Otherwise the trace has none, and the user named
    /// the folder.
    pub is_checked: bool,
}

/// Notes the digests of the user's files in a trace that was just recorded on this machine. A file
/// that changed after the program started, or after it was compiled, is not the one that ran.
pub fn fingerprint(trace: &mut Trace) {
    let Some(recording) = &trace.recording else { return };
    fingerprint_since(trace, recording.zero.map(|zero| zero + recording.started.unwrap_or(0)));
}

/// The same for a process that is older than its recording. `started` is in Unix time. Code that
/// never was a file, as a notebook's cells, is taken from its copy in the trace's `source_folder`.
pub fn fingerprint_since(trace: &mut Trace, started: Option<Ns>) {
    let started = started.and_then(|time| u64::try_from(time).ok());
    let Some((recording, started)) = trace.recording.as_mut().zip(started) else { return };
    let started = UNIX_EPOCH + Duration::from_nanos(started);
    let frames = trace.stacks.iter().flat_map(|stack| &stack.frames).filter(|frame| frame.is_user);
    let files = BTreeSet::from_iter(frames.filter_map(|frame| Some((frame.file?, frame.module))));
    for (file, module) in files {
        let path = Path::new(&*trace.texts[file]);
        let compiled = module.and_then(|module| modified(Path::new(&*trace.texts[module])));
        let fixed = compiled.map_or(started, |compiled| compiled.min(started));
        let is_unchanged = path.is_absolute() && modified(path).is_some_and(|time| time <= fixed);
        // A file that cannot be vouched for is noted too, so that no version of it is ever shown.
        let copy = trace
            .source_folder
            .as_ref()
            .and_then(|folder| read(places_under(folder, path).first()?));
        let bytes = copy.or_else(|| is_unchanged.then(|| read(path))?);
        let digest = bytes.map_or(String::new(), |bytes| digest(&bytes));
        recording.sources.insert(trace.texts[file].to_string(), digest);
    }
}

/// The text at a frame, from its own path or from under `--source`.
pub fn line(trace: &Trace, frame: &Frame) -> Option<SourceLine> {
    let (name, number) = (&*trace.texts[frame.file?], frame.line?);
    let recorded = trace.recording.as_ref().and_then(|recording| recording.sources.get(name));
    let moved = trace.source_folder.iter().flat_map(|folder| places_under(folder, Path::new(name)));
    let mut files = recorded
        .map(|_| PathBuf::from(name))
        .into_iter()
        .chain(moved)
        .filter_map(|path| read(&path));
    let bytes = files.find(|bytes| recorded.is_none_or(|recorded| *recorded == digest(bytes)))?;
    let all = String::from_utf8_lossy(&bytes);
    let whole = all.trim_start_matches('\u{feff}').lines().nth(number.checked_sub(1)? as usize)?;
    let (text, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
    // Python counts bytes of UTF-8, whatever the file's encoding.
    let columns =
        frame.columns.filter(|_| recorded.is_some() && !text.contains(char::REPLACEMENT_CHARACTER));
    let mark = columns.and_then(|Columns { start, end }| {
        let [start, end] = [start, end].map(|column| usize::from(column).checked_sub(indent));
        let mark = start?..end?.min(text.len());
        (1..text.len()).contains(&text.get(mark.clone())?.len()).then_some(mark)
    });
    (!text.is_empty()).then(|| SourceLine {
        number,
        text: text.into(),
        mark,
        is_checked: recorded.is_some(),
    })
}

impl SourceLine {
    /// The text before the mark, under it and after it.
    pub fn parts(&self) -> [&str; 3] {
        let (text, mark) = (&self.text, self.mark.clone().unwrap_or_default());
        [&text[..mark.start], &text[mark.clone()], &text[mark.end..]]
    }
}

/// Each ending of the path under the folder, the longest first.
fn places_under(folder: &Path, path: &Path) -> Vec<PathBuf> {
    let names =
        Vec::from_iter(path.components().filter(|part| matches!(part, Component::Normal(_))));
    (0..names.len()).map(|first| folder.join(PathBuf::from_iter(&names[first..]))).collect()
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}

/// A trace may name any path, and reading a pipe or a device might never end.
fn read(path: &Path) -> Option<Vec<u8>> {
    fs::metadata(path)
        .ok()
        .filter(|file| file.is_file() && (1..=LARGEST_FILE).contains(&file.len()))?;
    fs::read(path).ok()
}

fn digest(bytes: &[u8]) -> String {
    format!("{:016x}", XxHash64::oneshot(0, bytes))
}
