//! Undoes what a run did to the user's files, from the copies and marks that the journal left.
//! A run that is stopped early would otherwise leave its checkpoint in place of the user's.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use rustix::fs::Access;

use crate::capture::spool::trial::{self, mark};

/// The folder with the copies, which the journal makes when it first needs it.
pub struct Originals {
    pub folder: PathBuf,
    /// It holds the only copy of some file, and must stay.
    is_needed: bool,
    /// What the first run made before its first step, such as a data set that it downloaded.
    pub set_up: BTreeSet<PathBuf>,
}

impl Originals {
    /// In the working folder, whose disk has room for checkpoints where `TMPDIR` may not, and where
    /// the user will find it if cuwhy is killed. Otherwise in `own`.
    pub fn new(own: &Path) -> Result<Self> {
        let here = std::env::current_dir().context("cannot find the working folder")?;
        let is_writable = rustix::fs::access(&here, Access::WRITE_OK).is_ok();
        let name = format!(".{}-originals", own.file_name().unwrap_or_default().display());
        let place = if is_writable { &here } else { own.parent().unwrap_or(own) };
        Ok(Self { folder: place.join(name), is_needed: false, set_up: BTreeSet::new() })
    }

    /// Returns the files that the run had created, changed or removed.
    pub fn undo(&mut self, logs: &Path) -> Result<BTreeSet<PathBuf>> {
        let mut undone = remove(marked(logs, mark::CREATED)?);
        let was_needed = std::mem::replace(&mut self.is_needed, true);
        self.set_up.extend(marked(logs, mark::STAYS)?);
        let began = status_changed(&logs.join(trial::PLAN))?;
        let mut first_failure = None;
        for path in marked(logs, mark::KEPT)? {
            match put_back(&trial::copy_of(&path, &self.folder), &path, began) {
                Ok(was_changed) => undone.extend(was_changed.then_some(path)),
                Err(error) => _ = first_failure.get_or_insert((path, error)),
            }
        }
        if let Some((path, error)) = first_failure {
            let [path, folder] = [&path, &self.folder].map(|it| it.display());
            bail!("cannot put {path} back ({error}). The originals are kept in {folder}");
        }
        self.is_needed = was_needed;
        Ok(undone)
    }

    /// Returns whether there was anything to remove.
    pub fn remove_set_up(&mut self) -> bool {
        let was_there = self.set_up.iter().any(|path| path.exists());
        remove(std::mem::take(&mut self.set_up));
        was_there
    }

    /// The journal refuses the program a change that could not be undone.
    pub fn check_all_were_kept(&self, logs: &Path) -> Result<()> {
        match marked(logs, mark::NOT_KEPT)?.first() {
            None => Ok(()),
            Some(path) => bail!(
                "the program was not allowed to change {}, since no copy of it could be kept in {}. \
                 Make room there, or pass `--steps all`, which keeps no copies",
                path.display(),
                self.folder.display()
            ),
        }
    }
}

impl Drop for Originals {
    fn drop(&mut self) {
        if !self.is_needed {
            _ = fs::remove_dir_all(&self.folder);
        }
    }
}

/// Returns the files among them. A folder stays if anything else has been put there.
fn remove(paths: BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for path in paths.into_iter().rev() {
        if fs::remove_file(&path).is_ok() {
            files.insert(path);
        } else {
            _ = fs::remove_dir(&path);
        }
    }
    files
}

fn marked(logs: &Path, kind: &str) -> io::Result<BTreeSet<PathBuf>> {
    logs.join(kind).read_dir()?.map(|entry| entry?.path().read_link()).collect()
}

fn status_changed(path: &Path) -> io::Result<u64> {
    path.symlink_metadata().map(|file| trial::stamp(file.ctime(), file.ctime_nsec()))
}

/// Also says whether it is a file that had changed.
fn put_back(copy: &Path, path: &Path, began: u64) -> io::Result<bool> {
    if copy.symlink_metadata()?.is_dir() {
        fs::create_dir_all(path)?;
        return trial::copy_rights_of_folder(copy, path).map(|()| false);
    }
    // Another file of the same size and age may have been moved to its place.
    let is_changed = !trial::is_unchanged(path, copy) || status_changed(path)? > began;
    if is_changed {
        path.parent().map(fs::create_dir_all).transpose()?;
        trial::copy_file(copy, path)?;
    }
    Ok(is_changed)
}
