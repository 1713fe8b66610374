//! Turns the program's handles and addresses into what the trace calls them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use cupti_sys::*;

use crate::parameters::{Effect, Side};
use crate::session::Session;
use crate::sys::{FastMap, lock};
use crate::tracer::Tracer;
use crate::{devices, format, host};

const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

#[derive(Default)]
pub struct Handles {
    /// The program's own streams, as `context << 32 | stream`.
    streams: Mutex<FastMap<usize, u64>>,
    /// Those that have been current in a call, and green ones under both their handles.
    contexts: Mutex<FastMap<usize, Context>>,
    /// By start: the end and the kind.
    allocations: Mutex<BTreeMap<u64, (u64, CUpti_ActivityMemoryKind)>>,
    generation: AtomicU32,
}

#[derive(Clone, Copy, Default)]
pub struct Context {
    handle: usize,
    uid: u32,
    pub id: u32,
}

/// A thread's copy of what it has looked up.
#[derive(Default)]
pub struct Cache {
    generation: u32,
    context: Context,
    contexts: FastMap<u32, Context>,
    streams: FastMap<usize, u64>,
    /// The latest answer of `known_stream`, with the handle and the context that it was for.
    latest: Option<(usize, u32, u64)>,
    /// Default streams last as long as their context, whatever else is destroyed.
    defaults: FastMap<(usize, u32), u64>,
}

/// The default streams have fixed handles, and null stands for one of them.
pub fn stream_handle(stream: usize, is_per_thread: bool) -> usize {
    match stream {
        0 if is_per_thread => PER_THREAD,
        0 => LEGACY,
        _ => stream,
    }
}

impl Cache {
    #[inline]
    pub fn context(
        &mut self,
        tracer: &Tracer,
        session: &Session,
        data: &CUpti_CallbackData,
    ) -> Context {
        let generation = session.handles.generation();
        if generation != self.generation {
            self.generation = generation;
            self.streams.clear();
            self.latest = None;
        }
        let (handle, uid) = (data.context as usize, data.contextUid);
        if handle == 0 {
            return Context::default();
        }
        if (self.context.handle, self.context.uid) != (handle, uid) {
            self.context = self.switch_context(tracer, session, handle, uid);
        }
        self.context
    }

    #[cold]
    fn switch_context(
        &mut self,
        tracer: &Tracer,
        session: &Session,
        handle: usize,
        uid: u32,
    ) -> Context {
        if let Some(&known) = self.contexts.get(&uid).filter(|known| known.handle == handle) {
            return known;
        }
        let cupti = &session.cupti;
        let Some((id, device)) = cupti.context_id(handle).zip(cupti.device_id(handle)) else {
            return Context::default();
        };
        tracer.define(&format::Context { id, device });
        session.flusher.notice_context();
        let context = Context { handle, uid, id };
        lock(&session.handles.contexts).insert(handle, context);
        self.contexts.insert(uid, context);
        context
    }

    /// Asks CUPTI nothing, so it can neither block nor trip over a bad handle.
    #[inline]
    pub fn known_stream(
        &mut self,
        session: &Session,
        context: Context,
        handle: usize,
    ) -> Option<u64> {
        if self.latest.is_none_or(|latest| (latest.0, latest.1) != (handle, context.id)) {
            self.latest = Some((handle, context.id, self.look_up(session, context, handle)?));
        }
        self.latest.map(|latest| latest.2)
    }

    #[inline(never)]
    fn look_up(&mut self, session: &Session, context: Context, handle: usize) -> Option<u64> {
        if handle <= PER_THREAD {
            return self.defaults.get(&(handle, context.id)).copied();
        }
        self.streams.get(&handle).copied().or_else(|| {
            let stream = *lock(&session.handles.streams).get(&handle)?;
            self.streams.insert(handle, stream);
            Some(stream)
        })
    }

    /// Only for default streams, and for handles that the driver has just accepted.
    #[cold]
    pub fn learn_stream(
        &mut self,
        tracer: &Tracer,
        session: &Session,
        context: Context,
        handle: usize,
        flags: Option<u32>,
    ) -> Option<u64> {
        let cupti = &session.cupti;
        (context.handle != 0).then_some(())?;
        let (id, flag) = match (handle, flags) {
            (LEGACY, _) => {
                (cupti.stream_id(context.handle, 0, false)?, CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NULL)
            }
            (PER_THREAD, _) => (
                cupti.stream_id(context.handle, 0, true)?,
                CUPTI_ACTIVITY_STREAM_CREATE_FLAG_DEFAULT,
            ),
            (_, flags) => {
                let flags =
                    flags.or_else(|| host::is_late().then(|| devices::stream_flags(handle))?);
                (cupti.stream_id(0, handle, false)?, creation_flag(flags))
            }
        };
        tracer.define(&format::Stream { context: context.id, id, flag });
        let stream = u64::from(context.id) << 32 | u64::from(id);
        match handle {
            LEGACY | PER_THREAD => self.defaults.insert((handle, context.id), stream),
            _ => lock(&session.handles.streams).insert(handle, stream),
        };
        Some(stream)
    }
}

/// For a green context that the driver has just created.
#[cold]
pub fn learn_green(tracer: &Tracer, session: &Session, green: usize) -> Option<()> {
    let (cupti, handle) = (&session.cupti, devices::context_of_green(green)?);
    let (id, device) = cupti.context_id(handle).zip(cupti.device_id(handle))?;
    tracer.define(&format::Context { id, device });
    session.flusher.notice_context();
    let context = Context { handle, uid: 0, id };
    lock(&session.handles.contexts).extend([(green, context), (handle, context)]);
    Some(())
}

pub fn is_default_stream(handle: usize) -> bool {
    handle <= PER_THREAD
}

fn creation_flag(flags: Option<u32>) -> CUpti_ActivityStreamFlag {
    match flags.map(|flags| flags & CU_STREAM_NON_BLOCKING) {
        None => CUPTI_ACTIVITY_STREAM_CREATE_FLAG_UNKNOWN,
        Some(0) => CUPTI_ACTIVITY_STREAM_CREATE_FLAG_DEFAULT,
        Some(_) => CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING,
    }
}

impl Handles {
    /// Grows whenever a handle may have come to mean something else.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    pub fn invalidate(&self) {
        self.generation.fetch_add(1, Release);
    }

    /// Asks CUPTI nothing, since the program may have passed a bad handle.
    pub fn context(&self, handle: usize) -> Option<Context> {
        lock(&self.contexts).get(&handle).copied()
    }

    /// Done as a call begins: once it has run, another thread may be given the same handle.
    pub fn release(&self, effect: Effect) {
        match effect {
            Effect::Frees(address) => _ = lock(&self.allocations).remove(&address),
            Effect::DestroysStream(handle) => {
                lock(&self.streams).remove(&handle);
                self.invalidate();
            }
            _ => {}
        }
    }

    pub fn allocated(&self, address: u64, bytes: u64, kind: CUpti_ActivityMemoryKind) {
        lock(&self.allocations).insert(address, (address.saturating_add(bytes), kind));
    }

    /// Fills in a copy's direction and its kind of host memory. A copy that never ends gets no
    /// GPU record to say them.
    pub fn classify_copy(&self, sides: [Side; 2], copy: &mut format::Arguments) {
        const DEVICE: u32 = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
        const MANAGED: u32 = CUPTI_ACTIVITY_MEMORY_KIND_MANAGED;
        let Some(addresses) = copy.address.zip(copy.source) else { return };
        let kind = |side, address| {
            if side == Side::Device {
                return Some(DEVICE);
            }
            let nearest = lock(&self.allocations).range(..=address).next_back().map(|(_, &it)| it);
            match nearest {
                Some((end, kind)) if address < end => Some(kind),
                _ if host::is_late() => devices::memory_kind(address),
                _ => Some(CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE),
            }
        };
        let Some((to, from)) = kind(sides[0], addresses.0).zip(kind(sides[1], addresses.1)) else {
            return;
        };
        // Pageable is the lowest kind, and the one that decides how the copy behaves.
        copy.host_memory = [to, from].into_iter().filter(|&kind| kind != DEVICE).min();
        copy.direction = match (from, to) {
            (MANAGED, _) | (_, MANAGED) => None,
            (DEVICE, DEVICE) => Some(CUPTI_ACTIVITY_MEMCPY_KIND_DTOD),
            (DEVICE, _) => Some(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH),
            (_, DEVICE) => Some(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD),
            _ => Some(CUPTI_ACTIVITY_MEMCPY_KIND_HTOH),
        };
    }
}
