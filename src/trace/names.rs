//! What operations, streams and frames are called in front of the user.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{
    CallId, DeviceId, Direction, Frame, Id, Memory, OpId, ProcessId, Recorder, StackId, StreamId,
    StreamKind, ThreadId, Trace, Work,
};
use crate::plumbing::units;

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
    /// `stage1`, `4 B DtoH`, `24 MiB pageable HtoD`, `1 KiB memset`, `graph 2`.
    pub fn work_label(&self, work: &Work) -> String {
        let name = match work {
            Work::Kernel(kernel) => short_function_name(&self.texts[kernel.name]),
            _ => self.work_name(work).into_owned(),
        };
        match work.bytes().filter(|&bytes| bytes > 0) {
            Some(bytes) => format!("{} {name}", units::bytes(bytes)),
            None => name,
        }
    }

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

    pub fn op_label(&self, op: OpId) -> String {
        self.work_label(self.work(op))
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

    /// The shortest thing that finds the place: `pipeline.cu:71`, else `feed+0x4c`, else
    /// `libfoo.so+0x1a2b`.
    pub fn frame_site(&self, frame: &Frame) -> String {
        let file = frame.file.map(|file| file_name(&self.texts[file]));
        let symbol = frame.function.map(|name| short_function_name(&self.texts[name]));
        let module = frame.module.map(|module| file_name(&self.texts[module]).to_owned());
        match (file.zip(frame.line), symbol.or(module), frame.offset) {
            (Some((file, line)), ..) => format!("{file}:{line}"),
            (None, Some(base), Some(offset)) => format!("{base}+{offset:#x}"),
            (None, Some(base), None) => base,
            (None, None, _) => file.unwrap_or("?").into(),
        }
    }

    /// A line of a backtrace: `feed at pipeline.cu:71`, `feed+0x4c in libfoo.so`.
    pub fn frame_label(&self, frame: &Frame) -> String {
        let site = self.frame_site(frame);
        match (frame.function, frame.module) {
            (Some(function), _) if frame.file.is_some() && frame.line.is_some() => {
                format!("{} at {site}", short_function_name(&self.texts[function]))
            }
            (Some(_), Some(module)) => format!("{site} in {}", file_name(&self.texts[module])),
            _ => site,
        }
    }

    /// The site of the user's own frame.
    pub fn stack_site(&self, stack: StackId) -> Option<String> {
        self.stacks[stack].user_frame().map(|frame| self.frame_site(frame))
    }

    pub fn call_site(&self, call: CallId) -> Option<String> {
        self.stack_site(self.calls[call].stack?)
    }
}

/// The last part of a path written on any system.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A demangled name without its return type, namespaces and parameters. Short template arguments
/// stay. Of long ones only the first named type does, since that is what tells one instance of a
/// library's generic kernel from the next.
pub fn short_function_name(full: &str) -> String {
    const MAX_ARGUMENTS_KEPT: usize = 16;
    let plain = full.replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
    let (mut name, mut arguments) = (0..0, "");
    let (mut depth, mut opened_at) = (0usize, 0);
    for (at, character) in plain.char_indices() {
        match character {
            '(' if depth == 0 && !name.is_empty() => break,
            '<' | '(' | '[' | '{' => {
                opened_at = if depth == 0 { at } else { opened_at };
                depth += 1;
            }
            '>' | ')' | ']' | '}' => {
                depth = depth.saturating_sub(1);
                if depth == 0 && character == '>' && opened_at == name.end && opened_at < at {
                    arguments = plain.get(opened_at + 1..at).unwrap_or("");
                }
            }
            _ if depth > 0 => {}
            ' ' if !plain.contains(['(', '<']) => name.end = at + 1,
            ' ' | ':' => {}
            _ if name.end == at => name.end += character.len_utf8(),
            _ => (name, arguments) = (at..at + character.len_utf8(), ""),
        }
    }
    let name = &plain[name];
    if name.is_empty() {
        return full.to_owned();
    }
    match arguments.trim() {
        "" => name.to_owned(),
        short if short.len() <= MAX_ARGUMENTS_KEPT => format!("{name}<{short}>"),
        long => first_named_type(long).map_or(name.to_owned(), |hint| format!("{name}<{hint}>")),
    }
}

fn first_named_type(arguments: &str) -> Option<&str> {
    const UNTELLING: &str = "void bool char short int long float double signed unsigned const true \
        false lambda operator array Array tuple Half BFloat16 __half __nv_bfloat16 gpu_kernel_impl \
        gpu_kernel_impl_nocast AUnaryFunctor BUnaryFunctor BinaryFunctor ReduceOp func_wrapper_t";
    arguments
        .split(|character: char| !character.is_alphanumeric() && !"_:".contains(character))
        .filter_map(|path| path.rsplit("::").next())
        .filter(|word| word.starts_with(|first: char| first.is_alphabetic() || first == '_'))
        .find(|word| !UNTELLING.split(' ').any(|untelling| untelling == *word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn function_names_are_cut_to_what_tells_them_apart() {
        for (full, short) in [
            ("stage1(float*, int)", "stage1"),
            ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
            ("void (anonymous namespace)::scale<float, 4>(float*)", "scale<float, 4>"),
            ("void ns::Outer<int>::run(int)", "run"),
            ("void gemv<unsigned long, float, float, true, false>(int)", "gemv"),
            (
                "void at::native::vectorized_elementwise_kernel<(int)4, at::native::\
                 CUDAFunctor_add<float>, std::array<char *, 3ul> >(int, T2, T3)",
                "vectorized_elementwise_kernel<CUDAFunctor_add>",
            ),
            ("my own kernel", "my own kernel"),
            ("<module>", "<module>"),
            ("é>)", "é"),
            ("", ""),
        ] {
            assert_eq!(short_function_name(full), short);
        }
    }
}
