//! The calling thread's Python frames, read straight from CPython's memory.
//!
//! Frameworks release the GIL while they wait, and taking it could deadlock. None is needed: only
//! a thread itself changes its chain of frames, each frame keeps its code object alive, and the
//! parts of a code object that are read here never change.

#[path = "../cpython/mod.rs"]
mod cpython;

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cpython::{CPython, CodeObject, LAYOUTS, Layout, Memory, RawFrame, SHIM_FILE};

/// Under a model library, the user's own frame is often a hundred deep.
pub const MOST_FRAMES: usize = 192;

pub struct Frame<'a> {
    pub file: &'a str,
    pub function: &'a str,
    /// Zero if unknown.
    pub line: u32,
    /// The index of the running instruction, which tells the expressions of one line apart.
    pub instruction: usize,
    line_table: &'a [u8],
    layout: &'a Layout,
}

impl Frame<'_> {
    /// The bytes of the line at which the running expression starts and ends.
    #[allow(dead_code, reason = "the interposer compiles this file too")]
    pub fn columns(&self) -> Option<[u16; 2]> {
        self.layout.columns(self.line_table, self.instruction)
    }
}

/// Visits at most `limit` frames, innermost first; none without a CPython whose layout is known.
pub fn frames(limit: usize, visit: &mut dyn FnMut(Frame<'_>)) {
    let Some(interpreter @ Interpreter { python, memory, .. }) = interpreter() else { return };
    let (mut file_buffer, mut name_buffer) = (String::new(), String::new());
    interpreter.each_frame(limit, |frame, code| {
        let Some(table) = python.bytes(memory, code.line_table) else { return false };
        let Some(instruction) = python.instruction(frame, code) else { return false };
        let line = cached_line(&python.layout, &table, code.first_line.into(), instruction);
        let file = interpreter.text(code.file, &mut file_buffer);
        let function = interpreter.text(code.name, &mut name_buffer);
        let is_shown = file != SHIM_FILE;
        if is_shown {
            visit(Frame {
                file,
                function,
                line,
                instruction,
                line_table: &table,
                layout: &python.layout,
            });
        }
        is_shown
    });
}

/// A number that stands for the instructions at which the thread's innermost `limit` frames are.
/// While it is the same, so are the `frames`, and it costs far less: it reads no whole name and
/// looks up no line. `None` if the thread has no frames.
#[inline]
pub fn position(limit: usize) -> Option<u64> {
    interpreter()?.position(limit)
}

/// What a reader outside the process needs, in the order of the spool header's words for it.
pub fn addresses() -> Option<[u64; 6]> {
    let python = &interpreter()?.python;
    let layout = LAYOUTS.iter().position(|layout| *layout == python.layout)?;
    // SAFETY: this is the function's signature, and it only reads a pointer.
    let main = unsafe {
        let main: unsafe extern "C" fn() -> u64 =
            std::mem::transmute(symbol(c"PyInterpreterState_Main")?);
        main()
    };
    let (runtime, none) = (symbol(c"_PyRuntime")?, symbol(c"_Py_NoneStruct")?);
    Some([layout as u64, runtime, python.code_type, python.bytes_type, none, main])
}

fn interpreter() -> Option<&'static Interpreter> {
    static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
    // Not `get_or_init`: `dlsym` waits for the loader's lock, whose holder may come here too.
    if INTERPRETER.get().is_none() {
        let _ = INTERPRETER.set(Interpreter::find());
    }
    INTERPRETER.get()?.as_ref()
}

struct Interpreter {
    python: CPython,
    memory: OwnMemory,
    this_thread: unsafe extern "C" fn() -> u64,
}

/// Reads this process's memory unchecked. It is private to this file, which gives it only the
/// calling thread's own frames and what those keep alive.
struct OwnMemory {
    is_initialized: unsafe extern "C" fn() -> c_int,
}

impl Memory for OwnMemory {
    #[inline]
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        // SAFETY: `find` matched the layout to this interpreter's version and object header. A live
        // frame keeps its code object alive, and that keeps its names and its table.
        Some(Cow::Borrowed(unsafe { std::slice::from_raw_parts(address as *const u8, length) }))
    }

    /// The thread is busy here, so only the interpreter's shutdown can free its frames.
    #[inline]
    fn has_frames(&self) -> bool {
        // SAFETY: this function of the stable ABI needs no GIL.
        unsafe { (self.is_initialized)() != 0 }
    }
}

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *mut c_char;
}

fn symbol(name: &CStr) -> Option<u64> {
    // SAFETY: a null handle asks for the global scope. A failure's message is taken, so that the
    // program does not read it as its own.
    unsafe {
        let address = dlsym(std::ptr::null_mut(), name.as_ptr());
        if address.is_null() {
            dlerror();
            return None;
        }
        Some(address as u64)
    }
}

impl Interpreter {
    fn find() -> Option<Self> {
        use std::mem::transmute;
        let (code_type, type_type) = (symbol(c"PyCode_Type")?, symbol(c"PyType_Type")?);
        // SAFETY: these are the signatures of CPython's stable ABI, and none of the functions needs
        // the GIL. A type object is far longer than any object header.
        unsafe {
            let version: unsafe extern "C" fn() -> *const c_char =
                transmute(symbol(c"Py_GetVersion")?);
            let minor = released_minor(CStr::from_ptr(version()).to_str().ok()?)?;
            let is_initialized: unsafe extern "C" fn() -> c_int =
                transmute(symbol(c"Py_IsInitialized")?);
            let this_thread: unsafe extern "C" fn() -> u64 =
                transmute(symbol(c"PyGILState_GetThisThreadState")?);
            let (memory, bytes_type) = (OwnMemory { is_initialized }, symbol(c"PyBytes_Type")?);
            let layout = LAYOUTS.into_iter().find(|layout| {
                layout.minor == minor
                    && memory.word(code_type + layout.header as u64 - 8) == Some(type_type)
            })?;
            Some(Self { python: CPython { layout, code_type, bytes_type }, memory, this_thread })
        }
    }

    /// Visits the thread's frames that have code, innermost first, until `visit` has returned true
    /// `limit` times.
    #[inline]
    fn each_frame(&self, limit: usize, mut visit: impl FnMut(RawFrame, &CodeObject) -> bool) {
        let Self { python, memory, this_thread } = self;
        // SAFETY: this function of the stable ABI needs no GIL, only a living interpreter.
        let thread = if memory.has_frames() { unsafe { this_thread() } } else { 0 };
        let mut visited = 0;
        python.walk(memory, thread, |frame| {
            if let Some(code) = python.code(memory, frame.code) {
                visited += usize::from(visit(frame, &code));
            }
            visited < limit
        });
    }

    fn position(&self, limit: usize) -> Option<u64> {
        let Self { python, memory, .. } = self;
        let mut position = None;
        // `frames` does not count the frames that it leaves out, which are at most every other.
        self.each_frame(2 * limit, |frame, code| {
            let of_name =
                |name| python.characters(memory, name).map_or(0, |text| fingerprint(&text.bytes));
            let (file, function) = (of_name(code.file), of_name(code.name));
            let lines =
                python.bytes(memory, code.line_table).map_or(0, |table| fingerprint(&table));
            let own =
                [code.address, frame.instruction, code.first_line as u64, file, function, lines];
            position = Some(mix(position.unwrap_or(0), own.into_iter().fold(0, mix)));
            true
        });
        position
    }

    /// Only a string that is not ASCII is copied, into `buffer`.
    #[inline]
    fn text<'a>(&'a self, object: u64, buffer: &'a mut String) -> &'a str {
        let Some(characters) = self.python.characters(&self.memory, object) else { return "" };
        if let (Cow::Borrowed(bytes), true) = (&characters.bytes, characters.is_ascii) {
            // SAFETY: the string says that it is ASCII.
            return unsafe { std::str::from_utf8_unchecked(bytes) };
        }
        buffer.clear();
        buffer.extend(characters.decode());
        buffer
    }
}

/// 12 for `3.12.3 (main, …)`. Alphas and betas change their layouts, so they have none.
fn released_minor(version: &str) -> Option<u32> {
    let (minor, rest) = version.split(' ').next()?.strip_prefix("3.")?.split_once('.')?;
    if rest.contains(['a', 'b']) { None } else { minor.parse().ok() }
}

#[inline]
fn mix(hash: u64, part: u64) -> u64 {
    (hash ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// Stands for some bytes by their length and their ends, however many they are.
#[inline]
fn fingerprint(bytes: &[u8]) -> u64 {
    let ends = match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((first, last)) => [u64::from_le_bytes(*first), u64::from_le_bytes(*last)],
        None => [bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0],
    };
    ends.into_iter().fold(mix(0, bytes.len() as u64), mix)
}

/// Reading a table costs more than all else in a frame, so its answers are kept. A table that
/// reuses a freed one's memory differs from it in its length, its first line or its ends.
fn cached_line(layout: &Layout, table: &[u8], first_line: i64, unit: usize) -> u32 {
    const LINE: u64 = (1 << 24) - 1;
    static ANSWERS: [AtomicU64; 2048] = [const { AtomicU64::new(0) }; 2048];
    let parts = [table.as_ptr() as u64, first_line as u64, unit as u64, fingerprint(table)];
    let key = parts.into_iter().fold(0, mix);
    let answer = &ANSWERS[key as usize % ANSWERS.len()];
    let known = answer.load(Relaxed);
    if known & !LINE == key & !LINE {
        return (known & LINE) as u32;
    }
    let line =
        layout.line(table, first_line, unit).filter(|&line| line as u64 <= LINE).unwrap_or(0);
    answer.store(key & !LINE | line as u64, Relaxed);
    line as u32
}
