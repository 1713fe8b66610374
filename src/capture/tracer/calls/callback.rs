//! The long way to log a call, which serves for every function and every outcome.

use std::time::Duration;

use cupti_sys::*;

use super::launches::LaunchKey;
use super::state::{Logging, OpenCall};
use super::uploads::{self, Upload};
use crate::format::{self, Outcome, slot};
use crate::functions::{Function, Role};
use crate::handles::{self, Context};
use crate::parameters::{Effect, Parameters, Parts, Size, ipc_key};
use crate::session::Session;
use crate::spool::OpenRecord;
use crate::thread::Thread;
use crate::tracer::Tracer;
use crate::{contexts, devices, stacks, sys};

/// A `Role::Minor` call that takes longer has waited for something, and is logged.
const SLOW_MINOR_CALL_NS: u64 = 50_000;

/// One callback for a runtime or driver function.
#[derive(Clone, Copy)]
pub(super) struct Callback<'a> {
    pub(super) tracer: &'static Tracer,
    pub(super) session: &'static Session,
    pub(super) function: &'static Function,
    pub(super) data: &'a CUpti_CallbackData,
}

impl Callback<'_> {
    #[inline(never)]
    pub(super) fn enter(self, thread: &mut Thread) {
        let Self { tracer, session, function, .. } = self;
        if function.gate.as_ref().is_some_and(|gate| !gate.enter()) {
            return;
        }
        thread.calls.leave_short_way(&mut thread.log);
        let outer = thread.calls.open.last();
        let (outer_lasts, depth) = (outer.is_some_and(|open| open.lasts), thread.calls.open.len());
        let mut open = OpenCall::new(function);
        if outer.is_some_and(|outer| outer.function.role == Role::Query) {
            return thread.calls.open.push(open);
        }
        let parameters = self.parameters();
        open.effect = parameters.effect;
        session.handles.release(open.effect);
        match function.role {
            Role::Query if depth == 0 => {
                let handle = parameters.arguments.event.or(parameters.stream.map(|s| s as u64));
                let question = (function.text, handle.unwrap_or(0));
                (open.question, open.start) = (Some(question), thread.log.now());
                if thread.calls.polls.reopen(question, open.start) {
                    open.record = Logging::Merged;
                }
            }
            Role::Minor => (open.record, open.start) = (Logging::Deferred, thread.log.now()),
            Role::CreateContext => session.activity.follow_migrations(tracer, &session.cupti),
            Role::DestroyContext if depth == 0 => self.flush(thread, Duration::from_secs(1)),
            Role::ReleaseContext if depth == 0 => self.flush_on_budget(thread, thread.log.now()),
            _ => {}
        }
        if matches!(open.record, Logging::Skipped) {
            open.lasts = outer_lasts;
            self.log(thread, parameters, &mut open, None);
        }
        if depth == 0 {
            thread.log.mark(slot::OPEN, open.start);
        }
        thread.calls.open.push(open);
    }

    #[inline(always)]
    pub(super) fn key(self, stream: Option<usize>) -> LaunchKey {
        let data = self.data;
        (data.symbolName as usize, stream.unwrap_or(0), data.context as usize, data.contextUid)
    }

    #[inline]
    pub(super) fn parameters(self) -> Parameters {
        let mut parameters = Parameters::default();
        if let Some(read) = self.function.reader {
            // SAFETY: the reader is this function's.
            unsafe { read(self.data.functionParams, &mut parameters) };
        }
        parameters
    }

    #[inline]
    pub(super) fn name<'a>(self) -> &'a [u8] {
        // SAFETY: CUPTI's names of functions are constants.
        unsafe { sys::bytes(self.data.functionName) }
    }

    /// Only as the call returns.
    #[inline]
    pub(super) fn status(self) -> u32 {
        // SAFETY: every function that is logged returns a 32-bit status.
        unsafe { self.data.functionReturnValue.cast::<u32>().as_ref() }.map_or(0, |status| *status)
    }

    /// Writes the call's record. It begins now, after the tracer's own work, unless it `began`.
    #[inline]
    fn log(
        self,
        thread: &mut Thread,
        mut parameters: Parameters,
        open: &mut OpenCall,
        began: Option<u64>,
    ) {
        let Self { tracer, session, function, data } = self;
        let context = self.context(thread, &parameters);
        let handle = parameters.stream.map(|s| handles::stream_handle(s, function.is_per_thread));
        let stream = handle.and_then(|h| thread.handles.known_stream(session, context, h));
        let mut call = format::Call {
            outcome: Outcome { stream: stream.unwrap_or(0), ..Outcome::default() },
            function: function.text,
            depth: thread.calls.open.len() as u32,
            correlation: data.correlationId,
            context: context.id,
            ..Default::default()
        };
        let mut is_rare = !matches!(function.role, Role::Wait | Role::Query | Role::Work);
        let mut wants_stack =
            thread.calls.open.last().is_none_or(|outer| outer.function.role == Role::Minor);
        if function.role == Role::Launch {
            // SAFETY: CUPTI names the kernel of a launch.
            let name = || tracer.text(unsafe { sys::bytes(data.symbolName) });
            let generation = session.handles.generation();
            let kernel =
                thread.calls.launches.count(generation, self.key(handle), name, context, stream);
            (call.kernel, is_rare) = (kernel.name, kernel.earlier == 0);
            wants_stack &=
                kernel.wants_stack(tracer) || thread.calls.launches.begins_run(thread.log.now());
        } else {
            // SAFETY: the driver is about to read the same name.
            call.kernel =
                parameters.name.map_or(0, |name| tracer.text(unsafe { sys::bytes(name) }));
            session.handles.classify_copy(parameters.sides, &mut parameters.arguments);
            if let Some(peers) = parameters.peers {
                let arguments = &mut parameters.arguments;
                [arguments.to_context, arguments.from_context] =
                    peers.map(|handle| session.handles.context(handle).map(|context| context.id));
            }
            call.arguments = function.reader.map(|_| parameters.arguments);
        }
        if wants_stack {
            call.stack = thread.stacks.take(&mut thread.log, function.may_hang);
            call.function = self.name_as_written(&mut thread.stacks);
        } else if let [outer] = &thread.calls.open[..]
            && outer.function.gate.is_some()
            && outer.function.family == function.family
        {
            thread.stacks.locate(outer.function, &session.locations);
        }
        open.stack = thread.calls.open.last().map_or(call.stack, |outer| outer.stack);
        if let Some(copy) = &mut call.arguments
            && let Some(upload) = Upload::of(copy, || self.name())
            && tracer.is_recording()
        {
            copy.content = thread.calls.uploads.content(&mut thread.log, upload, open.stack);
        }
        open.lasts = open.lasts || thread.log.lasts(is_rare);
        open.start = began.unwrap_or_else(|| thread.log.now());
        call.start = open.start;
        let record = thread.log.append(&call, open.lasts);
        open.new_stream = if stream.is_none() { handle } else { None };
        if open.new_stream.is_some_and(handles::is_default_stream) {
            self.learn_stream(thread, context, open, record.as_ref());
        }
        open.record = Logging::Written(record);
        if !matches!(parameters.parts, Parts::None) {
            log_parts(thread, parameters.parts, &call, open.lasts);
        }
    }

    /// The id of the call's name, or of that of the muted function of the runtime which made it.
    /// Its stack has just been asked for.
    #[inline]
    pub(super) fn name_as_written(self, stacks: &mut stacks::ThreadStacks) -> u32 {
        let Self { session, function, .. } = self;
        if function.family.is_none() || function.gate.is_some() {
            return function.text;
        }
        let caller = stacks.runtime_function(&session.locations);
        caller.filter(|caller| caller.family == function.family).unwrap_or(function).text
    }

    /// The context that the call names, or else the current one.
    #[inline]
    pub(super) fn context(self, thread: &mut Thread, parameters: &Parameters) -> Context {
        let current = thread.handles.context(self.tracer, self.session, self.data);
        let named = |handle| self.session.handles.context(handle).unwrap_or_default();
        let other = parameters.context.filter(|&handle| handle != self.data.context as usize);
        other.map_or(current, named)
    }

    #[cold]
    fn learn_stream(
        self,
        thread: &mut Thread,
        context: Context,
        open: &mut OpenCall,
        at: Option<&OpenRecord>,
    ) {
        let learn = |h| thread.handles.learn_stream(self.tracer, self.session, context, h, None);
        if let Some(stream) = open.new_stream.and_then(learn) {
            if let Some(record) = at {
                record.set_stream(stream);
            }
            open.new_stream = None;
        }
    }

    #[inline(never)]
    pub(super) fn exit(self, thread: &mut Thread) {
        let end = thread.log.now();
        thread.calls.leave_short_way(&mut thread.log);
        // The call during which CUDA started has an exit and no entry, and so may a muted one.
        let is_this = |open: &OpenCall| std::ptr::eq(open.function, self.function);
        let Some(depth) = thread.calls.open.iter().rposition(is_this) else { return };
        thread.calls.open.truncate(depth + 1);
        let Some(mut open) = thread.calls.open.pop() else { return };
        let status = self.status();
        if self.function.role == Role::Work && self.function.reader.is_some() {
            uploads::follow_captures(self.name(), status);
        }
        if self.function.role == Role::CreateContext
            && status == 0
            && self.name().starts_with(b"cuCtxCreate")
        {
            // SAFETY: as just checked.
            unsafe { contexts::note_created(self.data) };
        }
        let needs_record = match (&open.record, open.question) {
            (Logging::Merged, Some(question)) => {
                !thread.calls.polls.repeat(question, open.start, end, status)
            }
            (Logging::Deferred, _) => {
                status != 0 || end.saturating_sub(open.start) > SLOW_MINOR_CALL_NS
            }
            _ => false,
        };
        if needs_record {
            let began = Some(open.start);
            self.log(thread, self.parameters(), &mut open, began);
        }
        if let Logging::Written(record) = std::mem::replace(&mut open.record, Logging::Skipped) {
            if status != 0 {
                if let Some(record) = &record {
                    record.set_status(status);
                }
                if self.function.role == Role::Launch && depth == 0 {
                    let stack = thread.stacks.take(&mut thread.log, false);
                    if let Some(record) = &record {
                        record.set_result(stack.into());
                    }
                }
            } else if open.new_stream.is_some() || !matches!(open.effect, Effect::None) {
                self.succeeded(thread, &mut open, record.as_ref());
            }
            if let Some(record) = &record {
                record.set_end(end);
            }
            if let Some((question, record)) = open.question.zip(record) {
                thread.calls.polls.begin_merging(question, record, open.start, end, status);
            }
        }
        if depth == 0 {
            self.returned(thread, &open, end, status);
        }
        if self.function.gate.as_ref().is_some_and(|gate| gate.leave(end)) {
            self.session.mute(self.function);
        }
    }

    #[cold]
    fn succeeded(self, thread: &mut Thread, open: &mut OpenCall, record: Option<&OpenRecord>) {
        let Self { tracer, session, .. } = self;
        let context = self.context(thread, &self.parameters());
        self.learn_stream(thread, context, open, record);
        match open.effect {
            Effect::Allocates { address, size, kind } if !address.is_null() => {
                // SAFETY: the driver has just written its results there.
                let (address, written) = unsafe {
                    (address.read_unaligned(), |at: *const usize| at.as_ref().map(|&n| n as u64))
                };
                let bytes = match size {
                    Size::Given(bytes) => Some(bytes),
                    Size::Written(at) => written(at),
                    Size::Rows { pitch, count } => written(pitch).map(|pitch| {
                        if let Some(record) = record {
                            record.set_repeats(pitch.try_into().unwrap_or(0));
                        }
                        pitch.saturating_mul(count)
                    }),
                    Size::Untold => None,
                };
                let bytes = bytes.or_else(|| devices::bytes_from(address));
                session.handles.allocated(address, bytes.unwrap_or(1), kind);
                if let Some(record) = record {
                    record.set_result(address);
                }
            }
            Effect::OpensEvent(event) if !event.is_null() => {
                if let Some(record) = record {
                    // SAFETY: as above.
                    record.set_result(unsafe { event.read_unaligned() } as u64);
                }
            }
            Effect::SharesEvent(handle) if !handle.is_null() => {
                if let Some(record) = record {
                    // SAFETY: as above.
                    record.set_result(ipc_key(unsafe { &*handle }));
                }
            }
            Effect::CreatesGreen(green) if !green.is_null() => {
                // SAFETY: as above.
                handles::learn_green(tracer, session, unsafe { green.read_unaligned() } as usize);
            }
            Effect::Registers { address, bytes, kind } => {
                session.handles.allocated(address, bytes, kind)
            }
            Effect::CreatesStream { stream, flags } if !stream.is_null() => {
                // SAFETY: as above.
                let handle = unsafe { stream.read_unaligned() } as usize;
                thread.handles.learn_stream(tracer, session, context, handle, Some(flags));
            }
            _ => {}
        }
    }

    /// The thread is back in the program's own code.
    #[inline]
    fn returned(self, thread: &mut Thread, open: &OpenCall, end: u64, status: u32) {
        let Self { tracer, session, function, .. } = self;
        let Thread { log, calls, .. } = thread;
        match open.question {
            Some(question) => calls.polls.answered(log, question, end, status),
            None if function.role == Role::Minor => {}
            None => {
                calls.launches.note_return(end, function.ends_work);
                calls.polls.end(log);
                log.mark(slot::RETURNED, end);
            }
        }
        log.mark(slot::OPEN, 0);
        if function.ends_work && session.flusher.is_in_forked_child {
            self.flush_on_budget(thread, end);
        }
        if matches!(function.role, Role::StartProfiler | Role::StopProfiler) {
            let is_start = function.role == Role::StartProfiler;
            session.change_window(tracer, true, |window| window.program_allows = is_start);
        }
    }

    /// The flushes may take a fiftieth of the thread's time, after a first few milliseconds.
    #[cold]
    fn flush_on_budget(self, thread: &mut Thread, now: u64) {
        const DIVISOR: u64 = 50;
        const ALLOWANCE_NS: u64 = 20_000_000;
        if thread.calls.flush_debt_until <= now + DIVISOR * ALLOWANCE_NS {
            self.flush(thread, Duration::from_nanos(ALLOWANCE_NS));
            let cost = thread.log.now().saturating_sub(now);
            thread.calls.flush_debt_until = thread.calls.flush_debt_until.max(now) + DIVISOR * cost;
        }
    }

    #[cold]
    fn flush(self, thread: &mut Thread, patience: Duration) {
        if self.tracer.is_recording() {
            let start = thread.log.now();
            self.session.flusher.flush(patience);
            thread.log.record_overhead(start, thread.log.now());
        }
    }
}

/// Logs each part of a call as an instant call at its start.
#[cold]
fn log_parts(thread: &mut Thread, parts: Parts, whole: &format::Call, lasts: bool) {
    for (name, arguments) in parts.calls() {
        let call = format::Call {
            outcome: Outcome { end: whole.start, ..whole.outcome },
            function: thread.log.tracer.text(name.as_bytes()),
            depth: whole.depth + 1,
            // Operations find their call by correlation.
            correlation: 0,
            arguments: Some(arguments),
            ..*whole
        };
        thread.log.append(&call, lasts);
    }
}
