//! A Python interpreter seen from outside: its threads, its lock and its collector.

use super::frames::PythonStacks;
use super::memory::{RemoteMemory, int, word};
use crate::capture::cpython::{CPython, LAYOUTS, Memory};

/// In every version a thread state begins with the next newer one, the next older one and the
/// interpreter, and has its thread's `pthread_t` among the words that follow.
const OLDER: usize = 8;
const INTERPRETER: usize = 16;
const THREAD_STATE: usize = 208;
const MOST_THREADS: usize = 1024;

/// The lock begins with its interval, its last holder, whether it is locked and how often it has
/// changed hands. Two conditions and their mutexes follow.
const GIL_SIZE: u64 = 224;
const GIL_HOLDER: usize = 8;
const GIL_LOCKED: usize = 16;
const GIL_SWITCHES: usize = 24;
const USUAL_INTERVAL: u64 = 5000;
/// How far into the runtime's and the interpreter's state the lock and the collector may lie.
const SEARCHED: usize = 32 << 10;

pub struct Interpreter {
    pub frames: PythonStacks,
    runtime: u64,
    address: u64,
    /// Where it points to its newest thread.
    head: u64,
    /// Each thread state's address and first bytes, newest first.
    threads: Vec<(u64, Vec<u8>)>,
    gil: Option<u64>,
    /// The address of the flag that is set during a collection.
    collecting: Option<u64>,
}

impl Interpreter {
    /// With its threads as they are now. `None` if it has none.
    pub fn find_running(memory: RemoteMemory, addresses: [u64; 6]) -> Option<Self> {
        let mut found = Self::find(memory, addresses)?;
        found.update();
        found.oldest_thread().map(|_| found)
    }

    /// `addresses` are the words that the tracer puts in its header.
    pub fn find(memory: RemoteMemory, addresses: [u64; 6]) -> Option<Self> {
        let [layout, runtime, code_type, bytes_type, none, address] = addresses;
        let layout = *LAYOUTS.get(layout as usize)?;
        // From 3.13 on, the runtime begins with `_Py_DebugOffsets`, a table of offsets.
        let table = memory.bytes(runtime, 1024)?;
        let offset = |at| if table.starts_with(b"xdebugpy") { word(&table, at) } else { None };
        let sum = |collector, flag| offset(collector)?.checked_add(offset(flag)?);
        let (head, flag) = match layout.minor {
            10 => (8, find_collector(memory, address)),
            11 => (16, find_collector(memory, address)),
            12 => (72, find_collector(memory, address)),
            13 => (offset(72)?, sum(80, 576)),
            14 => (offset(72)?, sum(88, 656)),
            15 => (offset(72)?, sum(88, 760)),
            _ => return None,
        };
        Some(Self {
            frames: PythonStacks::new(memory, CPython { layout, code_type, bytes_type }, none),
            runtime,
            address,
            head: address.checked_add(head)?,
            threads: Vec::new(),
            gil: None,
            collecting: flag.and_then(|flag| address.checked_add(flag)),
        })
    }

    /// A thread that ends meanwhile breaks the list, and then the last whole one stays.
    pub fn update(&mut self) {
        let memory = self.frames.memory;
        let read = |address| {
            let state = memory.bytes(address, THREAD_STATE)?.into_owned();
            (word(&state, INTERPRETER)? == self.address).then_some((address, state))
        };
        let newest = memory.word(self.head).and_then(read);
        let list = std::iter::successors(newest, |(_, state)| read(word(state, OLDER)?));
        let list: Vec<_> = list.take(MOST_THREADS).collect();
        if list.last().is_none_or(|(_, state)| word(state, OLDER) == Some(0)) {
            self.threads = list;
        }
        self.gil = self.gil.or_else(|| self.find_gil());
    }

    pub fn states(&self) -> Vec<u64> {
        self.threads.iter().map(|(address, _)| *address).collect()
    }

    /// The state of the thread that started Python.
    pub fn oldest_thread(&self) -> Option<u64> {
        self.threads.last().map(|(address, _)| *address)
    }

    /// The state of the thread with this `pthread_t`.
    pub fn thread(&self, handle: u64) -> Option<u64> {
        let has_handle = |state: &[u8]| state.as_chunks().0.contains(&handle.to_ne_bytes());
        self.threads
            .iter()
            .find(|(_, state)| handle != 0 && has_handle(state))
            .map(|thread| thread.0)
    }

    /// The state that points into a thread's stack, as one does before 3.11 has its id.
    pub fn thread_with_stack(&self, stack_pointer: u64) -> Option<u64> {
        const ABOVE: u64 = 1 << 16;
        let distance = |state: &[u8]| {
            let words = state.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
            words
                .filter_map(|word| word.checked_sub(stack_pointer))
                .min()
                .filter(|&distance| distance < ABOVE)
        };
        self.threads
            .iter()
            .filter_map(|(at, state)| Some((distance(state)?, *at)))
            .min()
            .map(|nearest| nearest.1)
    }

    pub fn is_gil(&self, futex: u64) -> bool {
        self.gil.is_some_and(|gil| futex.wrapping_sub(gil) < GIL_SIZE)
    }

    /// The state of the thread that holds the lock.
    pub fn holder(&self) -> Option<u64> {
        let gil = self.frames.memory.bytes(self.gil?, GIL_SWITCHES)?;
        if int(&gil, GIL_LOCKED) == Some(1) { word(&gil, GIL_HOLDER) } else { None }
    }

    pub fn is_collecting(&self, thread: u64) -> bool {
        let flag = self.collecting.and_then(|flag| self.frames.memory.int(flag));
        flag == Some(1) && self.holder() == Some(thread)
    }

    /// Its place differs between builds, and before 3.13 nothing tells it, so it is found by its fields.
    fn find_gil(&self) -> Option<u64> {
        const PLAUSIBLE: std::ops::Range<u64> = 1..1 << 32;
        let home = if self.frames.python.layout.minor < 12 { self.runtime } else { self.address };
        let bytes = self.frames.memory.up_to(home, SEARCHED);
        let candidates = (0..bytes.len()).step_by(8).filter_map(|at| {
            let (interval, holder) = (word(&bytes, at)?, word(&bytes, at + GIL_HOLDER)?);
            let fits = PLAUSIBLE.contains(&interval)
                && self.threads.iter().any(|thread| thread.0 == holder)
                && matches!(int(&bytes, at + GIL_LOCKED)?, 0 | 1)
                && PLAUSIBLE.contains(&word(&bytes, at + GIL_SWITCHES)?);
            fits.then_some((interval != USUAL_INTERVAL, home + at as u64))
        });
        candidates.min().map(|(_, address)| address)
    }
}

/// The offset of the flag that is set during a collection. The collector's three generations are
/// followed by a pointer to the first.
fn find_collector(memory: RemoteMemory, interpreter: u64) -> Option<u64> {
    const TO_POINTER: usize = 72;
    const TO_FLAG: u64 = 176;
    let bytes = memory.up_to(interpreter, SEARCHED);
    let is_first = |&at: &usize| word(&bytes, at + TO_POINTER) == Some(interpreter + at as u64);
    (0..bytes.len()).step_by(8).find(is_first).map(|at| at as u64 + TO_FLAG)
}
