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
