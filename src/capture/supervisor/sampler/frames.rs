//! Reads a thread's Python frames from outside. The thread runs on meanwhile, so nothing that is
//! read can be trusted, and a chain that does not hold together gives no stack.

use rustc_hash::FxHashMap;

use super::blocks;
use super::log::Log;
use super::memory::{Memory, Pages, int, word};
use crate::capture::spool::python::{Layout, MAX_TEXT};
use crate::capture::spool::samples::PythonFrame;
use crate::trace::{file_name, frames};

/// Python's own limit is 1000, without the interpreter's entry frames.
const DEEPEST: usize = 2048;
const ATTEMPTS: usize = 4;
const LARGEST_TABLE: u64 = 1 << 22;
const MOST_KNOWN: usize = 1 << 15;

pub struct Frames {
    pub memory: Memory,
    pub layout: Layout,
    pub code_type: u64,
    pub bytes_type: u64,
    pub none: u64,
    pub known: Known,
}

#[derive(Default)]
pub struct Known {
    codes: FxHashMap<CodeKey, Code>,
    /// By thread state, the pages that its frames lay in last time.
    trails: FxHashMap<u64, Vec<u64>>,
    /// By thread state, the user's coroutine that its event loop was last seen to run.
    coroutines: FxHashMap<u64, Position>,
}

/// A code object's address, which is reused, and the parts that tell it from its successor.
type CodeKey = [u64; 6];

struct Code {
    file: u32,
    function: u32,
    is_shim: bool,
    role: Role,
    table: Vec<u8>,
    lines: FxHashMap<usize, u32>,
}

/// What a function has to do with waiting for the outside.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Takes connections or messages.
    Listener,
    /// One turn of asyncio's loop, which calls `select` and then runs what is ready.
    EventLoop,
    Select,
    /// asyncio's frame around each task that it resumes.
    Resume,
    Library,
    Own,
}

impl Role {
    fn of(file: &str, function: &str) -> Self {
        match (file_name(file), function.rsplit('.').next().unwrap_or(function)) {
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

/// A frame as it is logged, with what it was read from.
type Described = (PythonFrame, Role, Position);

#[derive(Clone, Copy)]
struct Position {
    frame: u64,
    code: u64,
    /// The frame's word that says which instruction runs.
    instruction: u64,
}

impl Frames {
    /// Zero for a thread that runs no Python; `None` if its frames would not hold still.
    pub fn stack(&mut self, thread: u64, log: &mut Log) -> Option<u32> {
        if self.known.codes.len().max(self.known.trails.len()) > MOST_KNOWN {
            self.known = Known::default();
        }
        let mut frames = (0..ATTEMPTS).find_map(|_| {
            let positions = self.steady_positions(thread)?;
            self.describe(&positions, log)
        })?;
        let roles = Vec::from_iter(frames.iter().map(|it| it.1));
        if let Some(task) = roles.windows(2).position(|it| it == [Role::Own, Role::Resume]) {
            self.known.coroutines.insert(thread, frames[task].2);
        } else if roles.starts_with(&[Role::Select, Role::EventLoop]) {
            frames.splice(..0, self.suspended_coroutine(thread, log));
        }
        Some(log.python(&Vec::from_iter(frames.iter().map(|it| it.0))))
    }

    /// Whether the thread is in a library that takes connections or messages.
    pub fn listens(&mut self, thread: u64, log: &mut Log) -> bool {
        let frames = self.steady_positions(thread).and_then(|it| self.describe(&it, log));
        frames.iter().flatten().any(|it| it.1 == Role::Listener)
    }

    /// What the thread's open `with` blocks, and the loops around those, keep in its frames.
    pub fn held_objects(&mut self, thread: u64) -> Vec<u64> {
        let positions = self.steady_positions(thread).unwrap_or_default();
        let read = |Position { frame, code, instruction }| {
            let (start, count) = match self.layout.minor {
                10 => blocks::by_block_stack(self.memory, frame)?,
                _ => blocks::by_exception_table(self, frame, code, instruction)?,
            };
            let bytes = self.memory.bytes(start, 8 * usize::from(count))?;
            // From 3.14 on the low bits are tags.
            Some(Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it) & !7)))
        };
        positions.into_iter().filter_map(read).flatten().collect()
    }

    /// An idle event loop has none of the user's frames. The `await` at which a coroutine stands says
    /// what it waits for, and its frame stays where it is for as long as it lives.
    fn suspended_coroutine(&mut self, thread: u64, log: &mut Log) -> Option<Described> {
        let (known, layout) = (*self.known.coroutines.get(&thread)?, self.layout);
        let field = |offset: usize| self.memory.word(known.frame.checked_add(offset as u64)?);
        let is_suspended =
            field(layout.frame_code)? & !3 == known.code && field(layout.frame_previous)? == 0;
        let now = Position { instruction: field(layout.frame_instruction)?, ..known };
        self.describe(&[is_suspended.then_some(now)?], log)?.pop()
    }

    /// One reading can join frames that never were on the stack together. So it takes two, a few
    /// microseconds apart, and leaves out the inner frames in which they differ.
    fn steady_positions(&mut self, thread: u64) -> Option<Vec<Position>> {
        let trail = self.known.trails.remove(&thread).unwrap_or_default();
        let [mut earlier, mut later] = Pages::twice(self.memory, &trail);
        let (first, second) = (self.walk(thread, &mut earlier), self.walk(thread, &mut later));
        self.known.trails.insert(thread, earlier.used);
        let (mut first, second) = first.zip(second)?;
        let mut steady = 0;
        for (one, other) in first.iter().rev().zip(second.iter().rev()) {
            let is_same = (one.frame, one.code) == (other.frame, other.code);
            steady += usize::from(is_same);
            if !is_same || one.instruction != other.instruction {
                break;
            }
        }
        (steady > 0 || first.is_empty()).then(|| first.split_off(first.len() - steady))
    }

    /// Innermost first.
    fn walk(&self, thread: u64, pages: &mut Pages) -> Option<Vec<Position>> {
        let (layout, mut positions) = (&self.layout, Vec::new());
        let mut field = |of: u64, offset: usize| pages.word(of.checked_add(offset as u64)?);
        let mut frame = layout.to_frame.iter().try_fold(thread, |at, &to| field(at, to))?;
        for _ in 0..DEEPEST {
            if frame == 0 {
                return Some(positions);
            }
            // From 3.14 on the low bits are tags. The interpreter's own entry frames have no code.
            let code = field(frame, layout.frame_code)? & !3;
            if code != self.none {
                let instruction = field(frame, layout.frame_instruction)?;
                positions.push(Position { frame, code, instruction });
            }
            frame = field(frame, layout.frame_previous)?;
        }
        None
    }

    fn describe(&mut self, positions: &[Position], log: &mut Log) -> Option<Vec<Described>> {
        let layout = self.layout;
        // From the type on: the count of references before it is the program's to write.
        let length = 8 + (layout.code_line_table + 8).max(layout.code_first_traceable + 4);
        let mut frames = Vec::with_capacity(positions.len());
        for positions in positions.chunks(256) {
            let to_type = layout.header as u64 - 8;
            let starts = Vec::from_iter(positions.iter().map(|it| it.code.wrapping_add(to_type)));
            let mut objects = vec![0; starts.len() * length];
            (self.memory.gather(&starts, length, &mut objects).ok()? == objects.len())
                .then_some(())?;
            for (&position, object) in positions.iter().zip(objects.chunks(length)) {
                (word(object, 0)? == self.code_type).then_some(())?;
                frames.extend(self.frame(position, &object[8..], log)?);
            }
        }
        Some(frames)
    }

    /// `None` for what cannot be a frame, `Some(None)` for one that Python does not show.
    fn frame(&mut self, at: Position, body: &[u8], log: &mut Log) -> Option<Option<Described>> {
        let (layout, Position { code: address, instruction, .. }) = (self.layout, at);
        let (first_line, size) = (int(body, layout.code_first_line)?, word(body, 0)?);
        let [file, name, table] =
            [layout.code_file, layout.code_name, layout.code_line_table].map(|at| word(body, at));
        let key = [address, file?, name?, table?, first_line as u64, size];
        if !self.known.codes.contains_key(&key) {
            let (file, function, table) =
                (self.text(file?)?, self.text(name?)?, self.table(table?)?);
            let (is_shim, role) = (file == "<shim>", Role::of(&file, &function));
            let (file, function) = (log.text(file), log.text(function));
            let code = Code { file, function, is_shim, role, table, lines: FxHashMap::default() };
            self.known.codes.insert(key, code);
        }
        let code = self.known.codes.get_mut(&key)?;
        let (unit, first_unit) = if layout.minor == 10 {
            (i64::from(instruction as i32), 0)
        } else {
            let start = address.wrapping_add((layout.header + layout.code_instructions) as u64);
            let unit = instruction.wrapping_sub(start) as i64 / 2;
            // A free-threaded build runs further threads on copies of the code.
            let may_be_copy = layout.header > 16;
            (may_be_copy || (-1..size as i64).contains(&unit)).then_some(())?;
            (unit, int(body, layout.code_first_traceable)?.into())
        };
        if code.is_shim || (-1..first_unit).contains(&unit) {
            return Some(None);
        }
        let line = *code.lines.entry(unit as usize).or_insert_with(|| {
            let line = layout.line(&code.table, first_line.into(), unit as u32 as usize);
            line.and_then(|line| line.try_into().ok()).unwrap_or(0)
        });
        Some(Some((
            PythonFrame { caller: 0, file: code.file, function: code.function, line },
            code.role,
            at,
        )))
    }

    /// A bytes object's body is its length, its hash and then its data.
    pub(super) fn table(&self, object: u64) -> Option<Vec<u8>> {
        let body = object.checked_add(self.layout.header as u64)?;
        (self.memory.word(body - 8)? == self.bytes_type).then_some(())?;
        let length = self.memory.word(body).filter(|&length| length <= LARGEST_TABLE)?;
        self.memory.bytes(body + 16, length as usize)
    }

    /// A string's body is its length, its hash and its state.
    fn text(&self, object: u64) -> Option<String> {
        let body = object.checked_add(self.layout.header as u64)?;
        let fields = self.memory.bytes(body, 20)?;
        let Some((width, start)) = self.layout.characters(int(&fields, 16)? as u32) else {
            return Some(String::new());
        };
        matches!(width, 1 | 2 | 4).then_some(())?;
        let length = (word(&fields, 0)? as usize).min(MAX_TEXT);
        let bytes = self.memory.bytes(body + start as u64, length * width)?;
        let point = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
        let character = |bytes| char::from_u32(point(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
        Some(bytes.chunks(width).map(character).collect())
    }
}
