//! The operands that a Python frame keeps for its open `with` and `try` blocks. Those above them
//! may be stale, since a running frame does not say where its operands end.

use super::memory::RemoteMemory;
use crate::capture::cpython::{CPython, Memory, RawFrame};

/// The addresses of the objects.
pub fn operands(python: &CPython, memory: RemoteMemory, frame: RawFrame) -> Option<Vec<u64>> {
    /// From 3.14 on, the low bits of an operand.
    const TAGS: u64 = 7;
    let (first, count) = match python.layout.minor {
        10 => by_block_stack(memory, frame.address)?,
        _ => by_exception_table(python, memory, frame)?,
    };
    let bytes = memory.bytes(first, 8 * usize::from(count))?;
    Some(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word) & !TAGS).collect())
}

/// The address of the first operand, and how many there are.
type Operands = (u64, u8);

/// Python 3.10's frame lists its open blocks, each with the depth at which it began.
fn by_block_stack(memory: RemoteMemory, frame: u64) -> Option<Operands> {
    const OPERANDS: u64 = 64;
    const COUNT: u64 = 104;
    const BLOCKS: u64 = 112;
    const BLOCK_SIZE: u64 = 12;
    const DEPTH: u64 = 8;
    let number = |at: u64| u8::try_from(memory.int(frame + at)?).ok();
    let innermost = u64::from(number(COUNT)?.checked_sub(1)?);
    Some((memory.word(frame + OPERANDS)?, number(BLOCKS + innermost * BLOCK_SIZE + DEPTH)?))
}

/// From 3.11 on, the code has a table of the depth that each instruction's handler restores.
fn by_exception_table(python: &CPython, memory: RemoteMemory, frame: RawFrame) -> Option<Operands> {
    const TABLE: u64 = 24;
    let (layout, code) = (python.layout, python.code(&memory, frame.code)?);
    let body = code.address + layout.header as u64;
    let table = python.bytes(&memory, memory.word(body + TABLE)?)?;
    let depth = depth_at(&table, python.instruction(frame, &code)? as u64)?;
    // The variables come before the operands, and their count follows the first line.
    let variables = memory.int(body + layout.code_first_line as u64 + 4)?;
    let first_variable = if layout.minor < 14 { 72 } else { 80 };
    Some((frame.address + first_variable + 8 * u64::try_from(variables).ok()?, depth))
}

/// An entry is a start, a length, a handler, and twice the depth. Each number is in groups of six
/// bits, the highest first.
fn depth_at(table: &[u8], unit: u64) -> Option<u8> {
    const GOES_ON: u8 = 64;
    let number =
        |bytes: &[u8]| bytes.iter().fold(0, |sum: u64, byte| sum << 6 | u64::from(byte & 63));
    let numbers = Vec::from_iter(table.split_inclusive(|byte| byte & GOES_ON == 0).map(number));
    let covers = |&&[start, length, ..]: &&[u64; 4]| {
        unit.checked_sub(start).is_some_and(|offset| offset < length)
    };
    (numbers.as_chunks().0.iter().find(covers)?[3] / 2).try_into().ok()
}
