//! Reads a thread's Python frames from CPython's memory. The tracer and the interposer read their
//! own process, and the sampler reads another, so all three compile this and bring a [`Memory`].

mod layout;

use std::borrow::Cow;

use self::layout::CODE_UNIT;
pub use self::layout::{LAYOUTS, Layout};

/// The file name of the frames that Python 3.12 puts between C and Python, and does not show.
pub const SHIM_FILE: &str = "<shim>";
/// Names are cut off after this many characters.
const LONGEST_TEXT: usize = 4096;

/// The memory of a process that runs Python. A read gives `None` where nothing is mapped.
pub trait Memory {
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>>;

    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes(address, 8)?.first_chunk()?))
    }

    #[inline]
    fn int(&self, address: u64) -> Option<i32> {
        Some(i32::from_ne_bytes(*self.bytes(address, 4)?.first_chunk()?))
    }

    /// Asked before each frame is read, for a memory whose reads cannot fail by themselves.
    fn has_frames(&self) -> bool {
        true
    }
}

/// One process's CPython: its layout, and the addresses of the types that objects are checked by.
#[derive(Clone, Copy)]
pub struct CPython {
    pub layout: Layout,
    pub code_type: u64,
    pub bytes_type: u64,
}

/// The words of one of the interpreter's frames.
#[derive(Clone, Copy)]
pub struct RawFrame {
    #[allow(dead_code, reason = "only the sampler reads a frame again")]
    pub address: u64,
    /// Zero in the outermost frame, and in that of a suspended coroutine.
    pub previous: u64,
    /// The interpreter's own entry frames have `None` here.
    pub code: u64,
    /// The address of the running instruction; in 3.10, its index.
    pub instruction: u64,
}

/// The fields of a code object. Code that is made at run time takes the memory of code that was
/// freed, so it takes all of them to tell two apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CodeObject {
    pub address: u64,
    /// The addresses of two strings and a bytes object.
    pub file: u64,
    pub name: u64,
    pub line_table: u64,
    pub first_line: i32,
    /// From 3.11 on, the number of its instructions.
    pub length: u64,
    /// The instructions before this one only set the frame up.
    first_traceable: i32,
}

/// The characters of a string.
pub struct Characters<'a> {
    pub bytes: Cow<'a, [u8]>,
    #[allow(dead_code, reason = "only the tracer trusts it")]
    pub is_ascii: bool,
    width: usize,
}

/// An address that wraps around came from a torn read, and the next read then fails.
#[inline]
fn field(object: u64, offset: usize) -> u64 {
    object.wrapping_add(offset as u64)
}

impl CPython {
    /// Visits the frames of a thread state, innermost first, while `visit` returns true.
    #[inline]
    pub fn walk(
        &self,
        memory: &impl Memory,
        thread: u64,
        mut visit: impl FnMut(RawFrame) -> bool,
    ) -> Option<()> {
        let mut address = thread;
        for &offset in self.layout.to_frame {
            if address != 0 {
                address = memory.word(field(address, offset))?;
            }
        }
        while address != 0 && memory.has_frames() {
            let frame = self.frame(memory, address)?;
            if !visit(frame) {
                break;
            }
            address = frame.previous;
        }
        Some(())
    }

    #[inline]
    pub fn frame(&self, memory: &impl Memory, address: u64) -> Option<RawFrame> {
        /// From 3.14 on, the low bits of the code's address.
        const TAGS: u64 = 3;
        let layout = &self.layout;
        let word = |offset| memory.word(field(address, offset));
        let instruction = word(layout.frame_instruction)?;
        Some(RawFrame {
            address,
            previous: word(layout.frame_previous)?,
            code: word(layout.frame_code)? & !TAGS,
            instruction: if layout.minor == 10 {
                u64::from(instruction as u32)
            } else {
                instruction
            },
        })
    }

    /// `None` for any other object.
    #[inline]
    pub fn code(&self, memory: &impl Memory, address: u64) -> Option<CodeObject> {
        let (layout, body) = (&self.layout, self.body(memory, address, self.code_type)?);
        let int = |offset| memory.int(field(body, offset));
        Some(CodeObject {
            address,
            file: memory.word(field(body, layout.code_file))?,
            name: memory.word(field(body, layout.code_name))?,
            line_table: memory.word(field(body, layout.code_line_table))?,
            first_line: int(layout.code_first_line)?,
            length: memory.word(body)?,
            first_traceable: if layout.minor == 10 { 0 } else { int(layout.code_first_traceable)? },
        })
    }

    /// The index of the instruction that a frame is at; `None` if it has not begun to run.
    ///
    /// A free-threaded 3.14 runs further threads on copies of the code, which another thread may
    /// move. There the index lies outside the code, and so has no line.
    #[inline]
    pub fn instruction(&self, frame: RawFrame, code: &CodeObject) -> Option<usize> {
        let index = if self.layout.minor == 10 {
            i64::from(frame.instruction as i32)
        } else {
            let first = field(code.address, self.layout.header + self.layout.code_instructions);
            frame.instruction.wrapping_sub(first) as i64 / CODE_UNIT as i64
        };
        (!(-1..code.first_traceable.into()).contains(&index)).then_some(index as usize)
    }

    /// The data of a bytes object, whose body is its length, its hash and then its data.
    #[inline]
    pub fn bytes<'a>(&self, memory: &'a impl Memory, object: u64) -> Option<Cow<'a, [u8]>> {
        let body = self.body(memory, object, self.bytes_type)?;
        memory.bytes(field(body, 16), memory.word(body)? as usize)
    }

    /// A string's body is its length, its hash and its state. The characters follow its fields if
    /// it is compact, as all names are; any other string counts as empty.
    #[inline]
    pub fn characters<'a>(&self, memory: &'a impl Memory, object: u64) -> Option<Characters<'a>> {
        const WIDTH: usize = 7;
        const COMPACT: usize = 8;
        const ASCII: usize = 16;
        let (layout, body) = (&self.layout, field(object, self.layout.header));
        let state = memory.int(field(body, 16))? as usize >> layout.text_kind_shift;
        if state & COMPACT == 0 {
            return Some(Characters { bytes: Cow::Borrowed(&[]), is_ascii: true, width: 1 });
        }
        let length = (memory.word(body)? as usize).min(LONGEST_TEXT);
        let is_ascii = state & ASCII != 0;
        let (width, start) = match state & WIDTH {
            _ if is_ascii => (1, layout.text_ascii_data),
            width @ (1 | 2 | 4) => (width, layout.text_wide_data),
            _ => return None,
        };
        Some(Characters {
            bytes: memory.bytes(field(body, start), length * width)?,
            is_ascii,
            width,
        })
    }

    /// Where an object's fields start, if it has this type.
    #[inline]
    fn body(&self, memory: &impl Memory, object: u64, expected_type: u64) -> Option<u64> {
        let body = field(object, self.layout.header);
        (object != 0 && memory.word(body.wrapping_sub(8))? == expected_type).then_some(body)
    }
}

impl Characters<'_> {
    pub fn decode(&self) -> impl Iterator<Item = char> {
        self.bytes.chunks(self.width).map(|bytes| {
            let point = bytes.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        })
    }
}
