//! A thread's return addresses.
//!
//! Unwinding takes microseconds, but recognising a stack that was unwound before takes
//! nanoseconds: with the stack pointer at the same place, the same return addresses must lie in
//! the same slots.

use std::ffi::{c_int, c_void};

const NATIVE_FRAMES: usize = 64;

pub struct Unwound {
    /// Innermost first.
    pub returns: Vec<u64>,
    /// Where on the stack they lay; empty if that could not be told.
    slots: Vec<(usize, u64)>,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    /// The frame's stack pointer as it made its call.
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

impl Unwound {
    /// The frames that lie above `depth`.
    pub fn take(depth: usize) -> Self {
        const ALL_FRAMES: usize = NATIVE_FRAMES + 4;
        extern "C" fn visit(frame: *mut c_void, frames: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes a live frame, and the vector below.
            unsafe {
                let frames = &mut *frames.cast::<Vec<(usize, u64)>>();
                frames.push((_Unwind_GetCFA(frame), _Unwind_GetIP(frame) as u64));
                c_int::from(frames.len() == ALL_FRAMES)
            }
        }
        let mut frames: Vec<(usize, u64)> = Vec::with_capacity(ALL_FRAMES);
        // SAFETY: `visit` expects exactly this state.
        unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
        frames.retain(|&(_, address)| address != 0);
        let first = frames.iter().position(|&(pointer, _)| pointer > depth).unwrap_or(0);
        let returns: Vec<_> = frames[first..].iter().map(|&(_, address)| address).collect();
        let slots = find_slots(&frames[first.saturating_sub(1)..]).unwrap_or_default();
        Self { returns, slots }
    }

    pub fn can_be_recognised(&self) -> bool {
        !self.slots.is_empty()
    }

    /// To be asked on the same thread, at the same depth.
    #[inline]
    pub fn is_current(&self) -> bool {
        // SAFETY: slots are checked from the inside out, and each match shows that the frame
        // which holds the next slot is there.
        let holds = |&(slot, address): &(usize, u64)| unsafe { read(slot) } == address;
        self.can_be_recognised() && self.slots.iter().all(holds)
    }
}

/// # Safety
/// `slot` is an aligned word of this thread's stack.
#[inline]
unsafe fn read(slot: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { (slot as *const u64).read_volatile() }
}

/// Each return address is saved in the frame below the one that it returns to. Where the
/// architecture leaves the place open, every word that holds it is taken.
fn find_slots(frames: &[(usize, u64)]) -> Option<Vec<(usize, u64)>> {
    const LARGEST_FRAME: usize = 1 << 20;
    let mut slots = Vec::new();
    for (&(low, _), &(high, address)) in frames.iter().zip(frames.iter().skip(1)) {
        if !(8..LARGEST_FRAME).contains(&high.wrapping_sub(low)) || (low | high) % 8 != 0 {
            return None;
        }
        let low = if cfg!(target_arch = "x86_64") { high - 8 } else { low };
        // SAFETY: the words lie between two stack pointers of live frames.
        let found = (low..high).step_by(8).filter(|&slot| unsafe { read(slot) } == address);
        let before = slots.len();
        slots.extend(found.map(|slot| (slot, address)));
        (slots.len() > before).then_some(())?;
    }
    Some(slots)
}
