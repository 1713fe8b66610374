//! The three ways in which a program finds the driver's functions: the linker, `dlsym` and
//! `cuGetProcAddress`.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use crate::call::Call;
use crate::driver::{self, Arguments, Entry, Lookup, SUCCESS, Status};
use crate::functions::{self, Function, Kind};
use crate::{run, sys};

pub struct Hook {
    pub real: usize,
    pub function: &'static Function,
    pub is_per_thread: bool,
}

/// The driver has an address for each version and form of a function, so each gets a wrapper.
static HOOKS: [OnceLock<Hook>; 256] = [const { OnceLock::new() }; _];

macro_rules! entry {
    ($(#[$attribute:meta])* $name:ident $(<$slot:ident>)? = $body:expr) => {
        $(#[$attribute])*
        extern "C" fn $name $(<const $slot: usize>)? (
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize,
            i: usize, j: usize, k: usize,
        ) -> Status {
            $body([a, b, c, d, e, f, g, h, i, j, k])
        }
    };
}

entry!(wrapper<SLOT> = |arguments| HOOKS[SLOT].wait().enter(arguments));

macro_rules! wrappers {
    ($($digit:literal)*) => { wrappers!(@ [$($digit)*] $($digit)*) };
    (@ $all:tt $($high:literal)*) => { [$(wrappers!(@row $high $all)),*] };
    (@row $high:literal [$($low:literal)*]) => { [$(wrapper::<{ 16 * $high + $low }> as Entry),*] };
}

static WRAPPERS: [[Entry; 16]; 16] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// What to hand out in place of `real`.
fn wrap(symbol: &[u8], real: usize, is_per_thread: bool) -> usize {
    let wrapped = functions::named(symbol).filter(|_| real != 0).and_then(|(function, by_name)| {
        let is_per_thread = is_per_thread || by_name;
        HOOKS.iter().position(|slot| {
            let hook = slot.get_or_init(|| Hook { real, function, is_per_thread });
            (hook.real, hook.is_per_thread) == (real, is_per_thread)
        })
    });
    wrapped.map_or(real, |slot| WRAPPERS.as_flattened()[slot] as usize)
}

impl Hook {
    fn enter(&self, arguments: Arguments) -> Status {
        const PER_THREAD_STREAMS: usize = 2;
        if self.function.kind != Kind::Lookup {
            return run::handle(Call { hook: self, arguments });
        }
        let [name, found, _, flags, ..] = arguments;
        let status = driver::invoke(self.real, &arguments);
        if status == SUCCESS {
            // SAFETY: the driver has just read the name and written the address.
            unsafe {
                let found = found as *mut usize;
                *found = wrap(sys::bytes(name as _), *found, flags & PER_THREAD_STREAMS != 0);
            }
        }
        status
    }
}

macro_rules! export {
    ($($name:ident)*) => {$(
        entry!(#[unsafe(no_mangle)] $name = |arguments: Arguments| {
            static ADDRESSES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];
            driver::invoke(linked(&ADDRESSES, concat!(stringify!($name), "\0")), &arguments)
        });
    )*};
}

#[inline]
fn linked([real, wrapped]: &[AtomicUsize; 2], name: &str) -> usize {
    use std::sync::atomic::Ordering::Relaxed;
    if wrapped.load(Relaxed) == 0 {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
        wrapped.store(wrap(name.to_bytes(), driver::find(real, name), false), Relaxed);
    }
    wrapped.load(Relaxed)
}

export! {
    cuGetProcAddress cuGetProcAddress_v2 cuLaunchKernel cuLaunchKernel_ptsz cuLaunchKernelEx
    cuLaunchKernelEx_ptsz cuLaunchCooperativeKernel cuGraphLaunch cuGraphLaunch_ptsz
    cuMemcpy cuMemcpy_ptds cuMemcpyAsync cuMemcpyAsync_ptsz cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds
    cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds
    cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2
    cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2 cuMemcpy2DAsync_v2 cuMemcpy3D_v2 cuMemcpy3DAsync_v2
    cuMemsetD8_v2 cuMemsetD16_v2 cuMemsetD32_v2 cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async
    cuEventRecord cuEventRecordWithFlags cuStreamWaitEvent cuStreamSynchronize
    cuStreamSynchronize_ptsz cuEventSynchronize cuCtxSynchronize cuMemAlloc_v2 cuMemHostAlloc
    cuMemAllocHost_v2 cuMemFree_v2 cuMemFreeHost cuStreamCreate cuStreamCreateWithPriority
    cuStreamDestroy_v2 cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz cuStreamEndCapture
    cuStreamEndCapture_ptsz cuCtxDestroy_v2 cuDevicePrimaryCtxReset_v2
}

unsafe extern "C" fn find_and_wrap(library: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: these are the arguments of a call of `dlsym`.
    unsafe { wrap(sys::bytes(name), driver::lookup()(library, name), false) }
}

/// The global scope has the exported wrappers, and `RTLD_NEXT` is another interposer's business.
extern "C" fn choose(library: isize, name: *const c_char) -> Lookup {
    // SAFETY: `dlsym` takes a C string.
    let is_wrapped = functions::named(unsafe { sys::bytes(name) }).is_some();
    if is_wrapped && !matches!(library, 0 | -1) { find_and_wrap } else { driver::lookup() }
}

/// Ends in a jump, since `dlsym` takes its return address for the library that asks.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "push rdi", "push rsi", "push rsi", "call {}", "pop rsi", "pop rsi", "pop rdi", "jmp rax",
        sym choose,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "bl {}", "mov x16, x0",
        "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32", "br x16",
        sym choose,
    );
}
