//! What operations, streams, GPUs and threads are called in front of the user.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{
    DeviceId, Direction, Id, Memory, OpId, ProcessId, Recorder, StreamId, StreamKind, ThreadId,
    Trace, Work,
};

impl OpId {
    /// The number that `ops` shows and `why` takes.
    pub fn number(self) -> usize {
        self.index() + 1
    }
}

impl Work {
    pub fn kind_name(&self) -> &'static str {
        match self {
            Self::Kernel(_) => "kernel",
            Self::Copy(_) => "copy",
            Self::Memset { .. } => "memset",
            Self::Graph { .. } => "graph",
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Copy(transfer) => transfer.bytes,
            Self::Memset { bytes, .. } => Some(*bytes),
            Self::Kernel(_) | Self::Graph { .. } => None,
        }
    }
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::HostToDevice => "HtoD",
            Self::DeviceToHost => "DtoH",
            Self::DeviceToDevice => "DtoD",
            Self::HostToHost => "HtoH",
            Self::Peer => "PtoP",
            Self::Unknown => "copy",
        }
    }
}

impl Memory {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pageable => "pageable",
            Self::Pinned => "pinned",
            Self::Device => "device",
            Self::Array => "array",
            Self::Managed => "managed",
            Self::Unknown => "unknown",
        }
    }
}

impl Recorder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuwhy => "cuwhy",
            Self::Nsys => "nsys",
            Self::Kineto => "kineto",
            Self::Xla => "xla",
        }
    }
}

impl StreamKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Legacy => "legacy",
            Self::Blocking => "blocking",
            Self::NonBlocking => "non-blocking",
            Self::Unknown => "unknown",
            Self::Migrations => "migrations",
        }
    }
}

/// A process and a stream's number in it; migrations have none.
type StreamName = (ProcessId, Option<u32>);

/// Names that tell streams apart.
pub struct StreamTags<'a> {
    trace: &'a Trace,
    by_process: bool,
    /// The GPU of each stream of a name.
    namesakes: FxHashMap<StreamName, Vec<DeviceId>>,
}

impl StreamTags<'_> {
    /// `13`; where that could be another stream, `13 (pid 4711)` or `7 (GPU 1)`.
    pub fn of(&self, id: StreamId) -> String {
        let trace = self.trace;
        let (context, name) = (trace.context_of(id), trace.stream_name(id));
        let namesakes = &self.namesakes[&name];
        let here = namesakes.iter().filter(|&&device| device == context.device).count();
        let qualifiers = [
            self.by_process.then(|| format!("pid {}", trace.processes[context.process].pid)),
            (here < namesakes.len())
                .then(|| format!("GPU {}", trace.devices[context.device].number)),
            (here > 1).then(|| format!("context {}", context.number)),
        ];
        let name = name.1.map_or("migrations".into(), |number| number.to_string());
        match Vec::from_iter(qualifiers.into_iter().flatten()).join(", ") {
            qualifiers if qualifiers.is_empty() => name,
            qualifiers => format!("{name} ({qualifiers})"),
        }
    }

    /// `stream 13`.
    pub fn label(&self, id: StreamId) -> String {
        match self.trace.streams[id].kind {
            StreamKind::Migrations => self.of(id),
            _ => format!("stream {}", self.of(id)),
        }
    }
}

impl Trace {
    /// A kernel's full name; for other work its label without the size.
    pub fn work_name(&self, work: &Work) -> Cow<'_, str> {
        match work {
            Work::Kernel(kernel) => Cow::Borrowed(&self.texts[kernel.name]),
            Work::Copy(copy) if copy.is_migration => {
                format!("{} migration", copy.direction.name()).into()
            }
            Work::Copy(copy) if work.is_pageable() => {
                format!("pageable {}", copy.direction.name()).into()
            }
            Work::Copy(copy) => copy.direction.name().into(),
            Work::Memset { .. } => "memset".into(),
            Work::Graph { id } => format!("graph {id}").into(),
        }
    }

    /// It looks at every stream; in a loop, use `stream_tags`.
    pub fn stream_tag(&self, id: StreamId) -> String {
        self.stream_tags().of(id)
    }

    pub fn stream_label(&self, id: StreamId) -> String {
        self.stream_tags().label(id)
    }

    pub fn stream_tags(&self) -> StreamTags<'_> {
        let by_process = self.contexts.windows(2).any(|pair| pair[0].process != pair[1].process);
        let mut namesakes = FxHashMap::<_, Vec<_>>::default();
        for id in self.streams.ids() {
            namesakes.entry(self.stream_name(id)).or_default().push(self.context_of(id).device);
        }
        StreamTags { trace: self, by_process, namesakes }
    }

    fn stream_name(&self, id: StreamId) -> StreamName {
        let stream = &self.streams[id];
        let number = (stream.kind != StreamKind::Migrations).then_some(stream.number);
        (self.context_of(id).process, number)
    }

    /// `NVIDIA H200`; `GPU 1 (NVIDIA H200)` among several; `GPU 0` without a name.
    pub fn device_label(&self, id: DeviceId) -> String {
        let device = &self.devices[id];
        match &device.name {
            Some(name) if self.devices.len() == 1 => name.clone(),
            Some(name) => format!("GPU {} ({name})", device.number),
            None => format!("GPU {}", device.number),
        }
    }

    /// `thread 4711` or `thread 4711 (loader)`.
    pub fn thread_label(&self, id: ThreadId) -> String {
        let thread = &self.threads[id];
        match &thread.name {
            Some(name) => format!("thread {} ({name})", thread.tid),
            None => format!("thread {}", thread.tid),
        }
    }
}

/// The last part of a path written on any system.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
