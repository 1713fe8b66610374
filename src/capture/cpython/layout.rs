//! Where each version of CPython keeps its frames, and how it encodes their lines.

/// Byte offsets into CPython's structures on 64-bit targets, from each version's headers.
#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub minor: u32,
    /// The size of `PyObject`, which ends with `ob_type`. Offsets into objects count from its end.
    pub header: usize,
    /// The pointers that lead from the thread state to its innermost frame.
    pub to_frame: &'static [usize],
    pub frame_previous: usize,
    pub frame_code: usize,
    pub frame_instruction: usize,
    pub code_first_line: usize,
    pub code_file: usize,
    pub code_name: usize,
    pub code_line_table: usize,
    pub code_first_traceable: usize,
    pub code_instructions: usize,
    /// The lowest bit of a string's `kind`, which `compact` and `ascii` follow.
    pub text_kind_shift: u32,
    pub text_ascii_data: usize,
    pub text_wide_data: usize,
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
const V3_15: Layout = Layout { minor: 15, ..V3_14 };
const V3_13_FREE_THREADED: Layout = Layout { header: 32, ..V3_13 };
const V3_14_FREE_THREADED: Layout =
    Layout { header: 32, code_instructions: 200, text_kind_shift: 8, ..V3_14 };

pub const LAYOUTS: [Layout; 8] =
    [V3_10, V3_11, V3_12, V3_13, V3_14, V3_15, V3_13_FREE_THREADED, V3_14_FREE_THREADED];

/// The bytes of one instruction.
pub const CODE_UNIT: usize = 2;

impl Layout {
    #[allow(dead_code, reason = "only the sampler asks")]
    pub fn is_free_threaded(&self) -> bool {
        self.header != V3_10.header
    }

    /// The line of the instruction at a code unit, by a code object's table.
    pub fn line(&self, table: &[u8], first_line: i64, unit: usize) -> Option<i64> {
        let read = if self.minor == 10 { line_by_pairs } else { line_by_locations };
        read(table, first_line, unit)
    }

    /// The bytes of its line at which that instruction's expression starts and ends. One that goes
    /// on in later lines ends at `u16::MAX`. Python 3.10 keeps no columns.
    #[allow(dead_code, reason = "only the tracer asks")]
    pub fn columns(&self, table: &[u8], unit: usize) -> Option<[u16; 2]> {
        let Location { form, bytes, .. } = locate(table, 0, unit).filter(|_| self.minor > 10)?;
        let byte = |at: usize| bytes.get(at).copied().map(u16::from);
        match form {
            NO_COLUMNS => None,
            LONG_FORM => {
                let mut numbers = varints(bytes).skip(1);
                let more_lines = numbers.next()?;
                // These two are one more than they are, and zero if unknown.
                let mut column = || u16::try_from(numbers.next()? - 1).ok();
                Some([column()?, if more_lines > 0 { u16::MAX } else { column()? }])
            }
            _ if ONE_LINE_FORMS.contains(&form) => Some([byte(0)?, byte(1)?]),
            _ => {
                let start = u16::from(form) << 3 | byte(0)? >> 4 & 7;
                Some([start, start + (byte(0)? & 15)])
            }
        }
    }
}

/// Reads 3.10's table, whose entries are a length in bytes and a signed step of the line.
fn line_by_pairs(table: &[u8], mut line: i64, unit: usize) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let mut end = 0;
    for pair in table.chunks_exact(2) {
        let step = Some(pair[1] as i8).filter(|&step| step != NO_LINE);
        line += i64::from(step.unwrap_or(0));
        end += usize::from(pair[0]);
        if unit < end.div_ceil(CODE_UNIT) {
            return step.map(|_| line);
        }
    }
    None
}

/// An entry in the table of 3.11 and later.
struct Location<'a> {
    /// How its bytes are to be read.
    form: u8,
    line: i64,
    /// Those after its first.
    bytes: &'a [u8],
}

const ONE_LINE_FORMS: std::ops::RangeInclusive<u8> = 10..=12;
const NO_COLUMNS: u8 = 13;
const LONG_FORM: u8 = 14;
const NO_LOCATION: u8 = 15;

/// Only an entry's first byte has its top bit set.
fn locate(table: &[u8], mut line: i64, unit: usize) -> Option<Location<'_>> {
    let mut end = 0;
    for (at, first) in table.iter().enumerate().filter(|(_, byte)| **byte >= 0x80) {
        let (form, bytes) = (first >> 3 & 15, &table[at + 1..]);
        line += match form {
            _ if ONE_LINE_FORMS.contains(&form) => i64::from(form - ONE_LINE_FORMS.start()),
            NO_COLUMNS | LONG_FORM => {
                // The lowest bit is the sign.
                let step = varints(bytes).next()?;
                if step & 1 == 0 { step >> 1 } else { -(step >> 1) }
            }
            _ => 0,
        };
        end += usize::from(first & 7) + 1;
        if unit < end {
            return (form != NO_LOCATION).then_some(Location { form, line, bytes });
        }
    }
    None
}

fn line_by_locations(table: &[u8], line: i64, unit: usize) -> Option<i64> {
    Some(locate(table, line, unit)?.line)
}

/// Six bits a byte, least first, while bit 6 is set.
fn varints(bytes: &[u8]) -> impl Iterator<Item = i64> {
    let numbers = bytes.split_inclusive(|byte| byte & 64 == 0);
    numbers
        .map(|bytes| bytes.iter().take(6).rfold(0, |value, byte| value << 6 | i64::from(byte & 63)))
}
