//! Notes which files a process is about to write, so that the supervisor can compare them.
//!
//! These wrappers run in every process of the program, shells included. They keep no descriptor
//! open, since a shell may put a file of its own in its place.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::protocol::{self, Access};
use crate::{driver, sys};

/// `AT_FDCWD`.
const WORKING_FOLDER: i32 = -100;

/// Each row has the functions, their arguments, and what they write: a folder's descriptor, a path
/// from there, and how.
macro_rules! wrap {
    ($($($name:ident)+: |$arguments:pat_param| $written:expr;)*) => {$($(
        // A thread may be cancelled inside, which unwinds it.
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            let $arguments = [a, b, c, d];
            let (folder, path, access) = $written;
            if let Some(access) = access {
                sys::keeping_errno(|| note(folder as i32, path as _, access));
            }
            let real = next(&ADDRESS, concat!(stringify!($name), "\0"));
            // SAFETY: these are the program's own arguments, and a C function may be given more
            // than it takes.
            real.map_or_else(missing, |real| unsafe { real(a, b, c, d, e) })
        }
    )+)*};
}

wrap! {
    open open64 __open_2 __open64_2: |[path, flags, ..]| (WORKING_FOLDER, path, of_flags(flags));
    openat openat64 __openat_2 __openat64_2: |[at, path, flags, _]| (at, path, of_flags(flags));
    creat creat64: |[path, ..]| (WORKING_FOLDER, path, Some(Access::Replace));
    fopen fopen64 freopen freopen64: |[path, mode, ..]| (WORKING_FOLDER, path, of_mode(mode));
    rename: |[_, path, ..]| (WORKING_FOLDER, path, Some(Access::Rename));
    renameat renameat2: |[_, _, at, path]| (at, path, Some(Access::Rename));
}

type Real = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> usize;

fn next(known: &AtomicUsize, name: &str) -> Option<Real> {
    // SAFETY: the name ends in a NUL, and is that of a function.
    unsafe {
        if known.load(Relaxed) == 0 {
            known.store(driver::lookup()(driver::NEXT as _, name.as_ptr().cast()), Relaxed);
        }
        std::mem::transmute::<usize, Option<Real>>(known.load(Relaxed))
    }
}

/// The answer of a function that this C library is too old for.
fn missing() -> usize {
    const ENOSYS: i32 = 38;
    // SAFETY: this thread's errno lives as long as the thread.
    unsafe { *sys::errno() = ENOSYS };
    usize::MAX
}

fn of_flags(flags: usize) -> Option<Access> {
    const WRITES: usize = 0o3;
    const TRUNCATE: usize = 0o1000;
    const APPEND: usize = 0o2000;
    match flags {
        _ if flags & WRITES == 0 => None,
        _ if flags & TRUNCATE != 0 => Some(Access::Replace),
        _ if flags & APPEND != 0 => Some(Access::Append),
        _ => Some(Access::Update),
    }
}

fn of_mode(mode: usize) -> Option<Access> {
    // SAFETY: `fopen` takes a C string.
    match unsafe { sys::bytes(mode as _) } {
        [b'w', ..] => Some(Access::Replace),
        [b'a', ..] => Some(Access::Append),
        mode => mode.contains(&b'+').then_some(Access::Update),
    }
}

fn note(folder: i32, path: *const c_char, access: Access) {
    thread_local! {
        /// Opening the journal comes through here too.
        static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    if !path.is_null() && !IS_INSIDE.replace(true) {
        // SAFETY: the C library is about to read the same string.
        let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
        write_entry(folder, path.as_ref(), access);
        IS_INSIDE.set(false);
    }
}

fn write_entry(folder: i32, path: &Path, access: Access) -> Option<()> {
    let journal = PathBuf::from(std::env::var_os(protocol::FOLDER)?).join(protocol::JOURNAL);
    let path = match folder {
        _ if path.is_absolute() => path.into(),
        WORKING_FOLDER => std::env::current_dir().ok()?.join(path),
        _ => fs::read_link(format!("/proc/self/fd/{folder}")).ok()?.join(path),
    };
    let (access, size, modified) = match fs::metadata(&path) {
        _ if access == Access::Rename => (access, 0, 0),
        Ok(file) if file.is_file() => {
            (access, file.len(), protocol::stamp(file.mtime(), file.mtime_nsec()))
        }
        Ok(_) => return None,
        Err(_) => (Access::Replace, 0, 0),
    };
    // What a link such as /dev/stdout leads to depends on the process.
    let path = fs::canonicalize(&path).unwrap_or(path);
    let head = format!("{} {size} {modified} ", access as u8);
    let entry = [head.as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat();
    File::options().create(true).append(true).open(journal).ok()?.write_all(&entry).ok()
}
