//! The files that a run wrote, from its journal.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::capture::spool::trial::{self, Access};
use crate::plumbing::paths::from_here;

pub struct WrittenFile {
    /// From the working folder, if it lies in that.
    pub path: PathBuf,
    /// Where this run's part begins.
    pub start: u64,
    /// Nothing is left of what earlier runs wrote.
    pub is_replaced: bool,
}

/// A file as it was before the run.
struct FileBefore {
    access: Access,
    size: u64,
    modified: u64,
}

/// Those that are still there, by name. `logs` is the journal's folder, which lies in `own`.
pub fn written(logs: &Path, own: &Path) -> io::Result<Vec<WrittenFile>> {
    let journal = match File::open(logs.join(trial::JOURNAL)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        journal => BufReader::new(journal?),
    };
    let (own, here) = (own.canonicalize()?, std::env::current_dir()?);
    let began = fs::metadata(logs.join(trial::PLAN))?.mtime();
    let mut entries = BTreeMap::new();
    for text in journal.split(0) {
        let text = text?;
        let Some((path, entry)) = parse(&text) else { continue };
        let Ok(path) = path.canonicalize() else { continue };
        let ignored: [&Path; 4] = ["/dev".as_ref(), "/proc".as_ref(), "/sys".as_ref(), &own];
        if ignored.iter().any(|folder| path.starts_with(folder) && !here.starts_with(folder)) {
            continue;
        }
        let path = from_here(&path);
        // What a run writes there depends on the runs before it.
        let is_cache = |part: &OsStr| trial::is_compilers_cache(part) || part == ".cache";
        if path.parent().is_some_and(|folder| folder.iter().any(is_cache)) {
            continue;
        }
        match entry.access {
            Access::Rename => renamed(path, began, &mut entries),
            Access::Replace => _ = entries.insert(path, entry),
            Access::Append | Access::Update => _ = entries.entry(path).or_insert(entry),
        }
    }
    let written = |(path, entry): (PathBuf, FileBefore)| {
        let now = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        let is_replaced = entry.access == Access::Replace;
        let is_touched = (now.len(), trial::stamp(now.mtime(), now.mtime_nsec()))
            != (entry.size, entry.modified);
        let has_grown = entry.access == Access::Append && entry.size <= now.len();
        let start = if has_grown { entry.size } else { 0 };
        (is_replaced || is_touched).then_some(WrittenFile { path, start, is_replaced })
    };
    Ok(entries.into_iter().filter_map(written).collect())
}

/// A process that was killed may leave half an entry.
fn parse(text: &[u8]) -> Option<(&Path, FileBefore)> {
    let mut fields = text.splitn(4, |&it| it == b' ');
    let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
    let entry = FileBefore {
        access: *Access::ALL.get(number()? as usize)?,
        size: number()?,
        modified: number()?,
    };
    Some((Path::new(OsStr::from_bytes(fields.next()?)), entry))
}

/// Adds a file that got this name, or those of a folder that did. One that is older than the second
/// in which the run `began` was only moved aside.
fn renamed(path: PathBuf, began: i64, entries: &mut BTreeMap<PathBuf, FileBefore>) {
    match fs::symlink_metadata(&path) {
        Ok(file) if file.is_dir() => {
            let children = path.read_dir().into_iter().flatten().flatten();
            children.for_each(|child| renamed(child.path(), began, entries));
        }
        Ok(file) if file.mtime() >= began => {
            entries.insert(path, FileBefore { access: Access::Replace, size: 0, modified: 0 });
        }
        _ => {}
    }
}
