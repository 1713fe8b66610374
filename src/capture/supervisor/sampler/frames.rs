//! Takes a thread's Python stack from outside. The thread runs on meanwhile, so nothing that is
//! read can be trusted, and a chain of frames that does not hold together gives no stack.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::blocks;
use super::log::SampleLog;
use super::memory::{Copied, Pages, RemoteMemory};
use crate::analysis::libraries::frames;
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::capture::cpython::{CPython, CodeObject, RawFrame, SHIM_FILE};
use crate::capture::spool::samples::PythonFrame;
use crate::trace::file_name;

/// Python's own limit is 1000, without the interpreter's entry frames.
const DEEPEST: usize = 2048;
const ATTEMPTS: usize = 4;
/// The caches are emptied at this size, since a program can make code and threads without end.
const MOST_CACHED: usize = 1 << 15;

pub struct PythonStacks {
    pub memory: RemoteMemory,
    pub python: CPython,
    /// The address of `None`.
    none: u64,
    /// A stack has shown a wait for a data loader's workers.
    pub has_awaited_workers: bool,
    cache: Caches,
}

#[derive(Default)]
struct Caches {
    functions: FxHashMap<CodeObject, PythonFunction>,
    /// By thread state, the pages that its frames lay in last time.
    pages: FxHashMap<u64, Vec<u64>>,
    /// By thread state, the user's coroutine that its event loop was last seen to run.
    coroutines: FxHashMap<u64, RawFrame>,
}

struct PythonFunction {
    /// Both are numbers in the log.
    file: u32,
    name: u32,
    is_shim: bool,
    role: FrameRole,
    line_table: Vec<u8>,
    /// By instruction.
    lines: FxHashMap<usize, u32>,
}

/// What a function has to do with waiting for the outside, or for data.
#[derive(Clone, Copy, PartialEq)]
enum FrameRole {
    /// Takes connections or messages.
    Listener,
    /// One turn of asyncio's loop, which calls `select` and then runs what is ready.
    EventLoop,
    Select,
    /// asyncio's frame around each task that it resumes.
    Resume,
    AwaitsWorkers,
    /// All that a loader's worker does happens inside it.
    Worker,
    Library,
    Own,
}

impl FrameRole {
    fn of(file: &str, function: &str) -> Self {
        let signs = Signs::of_python(file, function);
        match (file_name(file), function.rsplit('.').next().unwrap_or(function)) {
            _ if signs.has(Sign::AwaitsWorkers) => Self::AwaitsWorkers,
            _ if signs.has(Sign::LoaderWorker) => Self::Worker,
            ("base_events.py", "_run_once") => Self::EventLoop,
            ("events.py", "_run") => Self::Resume,
            ("selectors.py", "select") => Self::Select,
            ("socketserver.py", _) | ("socket.py", "accept") | ("runners.py", "run") => {
                Self::Listener
            }
            _ if file.contains("/zmq/") || file.contains("/grpc/_server") => Self::Listener,
            _ if file.contains("/lib/python3") || frames::inside_package(file).is_some() => {
                Self::Library
            }
            _ => Self::Own,
        }
    }
}

struct NamedFrame {
    logged: PythonFrame,
    role: FrameRole,
    raw: RawFrame,
}

impl PythonStacks {
    pub fn new(memory: RemoteMemory, python: CPython, none: u64) -> Self {
        Self { memory, python, none, has_awaited_workers: false, cache: Caches::default() }
    }

    /// Zero for a thread that runs no Python; `None` if its frames kept changing.
    pub fn stack(&mut self, thread: u64, log: &mut SampleLog) -> Option<u32> {
        if self.cache.functions.len().max(self.cache.pages.len()) > MOST_CACHED {
            self.cache = Caches::default();
        }
        let mut frames = (0..ATTEMPTS).find_map(|_| self.named_frames(thread, log))?;
        let roles = Vec::from_iter(frames.iter().map(|frame| frame.role));
        self.has_awaited_workers |= roles.contains(&FrameRole::AwaitsWorkers);
        let is_resumed = |pair: &[FrameRole]| pair == [FrameRole::Own, FrameRole::Resume];
        if let Some(coroutine) = roles.windows(2).position(is_resumed) {
            self.cache.coroutines.insert(thread, frames[coroutine].raw);
        } else if roles.starts_with(&[FrameRole::Select, FrameRole::EventLoop]) {
            frames.splice(..0, self.suspended_coroutine(thread, log));
        }
        Some(log.python(&Vec::from_iter(frames.iter().map(|frame| frame.logged))))
    }

    /// `None` unless the thread is a loader's worker. The frames that it inherited are left out.
    pub fn worker_stack(&mut self, thread: u64, log: &mut SampleLog) -> Option<u32> {
        let frames = (0..ATTEMPTS).find_map(|_| self.named_frames(thread, log))?;
        let outermost = frames.iter().position(|frame| frame.role == FrameRole::Worker)?;
        Some(log.python(&Vec::from_iter(frames[..=outermost].iter().map(|frame| frame.logged))))
    }

    /// Whether the thread is in a library that takes connections or messages.
    pub fn listens(&mut self, thread: u64, log: &mut SampleLog) -> bool {
        let frames = self.named_frames(thread, log);
        frames.iter().flatten().any(|frame| frame.role == FrameRole::Listener)
    }

    /// What the thread's open `with` blocks, and the loops around those, keep in its frames.
    pub fn held_objects(&mut self, thread: u64) -> Vec<u64> {
        let frames = self.steady_frames(thread).unwrap_or_default().into_iter();
        frames
            .filter_map(|frame| blocks::operands(&self.python, self.memory, frame))
            .flatten()
            .collect()
    }

    fn named_frames(&mut self, thread: u64, log: &mut SampleLog) -> Option<Vec<NamedFrame>> {
        let frames = self.steady_frames(thread)?;
        self.name_all(&frames, log)
    }

    /// An idle event loop has none of the user's frames. The `await` at which a coroutine stands says
    /// what it waits for, and its frame stays where it is for as long as it lives.
    fn suspended_coroutine(&mut self, thread: u64, log: &mut SampleLog) -> Option<NamedFrame> {
        let before = *self.cache.coroutines.get(&thread)?;
        let now = self.python.frame(&self.memory, before.address)?;
        if now.code != before.code || now.previous != 0 {
            return None;
        }
        self.name_all(&[now], log)?.pop()
    }

    /// One reading can join frames that never were on the stack together. So it takes two, a few
    /// microseconds apart, and leaves out the inner frames in which they differ.
    fn steady_frames(&mut self, thread: u64) -> Option<Vec<RawFrame>> {
        let expected = self.cache.pages.remove(&thread).unwrap_or_default();
        let [earlier, later] = Pages::twice(self.memory, &expected);
        let (first, second) = (self.frames(thread, &earlier), self.frames(thread, &later));
        self.cache.pages.insert(thread, earlier.into_used());
        let (mut first, second) = first.zip(second)?;
        let mut steady = 0;
        for (one, other) in first.iter().rev().zip(second.iter().rev()) {
            let is_same = (one.address, one.code) == (other.address, other.code);
            steady += usize::from(is_same);
            if !is_same || one.instruction != other.instruction {
                break;
            }
        }
        (steady > 0 || first.is_empty()).then(|| first.split_off(first.len() - steady))
    }

    /// Those that have code, innermost first.
    fn frames(&self, thread: u64, pages: &Pages) -> Option<Vec<RawFrame>> {
        let mut frames = Vec::new();
        self.python.walk(pages, thread, |frame| {
            frames.push(frame);
            frames.len() < DEEPEST
        })?;
        if frames.len() == DEEPEST {
            return None;
        }
        frames.retain(|frame| frame.code != self.none);
        Some(frames)
    }

    /// Copies many code objects in one system call. `None` if any is not what its frame says.
    fn name_all(&mut self, frames: &[RawFrame], log: &mut SampleLog) -> Option<Vec<NamedFrame>> {
        const OBJECTS_PER_CALL: usize = 256;
        let layout = self.python.layout;
        // From the type on: the count of references before it is the program's to write.
        let to_type = layout.header as u64 - 8;
        let length = 8 + (layout.code_line_table + 8).max(layout.code_first_traceable + 4);
        let mut named = Vec::with_capacity(frames.len());
        for frames in frames.chunks(OBJECTS_PER_CALL) {
            let starts =
                Vec::from_iter(frames.iter().map(|frame| frame.code.wrapping_add(to_type)));
            let mut objects = vec![0; starts.len() * length];
            if self.memory.gather(&starts, length, &mut objects).ok()? != objects.len() {
                return None;
            }
            for ((&frame, address), bytes) in frames.iter().zip(starts).zip(objects.chunks(length))
            {
                let code = self.python.code(&Copied { address, bytes }, frame.code)?;
                named.extend(self.name(frame, code, log)?);
            }
        }
        Some(named)
    }

    /// `None` for what cannot be a frame, `Some(None)` for one that Python does not show.
    fn name(
        &mut self,
        raw: RawFrame,
        code: CodeObject,
        log: &mut SampleLog,
    ) -> Option<Option<NamedFrame>> {
        let layout = self.python.layout;
        let function = match self.cache.functions.entry(code) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(PythonFunction::read(&self.python, self.memory, code, log)?)
            }
        };
        let Some(instruction) = self.python.instruction(raw, &code) else { return Some(None) };
        // 3.10 does not say how long its code is, and a free-threaded build runs copies of it.
        let must_lie_in_code = layout.minor > 10 && !layout.is_free_threaded();
        if must_lie_in_code && instruction as u64 >= code.length {
            return None;
        }
        if function.is_shim {
            return Some(None);
        }
        let line = *function.lines.entry(instruction).or_insert_with(|| {
            let line = layout.line(&function.line_table, code.first_line.into(), instruction);
            line.and_then(|line| line.try_into().ok()).unwrap_or(0)
        });
        let logged = PythonFrame { caller: 0, file: function.file, function: function.name, line };
        Some(Some(NamedFrame { logged, role: function.role, raw }))
    }
}

impl PythonFunction {
    fn read(
        python: &CPython,
        memory: RemoteMemory,
        code: CodeObject,
        log: &mut SampleLog,
    ) -> Option<Self> {
        let text = |object| Some(String::from_iter(python.characters(&memory, object)?.decode()));
        let (file, name) = (text(code.file)?, text(code.name)?);
        Some(Self {
            line_table: python.bytes(&memory, code.line_table)?.into_owned(),
            is_shim: file == SHIM_FILE,
            role: FrameRole::of(&file, &name),
            file: log.text(file),
            name: log.text(name),
            lines: FxHashMap::default(),
        })
    }
}
