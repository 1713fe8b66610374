//! The registers from which a stack is unwound, on each architecture.

/// For a frame pointer that is not known. Zero would pass for the end of the stack.
pub const UNKNOWN: u64 = 8;

#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    pub frame: u64,
    #[cfg_attr(target_arch = "x86_64", expect(dead_code))]
    pub link: u64,
}

impl Registers {
    /// All that /proc tells of a blocked thread.
    pub fn of_blocked(instruction: u64, stack: u64) -> Self {
        Self { instruction, stack, frame: UNKNOWN, link: UNKNOWN }
    }
}

#[cfg(target_arch = "x86_64")]
pub mod arch {
    use framehop::UnwindRegsNative;

    use crate::capture::supervisor::sampler::registers::Registers;

    pub fn registers(from: Registers) -> UnwindRegsNative {
        UnwindRegsNative::new(from.instruction, from.stack, from.frame)
    }

    pub fn frame_pointer(state: &UnwindRegsNative) -> u64 {
        state.bp()
    }

    pub fn with_frame_pointer(mut state: UnwindRegsNative, frame: u64, _: u64) -> UnwindRegsNative {
        state.set_bp(frame);
        state
    }

    pub fn code_address(word: u64) -> u64 {
        word
    }
}

#[cfg(target_arch = "aarch64")]
pub mod arch {
    use framehop::UnwindRegsNative;
    use framehop::aarch64::PtrAuthMask;

    use crate::capture::supervisor::sampler::registers::Registers;

    /// The bits above these may hold a return address's signature.
    const ADDRESS: PtrAuthMask = PtrAuthMask(u64::MAX >> 16);

    pub fn registers(from: Registers) -> UnwindRegsNative {
        UnwindRegsNative::new_with_ptr_auth_mask(ADDRESS, from.link, from.stack, from.frame)
    }

    pub fn frame_pointer(state: &UnwindRegsNative) -> u64 {
        state.fp()
    }

    pub fn with_frame_pointer(state: UnwindRegsNative, frame: u64, link: u64) -> UnwindRegsNative {
        UnwindRegsNative::new_with_ptr_auth_mask(ADDRESS, link, state.sp(), frame)
    }

    pub fn code_address(word: u64) -> u64 {
        ADDRESS.strip_ptr_auth(word)
    }
}
