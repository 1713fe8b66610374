//! The state of reading a spool, and the lookups that turn a process's numbers into the trace's ids.

use rustc_hash::FxHashMap;

use super::definitions::Definitions;
use crate::capture::spool::format::{self, header};
use crate::capture::spool::headers::ProcessHeader;
#[cfg(target_os = "linux")]
use crate::capture::symbols::{PythonFrame, Symbolizer};
use crate::trace::*;

/// What the processes of one spool have in common.
pub struct SpoolReader {
    pub builder: Builder,
    pub problems: Vec<String>,
    pub limits: Vec<String>,
    pub cupti: Option<String>,
    /// The trace's zero on the processes' clock.
    pub origin: Ns,
    /// The end of the stall. What a program does as it is torn down is left out.
    stalled_until: Option<Ns>,
    /// As in `Supervision`.
    pub window: Option<Interval>,
    pub skips_symbols: bool,
    devices: FxHashMap<Vec<u8>, DeviceId>,
    /// By the hash of their IPC handles.
    pub ipc_events: FxHashMap<u64, EventId>,
    #[cfg(target_os = "linux")]
    pub symbolizer: Symbolizer,
}

impl SpoolReader {
    pub fn new(origin: Ns, stalled_until: Option<Ns>) -> Self {
        let mut builder = Builder::new(Recorder::Cuwhy);
        builder.trace.origin.platform = Platform::Linux;
        Self {
            builder,
            problems: Vec::new(),
            limits: Vec::new(),
            cupti: None,
            origin,
            stalled_until,
            window: None,
            skips_symbols: false,
            devices: FxHashMap::default(),
            ipc_events: FxHashMap::default(),
            #[cfg(target_os = "linux")]
            symbolizer: Symbolizer::default(),
        }
    }
}

/// A call as its record has it, before the runtime's and the driver's are made one.
#[derive(Clone, Copy)]
pub struct LoggedCall {
    pub call: Call,
    pub depth: u8,
    /// It stands for a run of failed queries.
    pub is_polling: bool,
}

pub struct ProcessReader<'a> {
    pub shared: &'a mut SpoolReader,
    pub process: ProcessId,
    pub thread: Option<ThreadId>,
    pub logged: Vec<LoggedCall>,
    /// The stretches that were recorded in full.
    pub windows: Vec<Interval>,
    /// The part that is read. Work that was launched in it may end later.
    pub chosen: Interval,
    pub late_ops: Vec<Op>,
    /// Nothing after this counts.
    pub cutoff: Ns,
    pub past_cutoff: u64,
    pub untimed: u64,
    /// Where calls and ranges that never ended are known to reach.
    pub last_sign: Ns,
    /// The latest calls outside the windows are all there is to explain a hang.
    pub keeps_every_call: bool,
    pub is_stalled: bool,
    pub overheads: Vec<format::Overhead>,
    pub graph_nodes: FxHashMap<u64, u32>,
    pub events: FxHashMap<u64, EventId>,
    /// The arguments of launches that succeeded, by context and kernel.
    pub launches: FxHashMap<(u32, u32), Option<ArgumentsId>>,
    pub hangs_only: bool,
    pub header: &'a ProcessHeader,
    pub defined: Definitions,
    apis: FxHashMap<u32, ApiId>,
    kernels: FxHashMap<u32, TextId>,
    stacks: FxHashMap<u32, Option<StackId>>,
    contexts: FxHashMap<u32, ContextId>,
    streams: FxHashMap<(u32, u32), StreamId>,
}

pub fn add_once(sentences: &mut Vec<String>, sentence: String) {
    const MOST: usize = 20;
    if sentences.len() < MOST && !sentences.contains(&sentence) {
        sentences.push(sentence);
    }
}

impl<'a> ProcessReader<'a> {
    /// No record before `kept_from` counts.
    pub fn new(shared: &'a mut SpoolReader, header: &'a ProcessHeader, kept_from: Ns) -> Self {
        let origin = shared.origin;
        let time = |word| header.time(word).map(|time| time - origin);
        let cutoff = time(header::FULL).into_iter().chain(shared.stalled_until).min();
        let hangs_only = header.count(header::HANGS_ONLY) != 0 && shared.window.is_none();
        let until = shared.window.map(|window| window.end).filter(|&end| end < Ns::MAX);
        let chosen = Interval::new(
            kept_from.saturating_sub(origin),
            until.map_or(Ns::MAX, |end| end - origin),
        );
        Self {
            process: shared.builder.new_process(header.pid()),
            thread: None,
            logged: Vec::new(),
            windows: Vec::new(),
            chosen,
            late_ops: Vec::new(),
            cutoff: cutoff.unwrap_or(Ns::MAX),
            past_cutoff: 0,
            untimed: 0,
            last_sign: (header.last_sign() - origin).min(cutoff.unwrap_or(Ns::MAX)),
            keeps_every_call: hangs_only || shared.stalled_until.is_some(),
            is_stalled: shared.stalled_until.is_some(),
            overheads: Vec::new(),
            graph_nodes: FxHashMap::default(),
            events: FxHashMap::default(),
            defined: Definitions::default(),
            apis: FxHashMap::default(),
            kernels: FxHashMap::default(),
            stacks: FxHashMap::default(),
            contexts: FxHashMap::default(),
            streams: FxHashMap::default(),
            launches: FxHashMap::default(),
            shared,
            hangs_only,
            header,
        }
    }

    pub fn builder(&mut self) -> &mut Builder {
        &mut self.shared.builder
    }

    /// On the trace's clock; `None` for "never".
    pub fn time(&self, since_epoch: u64) -> Option<Ns> {
        self.header.instant(since_epoch).map(|time| time - self.shared.origin)
    }

    pub fn api(&mut self, name: u32) -> Option<ApiId> {
        if let Some(&api) = self.apis.get(&name) {
            return Some(api);
        }
        let api = self.shared.builder.api(self.defined.texts.get(&name)?);
        self.apis.insert(name, api);
        Some(api)
    }

    pub fn kernel_name(&mut self, name: u32) -> TextId {
        *self.kernels.entry(name).or_insert_with(|| {
            let symbol = self.defined.texts.get(&name).map_or("unnamed kernel", String::as_str);
            self.shared.builder.text(demangle(symbol).as_deref().unwrap_or(symbol))
        })
    }

    /// Processes may number the same GPU differently, so its UUID decides.
    fn device(&mut self, id: u32) -> DeviceId {
        let SpoolReader { builder, devices, .. } = &mut *self.shared;
        let Some((uuid, device)) =
            self.defined.devices.get(&id).filter(|known| !known.0.is_empty())
        else {
            return builder.device(id);
        };
        if let Some(&known) = devices.get(uuid) {
            return known;
        }
        let is_taken =
            |number: &u32| devices.values().any(|&d| builder.trace.devices[d].number == *number);
        let number = std::iter::once(id).chain(0..).find(|number| !is_taken(number)).unwrap_or(id);
        let new = builder.device(number);
        builder.trace.devices[new] = Device { number, ..device.clone() };
        devices.insert(uuid.clone(), new);
        new
    }

    /// `device` serves where no call was ever made in the context.
    pub fn context(&mut self, number: u32, device: Option<u32>) -> Option<ContextId> {
        if let Some(&context) = self.contexts.get(&number) {
            return Some(context);
        }
        let device = self.device(self.defined.context_devices.get(&number).copied().or(device)?);
        let context = self.shared.builder.context(self.process, device, number);
        self.builder().trace.contexts[context].primary =
            self.defined.primaries.get(&number).copied();
        self.contexts.insert(number, context);
        Some(context)
    }

    pub fn stream(&mut self, context: u32, number: u32, device: Option<u32>) -> Option<StreamId> {
        let key = (context, number);
        if let Some(&stream) = self.streams.get(&key) {
            return Some(stream);
        }
        let kind = self.defined.stream_kinds.get(&key).copied().unwrap_or(StreamKind::Unknown);
        let context = self.context(context, device)?;
        let stream = self.builder().stream(context, number, kind);
        self.streams.insert(key, stream);
        Some(stream)
    }

    /// A device's migrations belong to its first context.
    pub fn migration_stream(&mut self, device: u32) -> Option<StreamId> {
        let contexts = self.defined.context_devices.iter().filter(|&(_, &on)| on == device);
        let context = self.context(contexts.map(|(&number, _)| number).min()?, Some(device))?;
        Some(self.builder().stream(context, 0, StreamKind::Migrations))
    }

    pub fn stack(&mut self, id: u32) -> Option<StackId> {
        if let Some(&known) = self.stacks.get(&id) {
            return known;
        }
        let stack = self.symbolize(id).filter(|stack| !stack.frames.is_empty());
        let stack = stack.map(|stack| self.builder().stack(stack));
        self.stacks.insert(id, stack);
        stack
    }

    #[cfg(target_os = "linux")]
    fn symbolize(&mut self, id: u32) -> Option<Stack> {
        let Definitions { stacks, texts, mappings, .. } = &self.defined;
        let (stack, modules) = stacks.get(&id)?;
        let text = |id: u64| texts.get(&(id as u32)).map_or("", String::as_str);
        let mut columns = stack.columns.iter().flat_map(|columns| columns.as_chunks().0);
        let python = stack.python.as_chunks().0.iter().map(|&[file, function, line]| PythonFrame {
            columns: columns
                .next()
                .and_then(|&[start, end]| Columns::new(start as u16, end as u16)),
            file: text(file),
            function: text(function),
            line: Some(line as u32).filter(|&line| line != 0),
        });
        let SpoolReader { builder, symbolizer, skips_symbols, .. } = &mut *self.shared;
        let returns = if *skips_symbols { &[][..] } else { &stack.returns };
        let (python, intern) = (python.collect::<Vec<_>>(), &mut |text: &str| builder.text(text));
        Some(symbolizer.stack(&mappings[..*modules], returns, &python, intern))
    }

    /// The modules that a spool names are on the machine that recorded it.
    #[cfg(not(target_os = "linux"))]
    fn symbolize(&mut self, _: u32) -> Option<Stack> {
        None
    }
}

fn demangle(symbol: &str) -> Option<String> {
    use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
    /// PyTorch's kernels nest their templates deeper than the default allows.
    const DEPTH: u32 = 256;
    symbol.starts_with("_Z").then_some(())?;
    let symbol = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(DEPTH));
    symbol.ok()?.demangle_with_options(&DemangleOptions::new().recursion_limit(DEPTH)).ok()
}
