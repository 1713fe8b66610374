//! Standard output that survives a closed pipe, and files that replace nothing by accident.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::output::report::sanitise;

/// Runs `write` on buffered stdout. A reader that has left, as `head` does, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

/// Writes `cuwhy: MESSAGE` on stderr. Unlike `eprintln!`, it cannot panic.
pub fn note(message: &str) {
    let lines = Vec::from_iter(message.lines().map(sanitise));
    let _ = writeln!(io::stderr(), "cuwhy: {}", lines.join("\n"));
}

/// A file that appears under its name only once it is complete.
#[derive(Debug)]
pub struct OutputFile {
    draft: NamedTempFile,
    target: PathBuf,
    force: bool,
}

impl OutputFile {
    /// Fails at once if `path` exists without `force`, or is one of `inputs` even with it.
    pub fn create(path: &Path, force: bool, inputs: &[&Path]) -> Result<Self> {
        let shown = path.display();
        ensure!(path != Path::new("-"), "this output cannot go to stdout; name a file");
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if let Ok(existing) = fs::symlink_metadata(&target) {
            let is_input =
                |input: &&Path| fs::canonicalize(input).is_ok_and(|input| input == target);
            ensure!(!inputs.iter().any(is_input), "{shown} is the input; choose another name");
            ensure!(existing.is_file(), "{shown} is not a regular file; choose another name");
            ensure!(force, "{shown} exists; choose another name, or pass --force to replace it");
        }
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
        let create = || {
            tempfile::Builder::new()
                .prefix(".cuwhy-")
                .make_in(folder.unwrap_or(Path::new(".")), |draft| File::create_new(draft))
        };
        let draft = crate::plumbing::scratch::guard(create)
            .with_context(|| format!("cannot create {shown}"))?;
        Ok(Self { draft, target, force })
    }

    /// Fills the file and finishes it.
    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let mut out = BufWriter::new(self.draft.as_file());
        write(&mut out)
            .and_then(|()| Ok(out.flush()?))
            .with_context(|| format!("cannot write {}", self.target.display()))?;
        drop(out);
        self.finish()
    }

    fn finish(self) -> Result<()> {
        let outcome = match self.force {
            true => self.draft.persist(&self.target),
            false => self.draft.persist_noclobber(&self.target),
        };
        match outcome {
            Ok(_) => Ok(()),
            Err(failure) => bail!("cannot write {}: {}", self.target.display(), failure.error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn save(path: &Path, force: bool, inputs: &[&Path], text: &str) -> Result<()> {
        OutputFile::create(path, force, inputs)?.write(|out| Ok(out.write_all(text.as_bytes())?))
    }

    #[test]
    fn only_force_replaces_a_file_and_nothing_replaces_the_input() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        save(&path, false, &[], "first").unwrap();
        assert!(save(&path, false, &[], "second").unwrap_err().to_string().contains("--force"));
        assert!(save(&path, true, &[&path], "third").is_err());
        assert!(OutputFile::create(&path, true, &[]).unwrap().write(|_| bail!("no")).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "first");
        save(&path, true, &[], "fourth").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "fourth");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
