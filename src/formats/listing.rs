//! Finds the inputs that an argument names: itself, or those in a folder or an archive.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::input::WHAT_IS_READ;
use super::kind::FileKind;
use super::source::{INSIDE, Source, some_names};
use crate::capture::spool::folder::{SUPERVISION_FILE, is_spool};

const TRACE_ENDINGS: [&str; 5] = ["json", "sqlite", "sqlite3", "nsys-rep", "qdrep"];

pub struct Listing {
    /// At least one, sorted by name.
    pub sources: Vec<Source>,
    /// Archives that lie beside traces, and most likely hold the same ones.
    pub unopened: Vec<PathBuf>,
}

pub fn list(argument: &Path) -> Result<Listing> {
    let listing = match holder(argument) {
        Some(file) => list_path(file).and_then(|listing| choose(listing, argument)),
        None => list_path(argument),
    };
    listing.with_context(|| format!("cannot read {}", argument.display()))
}

/// The file in an argument of the form `FILE#TRACE`.
fn holder(argument: &Path) -> Option<&Path> {
    if argument.exists() {
        return None;
    }
    let text = argument.to_str()?;
    let mut files = text.rmatch_indices(INSIDE).map(|(at, _)| Path::new(&text[..at]));
    files.find(|file| file.is_file() || *file == Path::new("-"))
}

fn choose(mut listing: Listing, wanted: &Path) -> Result<Listing> {
    let names = some_names(listing.sources.iter().map(|source| &*source.name));
    listing.sources.retain(|source| {
        let (wanted, name) = (wanted.to_string_lossy(), source.name.to_string_lossy());
        wanted.strip_prefix(&*name).is_some_and(|rest| rest.is_empty() || rest.starts_with(INSIDE))
    });
    ensure!(!listing.sources.is_empty(), "the archive holds no such trace, but {names}");
    for source in listing.sources.iter_mut().filter(|source| source.name != wanted) {
        source.chosen = Some(wanted.to_owned());
    }
    Ok(listing)
}

fn list_path(path: &Path) -> Result<Listing> {
    let is_stdin = path == Path::new("-");
    if !is_stdin && path.is_dir() && !is_spool(path) {
        return list_folder(path);
    }
    let is_stream = is_stdin || !(path.metadata()?.is_file() || path.is_dir());
    let source = if is_stream { Source::drain(path)? } else { Source::at(path) };
    match kind(&source) {
        Some(FileKind::Tar) => list_archive(&source),
        _ => Ok(Listing { sources: vec![source], unopened: Vec::new() }),
    }
}

fn list_folder(folder: &Path) -> Result<Listing> {
    let children = |folder: &Path| -> Result<Vec<_>> {
        folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
    };
    let mut paths = children(folder)?;
    // JAX and TensorFlow write a folder for each capture there.
    for capture in children(&folder.join("plugins/profile")).unwrap_or_default() {
        paths.extend(children(&capture).unwrap_or_default());
    }
    paths.retain(|path| !is_stdout(path));
    // Opening a pipe could block for ever. A link to nothing may be a rank's.
    paths.retain(|path| path.is_file() || path.is_dir() || !path.exists());
    let (mut sources, archives) = sift(paths.iter().map(|path| Source::at(path)), "folder")?;
    if !sources.is_empty() {
        return Ok(Listing { sources, unopened: names(archives) });
    }
    let mut unopened = Vec::new();
    for archive in archives {
        let listing = list_archive(&archive).with_context(|| archive.name.display().to_string())?;
        sources.extend(listing.sources);
        unopened.extend(listing.unopened);
    }
    Ok(Listing { sources, unopened })
}

/// The shell makes that file before cuwhy starts, so it would look like a dead rank's.
#[cfg(unix)]
fn is_stdout(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(path).is_some_and(|file| identity(Path::new("/dev/stdout")) == Some(file))
}

#[cfg(not(unix))]
fn is_stdout(_: &Path) -> bool {
    false
}

fn list_archive(archive: &Source) -> Result<Listing> {
    let members = archive.members()?;
    let is_of_spool =
        |member: &Source| member.name.extension().is_some_and(|ending| ending == "records");
    ensure!(
        !members.iter().any(is_of_spool),
        "the archive holds a spool; unpack it, and name the folder that has {SUPERVISION_FILE}"
    );
    let (sources, archives) = sift(members.into_iter(), "archive")?;
    ensure!(!sources.is_empty(), "the archive holds only other archives; unpack it first");
    Ok(Listing { sources, unopened: names(archives) })
}

fn names(sources: Vec<Source>) -> Vec<PathBuf> {
    sources.into_iter().map(|source| source.name).collect()
}

fn kind(source: &Source) -> Option<FileKind> {
    (!source.is_folder())
        .then(|| source.open().ok())
        .flatten()
        .map(|input| FileKind::of(&input.head))
}

/// Gives the traces and the archives. What is only named like a trace counts as one, so that the
/// file of a rank that died is refused aloud.
fn sift(all: impl Iterator<Item = Source>, holder: &str) -> Result<(Vec<Source>, Vec<Source>)> {
    let mut all = Vec::from_iter(all.filter(|source| !source.file_name().starts_with('.')));
    all.sort_by(|a, b| a.name.cmp(&b.name));
    let (mut traces, mut archives, mut others, mut foreign) = (vec![], vec![], vec![], vec![]);
    for source in all {
        match kind(&source) {
            Some(FileKind::Sqlite | FileKind::NsysReport | FileKind::Json) => traces.push(source),
            Some(FileKind::Tar) => archives.push(source),
            Some(FileKind::Foreign(what)) => foreign.push((source, what)),
            None if source.is_folder() && is_spool(&source.name) => traces.push(source),
            None | Some(FileKind::Refused(_)) => others.push(source),
        }
    }
    let patterns = BTreeSet::from_iter(traces.iter().map(pattern));
    let alike = foreign.iter().filter(|(source, _)| patterns.contains(&pattern(source)));
    traces.extend(alike.map(|(source, _)| source.clone()));
    traces.extend(others.into_iter().filter(|other| {
        patterns.contains(&pattern(other)) || has_trace_ending(other) && !other.is_folder()
    }));
    traces.sort_by(|a, b| a.name.cmp(&b.name));
    drop_second_forms(&mut traces);
    match foreign.first() {
        _ if !traces.is_empty() || !archives.is_empty() => Ok((traces, archives)),
        Some((source, what)) => bail!("{}: {what}", source.file_name()),
        None => bail!("the {holder} holds no trace; {WHAT_IS_READ}"),
    }
}

/// What the names of all ranks' files share.
fn pattern(source: &Source) -> String {
    source.file_name().replace(|c: char| c.is_ascii_digit(), "")
}

fn has_trace_ending(source: &Source) -> bool {
    let name = source.file_name();
    let unpacked = name.trim_end_matches(".gz").trim_end_matches(".zst");
    unpacked.rsplit_once('.').is_some_and(|(_, ending)| TRACE_ENDINGS.contains(&ending))
}

/// A report beside its export would count twice, as would JAX's copy for Perfetto.
fn drop_second_forms(traces: &mut Vec<Source>) {
    let names = BTreeSet::from_iter(traces.iter().map(|source| source.name.clone()));
    let of_jax = traces.iter().filter(|source| source.file_name().ends_with(".trace.json.gz"));
    let copies = BTreeSet::from_iter(of_jax.map(|source| source.beside("perfetto_trace.json.gz")));
    traces.retain(|Source { name, .. }| {
        let is_report = name.extension().is_some_and(|end| end == "nsys-rep" || end == "qdrep");
        !(copies.contains(name) || is_report && names.contains(&name.with_extension("sqlite")))
    });
}
