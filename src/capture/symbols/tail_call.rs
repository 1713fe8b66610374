//! Finds the jumps that optimized x86-64 code makes in place of a function's last call.

use std::ops::Range;
use std::path::Path;

use object::{Architecture, Object, ObjectSection};

use super::debug_file;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// Of either instruction: the opcode, and a distance from its end.
const LENGTH: u64 = 5;

/// The addresses after the jumps by which the call before `caller` may have reached `entry`.
pub fn jumps(
    path: &Path,
    caller: u64,
    entry: u64,
    function_at: impl Fn(u64) -> Option<Range<u64>>,
) -> Option<Vec<u64>> {
    debug_file::inspect(path, |elf| {
        if elf.architecture() != Architecture::X86_64 {
            return None;
        }
        let text = elf.section_by_name(".text")?;
        let call = text.data_range(caller.checked_sub(LENGTH)?, LENGTH).ok()??;
        let searched = match target(call, CALL, caller) {
            Some(called) if called == entry => return None,
            Some(called) => function_at(called)?,
            // A call through a pointer may have gone anywhere.
            None => text.address()..text.address().checked_add(text.size())?,
        };
        let code = text.data_range(searched.start, searched.end - searched.start).ok()??;
        let jumps = memchr::memchr_iter(JUMP, code).filter_map(|at| {
            let after = searched.start + at as u64 + LENGTH;
            (target(&code[at..], JUMP, after)? == entry).then_some(after)
        });
        Some(jumps.collect())
    })
}

fn target(code: &[u8], opcode: u8, after: u64) -> Option<u64> {
    let distance = code.strip_prefix(&[opcode])?.first_chunk()?;
    Some(after.wrapping_add_signed(i32::from_le_bytes(*distance).into()))
}
