//! What all threads of one process share. It exists from the first NVTX or CUDA call on.

use std::collections::HashMap;
use std::io::Write;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU8, AtomicU32};
use std::sync::{Mutex, Once, OnceLock};

use crate::encode::Record;
use crate::format::{self, chunk, header};
use crate::session::Session;
use crate::settings::{self, Settings};
use crate::spool::{ChunkWriter, Spool};
use crate::sys::{self, lock};
use crate::{exchanges, nvtx, stacks, thread, variables};

/// Never freed: exit handlers and late threads may call in at any time.
static TRACER: AtomicPtr<Tracer> = AtomicPtr::new(null_mut());
static STATE: AtomicU8 = AtomicU8::new(UNSTARTED);
static HOOKS_FORKS: AtomicBool = AtomicBool::new(false);
const UNSTARTED: u8 = 0;
const STARTING: u8 = 1;
const SETTLED: u8 = 2;

/// Tables that a program can grow without end are emptied at this size.
pub const TABLE_LIMIT: usize = 1 << 16;

pub struct Tracer {
    pub settings: Settings,
    pub spool: Spool,
    pub session: OnceLock<Option<Session>>,
    pub threads: thread::LogPool,
    pub stacks: stacks::StackIds,
    pub ranges: nvtx::Ranges,
    pub exchanges: exchanges::Counts,
    pub heartbeat: Once,
    /// While it is off, there are no GPU records and threads keep only their latest calls.
    is_recording: AtomicBool,
    /// How many more rare calls may be kept for good while recording is off.
    rare_calls_left: AtomicI64,
    /// Likewise for each kind of definition while it is off, which must not fill a disk.
    spare_definitions: [AtomicI64; 32],
    definitions: Mutex<ChunkWriter>,
    texts: Mutex<HashMap<Box<[u8]>, u32>>,
    last_text: AtomicU32,
}

#[inline]
pub fn current() -> Option<&'static Tracer> {
    // SAFETY: null or a leaked tracer.
    unsafe { TRACER.load(Acquire).as_ref() }
}

/// The tracer, started if need be; `None` if this process cannot be traced.
pub fn obtain() -> Option<&'static Tracer> {
    loop {
        if STATE.load(Acquire) == SETTLED {
            return current();
        }
        if STATE.compare_exchange(UNSTARTED, STARTING, AcqRel, Acquire).is_ok() {
            if !HOOKS_FORKS.swap(true, Relaxed) {
                sys::pthread_atfork(None, None, Some(after_fork));
            }
            // This hook belongs to the library's own copy of std.
            std::panic::set_hook(Box::new(report_panic));
            if let Some(tracer) = crate::guarded(Tracer::create) {
                TRACER.store(Box::into_raw(Box::new(tracer)), Release);
            }
            STATE.store(SETTLED, Release);
        }
        std::thread::yield_now();
    }
}

/// A new tracer, in place of one that has retired.
pub fn renew() -> Option<&'static Tracer> {
    STATE.store(UNSTARTED, Release);
    obtain()
}

/// From now on every hook of this process does nothing.
pub fn retire() {
    TRACER.store(null_mut(), Release);
}

/// A child forked before CUDA started gets a tracer of its own; one forked later cannot use CUDA.
extern "C" fn after_fork() {
    if current().is_none_or(|parent| parent.session.get().is_none()) {
        let was_forgotten = current().is_none() && STATE.load(Acquire) == SETTLED;
        STATE.store(if was_forgotten { SETTLED } else { UNSTARTED }, Release);
    }
    current().inspect(|parent| parent.spool.release_in_child());
    TRACER.store(null_mut(), Release);
    thread::forget();
}

fn report_panic(panic: &std::panic::PanicHookInfo) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    if !REPORTED.swap(true, Relaxed) {
        complain(&format!("the tracer has a bug, and records may be missing: {panic}"));
    }
}

fn complain(message: &str) {
    _ = std::io::stderr().write_all(format!("cuwhy: {message}\n").as_bytes());
}

impl Tracer {
    fn create() -> Option<Self> {
        let settings = Settings::from_environment();
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let is_wsl = release.to_lowercase().contains("microsoft");
        let clock = if is_wsl { sys::CLOCK_MONOTONIC_RAW } else { sys::CLOCK_REALTIME };
        let spool = Spool::create(&settings.spool, clock, settings.has_ring).inspect_err(|error| {
            complain(&format!(
                "process {} is not traced: cannot write in {}: {error}. \
                 Make room there, or choose another place with --spool.",
                std::process::id(),
                settings.spool.display(),
            ));
        });
        let tracer = Self {
            spool: spool.ok()?,
            session: OnceLock::new(),
            threads: thread::LogPool::new(),
            stacks: Default::default(),
            ranges: Default::default(),
            exchanges: Default::default(),
            heartbeat: Once::new(),
            is_recording: AtomicBool::new(!settings.hangs_only),
            rare_calls_left: AtomicI64::new(50_000),
            spare_definitions: [const { AtomicI64::new(20_000) }; 32],
            definitions: Mutex::new(ChunkWriter::new(chunk::DEFINITIONS)),
            texts: Mutex::default(),
            last_text: AtomicU32::new(0),
            settings,
        };
        tracer.spool.set(header::HANGS_ONLY, tracer.settings.hangs_only.into());
        tracer.spool.set(header::LIMIT, tracer.settings.limit);
        tracer.record_rank();
        let program = std::env::current_exe().unwrap_or_default();
        tracer.define(&format::Process {
            name: program.file_name().unwrap_or_default().as_encoded_bytes(),
            tracer_version: env!("CARGO_PKG_VERSION").as_bytes(),
            kernel_release: release.trim().as_bytes(),
        });
        Some(tracer)
    }

    fn record_rank(&self) {
        let (rank, size) = variables::rank_and_size().unzip();
        self.spool.set(header::RANK, rank.map_or(0, |rank| u64::from(rank) + 1));
        self.spool.set(header::LAUNCHER_SIZE, size.flatten().unwrap_or(0).into());
        self.spool.set(header::HAS_MPI_LAUNCHER, variables::has_mpi_launcher().into());
    }

    /// For when CUDA starts and reads them: a program may set its own variables until then.
    pub fn record_environment(&self) {
        self.record_rank();
        for (name, value) in settings::cuda_variables() {
            self.define(&format::Variable { name: name.as_bytes(), value: value.as_bytes() });
        }
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        self.is_recording.load(Relaxed)
    }

    pub fn set_recording(&self, is_on: bool) {
        self.is_recording.store(is_on, Release);
        self.spool.set(header::IS_RECORDING, is_on.into());
    }

    pub fn may_keep(&self) -> bool {
        self.rare_calls_left.fetch_sub(1, Relaxed) > 0
    }

    pub fn define<R: Record>(&self, record: &R) {
        let spare = &self.spare_definitions[usize::from(R::TAG)];
        if self.is_recording() || spare.fetch_sub(1, Relaxed) > 0 {
            lock(&self.definitions).append(&self.spool, record);
        }
    }

    pub fn text(&self, bytes: &[u8]) -> u32 {
        if bytes.is_empty() {
            return 0;
        }
        let mut texts = lock(&self.texts);
        if let Some(&id) = texts.get(bytes) {
            return id;
        }
        if texts.len() >= TABLE_LIMIT {
            texts.clear();
        }
        let id = self.last_text.fetch_add(1, Relaxed).wrapping_add(1);
        self.define(&format::Text { id, bytes });
        texts.insert(bytes.into(), id);
        id
    }

    /// Tells the user: through the report, and at once where no `cuwhy run` is watching.
    pub fn note(&self, sentence: &str) {
        self.define(&format::Note { text: sentence.as_bytes() });
        self.warn_unsupervised(sentence);
    }

    /// CUDA has started, and cannot be traced.
    pub fn refuse(&self, reason: &str) {
        self.note(reason);
        self.set_recording(false);
        self.spool.set(header::REFUSED, self.spool.now());
    }

    pub fn warn_unsupervised(&self, sentence: &str) {
        if self.settings.supervised_since.is_none() {
            complain(sentence);
        }
    }
}
