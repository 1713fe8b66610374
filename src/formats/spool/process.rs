//! Reads one process's file: its definitions here, its calls and operations beside this file.

use anyhow::Result;
use cupti_sys::*;
use rustc_hash::FxHashMap;

use super::calls::Logged;
use super::file::SpoolFile;
use super::headers::ProcessHeader;
use super::losses::Life;
use crate::capture::spool::format::{self, Record, header};
#[cfg(target_os = "linux")]
use crate::capture::symbols::{Mapping, PythonFrame, Symbolizer};
use crate::trace::*;

/// What the processes of one spool have in common.
pub struct Shared {
    pub builder: Builder,
    pub problems: Vec<String>,
    pub limits: Vec<String>,
    pub cupti: Option<String>,
    /// The trace's zero on the processes' clock.
    origin: Ns,
    /// The end of the stall. What a program does as it is torn down is left out.
    stalled_until: Option<Ns>,
    /// As in `Supervision`.
    pub window: Option<Interval>,
    pub is_glance: bool,
    devices: FxHashMap<Vec<u8>, DeviceId>,
    /// By the hash of their IPC handles.
    pub ipc_events: FxHashMap<u64, EventId>,
    #[cfg(target_os = "linux")]
    pub symbolizer: Symbolizer,
}

impl Shared {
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
            is_glance: false,
            devices: FxHashMap::default(),
            ipc_events: FxHashMap::default(),
            #[cfg(target_os = "linux")]
            symbolizer: Symbolizer::default(),
        }
    }
}

/// Definitions are kept as they were written, and enter the trace when something refers to them.
#[derive(Default)]
struct Definitions {
    texts: FxHashMap<u32, String>,
    devices: FxHashMap<u32, (Vec<u8>, Device)>,
    context_devices: FxHashMap<u32, u32>,
    /// Those of green contexts.
    primaries: FxHashMap<u32, u32>,
    stream_kinds: FxHashMap<(u32, u32), StreamKind>,
    #[cfg(target_os = "linux")]
    mappings: Vec<Mapping>,
    /// With the number of modules that were known by then.
    stacks: FxHashMap<u32, (format::Stack, usize)>,
    module_count: usize,
    windows: Vec<format::Window>,
    communicators: Vec<Mention>,
}

pub struct Reader<'a> {
    pub shared: &'a mut Shared,
    pub process: ProcessId,
    pub thread: Option<ThreadId>,
    pub logged: Vec<Logged>,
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
    header: &'a ProcessHeader,
    defined: Definitions,
    apis: FxHashMap<u32, ApiId>,
    kernels: FxHashMap<u32, TextId>,
    stacks: FxHashMap<u32, Option<StackId>>,
    contexts: FxHashMap<u32, ContextId>,
    streams: FxHashMap<(u32, u32), StreamId>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn outermost(outcome: format::Outcome, opening: format::Opening) -> format::Call {
    let format::Opening { start, function, correlation, context, stack } = opening;
    let (depth, kernel, arguments) = Default::default();
    format::Call { outcome, start, function, depth, correlation, context, stack, kernel, arguments }
}

pub fn add_once(sentences: &mut Vec<String>, sentence: String) {
    const MOST: usize = 20;
    if sentences.len() < MOST && !sentences.contains(&sentence) {
        sentences.push(sentence);
    }
}

impl<'a> Reader<'a> {
    pub fn read(shared: &'a mut Shared, header: &'a ProcessHeader) -> Result<Life> {
        let mut file = SpoolFile::open(header, shared.window)?;
        let origin = shared.origin;
        let time = |word| header.time(word).map(|time| time - origin);
        let cutoff = time(header::FULL).into_iter().chain(shared.stalled_until).min();
        let hangs_only = header.count(header::HANGS_ONLY) != 0 && shared.window.is_none();
        let until = shared.window.map(|it| it.end).filter(|&end| end < Ns::MAX);
        let chosen = Interval::new(
            file.kept_from.saturating_sub(origin),
            until.map_or(Ns::MAX, |end| end - origin),
        );
        let mut reader = Self {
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
            header,
        };
        file.read(true, |record| reader.define(record))?;
        let joined = memberships(reader.process, &reader.defined.communicators);
        reader.builder().trace.memberships.extend(joined.into_iter().map(|(it, _)| it));
        let changes = std::mem::take(&mut reader.defined.windows);
        reader.find_windows(&changes, hangs_only, time(header::LIMITED));
        file.read(false, |record| match record {
            Record::Thread(thread) => reader.switch_thread(&thread),
            Record::Call(call) => reader.log_call(&call),
            Record::QuickLaunch(it) => reader
                .log_call(&format::Call { kernel: it.kernel, ..outermost(it.outcome, it.opening) }),
            Record::QuickCall(it) => reader.log_call(&format::Call {
                arguments: it.arguments,
                ..outermost(it.outcome, it.opening)
            }),
            Record::Range(range) => reader.range(&range),
            Record::Exchange(exchange) => reader.exchange(&exchange),
            other => reader.activity(other),
        })?;
        reader.finish_overheads();
        reader.finish_late_ops();
        reader.finish_calls();
        if !reader.shared.is_glance {
            reader.read_samples(header);
        }

        let quality = &mut reader.shared.builder.trace.quality;
        file.quality.entries().for_each(|(counter, count)| quality.add(counter, count));
        quality.add(Counter::DroppedRecords, header.count(header::DROPPED));
        quality.add(Counter::UntracedProcess, header.was_refused().into());
        if time(header::FULL).is_none() {
            quality.add(Counter::DroppedRecords, header.count(header::UNWRITTEN));
        } else {
            quality.add(Counter::DiskFull, header.count(header::UNWRITTEN));
            quality.add(Counter::DiskFull, reader.past_cutoff);
            let advice = "The spool's disk filled up. Make room, choose another with --spool, or \
                          record less with --duration or --hangs-only.";
            add_once(&mut reader.shared.problems, advice.into());
        }
        if time(header::EXITED).is_some() && header.flush_is_blocked() && !reader.is_stalled {
            let problem =
                "CUPTI's flush was blocked as the program ended, so operations are missing.";
            add_once(&mut reader.shared.problems, problem.into());
        }
        let has_other_loss = file.quality.has_loss()
            || [header::DROPPED, header::FULL].iter().any(|&word| header.count(word) != 0)
            || !reader.shared.problems.is_empty();
        Ok(Life {
            process: reader.process,
            last_sign: reader.last_sign,
            flushed: time(header::FLUSHED).filter(|_| !has_other_loss).unwrap_or(0),
            had_last_flush: time(header::LAST_FLUSH).is_some(),
            untimed: reader.untimed,
            windows: reader.windows,
        })
    }

    pub fn builder(&mut self) -> &mut Builder {
        &mut self.shared.builder
    }

    /// On the trace's clock; `None` for "never".
    pub fn time(&self, since_epoch: u64) -> Option<Ns> {
        self.header.instant(since_epoch).map(|time| time - self.shared.origin)
    }

    fn define(&mut self, record: Record) {
        let (defined, trace) = (&mut self.defined, &mut self.shared.builder.trace);
        match record {
            Record::Text(it) => _ = defined.texts.insert(it.id, text(it.bytes)),
            Record::Process(it) => {
                let process = &mut trace.processes[self.process];
                (process.name, process.rank) = (Some(text(it.name)), self.header.rank());
                process.environment = self.header.used_cuda().then(Vec::new);
                let release = text(it.kernel_release);
                if release.to_lowercase().contains("microsoft") {
                    trace.origin.platform = Platform::Wsl;
                }
                trace.origin.os = Some(format!("Linux {release}"));
                trace.origin.recorder_version = Some(text(it.tracer_version));
            }
            Record::Variable(it) => {
                let environment = trace.processes[self.process].environment.get_or_insert_default();
                environment.push((text(it.name), text(it.value)));
            }
            Record::Note(it) => add_once(&mut self.shared.problems, text(it.text)),
            Record::Cupti(it) => self.shared.cupti = Some(text(it.path)),
            Record::Driver(it) => {
                let version = it.cuda_version;
                trace.origin.driver_version = Some(text(it.release)).filter(|it| !it.is_empty());
                trace.origin.cuda_version =
                    (version != 0).then(|| format!("{}.{}", version / 1000, version % 1000 / 10));
            }
            Record::Device(it) => {
                _ = defined.devices.insert(it.id, (it.uuid.to_vec(), device(&it)))
            }
            Record::Context(it) => _ = defined.context_devices.insert(it.id, it.device),
            Record::Green(it) => {
                defined.context_devices.insert(it.id, it.device);
                defined.primaries.insert(it.id, it.primary);
            }
            Record::Stream(it) => {
                let kind = defined.stream_kinds.entry((it.context, it.id));
                let kind = kind.or_insert(StreamKind::Unknown);
                *kind = match it.flag {
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NULL => StreamKind::Legacy,
                    _ if *kind != StreamKind::Unknown => *kind,
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_DEFAULT => StreamKind::Blocking,
                    CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING => StreamKind::NonBlocking,
                    _ => StreamKind::Unknown,
                };
            }
            Record::Module(it) => {
                defined.module_count += 1;
                #[cfg(target_os = "linux")]
                defined.mappings.push(Mapping {
                    start: it.start,
                    end: it.end,
                    bias: it.bias,
                    path: <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(it.path)
                        .into(),
                    build_id: it.build_id.to_vec(),
                    size: it.size,
                    modified_ns: it.modified as i64,
                });
            }
            Record::Stack(it) => _ = defined.stacks.insert(it.id, (it, defined.module_count)),
            Record::Window(it) => defined.windows.push(it),
            Record::Communicator(it) => {
                let format::Communicator { id, parent, size, member, excluded, .. } = it;
                let (function, key) = (text(it.function), it.key.map(u32::cast_signed));
                defined.communicators.push(Mention {
                    function,
                    id,
                    parent,
                    size,
                    member,
                    key,
                    excluded,
                });
            }
            _ => {}
        }
    }

    fn switch_thread(&mut self, record: &format::Thread) {
        let builder = &mut self.shared.builder;
        let thread = builder.thread(self.process, record.tid.into());
        // A thread that was never named has the start of its process's name.
        let name = text(record.name);
        let process_name = builder.trace.processes[self.process].name.as_deref().unwrap_or("");
        if !process_name.starts_with(&name) {
            builder.trace.threads[thread].name = Some(name);
        }
        self.thread = Some(thread);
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
        let Shared { builder, devices, .. } = &mut *self.shared;
        let Some((uuid, device)) = self.defined.devices.get(&id).filter(|it| !it.0.is_empty())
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
        let python = stack.python.as_chunks().0.iter().map(|&[file, function, line]| PythonFrame {
            file: text(file),
            function: text(function),
            line: Some(line as u32).filter(|&line| line != 0),
        });
        let Shared { builder, symbolizer, is_glance, .. } = &mut *self.shared;
        let returns = if *is_glance { &[][..] } else { &stack.returns };
        let (python, intern) = (python.collect::<Vec<_>>(), &mut |text: &str| builder.text(text));
        Some(symbolizer.stack(&mappings[..*modules], returns, &python, intern))
    }

    /// The modules that a spool names are on the machine that recorded it.
    #[cfg(not(target_os = "linux"))]
    fn symbolize(&mut self, _: u32) -> Option<Stack> {
        None
    }
}

fn device(record: &format::Device) -> Device {
    Device {
        number: record.id,
        name: Some(text(record.name)).filter(|name| !name.is_empty()),
        compute_capability: record.major.zip(record.minor),
        sm_count: record.sm_count,
        threads_per_sm: record.threads_per_sm,
        blocks_per_sm: record.blocks_per_sm,
        registers_per_sm: record.registers_per_sm,
        shared_memory_per_sm: record.shared_memory_per_sm,
        copy_engines: record.copy_engines,
        memory_bytes: record.memory_bytes,
        is_discrete: record.is_integrated.map(|is_integrated| is_integrated == 0),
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
