//! The tracer's hold on CUPTI, from the start of CUDA on.

use std::path::Path;
use std::sync::{Mutex, OnceLock};

use cupti_sys::*;

use crate::background::{self, Flusher};
use crate::cupti::{Cupti, Subscriber};
use crate::format::{self, header};
use crate::functions::{Function, Functions};
use crate::sys::lock;
use crate::tracer::{self, Tracer};
use crate::{activity, buffers, calls, guest, handles, kineto, locate, untraced};

/// Why there was no session when CUDA started.
static REFUSAL: OnceLock<String> = OnceLock::new();

pub struct Session {
    pub cupti: Cupti,
    pub functions: Functions,
    pub locations: calls::runtime::Locations,
    pub handles: handles::Handles,
    pub buffers: buffers::BufferPool,
    pub activity: activity::Decoder,
    pub flusher: Flusher,
    pub driver_release: String,
    /// CUPTI wants one thread at a time to use it. `None` once the tracer is dismissed.
    subscriber: Mutex<Option<Subscriber>>,
    window: Mutex<RecordingGates>,
}

/// Recording is on while both the clock and the program allow it.
#[derive(Clone, Copy, Default)]
pub struct RecordingGates {
    pub clock_allows: bool,
    pub program_allows: bool,
    /// The GPU's records go to `torch.profiler`. Calls are logged all the same.
    is_lent: bool,
}

enum Refusal {
    /// Worth mentioning only if no other copy works.
    Missing(String),
    Unusable(String),
    Taken,
}

#[inline]
pub fn current() -> Option<(&'static Tracer, &'static Session)> {
    let tracer = tracer::current()?;
    Some((tracer, tracer.session.get()?.as_ref()?))
}

pub fn start() {
    let Some(tracer) = tracer::obtain() else { return untraced::announce() };
    let mut is_first = false;
    let session = tracer.session.get_or_init(|| {
        is_first = true;
        tracer.record_environment();
        Session::open(tracer).map_err(|reason| tracer.refuse(REFUSAL.get_or_init(|| reason))).ok()
    });
    if is_first && let Some(session) = session {
        session.begin(tracer);
    }
}

/// For a process in which CUDA has started, with or without the tracer: says why it cannot be
/// recorded. Unlike `start`, it leaves no mark if it fails, and so can be tried again.
pub fn join() -> Result<(), String> {
    let tracer = tracer::obtain().ok_or("the tracer cannot write in its temporary folder")?;
    if tracer.session.get().is_none() && tracer.session.set(Some(Session::open(tracer)?)).is_ok() {
        tracer.record_environment();
        if let Some((tracer, session)) = current() {
            session.begin(tracer);
        }
    }
    REFUSAL.get().cloned().map_or(Ok(()), Err)
}

impl Session {
    fn open(tracer: &Tracer) -> Result<Self, String> {
        let mapped = locate::mapped_files();
        let chosen = tracer.settings.cupti.clone();
        let mut reason = "no libcupti was found".to_owned();
        for path in chosen.clone().map_or_else(|| locate::candidates(&mapped), |path| vec![path]) {
            match Self::attach(tracer, &path) {
                Ok(session) => {
                    tracer.define(&format::Cupti { path: path.as_os_str().as_encoded_bytes() });
                    let driver_release = locate::driver_release(&mapped).unwrap_or("").to_owned();
                    return Ok(Self { driver_release, ..session });
                }
                Err(Refusal::Taken) => {
                    return Err(
                        "CUDA was not traced: another profiler or a debugger holds CUPTI. \
                                Run the program without Nsight, cuda-gdb, compute-sanitizer or a \
                                profiler of its own."
                            .into(),
                    );
                }
                Err(Refusal::Missing(why)) if path.is_absolute() || chosen.is_some() => {
                    reason = why
                }
                Err(Refusal::Missing(_)) => {}
                Err(Refusal::Unusable(why)) => reason = why,
            }
        }
        Err(format!(
            "CUDA was not traced: {reason}. Install the CUPTI that matches the driver, from the \
             CUDA toolkit or with `pip install nvidia-cuda-cupti` (`nvidia-cuda-cupti-cu12` for \
             CUDA 12), or name it with --cupti PATH."
        ))
    }

    fn attach(tracer: &Tracer, path: &Path) -> Result<Self, Refusal> {
        let cupti = Cupti::load(path).map_err(Refusal::Missing)?;
        let refusal = |status| match status {
            CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => Refusal::Taken,
            _ => Refusal::Unusable(format!("{} gave {}", path.display(), cupti.describe(status))),
        };
        let subscriber = cupti.subscribe(Some(calls::on_callback)).map_err(refusal)?;
        // Older versions lack these, and work without them.
        _ = cupti.use_system_thread_ids();
        _ = cupti.switch_on(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER);
        _ = cupti.switch_on(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER);
        let registered = cupti.register(Some(buffers::on_request), Some(buffers::on_complete));
        registered.inspect_err(|_| _ = cupti.unsubscribe(subscriber)).map_err(refusal)?;
        Ok(Self {
            functions: Functions::new(tracer, &cupti),
            locations: Default::default(),
            handles: Default::default(),
            buffers: Default::default(),
            activity: activity::Decoder::new(tracer, &cupti),
            flusher: Flusher::new(tracer),
            driver_release: String::new(),
            window: Mutex::default(),
            subscriber: Mutex::new(Some(subscriber)),
            cupti,
        })
    }

    fn begin(&'static self, tracer: &'static Tracer) {
        let now = tracer.spool.now();
        tracer.set_recording(false);
        self.change_window(tracer, false, |window| {
            window.clock_allows = self.flusher.allows(tracer, now);
            window.program_allows = !tracer.settings.waits_for_start;
        });
        let notices = [
            (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED),
            (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING),
            (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED),
            (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING),
            (CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR),
        ];
        if let Some(subscriber) = *lock(&self.subscriber) {
            for (domain, id) in self.functions.ids().chain(notices) {
                _ = self.cupti.enable_callback(subscriber, domain, id);
            }
        }
        tracer.spool.set(header::HEARTBEAT, now);
        tracer.spool.set(header::FLUSHED, now);
        tracer.spool.set(header::IS_FORKED, self.flusher.is_in_forked_child.into());
        tracer.spool.set(header::ATTACHED, now);
        // That would outlast `cuwhy attach`, which must leave the job as it found it.
        if !guest::is_staying() {
            kineto::intercept(self);
        }
        background::start(tracer, self);
    }

    /// For use inside a callback, and so it waits for no other thread. Callbacks that stay on
    /// because of that are ignored.
    #[cold]
    pub fn mute(&self, function: &Function) {
        if let Ok(subscriber) = self.subscriber.try_lock()
            && let Some(subscriber) = *subscriber
        {
            _ = self.cupti.disable_callback(subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, function.id);
        }
    }

    pub fn window(&self) -> RecordingGates {
        *lock(&self.window)
    }

    /// CUPTI is on for a little longer than the log, so that no logged launch lacks its record.
    pub fn change_window(
        &self,
        tracer: &Tracer,
        is_by_program: bool,
        change: impl FnOnce(&mut RecordingGates),
    ) {
        let mut window = lock(&self.window);
        change(&mut window);
        if tracer.settings.hangs_only && is_by_program {
            return;
        }
        let is_open = window.clock_allows && (window.program_allows || tracer.settings.hangs_only);
        let was_open = tracer.is_recording();
        if is_open && !was_open && !window.is_lent {
            self.activity.set_enabled(tracer, &self.cupti, true);
        }
        tracer.define(&format::Window { time: tracer.spool.now(), is_open, is_by_program });
        tracer.set_recording(is_open);
        if was_open && !is_open && !window.is_lent {
            self.activity.set_enabled(tracer, &self.cupti, false);
        }
    }

    /// Stops or resumes the tracer's own use of the GPU's records.
    pub fn set_lent(&self, is_lent: bool) {
        let mut window = lock(&self.window);
        window.is_lent = is_lent;
        if let Some(tracer) = tracer::current().filter(|tracer| tracer.is_recording()) {
            self.activity.set_enabled(tracer, &self.cupti, !is_lent);
        }
    }

    /// Fetches the tracer's records from CUPTI, and leaves those of `torch.profiler` alone.
    pub fn flush(&self, is_forced: bool) {
        if !kineto::has_records() {
            _ = self.cupti.flush(is_forced);
        }
    }

    /// Leaves the program to itself for good.
    pub fn dismiss(&'static self, tracer: &Tracer) {
        self.change_window(tracer, false, |window| window.clock_allows = false);
        _ = self.cupti.set_enabled(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, false);
        self.flush(true);
        tracer::retire();
        // `cuptiFinalize` would leave less behind, but it crashes programs that replay graphs.
        let subscriber = lock(&self.subscriber).take();
        _ = subscriber.map(|subscriber| self.cupti.unsubscribe(subscriber));
    }
}
