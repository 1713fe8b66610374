//! The calling thread's Python frames, read straight from CPython's memory.
//!
//! Frameworks release the GIL while they wait, and taking it could deadlock. None is needed: only
//! a thread itself changes its chain of frames, each frame keeps its code object alive, and the
//! parts of a code object that are read here never change.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub struct Frame<'a> {
    pub file: &'a str,
    pub function: &'a str,
    /// Zero if unknown.
    pub line: u32,
}

/// Visits at most `limit` frames, innermost first; none without a CPython whose layout is known.
pub fn frames(limit: usize, visit: &mut dyn FnMut(Frame<'_>)) {
    static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
    // Not `get_or_init`: `dlsym` waits for the loader's lock, whose holder may come here too.
    if INTERPRETER.get().is_none() {
        let _ = INTERPRETER.set(Interpreter::find());
    }
    if let Some(Some(interpreter)) = INTERPRETER.get() {
        // SAFETY: `find` matched the layout to this interpreter's version and object header.
        unsafe { interpreter.walk(limit, visit) };
    }
}

/// Byte offsets into CPython's structures on 64-bit targets, from each version's headers.
#[derive(Clone, Copy)]
struct Layout {
    minor: u32,
    /// The size of `PyObject`, which ends with `ob_type`. Offsets into objects count from its end.
    header: usize,
    /// The pointers that lead from the thread state to its innermost frame.
    to_frame: &'static [usize],
    frame_previous: usize,
    frame_code: usize,
    frame_instruction: usize,
    code_first_line: usize,
    code_file: usize,
    code_name: usize,
    code_line_table: usize,
    code_first_traceable: usize,
    code_instructions: usize,
    /// The lowest bit of a string's `kind`, which `compact` and `ascii` follow.
    text_kind_shift: u32,
    text_ascii_data: usize,
    text_wide_data: usize,
}

const V3_10: Layout = Layout {
    minor: 10,
    header: 16,
    to_frame: &[24],
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    code_first_line: 24,
    code_file: 88,
    code_name: 96,
    code_line_table: 104,
    code_first_traceable: 0,
    code_instructions: 0,
    text_kind_shift: 2,
    text_ascii_data: 32,
    text_wide_data: 56,
};
const V3_11: Layout = Layout {
    minor: 11,
    to_frame: &[56, 8],
    frame_previous: 48,
    frame_instruction: 56,
    code_first_line: 56,
    code_file: 96,
    code_name: 104,
    code_line_table: 120,
    code_first_traceable: 152,
    code_instructions: 168,
    ..V3_10
};
const V3_12: Layout = Layout {
    minor: 12,
    to_frame: &[56, 0],
    frame_previous: 8,
    frame_code: 0,
    code_first_line: 52,
    code_first_traceable: 160,
    code_instructions: 176,
    text_ascii_data: 24,
    text_wide_data: 40,
    ..V3_11
};
const V3_13: Layout = Layout {
    minor: 13,
    to_frame: &[72],
    code_first_traceable: 168,
    code_instructions: 184,
    ..V3_12
};
const V3_14: Layout =
    Layout { minor: 14, code_first_traceable: 176, code_instructions: 192, ..V3_13 };
const V3_13_FREE_THREADED: Layout = Layout { header: 32, ..V3_13 };
const V3_14_FREE_THREADED: Layout =
    Layout { header: 32, code_instructions: 200, text_kind_shift: 8, ..V3_14 };

const LAYOUTS: [Layout; 7] =
    [V3_10, V3_11, V3_12, V3_13, V3_14, V3_13_FREE_THREADED, V3_14_FREE_THREADED];

const MAX_TEXT: usize = 4096;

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

    /// # Safety
    /// The layout must be this interpreter's.
    unsafe fn walk(&self, limit: usize, visit: &mut dyn FnMut(Frame<'_>)) {
        let layout = &self.layout;
        let (mut file_buffer, mut name_buffer) = (String::new(), String::new());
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
                // From 3.14 on the low bits are tags. The interpreter's own entry frames have no code.
                let code = read::<usize>(frame + layout.frame_code) & !3;
                if let Some(code) = self.body(code, self.code_type)
                    && let Some(line) = self.line(frame, code)
                {
                    let file = self.text(read(code + layout.code_file), &mut file_buffer);
                    let function = self.text(read(code + layout.code_name), &mut name_buffer);
                    if file != "<shim>" {
                        visit(Frame { file, function, line });
                        visited += 1;
                    }
                }
                frame = if is_alive() { read(frame + layout.frame_previous) } else { 0 };
            }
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
        // SAFETY: a bytes object's body is its length, its hash and then its data.
        unsafe {
            let first_line = read::<i32>(code + layout.code_first_line).into();
            let bytes = self.body(read(code + layout.code_line_table), self.bytes_type)?;
            let table = std::slice::from_raw_parts((bytes + 16) as *const u8, read(bytes));
            if layout.minor == 10 {
                let unit = read::<i32>(frame + layout.frame_instruction).try_into().ok()?;
                return Some(remembered(line_by_pairs, table, first_line, unit));
            }
            let at = read::<usize>(frame + layout.frame_instruction);
            let unit = at.wrapping_sub(code + layout.code_instructions) as isize / 2;
            if (-1..read::<i32>(code + layout.code_first_traceable) as isize).contains(&unit) {
                return None;
            }
            // A free-threaded 3.14 runs further threads on copies of the code, which lie outside
            // the table's range and which another thread may move.
            Some(remembered(line_by_locations, table, first_line, unit as usize))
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
            let state = read::<u32>(body + 16) >> layout.text_kind_shift;
            let (width, is_compact, is_ascii) =
                (state as usize & 7, state & 8 != 0, state & 16 != 0);
            if !is_compact {
                return "";
            }
            if is_ascii {
                let data = (body + layout.text_ascii_data) as *const u8;
                return std::str::from_utf8_unchecked(std::slice::from_raw_parts(data, length));
            }
            buffer.clear();
            for at in (0..length).map(|index| body + layout.text_wide_data + index * width) {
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

/// Reading a table costs more than all else in a frame, so its answers are kept. A table that
/// reuses a freed one's memory differs from it in its length, its first line or its ends.
fn remembered(
    read_table: fn(&[u8], i64, usize) -> Option<i64>,
    table: &[u8],
    first_line: i64,
    unit: usize,
) -> u32 {
    const LINE: u64 = (1 << 24) - 1;
    static ANSWERS: [AtomicU64; 2048] = [const { AtomicU64::new(0) }; 2048];
    let ends = [table.first_chunk(), table.last_chunk()]
        .map(|end| end.map_or(0, |bytes| u64::from_le_bytes(*bytes)));
    let parts = [
        table.as_ptr() as u64,
        table.len() as u64,
        first_line as u64,
        unit as u64,
        ends[0],
        ends[1],
    ];
    let mix =
        |hash: u64, part: u64| (hash ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let key = parts.into_iter().fold(0, mix);
    let answer = &ANSWERS[key as usize % ANSWERS.len()];
    let known = answer.load(Relaxed);
    if known & !LINE == key & !LINE {
        return (known & LINE) as u32;
    }
    let line = read_table(table, first_line, unit).filter(|&line| line as u64 <= LINE).unwrap_or(0);
    answer.store(key & !LINE | line as u64, Relaxed);
    line as u32
}

/// Reads 3.10's table, whose entries are a length in bytes and a signed step of the line.
fn line_by_pairs(table: &[u8], mut line: i64, unit: usize) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let mut end = 0;
    for pair in table.chunks_exact(2) {
        let step = Some(pair[1] as i8).filter(|&step| step != NO_LINE);
        line += i64::from(step.unwrap_or(0));
        end += usize::from(pair[0]);
        if 2 * unit < end {
            return step.map(|_| line);
        }
    }
    None
}

/// Reads the table of 3.11 and later, in which only an entry's first byte has its top bit set.
fn line_by_locations(table: &[u8], mut line: i64, unit: usize) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let mut end = 0;
    for (at, first) in table.iter().enumerate().filter(|(_, byte)| **byte >= 0x80) {
        let form = first >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form) - 10,
            13 | 14 => signed_varint(&table[at + 1..]),
            _ => 0,
        };
        end += usize::from(first & 7) + 1;
        if unit < end {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits a byte, least first, while bit 6 is set; the lowest bit of all is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
