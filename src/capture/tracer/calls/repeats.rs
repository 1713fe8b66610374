//! The short way for a launch, a wait or a copy that repeats an earlier one, as nearly all do. The
//! driver's own work pushes the tracer out of the processor's caches between callbacks, so what a
//! call costs is the amount of code and data that it touches.

use super::uploads::Upload;
use super::{Callback, Open, Record};
use crate::encode;
use crate::format::{self, Opening, Outcome, slot};
use crate::functions::{Function, Role};
use crate::handles::{self, Context};
use crate::parameters::{Parameters, Parts};
use crate::sys::{self, FastMap};
use crate::thread::{Log, Thread};
use crate::tracer::{TABLE_LIMIT, Tracer};

/// In each stream, a kernel's first launches get a stack, and then one in so many. The number is
/// prime, so that a loop's sites take turns.
const FIRST_LAUNCHES: u32 = 64;
const LAUNCH_SAMPLE: u32 = 61;
/// A launch after a pause this long gets a stack too, since the pause is blamed on its line.
const PAUSE_NS: u64 = 50_000;

/// The address of the kernel's name, the stream's handle, and the context's handle and number.
type Key = (usize, usize, usize, u32);

#[derive(Default)]
pub struct Launches {
    generation: u32,
    kernels: Vec<Entry>,
    /// Into `kernels`.
    indexes: FastMap<Key, usize>,
    last: usize,
    /// A launch that begins after this time does not just continue a run of submissions.
    run_lasts_until: u64,
}

struct Entry {
    key: Key,
    kernel: Kernel,
    /// What was launched after it the last time. In a loop it will be again, and trying it first
    /// costs less than to look the key up.
    next: usize,
}

/// A kernel in one stream, as one thread launches it.
#[derive(Clone, Copy, Default)]
pub struct Kernel {
    pub name: u32,
    pub earlier: u32,
    context: u32,
    /// Unknown until the driver has accepted the handle.
    stream: Option<u64>,
}

/// A call that began the short way and has not returned.
pub struct Repeat {
    function: &'static Function,
    start: u64,
    stack: u32,
    lasts: bool,
}

impl Repeat {
    /// Hands the call over to the long way: it failed, or another call came inside it.
    #[cold]
    pub(super) fn into_open(self, log: &mut Log) -> Open {
        let Self { function, start, stack, lasts } = self;
        let record = Record::Written(log.writer(lasts).take_unfinished());
        Open { start, stack, record, lasts, ..Open::new(function) }
    }
}

impl Kernel {
    #[inline]
    pub fn wants_stack(&self, tracer: &Tracer) -> bool {
        self.earlier < FIRST_LAUNCHES
            || self.earlier.is_multiple_of(LAUNCH_SAMPLE)
            || tracer.settings.launches_block
    }

    /// Returns the kernel as it was before this launch.
    #[inline]
    fn count(&mut self) -> Self {
        std::mem::replace(self, Self { earlier: self.earlier.wrapping_add(1), ..*self })
    }
}

impl Launches {
    /// For a launch that goes the long way.
    pub(super) fn count(
        &mut self,
        callback: Callback,
        handle: Option<usize>,
        context: Context,
        stream: Option<u64>,
    ) -> Kernel {
        let generation = callback.session.handles.generation();
        if generation != self.generation || self.kernels.len() > TABLE_LIMIT {
            (self.generation, self.last) = (generation, 0);
            self.kernels.clear();
            self.indexes.clear();
        }
        let key = callback.key(handle);
        let index = *self.indexes.entry(key).or_insert_with(|| {
            // SAFETY: CUPTI names the kernel of a launch.
            let name = callback.tracer.text(unsafe { sys::bytes(callback.data.symbolName) });
            self.kernels.push(Entry { key, kernel: Kernel { name, ..Kernel::default() }, next: 0 });
            self.kernels.len() - 1
        });
        let kernel = &mut self.kernels[index].kernel;
        (kernel.context, kernel.stream) = (context.id, stream);
        kernel.count()
    }

    #[inline(always)]
    fn find(&mut self, key: Key) -> Option<&mut Kernel> {
        let expected = self.kernels.get(self.last)?.next;
        self.last =
            if self.kernels.get(expected)?.key == key { expected } else { self.look_up(key)? };
        Some(&mut self.kernels.get_mut(self.last)?.kernel)
    }

    #[inline(never)]
    fn look_up(&mut self, key: Key) -> Option<usize> {
        let index = *self.indexes.get(&key)?;
        self.kernels[self.last].next = index;
        Some(index)
    }

    /// A wait ends the run at once: the launch after it is the first that can stick.
    #[inline]
    pub(super) fn note_return(&mut self, end: u64, has_waited: bool) {
        self.run_lasts_until = if has_waited { 0 } else { end + PAUSE_NS };
    }

    #[inline]
    pub(super) fn begins_run(&self, start: u64) -> bool {
        start > self.run_lasts_until
    }
}

impl Callback<'_> {
    #[inline(always)]
    fn key(self, stream: Option<usize>) -> Key {
        let data = self.data;
        (data.symbolName as usize, stream.unwrap_or(0), data.context as usize, data.contextUid)
    }

    /// Logs nothing, and returns `None`, for any call that needs the long way.
    #[inline(always)]
    pub(super) fn enter_repeat(self, thread: &mut Thread) -> Option<()> {
        let function = self.function;
        (thread.calls.open.is_empty() && thread.calls.repeat.is_none()).then_some(())?;
        if function.role == Role::Launch {
            self.enter_launch(thread)
        } else if function.family.is_some() && function.gate.is_none() {
            self.enter_other(thread)
        } else {
            None
        }
    }

    #[inline(always)]
    fn enter_launch(self, thread: &mut Thread) -> Option<()> {
        let Self { tracer, session, function, data } = self;
        let Thread { log, calls, stacks, .. } = thread;
        let launches = &mut calls.launches;
        (launches.generation == session.handles.generation()).then_some(())?;
        let parameters = self.parameters();
        let stream = parameters.stream.filter(|_| matches!(parameters.parts, Parts::None))?;
        let handle = handles::stream_handle(stream, function.is_per_thread);
        let kernel = launches.find(self.key(Some(handle)))?;
        let (stream, kernel) = (kernel.stream?, kernel.count());
        // Where a stack is certain, the clock need not be read twice.
        let may_do_without = !kernel.wants_stack(tracer) && launches.run_lasts_until != 0;
        let start = may_do_without.then(|| log.now()).filter(|&now| !launches.begins_run(now));
        let stack = if start.is_none() { stacks.take(log, false) } else { 0 };
        let opening = Opening {
            start: start.unwrap_or_else(|| log.now()),
            function: function.text,
            correlation: data.correlationId,
            context: kernel.context,
            stack,
        };
        let outcome = Outcome { stream, ..Outcome::default() };
        let record = format::QuickLaunch { outcome, opening, kernel: kernel.name };
        self.begin_repeat(thread, opening, &record);
        Some(())
    }

    /// For the driver's members of a family.
    #[inline(never)]
    fn enter_other(self, thread: &mut Thread) -> Option<()> {
        let Self { session, function, data, .. } = self;
        let parameters = self.parameters();
        let context = self.context(thread, &parameters);
        let Parameters { stream, sides, mut arguments, .. } = parameters;
        let stream = match stream.map(|it| handles::stream_handle(it, function.is_per_thread)) {
            Some(handle) => thread.handles.known_stream(session, context, handle)?,
            None => 0,
        };
        session.handles.classify_copy(sides, &mut arguments);
        Upload::of(&arguments, || self.name()).is_none().then_some(())?;
        let stack = thread.stacks.take(&mut thread.log, function.may_hang);
        let opening = Opening {
            function: self.name_as_written(&mut thread.stacks),
            start: thread.log.now(),
            correlation: data.correlationId,
            context: context.id,
            stack,
        };
        let outcome = Outcome { stream, ..Outcome::default() };
        // A wait for a stream has nothing but that stream.
        let has_arguments = arguments.event.or(arguments.address).is_some();
        let arguments = has_arguments.then_some(arguments);
        self.begin_repeat(thread, opening, &format::QuickCall { outcome, opening, arguments });
        Some(())
    }

    #[inline(always)]
    fn begin_repeat(self, thread: &mut Thread, opening: Opening, record: &impl encode::Record) {
        let (Self { tracer, function, .. }, Opening { start, stack, .. }) = (self, opening);
        let lasts = tracer.is_recording();
        thread.log.writer(lasts).begin(&tracer.spool, record);
        thread.calls.repeat = Some(Repeat { function, start, stack, lasts });
        thread.log.mark(slot::OPEN, start);
    }

    /// Likewise.
    #[inline(always)]
    pub(super) fn exit_repeat(self, Thread { log, calls, .. }: &mut Thread) -> Option<()> {
        let Self { session, function, .. } = self;
        let needs_flush = function.ends_work && session.flusher.is_in_forked_child;
        let is_plain = |open: &mut Repeat| {
            std::ptr::eq(open.function, function) && self.status() == 0 && !needs_flush
        };
        let open = calls.repeat.take_if(is_plain)?;
        let end = log.now();
        log.writer(open.lasts).finish(end);
        calls.launches.note_return(end, function.ends_work);
        calls.polls.end(log);
        log.mark(slot::RETURNED, end);
        log.mark(slot::OPEN, 0);
        Some(())
    }
}
