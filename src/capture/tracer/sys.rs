//! The few parts of the C library that std lacks, and small helpers over them.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_ulong, c_void};
use std::hash::{BuildHasherDefault, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const CLOCK_REALTIME: c_int = 0;
pub const CLOCK_MONOTONIC_RAW: c_int = 4;
pub const RTLD_LAZY: c_int = 1;
pub const RTLD_NOLOAD: c_int = 4;
pub const MAP_SHARED: c_int = 1;
pub const MAP_PRIVATE_ANONYMOUS: c_int = 0x22;
const READ_WRITE: c_int = 3;

unsafe extern "C" {
    pub fn munmap(address: *mut c_void, length: usize) -> c_int;
    pub safe fn posix_fallocate(file: c_int, offset: i64, length: i64) -> c_int;
    pub fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub safe fn dlerror() -> *mut c_char;
    pub safe fn atexit(handler: extern "C" fn()) -> c_int;
    pub safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> c_int;
    pub safe fn pthread_key_create(
        key: &mut c_uint,
        destructor: extern "C" fn(*mut c_void),
    ) -> c_int;
    pub safe fn pthread_self() -> usize;
    pub fn pthread_setspecific(key: c_uint, value: *const c_void) -> c_int;

    fn mmap(
        at: *mut c_void,
        n: usize,
        prot: c_int,
        flags: c_int,
        fd: c_int,
        from: i64,
    ) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    safe fn pthread_sigmask(how: c_int, new: &[u64; 16], old: &mut [u64; 16]) -> c_int;
    safe fn __errno_location() -> *mut c_int;
    fn process_vm_readv(
        process: c_int,
        to: &[usize; 2],
        to_count: c_ulong,
        from: &[usize; 2],
        from_count: c_ulong,
        flags: c_ulong,
    ) -> isize;
    fn syscall(number: c_long, ...) -> c_long;
    fn prctl(option: c_int, ...) -> c_int;
}

#[inline]
pub fn clock(id: c_int) -> u64 {
    let mut time = [0; 2];
    clock_gettime(id, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// Asks for the cache line at `address` in order to write it, where the architecture offers a way.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

/// The handle of a library that is loaded already. It stays loaded from here on.
pub fn loaded_library(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string, and nothing new is loaded.
    let handle = unsafe { dlopen(name.as_ptr(), RTLD_LAZY | RTLD_NOLOAD) };
    (!handle.is_null()).then_some(handle)
}

/// Readable and writable memory.
pub fn map(length: usize, flags: c_int, file: c_int, offset: u64) -> Option<NonNull<u8>> {
    const MAP_FAILED: isize = -1;
    // SAFETY: the kernel picks the address, so nothing that exists is replaced.
    let address = unsafe { mmap(null_mut(), length, READ_WRITE, flags, file, offset as i64) };
    if address as isize == MAP_FAILED { None } else { NonNull::new(address.cast()) }
}

/// Puts blank memory in place of a mapping, in one step, so that other threads may be writing there.
///
/// # Safety
/// The range is a mapping of the caller's, in which zeroes do no harm.
pub unsafe fn blank_out(address: usize, length: usize) {
    const FIXED_NORESERVE: c_int = 0x10 | 0x4000;
    let flags = MAP_PRIVATE_ANONYMOUS | FIXED_NORESERVE;
    // SAFETY: the caller's promise.
    unsafe { mmap(address as _, length, READ_WRITE, flags, -1, 0) };
}

/// Reads through the kernel, so that a bad address gives false instead of a fault.
pub fn read_checked(from: usize, to: &mut [u8]) -> bool {
    let (target, source) = ([to.as_mut_ptr() as usize, to.len()], [from, to.len()]);
    // SAFETY: the kernel checks the source, and writes only to `to`.
    let count = unsafe { process_vm_readv(std::process::id() as c_int, &target, 1, &source, 1, 0) };
    count == to.len() as isize
}

/// Growing a file past this would kill the program with SIGXFSZ.
pub fn file_size_limit() -> u64 {
    const RLIMIT_FSIZE: c_int = 1;
    let mut limits = [u64::MAX; 2];
    getrlimit(RLIMIT_FSIZE, &mut limits);
    limits[0]
}

pub fn thread_id() -> u32 {
    // glibc wraps gettid only from 2.30.
    const GETTID: c_long = if cfg!(target_arch = "x86_64") {
        186
    } else if cfg!(target_arch = "powerpc64") {
        207
    } else if cfg!(target_arch = "aarch64") {
        178
    } else {
        panic!("the number of gettid on this architecture is not known")
    };
    // SAFETY: gettid takes no arguments.
    unsafe { syscall(GETTID) as u32 }
}

pub fn thread_name() -> Vec<u8> {
    const PR_GET_NAME: c_int = 16;
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { prctl(PR_GET_NAME, name.as_mut_ptr()) };
    name.into_iter().take_while(|&byte| byte != 0).collect()
}

pub fn set_thread_name(name: &CStr) {
    const PR_SET_NAME: c_int = 15;
    // SAFETY: the kernel only reads the name.
    unsafe { prctl(PR_SET_NAME, name.as_ptr()) };
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> bool {
    const SIG_SETMASK: c_int = 2;
    let mut mask = [0; 16];
    pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &mut mask);
    let thread = std::thread::Builder::new().name(name.into()).spawn(body);
    pthread_sigmask(SIG_SETMASK, &mask, &mut [0; 16]);
    thread.is_ok()
}

/// Where this thread's `errno` is.
pub fn errno() -> *mut c_int {
    __errno_location()
}

/// Runs `body` and leaves `errno` as the program had it.
#[inline]
pub fn keeping_errno<T>(body: impl FnOnce() -> T) -> T {
    let errno = errno();
    // SAFETY: this thread's errno lives as long as the thread.
    let before = unsafe { *errno };
    let result = body();
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}

/// # Safety
/// `library` came from `dlopen`, and `F` is an optional pointer to the function's true type.
pub unsafe fn function<F>(library: *mut c_void, name: &str) -> F {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    // SAFETY: the name ends in a NUL, and the caller vouches for the rest.
    unsafe { std::mem::transmute_copy(&dlsym(library, format!("{name}\0").as_ptr().cast())) }
}

/// # Safety
/// `text` is null, or a C string that outlives `'a`.
pub unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Wraps every way into the library.
pub fn guarded<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

/// A panic elsewhere must not stop this thread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A map for keys made of a few numbers, which the default hasher makes slow.
pub type FastMap<K, V> = HashMap<K, V, BuildHasherDefault<FastHasher>>;

#[derive(Default)]
pub struct FastHasher(u64);

impl Hasher for FastHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let words = words.iter().map(|&word| u64::from_ne_bytes(word));
        for word in words.chain((!rest.is_empty()).then_some(last)) {
            let product = u128::from(self.0 ^ word) * 0x9e37_79b9_7f4a_7c15;
            self.0 = product as u64 ^ (product >> 64) as u64;
        }
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
