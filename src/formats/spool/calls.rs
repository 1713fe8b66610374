//! Makes one call of each thing that the program called, from the runtime's and the driver's
//! records of it.

use rustc_hash::FxHashMap;

use super::definitions::text;
use super::reader::{LoggedCall, ProcessReader};
use crate::capture::spool::format;
use crate::formats::cuda::{direction, is_negligible, memory};
use crate::trace::*;

/// A query that was open for less when the process died was merely the latest of many.
const STUCK_QUERY: Ns = 100 * MILLISECOND;

impl ProcessReader<'_> {
    pub fn range(&mut self, record: &format::Range) {
        let (Some(thread), Some(start)) = (self.thread, self.time(record.start)) else { return };
        let end = self.time(record.outcome.end).unwrap_or(self.last_sign.max(start));
        let recorded = match self.windows.first().zip(self.windows.last()) {
            _ if self.keeps_every_call => Interval::new(self.chosen.start.max(0), self.cutoff),
            Some((first, last)) => Interval::new(first.start, last.end.min(self.cutoff)),
            None => return,
        };
        let Interval { start, end } = recorded.intersection(Interval::new(start, end));
        if start <= end {
            let name = self.builder().text(&String::from_utf8_lossy(record.name));
            self.builder().range(Range { start, end, thread, name, kind: RangeKind::Annotation });
        }
    }

    pub fn exchange(&mut self, record: &format::Exchange) {
        let (Some(thread), Some(start)) = (self.thread, self.time(record.start)) else { return };
        let end = self.time(record.outcome.end).filter(|&end| end <= self.cutoff);
        if !self.keeps(start, end.is_none()) {
            return;
        }
        let &format::Exchange { communicator, sequence, member, size, peer, bytes, .. } = record;
        let time = Interval::new(start, end.unwrap_or(self.last_sign).max(start));
        let exchange = Exchange {
            communicator,
            sequence,
            member,
            size,
            peer,
            bytes,
            datatype: Some(text(record.datatype)).filter(|name| !name.is_empty()),
            stack: (record.stack != 0).then(|| self.stack(record.stack)).flatten(),
            is_open: end.is_none(),
            ..Exchange::new(time, thread, text(record.function))
        };
        self.builder().exchange(exchange);
    }

    pub fn log_call(&mut self, record: &format::Call) {
        let outcome = record.outcome;
        let (Some(thread), Some(start), Some(api)) =
            (self.thread, self.time(record.start), self.api(record.function))
        else {
            return self.builder().trace.quality.add(Counter::Unreadable, 1);
        };
        let end = self.time(outcome.end).filter(|&end| end <= self.cutoff);
        self.past_cutoff += u64::from(start > self.cutoff);
        // What an event is shared with matters however long ago that was settled.
        let shares_event = self.shared.builder.trace.apis[api].kind == CallKind::ShareEvent;
        if !self.keeps(start, shares_event || end.is_none()) {
            return;
        }
        let function = &self.shared.builder.trace.apis[api];
        if outcome.status == 0 && end.is_some_and(|end| is_negligible(function, start, end)) {
            return;
        }
        let kind = function.kind;
        let last_query = if kind.is_query() { self.time(outcome.result) } else { None };
        let has_returned = end.is_some() || last_query.is_some();
        let (context, stream) = ((outcome.stream >> 32) as u32, outcome.stream as u32);
        let arguments = self.arguments_id(record, kind, has_returned);
        let stack = match record.stack {
            0 if kind == CallKind::Launch => u32::try_from(outcome.result).unwrap_or(0),
            stack => stack,
        };
        let opened = Some(outcome.result).filter(|&handle| shares_event && handle != 0);
        let call = Call {
            stream: (outcome.stream != 0).then(|| self.stream(context, stream, None)).flatten(),
            event: record
                .arguments
                .as_ref()
                .and_then(|given| given.event)
                .or(opened)
                .map(|handle| self.event(handle)),
            arguments,
            stack: (stack != 0).then(|| self.stack(stack)).flatten(),
            is_open: end.is_none(),
            ..Call::new(
                start,
                end.unwrap_or(self.last_sign.max(start)),
                thread,
                api,
                record.correlation,
            )
        };
        let depth = record.depth.min(u8::MAX.into()) as u8;
        let Some(last) = last_query.map(|last| last.min(self.cutoff)).filter(|&last| last > start)
        else {
            return self.logged.push(LoggedCall { call, depth, is_polling: false });
        };
        // A run of failed queries becomes one long call, and the last query.
        let is_polling = outcome.status != 0 && outcome.repeats > 0;
        let first = Call { end: if is_polling { last } else { start }, is_open: false, ..call };
        let is_open = call.is_open && call.end - last > STUCK_QUERY;
        let last = Call { start: last, end: call.end.max(last), is_open, correlation: 0, ..call };
        self.logged.push(LoggedCall { call: first, depth, is_polling });
        self.logged.push(LoggedCall { call: last, depth, is_polling: false });
    }

    /// Most calls are launches like an earlier one, whose arguments need not be built and hashed.
    fn arguments_id(
        &mut self,
        record: &format::Call,
        kind: CallKind,
        has_returned: bool,
    ) -> Option<ArgumentsId> {
        let is_plain =
            kind == CallKind::Launch && record.outcome.status == 0 && record.arguments.is_none();
        let key = is_plain.then_some((record.context, record.kernel));
        if let Some(&known) = key.and_then(|key| self.launches.get(&key)) {
            return known;
        }
        let arguments = self.arguments(record, kind, has_returned);
        let id = (arguments != Arguments::default()).then(|| self.builder().arguments(arguments));
        if let Some(key) = key {
            self.launches.insert(key, id);
        }
        id
    }

    fn arguments(
        &mut self,
        record: &format::Call,
        kind: CallKind,
        has_returned: bool,
    ) -> Arguments {
        let (outcome, given) = (record.outcome, record.arguments.as_ref());
        let result = |kinds: &[CallKind]| {
            Some(outcome.result).filter(|&result| result != 0 && kinds.contains(&kind))
        };
        let allocated = result(&[CallKind::Allocate, CallKind::AllocateAsync]);
        let ended = result(&[CallKind::Context]).map(|context| context as u32);
        let (bytes, value) =
            (given.and_then(|given| given.bytes), given.and_then(|given| given.value));
        let (bytes, value) = match kind {
            // It was asked for `value` rows, and chose their pitch.
            CallKind::Allocate if outcome.repeats != 0 => {
                (value.and_then(|rows| rows.checked_mul(outcome.repeats.into())), None)
            }
            CallKind::Context => (None, ended.map(|_| 0)),
            CallKind::ShareEvent => (None, value.or(result(&[kind]))),
            _ => (bytes, value),
        };
        Arguments {
            status: Some(outcome.status as i32).filter(|&status| status != 0 && has_returned),
            context: self.context(ended.unwrap_or(record.context), None),
            kernel: (record.kernel != 0).then(|| self.kernel_name(record.kernel)),
            address: allocated.or(given.and_then(|given| given.address)),
            source: given.and_then(|given| given.source),
            bytes,
            value,
            flags: given.and_then(|given| given.flags),
            host_memory: given.and_then(|given| given.host_memory).map(memory),
            direction: given.and_then(|given| given.direction).map(direction),
            content: given.and_then(|given| given.content),
            to_context: given.and_then(|given| self.context(given.to_context?, None)),
            from_context: given.and_then(|given| self.context(given.from_context?, None)),
        }
    }

    /// Events are numbered as they appear, and paired by their handles.
    fn event(&mut self, handle: u64) -> EventId {
        let number = self.events.len() as u64 + 1;
        let builder = &mut self.shared.builder;
        *self.events.entry(handle).or_insert_with(|| builder.event(self.process, number, true))
    }

    pub fn finish_calls(&mut self) {
        let mut logged = std::mem::take(&mut self.logged);
        // Stable, since the operations of a batch begin at one instant.
        logged.sort_by_key(|logged| (logged.call.start, logged.depth));
        let mut outermost: FxHashMap<ThreadId, usize> = FxHashMap::default();
        let mut kept = 0;
        for index in 0..logged.len() {
            let mut this = logged[index];
            let around = outermost.get(&this.call.thread).map(|&outer| &mut logged[outer]);
            match around.filter(|outer| this.call.start <= outer.call.end) {
                Some(outer) if this.depth > outer.depth => {
                    if self.absorb(&mut outer.call, &this.call) {
                        continue;
                    }
                    this.call.stack = this.call.stack.or(outer.call.stack);
                    this.call.is_nested = true;
                }
                // Runs of queries about several handles take turns.
                Some(outer) if outer.is_polling => outer.call.end = this.call.start,
                _ => {}
            }
            if !this.call.is_nested {
                outermost.insert(this.call.thread, kept);
            }
            logged[kept] = this;
            kept += 1;
        }
        let mut captures = Captures::default();
        let mut aliases = FxHashMap::default();
        for LoggedCall { mut call, .. } in logged.into_iter().take(kept) {
            if let Some(event) = call.event {
                aliases.extend(self.ipc_event(&call).map(|shared| (event, shared)));
                call.event = aliases.get(&event).copied().or(call.event);
            }
            call.is_captured = captures.follow(&self.shared.builder.trace, &call);
            self.builder().call(call);
        }
    }

    /// The one event that stands for what the call exports or imports, in every process.
    fn ipc_event(&mut self, call: &Call) -> Option<EventId> {
        let trace = &self.shared.builder.trace;
        (trace.apis[call.api].kind == CallKind::ShareEvent).then_some(())?;
        let key = trace.arguments[call.arguments?].value?;
        // A new one, since the program's handle may later be given to another event.
        if !self.shared.ipc_events.contains_key(&key) {
            let event = self.event(key);
            self.shared.ipc_events.insert(key, event);
        }
        self.shared.ipc_events.get(&key).copied()
    }

    /// Gives a runtime call the arguments of the driver call that does its work. Returns whether
    /// the inner call then has nothing more to say.
    fn absorb(&mut self, outer: &mut Call, inner: &Call) -> bool {
        let trace = &self.shared.builder.trace;
        let (outer_api, inner_api) = (&trace.apis[outer.api], &trace.apis[inner.api]);
        if !outer_api.name.starts_with("cuda") || !does_the_work(outer_api.kind, inner_api.kind) {
            return false;
        }
        let of = |call: &Call| call.arguments.map(|id| trace.arguments[id]).unwrap_or_default();
        let (own, given) = (of(outer), of(inner));
        let merged =
            Arguments { status: own.status, context: given.context.or(own.context), ..given };
        outer.arguments =
            (merged != Arguments::default()).then(|| self.builder().arguments(merged));
        outer.stream = inner.stream.or(outer.stream);
        outer.event = inner.event.or(outer.event);
        // Operations find their call by correlation.
        !inner.is_open && inner.correlation == outer.correlation
    }
}

fn does_the_work(outer: CallKind, inner: CallKind) -> bool {
    use CallKind::*;
    outer == inner || matches!((outer, inner), (Copy, CopyAsync) | (Memset, MemsetAsync))
}

/// The streams and events that belong to a capture, each with the stream that began it.
#[derive(Default)]
struct Captures {
    streams: FxHashMap<StreamId, StreamId>,
    events: FxHashMap<EventId, StreamId>,
}

impl Captures {
    /// Returns whether the call went into a graph.
    fn follow(&mut self, trace: &Trace, call: &Call) -> bool {
        use CallKind::*;
        let Some(stream) = call.stream else { return false };
        let has_failed = call.arguments.is_some_and(|id| trace.arguments[id].status.is_some());
        let mut capture = self.streams.get(&stream).copied();
        match (trace.apis[call.api].kind, call.event) {
            (BeginCapture, _) if !has_failed => {
                self.streams.insert(stream, stream);
                return false;
            }
            (EndCapture, _) => {
                self.streams.retain(|_, origin| *origin != stream);
                self.events.retain(|_, origin| *origin != stream);
                return false;
            }
            (BeginCapture | StreamSync | StreamQuery, _) => return false,
            (EventRecord, Some(event)) => match capture {
                Some(origin) => _ = self.events.insert(event, origin),
                None => _ = self.events.remove(&event),
            },
            (StreamWaitEvent, Some(event)) if !has_failed => {
                capture = capture.or(self.events.get(&event).copied());
                self.streams.extend(capture.map(|origin| (stream, origin)));
            }
            _ => {}
        }
        capture.is_some()
    }
}
