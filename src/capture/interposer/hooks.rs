//! The three ways in which a program finds the driver's functions: the linker, `dlsym` and
//! `cuGetProcAddress`.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use crate::call::Call;
use crate::driver::{self, Arguments, Entry, GLOBAL, Lookup, NEXT, SUCCESS, Status};
use crate::functions::{self, Function, Kind};
use crate::{run, sys};

pub struct Hook {
    pub real: usize,
    pub function: &'static Function,
    pub is_per_thread: bool,
}

/// The driver has an address for each version and form of a function, so each gets a wrapper.
static HOOKS: [OnceLock<Hook>; 512] = [const { OnceLock::new() }; _];

macro_rules! entry {
    ($(#[$attribute:meta])* $name:ident $(<$slot:ident>)? = $body:expr) => {
        $(#[$attribute])*
        extern "C" fn $name $(<const $slot: usize>)? (
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize,
            i: usize, j: usize, k: usize,
        ) -> crate::driver::Status {
            $body([a, b, c, d, e, f, g, h, i, j, k])
        }
    };
}

entry!(wrapper<SLOT> = |arguments| HOOKS[SLOT].wait().enter(arguments));

macro_rules! wrappers {
    ([$($high:literal)*] $all:tt) => { [$(wrappers!($high $all)),*] };
    ($high:literal [$($low:literal)*]) => { [$(wrapper::<{ 32 * $high + $low }> as Entry),*] };
}

static WRAPPERS: [[Entry; 32]; 16] = wrappers!(
    [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]
    [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31]
);

/// What to hand out in place of `real`.
fn wrap(function: Option<(&'static Function, bool)>, real: usize) -> usize {
    let (Some((function, is_per_thread)), 1..) = (function, real) else { return real };
    let wrapped = HOOKS.iter().position(|slot| {
        let hook = slot.get_or_init(|| Hook { real, function, is_per_thread });
        (hook.real, hook.is_per_thread) == (real, is_per_thread)
    });
    wrapped.map_or(real, |slot| WRAPPERS.as_flattened()[slot] as usize)
}

impl Hook {
    fn enter(&self, arguments: Arguments) -> Status {
        const PER_THREAD_STREAMS: usize = 2;
        if self.function.kind != Kind::Lookup {
            return run::handle(Call { hook: self, arguments });
        }
        let [name, found, release, flags, ..] = arguments;
        let status = driver::invoke(self.real, &arguments);
        if status == SUCCESS {
            // SAFETY: the driver has just read the name and written the address.
            unsafe {
                let found = found as *mut usize;
                let function = functions::of_release(sys::bytes(name as _), release as i32);
                let is_per_thread = flags & PER_THREAD_STREAMS != 0;
                *found = wrap(function.map(|named| (named.0, named.1 || is_per_thread)), *found);
            }
        }
        status
    }
}

macro_rules! export {
    ($($name:ident)*) => {$(
        entry!(#[unsafe(no_mangle)] $name = |arguments: crate::driver::Arguments| {
            use std::sync::atomic::AtomicUsize;
            static ADDRESSES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];
            let function = crate::hooks::linked(&ADDRESSES, concat!(stringify!($name), "\0"));
            crate::driver::invoke(function, &arguments)
        });
    )*};
}

#[inline]
pub fn linked([real, wrapped]: &[AtomicUsize; 2], name: &str) -> usize {
    use std::sync::atomic::Ordering::Relaxed;
    if wrapped.load(Relaxed) == 0 {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
        wrapped.store(wrap(functions::named(name.to_bytes()), driver::find(real, name)), Relaxed);
    }
    wrapped.load(Relaxed)
}

unsafe extern "C" fn find_and_wrap(library: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: these are the arguments of a call of `dlsym`.
    unsafe { wrap(functions::named(sys::bytes(name)), driver::lookup()(library, name)) }
}

extern "C" fn find_nothing(_: *mut c_void, _: *const c_char) -> usize {
    0
}

extern "C" fn choose(library: isize, name: *const c_char) -> Lookup {
    // SAFETY: `dlsym` takes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    match library {
        _ if functions::named(name.to_bytes()).is_none() => driver::lookup(),
        // That scope has the exported wrappers, even of functions that this driver is too old for.
        GLOBAL if driver::find(&AtomicUsize::new(0), name) == 0 => find_nothing,
        // The next library is another interposer's business.
        GLOBAL | NEXT => driver::lookup(),
        _ => find_and_wrap,
    }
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
