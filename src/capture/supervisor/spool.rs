//! A spool as its supervisor sees it: a private folder with the library in it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, StatVfsMountFlags, flock, fstatvfs};
use rustix::io::Errno;
use tempfile::TempDir;

use crate::capture::spool::folder::{SUPERVISION_FILE, is_spool, process_files, untraced_files};
use crate::capture::spool::supervision::Supervision;
use crate::capture::spool::{format, samples, variables};
use crate::trace::Ns;

pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/inject.so"));
const ROOT: u32 = 0;
pub const PRELOAD: &str = "LD_PRELOAD";

/// What the tracer is asked to do.
#[derive(Debug, Default)]
pub struct Options {
    pub cupti: Option<PathBuf>,
    pub delay: Option<Ns>,
    pub duration: Option<Ns>,
    pub waits_for_start: bool,
    pub hangs_only: bool,
    pub mpi: bool,
    pub limit: Option<u64>,
    /// Old records can be removed while it runs.
    pub has_ring: bool,
}

pub struct Spool {
    folder: PathBuf,
    library: PathBuf,
    /// Locked, to tell another run that this spool is in use.
    _claim: Option<File>,
    /// The folder that holds the library, where that is not the spool.
    public: Option<TempDir>,
}

impl Spool {
    /// For one run alone. An error of kind `io::Error` means that the place is unfit, any other
    /// that it is taken.
    pub fn claim(folder: &Path, force: bool) -> Result<Self> {
        let shown = folder.display();
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let claim = File::open(folder)?;
        // Where locks are not supported, the next check must do.
        if flock(&claim, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            bail!(
                "another cuwhy is recording into {shown}; choose another name, with {{rank}} or \
                 {{pid}} in it if a launcher starts several"
            );
        }
        let records = [process_files(folder)?, untraced_files(folder)?].concat();
        ensure!(
            force || records.is_empty(),
            "{shown} holds an earlier recording; read it with `cuwhy report`, or pass --force to \
             replace it"
        );
        let supervision = folder.join(SUPERVISION_FILE);
        ensure!(
            !supervision.exists() || is_spool(folder),
            "{shown} holds files that are not cuwhy's; choose another folder"
        );
        records.iter().try_for_each(|file| remove_process(file))?;
        let mut spool = Self::open(folder).inspect_err(|_| _ = fs::remove_dir(folder))?;
        if claim.metadata()?.uid() == ROOT {
            spool.publish_library();
        }
        Ok(Self { _claim: Some(claim), ..spool })
    }

    /// For any number of programs, adding to what is there.
    pub fn open(folder: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let folder = folder.canonicalize()?;
        let home = if allows_execution(&folder) { folder.clone() } else { executable_folder()? };
        let library = home.join(variables::LIBRARY_NAME);
        if !fs::read(&library).is_ok_and(|present| present == LIBRARY) {
            replace(&library, LIBRARY)?;
        }
        Ok(Self { folder, library, _claim: None, public: None })
    }

    /// Root's children may drop their privileges. They must still be able to load the library, or
    /// nothing would tell that they used CUDA untraced.
    fn publish_library(&mut self) {
        let is_open =
            |folder: &Path| fs::metadata(folder).is_ok_and(|folder| folder.mode() & 0o001 != 0);
        let publish = |base: PathBuf| {
            let base = base.canonicalize().ok()?;
            (base.ancestors().all(is_open) && allows_execution(&base)).then_some(())?;
            let folder = tempfile::Builder::new().prefix(".cuwhy-").tempdir_in(base).ok()?;
            let library = folder.path().join(variables::LIBRARY_NAME);
            replace(&library, LIBRARY).ok()?;
            let readable = || Permissions::from_mode(0o755);
            fs::set_permissions(&library, readable()).ok()?;
            fs::set_permissions(folder.path(), readable()).ok()?;
            symlink(&self.folder, folder.path().join(variables::SPOOL_LINK)).ok()?;
            Some((folder, library))
        };
        // Beside the spool it is in sight of every host and container that sees the spool.
        let bases = [self.folder.join(".."), std::env::temp_dir(), "/tmp".into()];
        if let Some((folder, library)) = bases.into_iter().find_map(publish) {
            (self.public, self.library) = (Some(folder), library);
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes `command` record here, with these options and no inherited ones.
    pub fn inject(&self, command: &mut Command, options: &Options) -> Result<()> {
        Self::eject(command);
        command.envs(self.variables(options)?);
        Ok(())
    }

    /// Takes `command` out of any recording that this process's own environment belongs to, as
    /// after `cuwhy env` or under another `cuwhy run`. Other tools' libraries stay.
    pub fn eject(command: &mut Command) {
        for name in variables::ALL {
            let is_library = [variables::CUDA_INJECTION, variables::NVTX_INJECTION].contains(&name);
            if std::env::var_os(name).is_some_and(|value| !is_library || is_tracer(&value)) {
                command.env_remove(name);
            }
        }
        match other_preloads() {
            others if others == std::env::var_os(PRELOAD) => {}
            Some(others) => _ = command.env(PRELOAD, others),
            None => _ = command.env_remove(PRELOAD),
        }
    }

    /// What steers the library.
    pub fn variables(&self, options: &Options) -> Result<Vec<(&'static str, OsString)>> {
        let cupti = options.cupti.as_deref().map(find_cupti).transpose()?;
        let number = |number: Option<i64>| number.map(|number| number.to_string().into());
        let flag = |is_set: bool| is_set.then(|| "1".into());
        let all = [
            (variables::CUDA_INJECTION, Some(self.library.clone().into())),
            (variables::NVTX_INJECTION, Some(self.library.clone().into())),
            (PRELOAD, options.mpi.then(|| preloads(&self.library)).flatten()),
            (variables::SPOOL, Some(self.folder.clone().into())),
            (variables::CUPTI, cupti.map(OsString::from)),
            (variables::PREFIX, own_prefix().map(OsString::from)),
            (variables::DELAY_NS, number(options.delay)),
            (variables::DURATION_NS, number(options.duration)),
            (variables::WAIT_FOR_START, flag(options.waits_for_start)),
            (variables::HANGS_ONLY, flag(options.hangs_only)),
            (variables::LIMIT_BYTES, Some(self.limit(options).to_string().into())),
            (variables::RING, flag(options.has_ring)),
        ];
        Ok(all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }

    /// By default it leaves room for the trace that is made from the spool, and for the program.
    pub fn limit(&self, options: &Options) -> u64 {
        const LEAST: u64 = 8 << 20;
        let free = rustix::fs::statvfs(&self.folder)
            .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        options.limit.unwrap_or((free / 4).clamp(LEAST, variables::DEFAULT_LIMIT))
    }

    pub fn can_preload(&self) -> bool {
        preloads(&self.library).is_some()
    }

    pub fn describe(&self, supervision: &Supervision) -> io::Result<()> {
        replace(&self.folder.join(SUPERVISION_FILE), &serde_json::to_vec(supervision)?)
    }

    /// For a spool that is kept once nothing records into it.
    pub fn remove_library(&mut self) {
        self.public = None;
        _ = fs::remove_file(self.folder.join(variables::LIBRARY_NAME));
    }

    /// Removes what cuwhy put there, and the folder if that was all.
    pub fn remove(mut self) {
        self.remove_library();
        let files = [process_files(&self.folder), untraced_files(&self.folder)];
        for file in files.into_iter().flatten().flatten() {
            _ = remove_process(&file);
        }
        _ = fs::remove_file(self.folder.join(SUPERVISION_FILE));
        _ = fs::remove_dir(&self.folder);
    }
}

/// The value of `PRELOAD`; `None` for a path that the loader would split, at a space or a colon.
/// The library is first, since another tool's `MPI_` functions call the `PMPI_` ones, and so no
/// later tool.
pub fn preloads(library: &Path) -> Option<OsString> {
    let is_split = library.as_os_str().as_encoded_bytes().iter().any(|byte| b" :".contains(byte));
    let libraries = [Some(library.into()), other_preloads()];
    (!is_split).then(|| Vec::from_iter(libraries.into_iter().flatten()).join(":".as_ref()))
}

/// The inherited value of `PRELOAD`, without another recording's tracer.
fn other_preloads() -> Option<OsString> {
    let inherited = std::env::var_os(PRELOAD)?;
    let libraries = inherited.as_bytes().split(|byte| b" :".contains(byte)).map(OsStr::from_bytes);
    if !libraries.clone().any(is_tracer) {
        return Some(inherited);
    }
    let others =
        Vec::from_iter(libraries.filter(|library| !library.is_empty() && !is_tracer(library)));
    (!others.is_empty()).then(|| others.join(":".as_ref()))
}

fn is_tracer(library: &OsStr) -> bool {
    Path::new(library).ends_with(variables::LIBRARY_NAME)
}

/// The Python environment that holds this program and NVIDIA's wheels, as after `pipx install`.
fn own_prefix() -> Option<PathBuf> {
    let prefix = std::env::current_exe().ok()?.parent()?.parent()?.to_owned();
    prefix.join("pyvenv.cfg").exists().then_some(prefix)
}

fn remove_process(records: &Path) -> io::Result<()> {
    _ = fs::remove_file(samples::beside(records));
    _ = fs::remove_dir_all(records.with_extension(format::RING_EXTENSION));
    fs::remove_file(records)
}

/// The library itself, or the folder that holds it.
fn find_cupti(path: &Path) -> Result<PathBuf> {
    let missing = || format!("--cupti {}: no libcupti is there", path.display());
    let path = std::path::absolute(path).with_context(missing)?;
    let names = ["libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8", "libcupti.so"];
    let inside = names.map(|name| path.join(name));
    std::iter::once(path.clone()).chain(inside).find(|file| file.is_file()).with_context(missing)
}

/// Never writes into the old file, which a running program may have mapped.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    draft.write_all(bytes)?;
    draft.persist(path)?;
    Ok(())
}

pub fn allows_execution(folder: &Path) -> bool {
    let is_noexec =
        |open| fstatvfs(open).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::NOEXEC));
    File::open(folder).is_ok_and(|open| !is_noexec(open))
}

/// For the library, when the spool is on a `noexec` mount.
fn executable_folder() -> io::Result<PathBuf> {
    let named = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = [named("XDG_CACHE_HOME"), named("HOME").map(|home| home.join(".cache"))];
    let folder = |base: PathBuf| base.join(concat!("cuwhy/", env!("CARGO_PKG_VERSION")));
    let mut folders = caches.into_iter().chain([named("XDG_RUNTIME_DIR")]).flatten().map(folder);
    let is_fit = |folder: &PathBuf| {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
            && allows_execution(folder)
    };
    folders.find(is_fit).ok_or_else(|| io::Error::other("libraries cannot be loaded from there"))
}
