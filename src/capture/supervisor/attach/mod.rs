//! Joins a job that was started without cuwhy. docs/attach.md says why each step is safe.
//!
//! `look` watches the job from outside. If it moves, `safe_point` finds a thread that can be
//! borrowed, and `stub` has that thread start another, which loads the tracer.

mod access;
mod hold;
mod images;
mod job;
mod look;
mod python;
mod safe_point;
mod stub;
mod visit;

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use tempfile::TempDir;

pub use self::job::{GpuProcess, Job, gpu_processes};
pub use self::look::{Look, Observer, SeenThread, Verdict};
pub use self::visit::{Visit, visit};
use super::spool::{LIBRARY, Options, Spool, allows_execution};
use super::{maps, processes};
use crate::capture::spool::headers::{self, ProcessHeader};
use crate::capture::spool::variables;
use crate::plumbing::{scratch, units};

const FOLDER_PREFIX: &str = "cuwhy-attach-";
/// Loading libcupti from a network file system takes seconds.
const TIME_TO_START: Duration = Duration::from_secs(15);
/// The tracer waits two seconds for a CUPTI that is blocked, and then lets go of the disk anyway.
const TIME_TO_LEAVE: Duration = Duration::from_secs(4);

/// A temporary spool. The tracers in it record for as long as it lives.
pub struct Attachment {
    folder: TempDir,
    /// Locked: the spool, by which the tracers know that cuwhy is there, and each entered process.
    claims: Vec<File>,
    entered: Vec<u32>,
    /// In bytes.
    pub limit: u64,
}

impl Attachment {
    pub fn open(job: &Job, options: &Options) -> Result<Self> {
        for (folder, pid) in processes::spools(Some(job.root)) {
            let is_attachment = folder.to_string_lossy().contains(FOLDER_PREFIX);
            let is_live = headers::read(&folder)
                .is_ok_and(|all| all.iter().any(ProcessHeader::may_be_running));
            ensure!(
                is_attachment || !is_live,
                "cuwhy traces process {pid} already; use `cuwhy snapshot {pid}`"
            );
        }
        let bases = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
        let (folder, claim) = bases.iter().find_map(|base| shared_folder(base, job)).context(
            "there is no temporary folder that the job sees and can load a library from; name one in TMPDIR",
        )?;
        let unwritten = || format!("cannot record into {}", folder.path().display());
        let spool = Spool::open(folder.path()).with_context(unwritten)?;
        // With a supervisor, the tracer says nothing on the job's stderr.
        let started = (variables::STARTED_NS, units::unix_now().to_string().into());
        let settings = spool.variables(options)?.into_iter().chain([started]);
        let settings = settings
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat());
        fs::write(folder.path().join(variables::ATTACH_SETTINGS), Vec::from_iter(settings))
            .with_context(unwritten)?;
        Ok(Self { limit: spool.limit(options), folder, claims: vec![claim], entered: Vec::new() })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Has the process load the tracer, and does not wait for that.
    pub fn enter(&mut self, pid: u32, observer: &mut Observer) -> Result<()> {
        access::check(pid)?;
        let claim = File::open(format!("/proc/{pid}")).context("it has ended")?;
        let is_taken =
            flock(&claim, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK);
        ensure!(!is_taken, "another cuwhy is attached to it");
        let library = match earlier_library(pid) {
            Some(path) => stub::Library::Loaded(path),
            None => stub::Library::New(self.folder().join(variables::LIBRARY_NAME)),
        };
        safe_point::enter(pid, &library, self.folder(), &mut observer.dumper.files)?;
        self.claims.push(claim);
        self.entered.push(pid);
        Ok(())
    }

    /// Returns once the tracer has started in every entered process, or has said why it cannot.
    pub fn await_start(&self) -> Result<Vec<ProcessHeader>> {
        let deadline = Instant::now() + TIME_TO_START;
        loop {
            let headers = headers::read(self.folder())?;
            let has_started = |pid: u32| headers.iter().any(|it| it.pid() == pid && it.used_cuda());
            let Some(&pid) = self.entered.iter().find(|&&pid| !has_started(pid)) else {
                return Ok(headers);
            };
            ensure!(processes::is_alive(pid), "process {pid} ended before it could be recorded");
            if Instant::now() > deadline {
                match headers.iter().any(|it| it.pid() == pid) {
                    true => bail!("CUPTI did not start in process {pid} within {TIME_TO_START:?}"),
                    false => bail!(
                        "process {pid} did not load the tracer within {TIME_TO_START:?}. Its C library may be \
                         older than the one that cuwhy was built for, or it may not be allowed to map code or to use {}",
                        self.folder().display()
                    ),
                }
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Returns the processes whose tracer has not left in time, because CUPTI is blocked.
    pub fn leave(self) -> Vec<u32> {
        let Self { folder, claims, mut entered, .. } = self;
        drop((folder, claims));
        let deadline = Instant::now() + TIME_TO_LEAVE;
        while !entered.is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
            entered.retain(|&pid| {
                processes::threads(pid).any(|tid| {
                    processes::thread_name(pid, tid).as_bytes()
                        == variables::ATTACHED_THREAD.to_bytes()
                })
            });
        }
        entered
    }
}

/// It tells this build's tracer from any other that a process may have loaded.
fn folder_prefix() -> String {
    format!("{FOLDER_PREFIX}{:08x}-", twox_hash::XxHash64::oneshot(0, LIBRARY) as u32)
}

/// A new folder under `base`, and the lock on it, if the job can load a library from there.
fn shared_folder(base: &Path, job: &Job) -> Option<(TempDir, File)> {
    let base = base.canonicalize().ok()?;
    let is_seen = job.on_gpu.iter().all(|&pid| access::sees_same_file(pid, &base));
    (is_seen && allows_execution(&base)).then_some(())?;
    let folder = scratch::guard(|| scratch::private(&folder_prefix()).tempdir_in(base)).ok()?;
    let claim = File::open(folder.path()).ok()?;
    flock(&claim, FlockOperation::NonBlockingLockExclusive).ok()?;
    Some((folder, claim))
}

/// The path under which an earlier attach loaded this build's tracer. The file is gone.
fn earlier_library(pid: u32) -> Option<PathBuf> {
    let prefix = folder_prefix();
    maps::read(pid).into_iter().filter(|region| region.is_executable).find_map(|region| {
        let folder = region.path.parent()?;
        let is_ours = folder.file_name()?.as_bytes().starts_with(prefix.as_bytes());
        is_ours.then(|| folder.join(variables::LIBRARY_NAME))
    })
}
