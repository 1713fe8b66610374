//! Small traces for tests, a line per record.

use std::ops::Range as Times;

use super::*;

/// One process with one context on device 0. Stream 7 is the legacy stream; the others are
/// non-blocking unless `stream_kind` says otherwise. Methods that add a call give it back, so that
/// a test can set more of its fields.
pub struct Sketch {
    pub builder: Builder,
    pub context: ContextId,
    /// The thread that makes the next calls.
    pub thread: ThreadId,
    correlation: u32,
}

impl Sketch {
    pub fn new() -> Self {
        let mut builder = Builder::default();
        let (process, device) = (builder.process(1), builder.device(0));
        let (context, thread) = (builder.context(process, device, 1), builder.thread(process, 1));
        Self { builder, context, thread, correlation: 0 }
    }

    pub fn on_thread(&mut self, tid: u64) {
        self.thread = self.builder.thread(self.builder.trace.contexts[self.context].process, tid);
    }

    pub fn stream_kind(&mut self, number: u32, kind: StreamKind) -> StreamId {
        self.builder.stream(self.context, number, kind)
    }

    pub fn stream(&mut self, number: u32) -> StreamId {
        let id = self.stream_kind(number, StreamKind::Unknown);
        match self.builder.trace.streams[id].kind {
            StreamKind::Unknown if number == 7 => self.stream_kind(number, StreamKind::Legacy),
            StreamKind::Unknown => self.stream_kind(number, StreamKind::NonBlocking),
            _ => id,
        }
    }

    pub fn call(&mut self, name: &str, times: Times<Ns>) -> &mut Call {
        self.correlation += 1;
        let api = self.builder.api(name);
        self.builder.call(Call::new(times.start, times.end, self.thread, api, self.correlation));
        self.builder.trace.calls.last_mut().expect("the call has valid times")
    }

    /// A call that names a stream, an event or both.
    pub fn call_on(
        &mut self,
        name: &str,
        times: Times<Ns>,
        stream: Option<u32>,
        event: Option<u64>,
    ) -> &mut Call {
        let process = self.builder.trace.contexts[self.context].process;
        let stream = stream.map(|number| self.stream(number));
        let event = event.map(|number| self.builder.event(process, number, true));
        let call = self.call(name, times);
        (call.stream, call.event) = (stream, event);
        call
    }

    /// An operation that the latest call submitted.
    pub fn op(&mut self, stream: u32, work: Work, runs: Times<Ns>) {
        let (stream, work) = (self.stream(stream), self.builder.work(work));
        self.builder.op(Op::new(runs.start, runs.end, stream, work, self.correlation));
    }

    /// A launch and its kernel of one block.
    pub fn kernel(&mut self, name: &str, stream: u32, launch: Times<Ns>, runs: Times<Ns>) {
        self.call("cudaLaunchKernel", launch);
        let named = Kernel::named(self.builder.text(name));
        self.op(stream, Work::Kernel(Kernel { grid: [1; 3], block: [32, 1, 1], ..named }), runs);
    }

    /// `cudaMemcpyAsync` and its copy.
    pub fn copy(
        &mut self,
        (from, to): (Memory, Memory),
        bytes: u64,
        stream: u32,
        call: Times<Ns>,
        runs: Times<Ns>,
    ) {
        let direction = match (from == Memory::Device, to == Memory::Device) {
            (false, true) => Direction::HostToDevice,
            (true, false) => Direction::DeviceToHost,
            (true, true) => Direction::DeviceToDevice,
            (false, false) => Direction::HostToHost,
        };
        self.call("cudaMemcpyAsync", call);
        let transfer = Transfer { direction, bytes: Some(bytes), from, to, is_migration: false };
        self.op(stream, Work::Copy(transfer), runs);
    }

    pub fn range(&mut self, name: &str, times: Times<Ns>) {
        let (name, kind) = (self.builder.text(name), RangeKind::Annotation);
        self.builder.range(Range {
            start: times.start,
            end: times.end,
            thread: self.thread,
            name,
            kind,
        });
    }

    /// Frames are `function|file|line`, innermost first; a file that ends in `.py` is Python's, and
    /// one that contains `.so` is a module without sources.
    pub fn stack(&mut self, frames: &[&str]) -> StackId {
        let frames: Vec<Frame> = (frames.iter())
            .map(|frame| {
                let parts: Vec<&str> = frame.split('|').collect();
                let place = Some(self.builder.text(parts[1]));
                let is_module = parts[1].contains(".so");
                Frame {
                    function: Some(self.builder.text(parts[0])),
                    file: place.filter(|_| !is_module),
                    line: parts.get(2).and_then(|line| line.parse().ok()),
                    module: place.filter(|_| is_module),
                    is_python: parts[1].ends_with(".py"),
                    ..Frame::default()
                }
            })
            .collect();
        self.builder.marked_stack(frames)
    }

    pub fn sample(&mut self, state: ThreadState, times: Times<Ns>, frames: &[&str]) -> &mut Sample {
        let (thread, stack) = (self.thread, Some(self.stack(frames)));
        let (start, end) = (times.start, times.end);
        self.builder.sample(Sample { start, end, thread, state, stack, holder: None });
        self.builder.trace.samples.last_mut().expect("the sample has valid times")
    }

    pub fn finish(self) -> Trace {
        self.builder.finish()
    }
}
