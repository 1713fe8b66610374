//! Calls of the interposer's own into the driver.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys;

pub type Status = u32;
pub const SUCCESS: Status = 0;
const NOT_FOUND: Status = 500;

/// Every function that is wrapped or called takes at most this many integers and pointers, and
/// the C calling conventions let a function be given more than it takes.
pub type Arguments = [usize; 11];
#[rustfmt::skip]
pub type Entry = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> Status;
pub type Lookup = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;

/// `RTLD_DEFAULT` and `RTLD_NEXT`.
pub const GLOBAL: isize = 0;
pub const NEXT: isize = -1;

pub const LEGACY: usize = 1;
pub const PER_THREAD: usize = 2;

/// Calls a driver function by name.
macro_rules! cuda {
    ($name:literal $(, $argument:expr)*) => {{
        static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        crate::driver::invoke(crate::driver::find(&ADDRESS, $name), &[$($argument as usize),*])
    }};
}

/// The C library's own `dlsym`. This must not allocate: allocators look up symbols as they start.
pub fn lookup() -> Lookup {
    unsafe extern "C" {
        fn dlvsym(library: isize, name: *const c_char, version: *const c_char) -> usize;
    }
    const FIRST_VERSION: &CStr =
        if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: every glibc has `dlsym` in the first version of its architecture.
    unsafe {
        if ADDRESS.load(Relaxed) == 0 {
            ADDRESS.store(dlvsym(NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()), Relaxed);
        }
        std::mem::transmute::<usize, Lookup>(ADDRESS.load(Relaxed))
    }
}

/// Zero if the driver has no such function.
pub fn find(known: &AtomicUsize, name: &CStr) -> usize {
    if known.load(Relaxed) == 0 {
        // SAFETY: both are C strings, and the library is never closed.
        unsafe {
            let driver = sys::dlopen(c"libcuda.so.1".as_ptr(), sys::RTLD_LAZY);
            if !driver.is_null() {
                known.store(lookup()(driver, name.as_ptr()), Relaxed);
            }
        }
    }
    known.load(Relaxed)
}

#[inline]
pub fn invoke(function: usize, arguments: &[usize]) -> Status {
    let mut all = Arguments::default();
    all[..arguments.len()].copy_from_slice(arguments);
    let [a, b, c, d, e, f, g, h, i, j, k] = all;
    // SAFETY: see `Arguments`. They are the program's own, or as the driver's interface has them.
    unsafe {
        let function = std::mem::transmute::<usize, Option<Entry>>(function);
        function.map_or(NOT_FOUND, |function| function(a, b, c, d, e, f, g, h, i, j, k))
    }
}

/// What a function writes to its first argument.
pub fn answer(call: impl FnOnce(*mut usize) -> Status) -> Option<usize> {
    let mut answer = 0;
    (call(&raw mut answer) == SUCCESS).then_some(answer)
}

pub fn context() -> usize {
    answer(|context| cuda!(c"cuCtxGetCurrent", context)).unwrap_or(0)
}

pub fn new_event() -> usize {
    const DISABLE_TIMING: usize = 2;
    answer(|event| cuda!(c"cuEventCreate", event, DISABLE_TIMING)).unwrap_or(0)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Pageable,
    Pinned,
    Device,
}

pub fn memory(address: usize) -> Memory {
    const MEMORY_TYPE: usize = 2;
    const HOST: usize = 1;
    match answer(|kind| cuda!(c"cuPointerGetAttribute", kind, MEMORY_TYPE, address)) {
        None => Memory::Pageable,
        Some(HOST) => Memory::Pinned,
        Some(_) => Memory::Device,
    }
}

/// A few pinned bytes that last as long as the process; `None` once too many are taken.
pub fn pinned(bytes: usize) -> Option<usize> {
    const ARENA: usize = 32 << 20;
    const PORTABLE: usize = 1;
    static START: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
    static USED: AtomicUsize = AtomicUsize::new(0);
    let start = (*START
        .get_or_init(|| answer(|address| cuda!(c"cuMemHostAlloc", address, ARENA, PORTABLE))))?;
    let offset = USED.fetch_add(bytes.next_multiple_of(8), Relaxed);
    (offset + bytes <= ARENA).then_some(start + offset)
}
