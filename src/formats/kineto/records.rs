//! Turns events into the records of a trace.

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::backward::Flows;
use super::kinds::{self, Category, size};
use super::python::{COLLECTION, Python};
use super::threads::{self, Threads};
use crate::formats::capture::Capture;
use crate::formats::chrome::{Event, Raw};
use crate::formats::cuda::{self, is_negligible};
use crate::formats::legacy;
use crate::trace::*;

/// The events of one process. Those of its GPUs do not name it.
pub struct KinetoReader {
    /// Something was seen that only Kineto writes.
    pub is_kineto: bool,
    builder: Builder,
    process: ProcessId,
    threads: Threads,
    python: Python,
    flows: Flows,
    device_properties: Vec<Value>,
    /// What the events' times count from.
    base_time: Ns,
    /// The stream and correlation of each awaited event record, with the waiter's context.
    awaited: Vec<(ContextId, Option<u32>, u32)>,
    /// By correlation. ROCm has a copy's size only on its call.
    sizes: FxHashMap<u32, u64>,
}

impl KinetoReader {
    pub fn new() -> Self {
        let mut builder = Builder::new(Recorder::Kineto);
        builder.trace.origin.framework = Some(Framework::PyTorch);
        let process = builder.process(0);
        let (python, flows, device_properties, awaited, sizes) = Default::default();
        let threads = Threads::new(process);
        Self {
            is_kineto: false,
            builder,
            process,
            threads,
            python,
            flows,
            device_properties,
            base_time: 0,
            awaited,
            sizes,
        }
    }

    pub fn count(&mut self, counter: Counter) {
        self.builder.trace.quality.add(counter, 1);
    }

    /// Takes a top-level member.
    pub fn describe(&mut self, key: &[u8], value: Raw) {
        let origin = &mut self.builder.trace.origin;
        let parsed = || serde_json::from_slice(value.0).unwrap_or(Value::Null);
        match key {
            b"schemaVersion" => {}
            b"deviceProperties" => {
                self.device_properties = parsed().as_array().cloned().unwrap_or_default()
            }
            b"distributedInfo" => origin.rank = number(&parsed(), "rank"),
            b"baseTimeNanoseconds" => self.base_time = value.integer().unwrap_or(0),
            b"cuda_driver_version" => origin.cuda_version = value.id().and_then(cuda::version),
            _ => return,
        }
        self.is_kineto = true;
    }

    pub fn add(&mut self, event: &Event) {
        match event.phase.0 {
            b"M" => return self.threads.name(event),
            b"s" | b"f" if event.category.0 == b"fwdbwd" => return self.flow(event),
            _ => {}
        }
        let Some(category) = Category::of(event) else { return };
        self.is_kineto = true;
        let time = event.time();
        match category {
            Category::Kernel => self.kernel(event, time),
            Category::Copy => self.op(event, time, Work::Copy(kinds::transfer(event))),
            Category::Memset => {
                let (bytes, memory) = (size(event).unwrap_or(0), kinds::memset_target(event));
                self.op(event, time, Work::Memset { bytes, memory });
            }
            Category::Call => self.call(event, time),
            Category::Range => self.range(event, time),
            Category::PythonFunction => self.python_function(event, time),
            Category::Sync => self.sync(event, time),
            Category::Overhead => {
                self.overhead(OverheadKind::from_cupti_name(&event.name.text()), time);
            }
            Category::HostNode => self.overhead(OverheadKind::HostNode, time),
            Category::Counters => self.count(Counter::CountersOn),
        }
    }

    fn kernel(&mut self, event: &Event, time: Interval) {
        let kernel = Kernel {
            grid: event.grid.triple(),
            block: event.block.triple(),
            registers_per_thread: event.registers.id().unwrap_or(0),
            // Kineto adds the dynamic part to it.
            static_shared_bytes: event.shared_memory.id().unwrap_or(0),
            ..Kernel::named(self.builder.kernel_name(&event.name.text()))
        };
        self.op(event, time, Work::Kernel(kernel));
    }

    fn op(&mut self, event: &Event, time: Interval, work: Work) {
        let context = self.context(event);
        let track = || Raw(event.tid.0.strip_prefix(b"stream ").unwrap_or(event.tid.0)).id();
        let number = event.original_stream.id().or(event.stream.id()).or_else(track).unwrap_or(0);
        let stream = self.builder.stream(context, number, StreamKind::Unknown);
        let work = self.builder.work(work);
        let node = event.graph_node.integer().unwrap_or(0);
        let op = Op {
            graph_node: cuda::graph_node(node),
            channel: event.channel.id().and_then(|channel| channel.try_into().ok()),
            ..Op::new(time.start, time.end, stream, work, event.correlation.id().unwrap_or(0))
        };
        self.builder.graph_id(&op, event.graph.id().unwrap_or(cuda::graph_of_node(node)));
        self.builder.op(op);
    }

    fn context(&mut self, event: &Event) -> ContextId {
        let number = event.device.id().or_else(|| threads::pid(event));
        let device = self.builder.device(number.unwrap_or(0));
        self.builder.context(self.process, device, event.context.id().unwrap_or(1))
    }

    fn call(&mut self, event: &Event, time: Interval) {
        let api = self.builder.api(&event.name.text());
        if is_negligible(&self.builder.trace.apis[api], time.start, time.end) {
            return;
        }
        let thread = self.threads.of(&mut self.builder, event);
        let correlation = event.correlation.id().unwrap_or(0);
        self.threads.note_call(thread, event, time);
        self.sizes.extend(size(event).map(|bytes| (correlation, bytes)));
        self.builder.call(Call::new(time.start, time.end, thread, api, correlation));
    }

    fn range(&mut self, event: &Event, time: Interval) {
        let name = event.name.text();
        // At first annotations were filed among the operators, whose names have a namespace.
        let is_annotation = match event.category.0 {
            b"user_annotation" => true,
            b"Operator" => !name.contains("::") && !name.contains("Backward"),
            _ => name.starts_with("ProfilerStep#"),
        };
        let kind = if is_annotation { RangeKind::Annotation } else { RangeKind::Operator };
        let (thread, name) = (self.threads.of(&mut self.builder, event), self.builder.text(&name));
        let index = self.builder.trace.ranges.len();
        self.builder.range(Range { start: time.start, end: time.end, thread, name, kind });
        self.threads.note_range(index, event);
        if event.name.0 == b"record_param_comms"
            && let Some(exchange) = super::collectives::exchange(event, thread)
        {
            self.builder.exchange(exchange);
        }
        if !event.call_stack.0.is_empty() {
            self.python.add(&mut self.builder, event.call_stack, true, thread, time);
        } else if event.name.0 == COLLECTION {
            self.python_function(event, time);
        }
    }

    fn flow(&mut self, event: &Event) {
        if let Some((id, time)) = event.flow.integer().zip(event.start.nanoseconds()) {
            let thread = self.threads.of(&mut self.builder, event);
            self.flows.add(id, event.phase.0 == b"f", (thread, time));
        }
    }

    fn python_function(&mut self, event: &Event, time: Interval) {
        let thread = self.threads.of(&mut self.builder, event);
        self.python.add(&mut self.builder, event.name, false, thread, time);
    }

    /// An event is known by the call that recorded it, so each wait pairs with one record.
    fn sync(&mut self, event: &Event, time: Interval) {
        let context = self.context(event);
        let awaited = match event.awaited_record.id() {
            Some(record) => {
                // Cuspy never knows the record's stream.
                self.awaited.push((context, event.awaited_stream.id(), record));
                Some(self.builder.event(self.process, record.into(), true))
            }
            _ if event.name.0.starts_with(b"Stream Sync")
                || event.name.0.starts_with(b"Context") =>
            {
                None
            }
            _ => Some(self.builder.event(
                self.process,
                event.awaited_event.id().unwrap_or(0).into(),
                false,
            )),
        };
        let stream = if event.name.0.starts_with(b"Stream") { event.stream.id() } else { None };
        let stream = stream.map(|number| self.builder.stream(context, number, StreamKind::Unknown));
        let correlation = event.correlation.id().unwrap_or(0);
        self.builder.detail(CallDetail {
            context,
            correlation,
            interval: Some(time),
            stream,
            event: awaited,
        });
    }

    fn overhead(&mut self, kind: OverheadKind, time: Interval) {
        self.builder.overhead(
            Overhead { start: time.start, end: time.end, kind, thread: None, call: None },
            0,
        );
    }

    pub fn finish(mut self) -> Capture {
        self.add_event_records();
        self.add_sizes();
        self.threads.finish(&mut self.builder);
        self.python.attach(&mut self.builder, self.flows);
        for device in self.builder.trace.devices.iter_mut() {
            let is_its = |properties: &&Value| number(properties, "id") == Some(device.number);
            if let Some(properties) = self.device_properties.iter().find(is_its) {
                *device = describe_device(device.number, properties);
            }
        }
        let Trace { exchanges, origin, .. } = &mut self.builder.trace;
        super::collectives::finish(exchanges, origin.rank);
        let mut trace = self.builder.finish_renumbered();
        guess_stream_kinds(&mut trace);
        let began = self.base_time.checked_add(start_at_zero(&mut trace));
        Capture { began, ..trace.into() }
    }

    fn add_event_records(&mut self) {
        // The recorded stream may be another device's, and a process has one stream of each number.
        let streams = self.builder.trace.streams.entries();
        let contexts =
            FxHashMap::from_iter(streams.map(|(_, stream)| (stream.number, stream.context)));
        for (waiter, number, correlation) in std::mem::take(&mut self.awaited) {
            let context =
                number.and_then(|number| contexts.get(&number).copied()).unwrap_or(waiter);
            let stream =
                number.map(|number| self.builder.stream(context, number, StreamKind::Unknown));
            let event = Some(self.builder.event(self.process, correlation.into(), true));
            self.builder.detail(CallDetail { context, correlation, interval: None, stream, event });
        }
    }

    fn add_sizes(&mut self) {
        let mut ops = std::mem::take(&mut self.builder.trace.ops);
        for op in ops.iter_mut() {
            if let Work::Copy(copy @ Transfer { bytes: None, .. }) =
                self.builder.trace.works[op.work]
            {
                let bytes = self.sizes.get(&op.correlation).copied();
                op.work = self.builder.work(Work::Copy(Transfer { bytes, ..copy }));
            }
        }
        self.builder.trace.ops = ops;
    }
}

/// A script that writes a trace back may spell 132 as `132.0` or `"132"`.
fn number<N: TryFrom<i64>>(object: &Value, key: &str) -> Option<N> {
    Raw(object[key].to_string().trim_matches('"').as_bytes()).integer()?.try_into().ok()
}

fn describe_device(id: u32, properties: &Value) -> Device {
    let count = |key| number::<u32>(properties, key).filter(|&count| count > 0);
    Device {
        number: id,
        name: properties["name"].as_str().filter(|name| !name.is_empty()).map(Into::into),
        compute_capability: count("computeMajor").zip(number(properties, "computeMinor")),
        sm_count: count("numSms"),
        threads_per_sm: count("maxThreadsPerMultiprocessor"),
        registers_per_sm: count("regsPerMultiprocessor"),
        shared_memory_per_sm: count("sharedMemPerMultiprocessor"),
        memory_bytes: number(properties, "totalGlobalMem"),
        ..Device::default()
    }
}

/// Kineto has no stream flags. PyTorch makes all its streams non-blocking, and ROCm's default
/// stream is 0.
fn guess_stream_kinds(trace: &mut Trace) {
    legacy::infer(trace, false);
    for stream in trace.streams.iter_mut().filter(|stream| stream.kind == StreamKind::Unknown) {
        stream.kind = if stream.number == 0 { StreamKind::Legacy } else { StreamKind::NonBlocking };
        stream.kind_is_inferred = true;
    }
}

/// Kineto's clock starts at the epoch, or at some day months ago. Gives the time taken off.
fn start_at_zero(trace: &mut Trace) -> Ns {
    let firsts = [
        trace.ops.first().map(|op| op.start),
        trace.calls.first().map(|call| call.start),
        trace.ranges.first().map(|range| range.start),
    ];
    let first = firsts.into_iter().flatten().min().unwrap_or(0);
    trace.samples.retain_mut(|sample| {
        (sample.start, sample.end) = (sample.start.max(first) - first, sample.end - first);
        sample.end > 0
    });
    let ops = trace.ops.iter_mut().map(|op| [&mut op.start, &mut op.end]);
    let calls = trace.calls.iter_mut().map(|call| [&mut call.start, &mut call.end]);
    let ranges = trace.ranges.iter_mut().map(|range| [&mut range.start, &mut range.end]);
    let overheads =
        trace.overheads.iter_mut().map(|overhead| [&mut overhead.start, &mut overhead.end]);
    let blind = trace.blind.iter_mut().map(|stretch| [&mut stretch.start, &mut stretch.end]);
    let exchanges =
        trace.exchanges.iter_mut().map(|exchange| [&mut exchange.start, &mut exchange.end]);
    ops.chain(calls)
        .chain(exchanges)
        .chain(ranges)
        .chain(overheads)
        .chain(blind)
        .flatten()
        .for_each(|time| *time -= first);
    first
}
