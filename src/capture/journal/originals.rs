//! Copies a file before a run first changes it, and notes the files that a run creates, so that the
//! supervisor can undo the run.
//!
//! Several processes may come to one file at once. Each marks it before changing it, so a copy that
//! is complete while there is still no mark is one of the original.

use std::fs::{self, DirBuilder, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use crate::protocol::{self, mark};
use crate::sys;

pub struct Originals<'a> {
    logs: &'a Path,
    copies: PathBuf,
}

impl<'a> Originals<'a> {
    /// `None` if the run is not to be undone.
    pub fn of_run(logs: &'a Path) -> Option<Self> {
        Some(Self { logs, copies: std::env::var_os(protocol::ORIGINALS)?.into() })
    }

    pub fn before_creating(&self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata().is_err() { self.note_created(path) } else { Ok(()) }
    }

    pub fn note_created(&self, path: &Path) -> io::Result<()> {
        if self.needs_no_care(path) { Ok(()) } else { self.mark(mark::CREATED, path) }
    }

    pub fn before_removing(&self, path: &Path) -> io::Result<()> {
        if path.starts_with(&self.copies) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        match path.symlink_metadata() {
            Ok(file) if !self.needs_no_care(path) => {
                self.keep(path, &file).inspect_err(|_| _ = self.mark(mark::NOT_KEPT, path))
            }
            _ => Ok(()),
        }
    }

    pub fn before_writing(&self, path: &Path) -> io::Result<()> {
        self.before_creating(path)?;
        self.before_removing(path)
    }

    pub fn before_renaming(&self, from: &Path, to: &Path) -> io::Result<()> {
        let Ok(file) = from.symlink_metadata() else { return Ok(()) };
        self.before_removing(from)?;
        self.before_writing(to)?;
        if file.is_dir() {
            for child in from.read_dir()? {
                let name = child?.file_name();
                self.before_renaming(&from.join(&name), &to.join(&name))?;
            }
        }
        Ok(())
    }

    fn needs_no_care(&self, path: &Path) -> bool {
        let own = self.logs.parent().unwrap_or(self.logs);
        let moved_caches = protocol::CACHE_VARIABLES.iter().filter_map(std::env::var_os);
        let mut caches = moved_caches.filter_map(|folder| std::path::absolute(folder).ok());
        ["/proc".as_ref(), "/sys".as_ref(), own].iter().any(|folder| path.starts_with(folder))
            || path.iter().any(protocol::is_compilers_cache)
            // The recording keeps its library in such a folder.
            || path.iter().any(|name| name.as_encoded_bytes().starts_with(b".cuwhy-"))
            || caches.any(|folder| path.starts_with(folder))
            || self.is_marked(path)
    }

    fn keep(&self, path: &Path, file: &Metadata) -> io::Result<()> {
        if !(file.is_file() || file.is_dir() || file.is_symlink()) {
            return Ok(());
        }
        let copy = protocol::copy_of(path, &self.copies);
        let folder = if file.is_dir() { &copy } else { copy.parent().unwrap_or(&copy) };
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if file.is_dir() {
            protocol::copy_rights_of_folder(path, &copy)?;
        }
        // An earlier run's copy may still be good.
        if !file.is_dir() && !protocol::is_unchanged(path, &copy) {
            let unfinished = self.copies.join(format!("unfinished-{}", sys::thread_id()));
            let copied = protocol::copy_file(path, &unfinished);
            if self.is_marked(path) {
                _ = fs::remove_file(&unfinished);
                return Ok(());
            }
            copied.inspect_err(|_| _ = fs::remove_file(&unfinished))?;
            fs::rename(unfinished, copy)?;
        }
        self.mark(mark::KEPT, path)
    }

    fn place_of_mark(&self, kind: &str, path: &Path) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        self.logs.join(kind).join(hasher.finish().to_string())
    }

    fn is_marked(&self, path: &Path) -> bool {
        [mark::CREATED, mark::STAYS, mark::KEPT]
            .iter()
            .any(|kind| self.place_of_mark(kind, path).is_symlink())
    }

    fn mark(&self, kind: &str, path: &Path) -> io::Result<()> {
        match symlink(path, self.place_of_mark(kind, path)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            marked => marked,
        }
    }
}
