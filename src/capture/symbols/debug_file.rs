//! Opens ELF files, and finds the one that holds a module's debug info.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ReadCache};

use super::mapping::{Mapping, modified_ns};

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

/// Reads only the parts of the file that `look` asks for, which matters with a gigabyte of kernels.
pub fn inspect<T>(path: &Path, look: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
    let cache = ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
    look(&object::File::parse(&cache).ok()?)
}

/// Whether the file is still the one that the process had mapped.
pub fn is_unchanged(mapping: &Mapping) -> bool {
    if !mapping.build_id.is_empty() {
        return has_build_id(&mapping.path, &mapping.build_id);
    }
    let is_same =
        |file: Metadata| (file.len(), modified_ns(&file)) == (mapping.size, mapping.modified_ns);
    mapping.path.metadata().is_ok_and(is_same)
}

/// A debug file kept apart from the module, in the places where GDB looks for one.
pub fn separate(mapping: &Mapping, is_unchanged: bool) -> Option<PathBuf> {
    by_build_id(&mapping.build_id).or_else(|| if is_unchanged { by_link(mapping) } else { None })
}

/// The file into which `dwz` moved the debug info that several modules share.
pub fn supplement(path: &Path) -> Option<PathBuf> {
    inspect(path, |elf| {
        let (name, build_id) = elf.gnu_debugaltlink().ok()??;
        let named = path.canonicalize().ok()?.with_file_name(OsStr::from_bytes(name));
        has_build_id(&named, build_id).then_some(named).or_else(|| by_build_id(build_id))
    })
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let path = PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug"));
    has_build_id(&path, build_id).then_some(path)
}

fn by_link(mapping: &Mapping) -> Option<PathBuf> {
    let (name, checksum) = inspect(&mapping.path, |elf| {
        let (name, checksum) = elf.gnu_debuglink().ok()??;
        Some((OsStr::from_bytes(name).to_owned(), checksum))
    })?;
    let path = mapping.path.canonicalize().ok()?;
    let folder = path.parent()?;
    let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?);
    let folders = [folder.to_owned(), folder.join(".debug"), mirrored];
    let mut candidates = folders.into_iter().map(|folder| folder.join(&name));
    candidates.find(|candidate| match &mapping.build_id[..] {
        _ if *candidate == path || !candidate.is_file() => false,
        [] => crc32(candidate).is_ok_and(|sum| sum == checksum),
        build_id => has_build_id(candidate, build_id),
    })
}

fn has_build_id(path: &Path, build_id: &[u8]) -> bool {
    inspect(path, |elf| Some(elf.build_id().ok()?? == build_id)).unwrap_or(false)
}

fn crc32(path: &Path) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(File::open(path)?);
    io::copy(&mut reader.by_ref(), &mut io::sink())?;
    Ok(reader.crc().sum())
}
