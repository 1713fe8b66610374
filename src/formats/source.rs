//! Where the bytes of one input lie: in a file, or in a copy of a pipe or of an archive's member.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use super::input::{self, Input};
use super::kind::FileKind;
use super::unpack::Packing;

/// Separates the name of a file from that of a trace inside it.
pub const INSIDE: char = '#';

/// It can be opened any number of times.
#[derive(Clone)]
pub struct Source {
    /// As the user would give it.
    pub name: PathBuf,
    /// The name of the one trace in it that was asked for.
    pub(super) chosen: Option<PathBuf>,
    copy: Option<Slice>,
}

impl Source {
    pub fn at(path: &Path) -> Self {
        Self { name: path.to_owned(), chosen: None, copy: None }
    }

    /// Takes all that a pipe gives, which for `-` is stdin.
    pub(super) fn drain(path: &Path) -> Result<Self> {
        let mut stream = if path == Path::new("-") {
            ensure!(!io::stdin().is_terminal(), "stdin is a terminal; pipe a trace into it");
            Input::raw(io::stdin(), None)?
        } else {
            Input::raw(File::open(path)?, None)?
        };
        if let (None, FileKind::Refused(why)) =
            (Packing::of(&stream.head), FileKind::of(&stream.head))
        {
            bail!(why);
        }
        let copy = Slice::empty()?.followed_by(&mut stream)?;
        Ok(Self { copy: Some(copy), ..Self::at(path) })
    }

    /// The files of a tar archive. Their names are only shown: nothing is written under them.
    pub(super) fn members(&self) -> Result<Vec<Self>> {
        let read = || -> Result<_> {
            let (mut archive, mut last) = (tar::Archive::new(self.open()?), Slice::empty()?);
            let mut members = Vec::new();
            for entry in archive.entries()? {
                let mut entry = entry?;
                if !entry.header().entry_type().is_dir() {
                    last = last.followed_by(&mut entry)?;
                    ensure!(last.end - last.start == entry.size(), "it was cut short");
                    let name = inside(&self.name, &entry.path()?.to_string_lossy());
                    members.push(Self { name, chosen: None, copy: Some(last.clone()) });
                }
            }
            // The checksum of a packed archive comes after its last member.
            io::copy(&mut archive.into_inner(), &mut io::sink())?;
            Ok(members)
        };
        read().context("the tar archive cannot be unpacked")
    }

    pub(super) fn open(&self) -> Result<Input> {
        match &self.copy {
            Some(slice) => Input::unpacked(slice.clone(), slice.end - slice.start),
            None => {
                let file = File::open(&self.name)?;
                let length = file.metadata()?.len();
                Input::unpacked(file, length)
            }
        }
    }

    /// Its text up to a length in bytes, for the small JSON files that cuwhy writes itself.
    pub fn text(&self, length: u64) -> Result<String> {
        let mut bytes = Vec::new();
        input::text(self.open()?).take(length).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The file that has the input's very bytes, for SQLite and nsys to open where it is.
    pub(super) fn plain_file(&self, input: &Input) -> Option<&Path> {
        (self.copy.is_none() && !input.was_packed).then_some(&self.name)
    }

    /// Its name, with that of the one trace in it that was asked for.
    pub fn wanted(&self) -> &Path {
        self.chosen.as_ref().unwrap_or(&self.name)
    }

    pub(super) fn is_folder(&self) -> bool {
        self.copy.is_none() && self.name.is_dir()
    }

    /// Without the folders and the archive that it lies in.
    pub fn file_name(&self) -> String {
        let name = self.name.file_name().unwrap_or_default().to_string_lossy();
        let member = self.copy.as_ref().and(name.rsplit_once(INSIDE));
        member.map_or(&*name, |(_, member)| member).to_owned()
    }

    /// The name that a file in the same folder would have.
    pub fn beside(&self, file_name: &str) -> PathBuf {
        match self.name.to_str().and_then(|name| name.strip_suffix(&self.file_name())) {
            Some(folder) => format!("{folder}{file_name}").into(),
            None => self.name.with_file_name(file_name),
        }
    }
}

pub fn inside(file: &Path, part: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(format!("{INSIDE}{part}"));
    name.into()
}

/// The first few, for an error that asks the user to choose.
pub fn some_names<'a>(names: impl ExactSizeIterator<Item = &'a Path>) -> String {
    const SHOWN: usize = 8;
    let more = if names.len() > SHOWN { "\n  …" } else { "" };
    let lines = names.take(SHOWN).map(|name| format!("\n  {}", name.display()));
    format!("these:{}{more}", String::from_iter(lines))
}

/// A stretch of a temporary file that has no name, so that nothing can leave it behind.
#[derive(Clone)]
struct Slice {
    file: Arc<Mutex<File>>,
    start: u64,
    end: u64,
}

impl Slice {
    fn empty() -> Result<Self> {
        let file = tempfile::tempfile().map_err(input::copy_failure)?;
        Ok(Self { file: Arc::new(Mutex::new(file)), start: 0, end: 0 })
    }

    /// It must be the file's last, and not have been read yet.
    fn followed_by(&self, bytes: &mut impl Read) -> Result<Self> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let length = input::copy(bytes, &mut *file)?;
        Ok(Self { file: Arc::clone(&self.file), start: self.end, end: self.end + length })
    }
}

impl Read for Slice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.start))?;
        let length = (&mut *file).take(self.end - self.start).read(buffer)?;
        self.start += length as u64;
        Ok(length)
    }
}
