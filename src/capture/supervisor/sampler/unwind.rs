//! Follows a thread's native frames by the modules' unwind tables.

use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder};

use super::log::SampleLog;
use super::modules::{ElfFiles, Modules};
use super::registers::{Registers, UNKNOWN, arch};
use crate::capture::spool::samples::NativeFrame;

const DEEPEST: usize = 128;
/// How far up the stack a frame pointer is looked for, and how many guesses are tried.
const SEARCHED: u64 = 8 << 10;
const GUESSES: usize = 8;

pub struct NativeStacks {
    modules: Modules,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

/// A frame, and its stack pointer. On x86-64 the word below that is the return address into it.
pub type PlacedFrame = (NativeFrame, u64);

/// One stack's unwinding.
pub struct Unwinding<'a> {
    pub files: &'a mut ElfFiles,
    pub log: &'a mut SampleLog,
    pub read: &'a mut dyn FnMut(u64) -> Option<u64>,
    /// Python's frames then stand for the interpreter and for all that called it.
    pub has_python: bool,
}

impl NativeStacks {
    pub fn new(pid: u32) -> Self {
        Self { modules: Modules::new(pid), cache: CacheNative::new() }
    }

    /// The stack's number in the log.
    pub fn unwind(&mut self, registers: Registers, mut unwinding: Unwinding) -> u32 {
        let frames = self.walk(registers, &mut unwinding).into_iter().map(|(frame, _)| frame);
        unwinding.log.native(&Vec::from_iter(frames))
    }

    /// Innermost first, as far as they can be followed.
    pub fn walk(&mut self, registers: Registers, unwinding: &mut Unwinding) -> Vec<PlacedFrame> {
        let mut frames = Vec::new();
        let start = FrameAddress::InstructionPointer(registers.instruction);
        let stuck = self.follow(start, arch::registers(registers), unwinding, &mut frames);
        if let Err((at, state)) = stuck
            && arch::frame_pointer(&state) == UNKNOWN
        {
            self.guess(at, state, unwinding, &mut frames);
        }
        frames
    }

    /// A frame pointer points just below a return address. The lowest such place from which the
    /// stack unwinds to its end is taken for it.
    fn guess(
        &mut self,
        at: FrameAddress,
        state: UnwindRegsNative,
        unwinding: &mut Unwinding,
        frames: &mut Vec<PlacedFrame>,
    ) {
        let slots = (state.sp()..state.sp().saturating_add(SEARCHED)).step_by(8);
        let mut guesses = 0;
        for slot in slots {
            let Some(above) = (unwinding.read)(slot.wrapping_add(8)) else { return };
            if !self.modules.is_code(arch::code_address(above)) {
                continue;
            }
            let (mut state, mut outer) = (arch::with_frame_pointer(state, slot, above), Vec::new());
            if let Ok(Some(caller)) = self.step(at, &mut state, unwinding)
                && self.follow(caller, state, unwinding, &mut outer).is_ok()
            {
                return frames.extend(outer);
            }
            guesses += 1;
            if guesses == GUESSES {
                return;
            }
        }
    }

    /// Fails with the last frame that it reached.
    #[cfg_attr(target_arch = "x86_64", expect(clippy::result_large_err))]
    fn follow(
        &mut self,
        mut at: FrameAddress,
        mut state: UnwindRegsNative,
        unwinding: &mut Unwinding,
        frames: &mut Vec<PlacedFrame>,
    ) -> Result<(), (FrameAddress, UnwindRegsNative)> {
        let mut last = (at, state);
        for _ in 0..DEEPEST {
            let address = at.address_for_lookup();
            let module = self.modules.at(address, unwinding.files, unwinding.log).ok_or(last)?;
            if unwinding.has_python && module.evaluator.contains(&address) {
                break;
            }
            if !(unwinding.has_python && module.is_interpreter) {
                let frame = NativeFrame { caller: 0, module: module.number, address: address + 1 };
                frames.push((frame, state.sp()));
            }
            last = (at, state);
            match self.step(at, &mut state, unwinding).map_err(|_| last)? {
                Some(caller) => at = caller,
                None => break,
            }
        }
        Ok(())
    }

    fn step(
        &mut self,
        at: FrameAddress,
        state: &mut UnwindRegsNative,
        unwinding: &mut Unwinding,
    ) -> Result<Option<FrameAddress>, framehop::Error> {
        let mut read = |address| (unwinding.read)(address).ok_or(());
        let caller = self.modules.unwinder.unwind_frame(at, state, &mut self.cache, &mut read)?;
        Ok(caller.and_then(FrameAddress::from_return_address))
    }
}
