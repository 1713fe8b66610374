//! The short way for a launch, a wait or a copy that repeats an earlier one, as nearly all do. The
//! driver's own work pushes the tracer out of the processor's caches between callbacks, so what a
//! call costs is the amount of code and data that it touches.

use super::callback::Callback;
use super::state::RepeatedCall;
use super::uploads::Upload;
use crate::encode;
use crate::format::{self, Opening, Outcome, slot};
use crate::functions::Role;
use crate::handles;
use crate::parameters::{Parameters, Parts};
use crate::thread::Thread;

impl Callback<'_> {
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
        let (Some(stream), Parts::None) = (parameters.stream, parameters.parts) else {
            return None;
        };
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
        let stream =
            match stream.map(|stream| handles::stream_handle(stream, function.is_per_thread)) {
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
        thread.calls.repeat = Some(RepeatedCall { function, start, stack, lasts });
        thread.log.mark(slot::OPEN, start);
    }

    /// Returns `None` if the call must end the long way.
    #[inline(always)]
    pub(super) fn exit_repeat(self, Thread { log, calls, .. }: &mut Thread) -> Option<()> {
        let Self { session, function, .. } = self;
        let needs_flush = function.ends_work && session.flusher.is_in_forked_child;
        let is_plain = |open: &mut RepeatedCall| {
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
