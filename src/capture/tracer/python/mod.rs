//! The calling thread's Python frames, read straight from CPython's memory.
//!
//! Frameworks release the GIL while they wait, and taking it could deadlock. None is needed: only
//! a thread itself changes its chain of frames, each frame keeps its code object alive, and the
//! parts of a code object that are read here never change.

#[path = "../../spool/python.rs"]
mod layout;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use layout::{LAYOUTS, Layout, MAX_TEXT};

/// Under a model library, the user's own frame is often a hundred deep.
pub const MOST_FRAMES: usize = 192;

pub struct Frame<'a> {
    pub file: &'a str,
    pub function: &'a str,
    /// Zero if unknown.
    pub line: u32,
}

/// Visits at most `limit` frames, innermost first; none without a CPython whose layout is known.
pub fn frames(limit: usize, visit: &mut dyn FnMut(Frame<'_>)) {
    if let Some(interpreter) = interpreter() {
        // SAFETY: `find` matched the layout to this interpreter's version and object header.
        unsafe { interpreter.walk(limit, visit) };
    }
}

/// A number that stands for the instructions at which the thread's innermost `limit` frames are.
/// While it is the same, so are the `frames`, and it costs far less: it reads no whole name and
/// looks up no line. `None` if the thread has no frames.
#[inline]
pub fn position(limit: usize) -> Option<u64> {
    // SAFETY: as in `frames`.
    unsafe { interpreter()?.position(limit) }
}

/// What a reader outside the process needs, in the order of the spool header's words for it.
pub fn landmarks() -> Option<[usize; 6]> {
    let it = interpreter()?;
    let layout = LAYOUTS.iter().position(|layout| *layout == it.layout)?;
    // SAFETY: this is the function's signature, and it only reads a pointer.
    let main = unsafe {
        let main: unsafe extern "C" fn() -> usize =
            std::mem::transmute(symbol(c"PyInterpreterState_Main")?);
        main()
    };
    let (runtime, none) = (symbol(c"_PyRuntime")?, symbol(c"_Py_NoneStruct")?);
    Some([layout, runtime, it.code_type, it.bytes_type, none, main])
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
    layout: Layout,
    is_initialized: unsafe extern "C" fn() -> c_int,
    this_thread: unsafe extern "C" fn() -> usize,
    code_type: usize,
    bytes_type: usize,
}

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *mut c_char;
}

fn symbol(name: &CStr) -> Option<usize> {
    // SAFETY: a null handle asks for the global scope. A failure's message is taken, so that the
    // program does not read it as its own.
    unsafe {
        let address = dlsym(std::ptr::null_mut(), name.as_ptr());
        if address.is_null() {
            dlerror();
            return None;
        }
        Some(address as usize)
    }
}

/// # Safety
/// `address` must hold a `T`.
unsafe fn read<T>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read_unaligned() }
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
            let layout = LAYOUTS.into_iter().find(|layout| {
                layout.minor == minor && read::<usize>(code_type + layout.header - 8) == type_type
            })?;
            Some(Self {
                layout,
                is_initialized: transmute::<usize, unsafe extern "C" fn() -> c_int>(symbol(
                    c"Py_IsInitialized",
                )?),
                this_thread: transmute::<usize, unsafe extern "C" fn() -> usize>(symbol(
                    c"PyGILState_GetThisThreadState",
                )?),
                code_type,
                bytes_type: symbol(c"PyBytes_Type")?,
            })
        }
    }

    /// Visits the thread's frames, innermost first, each with the body of its code object, until
    /// `visit` has returned true `limit` times.
    ///
    /// # Safety
    /// The layout must be this interpreter's.
    #[inline]
    unsafe fn each_frame(&self, limit: usize, mut visit: impl FnMut(usize, usize) -> bool) {
        let layout = &self.layout;
        // SAFETY: the frames are this thread's own, and it is busy here. Only the interpreter's
        // shutdown frees them from outside, and that is checked before each step.
        unsafe {
            let is_alive = || (self.is_initialized)() != 0;
            let mut frame = if is_alive() { (self.this_thread)() } else { 0 };
            for offset in layout.to_frame {
                frame = if frame == 0 { 0 } else { read(frame + offset) };
            }
            let mut visited = 0;
            while frame != 0 && visited < limit && is_alive() {
                let previous = read(frame + layout.frame_previous);
                // From 3.14 on the low bits are tags. The interpreter's own entry frames have no code.
                let code = read::<usize>(frame + layout.frame_code) & !3;
                if let Some(code) = self.body(code, self.code_type) {
                    visited += usize::from(visit(frame, code));
                }
                frame = previous;
            }
        }
    }

    /// # Safety
    /// The layout must be this interpreter's.
    unsafe fn walk(&self, limit: usize, visit: &mut dyn FnMut(Frame<'_>)) {
        let layout = &self.layout;
        let (mut file_buffer, mut name_buffer) = (String::new(), String::new());
        // SAFETY: a live frame keeps its code object alive, and that keeps its names.
        unsafe {
            self.each_frame(limit, |frame, code| {
                let Some(line) = self.line(frame, code) else { return false };
                let file = self.text(read(code + layout.code_file), &mut file_buffer);
                let function = self.text(read(code + layout.code_name), &mut name_buffer);
                let is_shown = file != "<shim>";
                if is_shown {
                    visit(Frame { file, function, line });
                }
                is_shown
            });
        }
    }

    /// # Safety
    /// The layout must be this interpreter's.
    unsafe fn position(&self, limit: usize) -> Option<u64> {
        let (layout, mut position, mut buffer) = (&self.layout, None, String::new());
        // SAFETY: as in `walk`.
        unsafe {
            // `walk` does not count the frames that it leaves out, which are at most every other.
            self.each_frame(2 * limit, |frame, code| {
                let instruction = match layout.minor {
                    10 => read::<u32>(frame + layout.frame_instruction).into(),
                    _ => read::<u64>(frame + layout.frame_instruction),
                };
                let first_line = read::<u32>(code + layout.code_first_line).into();
                // An address is not enough: code that is made at run time takes the memory of code
                // that was freed.
                let [file, function] = [layout.code_file, layout.code_name]
                    .map(|field| outline(self.text(read(code + field), &mut buffer).as_bytes()));
                let lines = self.line_table(code).map_or(0, outline);
                let own = [code as u64, instruction, first_line, file, function, lines];
                position = Some(mix(position.unwrap_or(0), own.into_iter().fold(0, mix)));
                true
            });
        }
        position
    }

    /// # Safety
    /// `code` must be the body of a code object that outlives the result.
    unsafe fn line_table<'a>(&self, code: usize) -> Option<&'a [u8]> {
        // SAFETY: a bytes object's body is its length, its hash and then its data.
        unsafe {
            let bytes = self.body(read(code + self.layout.code_line_table), self.bytes_type)?;
            Some(std::slice::from_raw_parts((bytes + 16) as *const u8, read(bytes)))
        }
    }

    /// Where an object's fields start, if it has the given type.
    ///
    /// # Safety
    /// `object` must be null or a live object.
    unsafe fn body(&self, object: usize, expected_type: usize) -> Option<usize> {
        let body = object + self.layout.header;
        // SAFETY: every object has a header.
        (object != 0 && unsafe { read::<usize>(body - 8) } == expected_type).then_some(body)
    }

    /// The line that a frame is at; `None` for a frame that has not begun to run.
    ///
    /// # Safety
    /// `frame` must be live, and `code` the body of its code object.
    unsafe fn line(&self, frame: usize, code: usize) -> Option<u32> {
        let layout = &self.layout;
        // SAFETY: the caller's promise.
        unsafe {
            let first_line = read::<i32>(code + layout.code_first_line).into();
            let table = self.line_table(code)?;
            if layout.minor == 10 {
                let unit = read::<i32>(frame + layout.frame_instruction).try_into().ok()?;
                return Some(remembered(layout, table, first_line, unit));
            }
            let at = read::<usize>(frame + layout.frame_instruction);
            let unit = at.wrapping_sub(code + layout.code_instructions) as isize / 2;
            if (-1..read::<i32>(code + layout.code_first_traceable) as isize).contains(&unit) {
                return None;
            }
            // A free-threaded 3.14 runs further threads on copies of the code, which lie outside
            // the table's range and which another thread may move.
            Some(remembered(layout, table, first_line, unit as usize))
        }
    }

    /// # Safety
    /// `object` must be a string that outlives the result.
    unsafe fn text<'a>(&self, object: usize, buffer: &'a mut String) -> &'a str {
        let layout = &self.layout;
        let body = object + layout.header;
        // SAFETY: a string's body is its length, its hash and its state. A compact string's
        // characters follow its fields, and are ASCII if it says so.
        unsafe {
            let length = read::<usize>(body).min(MAX_TEXT);
            let Some((width, start)) = layout.characters(read(body + 16)) else { return "" };
            if start == layout.text_ascii_data {
                let data = (body + start) as *const u8;
                return std::str::from_utf8_unchecked(std::slice::from_raw_parts(data, length));
            }
            buffer.clear();
            for at in (0..length).map(|index| body + start + index * width) {
                let point = match width {
                    1 => read::<u8>(at).into(),
                    2 => read::<u16>(at).into(),
                    _ => read::<u32>(at),
                };
                buffer.push(char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER));
            }
            buffer
        }
    }
}

/// 12 for `3.12.3 (main, …)`. Alphas and betas change their layouts, so they have none.
fn released_minor(version: &str) -> Option<u32> {
    let (minor, rest) = version.split(' ').next()?.strip_prefix("3.")?.split_once('.')?;
    minor.parse().ok().filter(|_| !rest.contains(['a', 'b']))
}

#[inline]
fn mix(hash: u64, part: u64) -> u64 {
    (hash ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// Stands for some bytes by their length and their ends, however many they are.
#[inline]
fn outline(bytes: &[u8]) -> u64 {
    let ends = match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((first, last)) => [u64::from_le_bytes(*first), u64::from_le_bytes(*last)],
        None => [bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0],
    };
    ends.into_iter().fold(mix(0, bytes.len() as u64), mix)
}

/// Reading a table costs more than all else in a frame, so its answers are kept. A table that
/// reuses a freed one's memory differs from it in its length, its first line or its ends.
fn remembered(layout: &Layout, table: &[u8], first_line: i64, unit: usize) -> u32 {
    const LINE: u64 = (1 << 24) - 1;
    static ANSWERS: [AtomicU64; 2048] = [const { AtomicU64::new(0) }; 2048];
    let parts = [table.as_ptr() as u64, first_line as u64, unit as u64, outline(table)];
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
