//! Makes a trace from records in any order.

mod backlog;
mod clock;
mod graphs;
mod link;
mod missing;
mod overlong;
mod renumber;
mod repair;
mod skew;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::fmt;
use std::hash::Hash;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::*;

/// What a call goes by if its source has lost its name.
const UNNAMED_CALL: &str = "(unnamed call)";

/// Methods that return an id intern: the same key gives the same id.
#[derive(Default)]
pub struct Builder {
    /// For origin, recording, quality, blind stretches, and the properties of what is interned.
    pub trace: Trace,
    /// The program copies within the host with the call for downloads, so no record is lost there.
    pub has_downloads_within_host: bool,
    texts: FxHashMap<Box<str>, TextId>,
    apis: FxHashMap<String, ApiId>,
    works: FxHashMap<Work, WorkId>,
    arguments: FxHashMap<Arguments, ArgumentsId>,
    stacks: FxHashMap<Stack, StackId>,
    processes: FxHashMap<u32, ProcessId>,
    threads: FxHashMap<(ProcessId, u64), ThreadId>,
    devices: FxHashMap<u32, DeviceId>,
    contexts: FxHashMap<(ProcessId, DeviceId, u32), ContextId>,
    streams: FxHashMap<(ContextId, u32), StreamId>,
    events: FxHashMap<Event, EventId>,
    untimed_ops: Vec<Op>,
    overheads: Vec<(Overhead, u32)>,
    details: Vec<CallDetail>,
    graph_ids: Vec<graphs::GraphId>,
}

/// What a record of its own says about a call: a synchronization or an event record.
#[derive(Clone, Copy, Debug)]
pub struct CallDetail {
    pub context: ContextId,
    pub correlation: u32,
    /// With it, a call is made up if the trace lacks the real one.
    pub interval: Option<Interval>,
    pub stream: Option<StreamId>,
    pub event: Option<EventId>,
}

fn intern<K: Hash + Eq, I: Id, T>(
    ids: &mut FxHashMap<K, I>,
    table: &mut IdVec<I, T>,
    key: K,
    row: impl FnOnce(&K) -> T,
) -> I {
    *ids.entry(key).or_insert_with_key(|key| table.push(row(key)))
}

impl Builder {
    pub fn new(recorder: Recorder) -> Self {
        let mut builder = Self::default();
        builder.trace.origin.recorder = recorder;
        builder
    }

    pub fn text(&mut self, text: &str) -> TextId {
        match self.texts.get(text) {
            Some(&id) => id,
            None => intern(&mut self.texts, &mut self.trace.texts, text.into(), Clone::clone),
        }
    }

    /// Demangles the name if it is mangled.
    pub fn kernel_name(&mut self, name: &str) -> TextId {
        if let Some(&id) = self.texts.get(name) {
            return id;
        }
        let id = self.text(demangled(name).as_deref().unwrap_or(name));
        self.texts.insert(name.into(), id);
        id
    }

    /// The name may carry version and per-thread suffixes. An empty one is counted as lost.
    pub fn api(&mut self, name: &str) -> ApiId {
        if let Some(&id) = self.apis.get(name) {
            return id;
        }
        let api = Api::named(if name.is_empty() { UNNAMED_CALL } else { name });
        let id = intern(&mut self.apis, &mut self.trace.apis, api.name.clone(), |_| api);
        self.apis.insert(name.to_owned(), id);
        id
    }

    pub fn work(&mut self, work: Work) -> WorkId {
        intern(&mut self.works, &mut self.trace.works, work, |_| work)
    }

    pub fn arguments(&mut self, arguments: Arguments) -> ArgumentsId {
        intern(&mut self.arguments, &mut self.trace.arguments, arguments, |_| arguments)
    }

    pub fn stack(&mut self, stack: Stack) -> StackId {
        intern(&mut self.stacks, &mut self.trace.stacks, stack, Clone::clone)
    }

    pub fn process(&mut self, pid: u32) -> ProcessId {
        let row = |_: &_| Process { pid, ..Process::default() };
        intern(&mut self.processes, &mut self.trace.processes, pid, row)
    }

    /// A process of its own even if the pid was seen before, as after `exec` or on another host.
    pub fn new_process(&mut self, pid: u32) -> ProcessId {
        self.processes.remove(&pid);
        self.process(pid)
    }

    pub fn thread(&mut self, process: ProcessId, tid: u64) -> ThreadId {
        let row = |_: &_| Thread { process, tid, name: None };
        intern(&mut self.threads, &mut self.trace.threads, (process, tid), row)
    }

    pub fn device(&mut self, number: u32) -> DeviceId {
        let row = |_: &_| Device { number, ..Device::default() };
        intern(&mut self.devices, &mut self.trace.devices, number, row)
    }

    pub fn context(&mut self, process: ProcessId, device: DeviceId, number: u32) -> ContextId {
        let row = |_: &_| Context { process, device, number, primary: None };
        intern(&mut self.contexts, &mut self.trace.contexts, (process, device, number), row)
    }

    /// A kind other than `Unknown` replaces the one known so far.
    pub fn stream(&mut self, context: ContextId, number: u32, kind: StreamKind) -> StreamId {
        let row = |_: &_| Stream { context, number, kind, kind_is_inferred: false };
        let id = intern(&mut self.streams, &mut self.trace.streams, (context, number), row);
        if kind != StreamKind::Unknown {
            self.trace.streams[id].kind = kind;
        }
        id
    }

    pub fn event(&mut self, process: ProcessId, number: u64, pairing_is_recorded: bool) -> EventId {
        let event = Event { process, number, pairing_is_recorded };
        intern(&mut self.events, &mut self.trace.events, event, Clone::clone)
    }

    /// `build` sets `op.call` from the correlation; correlation 0 means none.
    pub fn op(&mut self, op: Op) {
        match flaw(op.start, op.end) {
            None => _ = self.trace.ops.push(op),
            Some(Counter::EndsBeforeStart) => {
                self.trace.quality.add(Counter::EndsBeforeStart, 1);
                self.untimed_ops.push(Op { end: op.start, ..op });
            }
            Some(_) => self.untimed_op(op),
        }
    }

    /// The number of the graph that an operation is a node of. 0 means none.
    pub fn graph_id(&mut self, op: &Op, number: u32) {
        let id = graphs::GraphId { stream: op.stream, correlation: op.correlation, number };
        if number != 0 && self.graph_ids.last() != Some(&id) {
            self.graph_ids.push(id);
        }
    }

    /// An operation that ran, but whose times the profiler lost.
    pub fn untimed_op(&mut self, op: Op) {
        self.trace.quality.add(Counter::ZeroTimes, 1);
        self.untimed_ops.push(Op { start: 0, end: 0, ..op });
    }

    /// `build` sets `is_nested`, and fills in the stream from the call's operation.
    pub fn call(&mut self, call: Call) {
        let flaw = flaw(call.start, call.end);
        if let Some(counter) = flaw {
            self.trace.quality.add(counter, 1);
        }
        if flaw != Some(Counter::ZeroTimes) {
            self.trace.calls.push(Call { end: call.end.max(call.start), ..call });
        }
    }

    pub fn detail(&mut self, detail: CallDetail) {
        let interval = detail.interval.filter(|time| flaw(time.start, time.end).is_none());
        self.details.push(CallDetail { interval, ..detail });
    }

    pub fn range(&mut self, range: Range) {
        match Interval::new(range.start, range.end).is_possible() {
            true => self.trace.ranges.push(range),
            false => self.trace.quality.add(Counter::BadRange, 1),
        }
    }

    /// `finish` finds its kernel.
    pub fn exchange(&mut self, exchange: Exchange) {
        match exchange.start <= exchange.end && exchange.interval().is_possible() {
            true => self.trace.exchanges.push(exchange),
            false => self.trace.quality.add(Counter::BadRange, 1),
        }
    }

    /// `build` finds the call by thread and time, else by correlation if that is not 0.
    pub fn overhead(&mut self, overhead: Overhead, correlation: u32) {
        if flaw(overhead.start, overhead.end).is_none() {
            self.overheads.push((overhead, correlation));
        }
    }

    /// Where two samples of a thread overlap, `build` ends the earlier at the later one's start.
    pub fn sample(&mut self, sample: Sample) {
        if sample.start < sample.end && sample.interval().is_possible() {
            self.trace.samples.push(sample);
        }
    }

    /// Sorts, links and checks the records. Importers call `finish`, in `analysis::libraries`, which
    /// also adds what only the names of libraries can tell.
    pub fn build(mut self) -> Trace {
        self.sort_calls();
        self.remove_impossible_times();
        self.link();
        self.sort_samples();
        let trace = &mut self.trace;
        trace.ranges.par_sort_unstable_by_key(|range| {
            (range.start, Reverse(range.end), range.thread, range.kind as u8, range.name)
        });
        trace.overheads.sort_unstable_by_key(|o| (o.start, o.end, o.kind as u8, o.thread, o.call));
        if trace.origin.recorder != Recorder::Cuwhy && trace.quality.count(Counter::CutShort) > 0 {
            repair::blind_after_cut(trace);
        }
        trace.blind = IntervalSet::from_iter(trace.blind.drain(..)).iter().collect();
        self.trace
    }

    fn sort_calls(&mut self) {
        // Where a clock is coarse, an instant call at another's start came before it, not inside.
        let order = |call: &Call| (call.end > call.start, Reverse(call.end), call.correlation);
        let rest = |call: &Call| {
            (call.thread, call.api, call.stream, call.event, call.arguments, call.stack)
        };
        self.trace.calls.par_sort_unstable_by(|a, b| {
            a.start.cmp(&b.start).then_with(|| (order(a), rest(a)).cmp(&(order(b), rest(b))))
        });
    }

    fn sort_samples(&mut self) {
        let samples = &mut self.trace.samples;
        samples
            .par_sort_unstable_by_key(|s| (s.thread, s.start, s.end, s.state, s.stack, s.holder));
        for index in 1..samples.len() {
            let next = samples[index];
            let sample = &mut samples[index - 1];
            if sample.thread == next.thread {
                sample.end = sample.end.min(next.start);
            }
        }
        samples.retain(|sample| sample.start < sample.end);
    }

    fn sort_ops(&mut self) {
        let rest =
            |op: &Op| (op.end, op.correlation, op.stream, op.graph_node, op.work, op.channel);
        self.trace
            .ops
            .par_sort_unstable_by(|a, b| a.start.cmp(&b.start).then_with(|| rest(a).cmp(&rest(b))));
    }
}

fn flaw(start: Ns, end: Ns) -> Option<Counter> {
    if end == 0 && start >= 0 || !Interval::new(start.min(end), start.max(end)).is_possible() {
        Some(Counter::ZeroTimes)
    } else {
        (end < start).then_some(Counter::EndsBeforeStart)
    }
}

fn demangled(name: &str) -> Option<String> {
    /// Back references let a short name expand without bound.
    const LONGEST: usize = 1 << 16;
    struct Bounded(String);

    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() < LONGEST { Ok(()) } else { Err(fmt::Error) }
        }
    }

    /// PyTorch's kernels nest their templates deeper than the default allows.
    const DEPTH: u32 = 256;
    let name = name.starts_with("_Z").then_some(name)?;
    let symbol = Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(DEPTH));
    let (mut text, options) =
        (Bounded(String::new()), DemangleOptions::new().recursion_limit(DEPTH));
    symbol.ok()?.structured_demangle(&mut text, &options).ok().map(|()| text.0)
}

impl Op {
    pub fn new(start: Ns, end: Ns, stream: StreamId, work: WorkId, correlation: u32) -> Self {
        Self { start, end, stream, work, call: None, correlation, graph_node: 0, channel: None }
    }
}

impl Call {
    pub fn new(start: Ns, end: Ns, thread: ThreadId, api: ApiId, correlation: u32) -> Self {
        Self {
            start,
            end,
            thread,
            api,
            correlation,
            stream: None,
            event: None,
            arguments: None,
            stack: None,
            is_open: false,
            is_nested: false,
            is_captured: false,
        }
    }
}

impl Kernel {
    /// A kernel of unknown shape.
    pub fn named(name: TextId) -> Self {
        Self {
            name,
            grid: [0; 3],
            block: [0; 3],
            registers_per_thread: 0,
            static_shared_bytes: 0,
            dynamic_shared_bytes: 0,
            local_bytes_per_thread: 0,
            local_pool_bytes: 0,
            configured_shared_bytes: 0,
        }
    }
}
