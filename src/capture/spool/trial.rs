//! What the supervisor and the libraries of `try` tell each other, as lines of words in one folder.
//! All come from one build, so this is no public format.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
#[cfg(unix)]
use std::{fs, io};

/// Names the folder. It holds the plan, the journal, and a log for each process.
pub const FOLDER: &str = "CUWHY_TRY";
pub const PLAN: &str = "plan";
pub const LOG_EXTENSION: &str = "log";
/// Has an entry for each file that is about to be written: the `Access`, the file's size and its
/// `stamp`, each followed by a space, and then its path and a NUL.
pub const JOURNAL: &str = "journal";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// The file is emptied, or new.
    Replace,
    Append,
    Update,
    /// A file or a folder gets this name.
    Rename,
}

impl Access {
    pub const ALL: [Self; 4] = [Self::Replace, Self::Append, Self::Update, Self::Rename];
}

/// Is set for a run that is to be undone, and names the folder for copies of the files that it changes.
pub const ORIGINALS: &str = "CUWHY_TRY_ORIGINALS";

/// Folders beside the journal. Each has a symbolic link to every path of its kind.
pub mod mark {
    pub const CREATED: &str = "created";
    /// Created by the first run before its first step. The Python module moves these marks here.
    pub const STAYS: &str = "stays";
    pub const KEPT: &str = "kept";
    /// Copying it failed, so the program was not allowed to change it.
    pub const NOT_KEPT: &str = "not-kept";
    pub const ALL: [&str; 4] = [CREATED, STAYS, KEPT, NOT_KEPT];
}

/// Where the original of an absolute path is kept.
pub fn copy_of(path: &Path, originals: &Path) -> PathBuf {
    originals.join(path.strip_prefix("/").unwrap_or(path))
}

/// Copies a symbolic link as a link, and a file with its time. A file that is there is written in
/// place, which keeps its owner and its hard links.
#[cfg(unix)]
pub fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_symlink() || to.is_symlink() {
        _ = fs::remove_file(to);
    }
    if from.is_symlink() {
        return std::os::unix::fs::symlink(from.read_link()?, to);
    }
    let modified = from.metadata()?.modified()?;
    // A file that is read-only can still be replaced.
    if let Err(error) = fs::copy(from, to) {
        fs::remove_file(to).map_err(|_| error)?;
        fs::copy(from, to)?;
    }
    // Only its owner may set a file's time.
    _ = fs::File::open(to)?.set_modified(modified);
    copy_owner(from, to)
}

/// Its owner can always put files into it.
#[cfg(unix)]
pub fn copy_rights_of_folder(from: &Path, to: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mode = from.metadata()?.permissions().mode();
    // Some file systems have no modes.
    _ = fs::set_permissions(to, fs::Permissions::from_mode(mode | 0o700));
    copy_owner(from, to)
}

/// As far as this user may give a file away.
#[cfg(unix)]
fn copy_owner(from: &Path, to: &Path) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, chown};
    let original = from.metadata()?;
    _ = chown(to, Some(original.uid()), Some(original.gid()));
    Ok(())
}

/// Whether a file or a link is as it was when `copy_file` copied it.
pub fn is_unchanged(path: &Path, copy: &Path) -> bool {
    let state = |path: &Path| {
        let file = path.symlink_metadata().ok()?;
        Some((path.read_link().ok(), file.len(), file.modified().ok().filter(|_| file.is_file())))
    };
    state(copy).is_some() && state(copy) == state(path)
}

/// Whether it names a folder of compiled code. Runs share that, and it is none of their results.
pub fn is_compilers_cache(name: &OsStr) -> bool {
    const STARTS: [&str; 5] = ["__pycache__", ".cupy", ".nv", ".triton", "torchinductor_"];
    STARTS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// These move such a folder.
pub const CACHE_VARIABLES: [&str; 3] =
    ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"];

/// When a file was last changed.
pub fn stamp(seconds: i64, nanoseconds: i64) -> u64 {
    seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds) as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Change {
    PutOffWait,
    KeepMemory,
    LiftBarrier,
    PinBuffer,
}

impl Change {
    pub const ALL: [Self; 4] =
        [Self::PutOffWait, Self::KeepMemory, Self::LiftBarrier, Self::PinBuffer];
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Time,
    /// Note what is launched and copied.
    Check,
    /// The same, with work held back, so that a race is lost.
    Provoke,
    /// Check, and note the stacks at which a change could be made.
    Survey,
}

/// A change at one line of the program.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub change: Change,
    /// How many calls the line makes in a process.
    pub calls: u64,
    pub stacks: Vec<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub purpose: Purpose,
    /// The numbers of the first and last timed submissions, from one; zeros for none.
    pub window: [u64; 2],
    /// The host sleeps this many nanoseconds for each of those.
    pub delay: u64,
    pub edits: Vec<Edit>,
}

impl Plan {
    pub fn to_text(&self) -> String {
        let [first, last] = self.window;
        let mut text = format!("{} {first} {last} {}", self.purpose as u8, self.delay);
        for edit in &self.edits {
            text += &format!("\n{} {}", edit.change as u8, edit.calls);
            text.extend(edit.stacks.iter().map(|stack| format!(" {stack}")));
        }
        text
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let numbers = |line: &str| line.split(' ').map(|word| word.parse().ok()).collect();
        let lines: Vec<Vec<u64>> = text.lines().map(numbers).collect::<Option<_>>()?;
        let (&[purpose, first, last, delay], edits) =
            lines.split_first().map(|(a, b)| (&a[..], b))?
        else {
            return None;
        };
        let edit = |line: &Vec<u64>| {
            let (&[change, calls], stacks) = line.split_first_chunk()?;
            Some(Edit { change: *Change::ALL.get(change as usize)?, calls, stacks: stacks.into() })
        };
        let purposes = [Purpose::Time, Purpose::Check, Purpose::Provoke, Purpose::Survey];
        Some(Self {
            purpose: *purposes.get(purpose as usize)?,
            window: [first, last],
            delay,
            edits: edits.iter().map(edit).collect::<Option<_>>()?,
        })
    }
}

/// The first of a log line's fields, which tabs separate.
pub mod tag {
    /// The timed part's nanoseconds.
    pub const TIME: &str = "time";
    /// Each with a hash.
    pub const LAUNCH: &str = "launch";
    pub const UPLOAD: &str = "upload";
    pub const DOWNLOAD: &str = "download";
    /// A copy whose bytes are not read.
    pub const UNREAD: &str = "unread";
    pub const SUBMISSION: &str = "submission";
    /// An edit has changed a call for the first time: its index.
    pub const CHANGED: &str = "changed";
    /// A call that could be changed: its stack's key, and the change.
    pub const CALL: &str = "call";
    /// A stack's key, and a frame: start, end, bias, size, time, build id, address and path.
    pub const NATIVE: &str = "native";
    /// A stack's key, and a frame: line, function and file.
    pub const PYTHON: &str = "python";
}
