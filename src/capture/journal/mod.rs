//! The library that `cuwhy try` preloads to learn which files a program writes, and to keep what they
//! held. It knows nothing of CUDA, so it can run beside the tracer.
//!
//! These wrappers run in every process of the program, shells included. They keep no descriptor
//! open, since a shell may put a file of its own in its place.
//!
//! This is the root of a crate of its own, which build.rs compiles with std alone.

#![cfg(target_os = "linux")]

mod entries;
mod originals;
#[expect(dead_code, reason = "shared with the supervisor")]
#[path = "../spool/trial.rs"]
mod protocol;
#[expect(dead_code, reason = "shared with the tracer")]
#[path = "../tracer/sys.rs"]
mod sys;

use std::cell::Cell;
use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use protocol::Access;

/// `AT_FDCWD`.
const HERE: usize = -100_i32 as usize;

/// A folder's descriptor, and the address of a path from there.
type Name = (usize, usize);

enum Change {
    None,
    Open(Name, Access),
    /// Of an open file, by its descriptor.
    Truncate(i32),
    /// A folder or a symbolic link.
    Create(Name),
    /// It has just been made, under a name that the C library chose.
    Temporary(Name),
    Remove(Name),
    Rename(Name, Name),
    /// A hard link, through which the file may be written next.
    Link(Name, Name),
}

/// Each row has the functions, what they answer when they fail, their arguments, and what they change.
macro_rules! wrap {
    ($($($name:ident)+, $failure:tt: |$arguments:pat_param| $change:expr;)*) => {$($(
        // A thread may be cancelled inside, which unwinds it.
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            let $arguments = [a, b, c, d];
            if let Err(error) = sys::keeping_errno(|| note($change)) {
                return fail(error.raw_os_error().unwrap_or(EIO), $failure);
            }
            match next(&ADDRESS, concat!(stringify!($name), "\0")) {
                // SAFETY: these are the program's own arguments, and a C function may be given
                // more than it takes.
                Some(real) => unsafe { real(a, b, c, d, e) },
                // This C library is too old for it.
                None => fail(ENOSYS, $failure),
            }
        }
    )+)*};
}

/// These fill in the template that they are given, and make that file or folder by an inner call.
macro_rules! wrap_temporary {
    ($($($name:ident)+, $failure:tt;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name(template: usize, b: usize, c: usize) -> usize {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            let Some(real) = next(&ADDRESS, concat!(stringify!($name), "\0")) else {
                return fail(ENOSYS, $failure);
            };
            // SAFETY: as in `wrap`.
            let answer = unsafe { real(template, b, c, 0, 0) };
            if answer as i32 != $failure as i32 {
                _ = sys::keeping_errno(|| note(Change::Temporary((HERE, template))));
            }
            answer
        }
    )+)*};
}

const MINUS_ONE: usize = usize::MAX;
const NULL: usize = 0;
const EIO: i32 = 5;
const ENOSYS: i32 = 38;
/// `O_APPEND`.
const APPEND: usize = 0o2000;

wrap! {
    open open64 __open_2 __open64_2, MINUS_ONE: |[path, flags, ..]| of_flags((HERE, path), flags);
    openat openat64 __openat_2 __openat64_2, MINUS_ONE: |[at, path, flags, _]| of_flags((at, path), flags);
    creat creat64, MINUS_ONE: |[path, ..]| Change::Open((HERE, path), Access::Replace);
    truncate truncate64, MINUS_ONE: |[path, ..]| Change::Open((HERE, path), Access::Update);
    ftruncate ftruncate64, MINUS_ONE: |[file, ..]| of_truncation(file as i32);
    fopen fopen64 freopen freopen64, NULL: |[path, mode, ..]| of_mode((HERE, path), mode);
    rename, MINUS_ONE: |[from, to, ..]| Change::Rename((HERE, from), (HERE, to));
    renameat renameat2, MINUS_ONE: |[from_at, from, at, to]| Change::Rename((from_at, from), (at, to));
    unlink rmdir remove, MINUS_ONE: |[path, ..]| Change::Remove((HERE, path));
    unlinkat, MINUS_ONE: |[at, path, ..]| Change::Remove((at, path));
    mkdir, MINUS_ONE: |[path, ..]| Change::Create((HERE, path));
    mkdirat, MINUS_ONE: |[at, path, ..]| Change::Create((at, path));
    symlink, MINUS_ONE: |[_, path, ..]| Change::Create((HERE, path));
    symlinkat, MINUS_ONE: |[_, at, path, _]| Change::Create((at, path));
    link, MINUS_ONE: |[from, to, ..]| Change::Link((HERE, from), (HERE, to));
    linkat, MINUS_ONE: |[from_at, from, at, to]| Change::Link((from_at, from), (at, to));
}

wrap_temporary! {
    mkstemp mkstemp64 mkostemp mkostemp64 mkstemps mkstemps64 mkostemps mkostemps64, MINUS_ONE;
    mkdtemp, NULL;
}

type Real = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> usize;

/// This must not allocate: allocators open files as they start.
fn next(known: &AtomicUsize, name: &str) -> Option<Real> {
    const RTLD_NEXT: isize = -1;
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    // SAFETY: the name ends in a NUL, and is that of a function.
    unsafe {
        if known.load(Relaxed) == 0 {
            known.store(dlsym(RTLD_NEXT as _, name.as_ptr().cast()) as usize, Relaxed);
        }
        std::mem::transmute::<usize, Option<Real>>(known.load(Relaxed))
    }
}

fn fail(errno: i32, answer: usize) -> usize {
    // SAFETY: this thread's errno lives as long as the thread.
    unsafe { *sys::errno() = errno };
    answer
}

fn of_flags(name: Name, flags: usize) -> Change {
    const WRITES: usize = 0o3;
    const TRUNCATE: usize = 0o1000;
    match flags {
        _ if flags & WRITES == 0 => Change::None,
        _ if flags & TRUNCATE != 0 => Change::Open(name, Access::Replace),
        _ if flags & APPEND != 0 => Change::Open(name, Access::Append),
        _ => Change::Open(name, Access::Update),
    }
}

/// A file that was opened for anything but appending has its copy already.
fn of_truncation(file: i32) -> Change {
    const GET_FLAGS: i32 = 3;
    unsafe extern "C" {
        fn fcntl(file: i32, command: i32, ...) -> i32;
    }
    // SAFETY: this command takes no further argument, and only reads.
    let flags = usize::try_from(unsafe { fcntl(file, GET_FLAGS) });
    if flags.is_ok_and(|flags| flags & APPEND != 0) { Change::Truncate(file) } else { Change::None }
}

fn of_mode(name: Name, mode: usize) -> Change {
    // SAFETY: `fopen` takes a C string.
    match unsafe { sys::bytes(mode as _) } {
        [b'w', ..] => Change::Open(name, Access::Replace),
        [b'a', ..] => Change::Open(name, Access::Append),
        mode if mode.contains(&b'+') => Change::Open(name, Access::Update),
        _ => Change::None,
    }
}

/// Fails if the change would destroy something of which no copy can be kept.
fn note(change: Change) -> io::Result<()> {
    thread_local! {
        /// This library's own writing comes through the wrappers too.
        static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    if matches!(change, Change::None) || IS_INSIDE.replace(true) {
        return Ok(());
    }
    let kept = std::env::var_os(protocol::FOLDER).and_then(|logs| record(logs.as_ref(), change));
    IS_INSIDE.set(false);
    kept.unwrap_or(Ok(()))
}

/// `None` for a path that leads nowhere, on which the call itself will fail.
fn record(logs: &Path, change: Change) -> Option<io::Result<()>> {
    let originals = || originals::Originals::of_run(logs);
    Some(match change {
        Change::None => Ok(()),
        Change::Open(name, access) => {
            let path = followed(resolve(name)?);
            entries::add(logs, &path, access);
            match access {
                Access::Append => originals()?.before_creating(&path),
                _ => originals()?.before_writing(&path),
            }
        }
        Change::Truncate(file) => {
            originals()?.before_removing(&fs::read_link(format!("/proc/self/fd/{file}")).ok()?)
        }
        Change::Create(name) => originals()?.before_creating(&resolve(name)?),
        Change::Temporary(name) => originals()?.note_created(&resolve(name)?),
        Change::Remove(name) => originals()?.before_removing(&resolve(name)?),
        Change::Link(from, to) => originals()?.before_renaming(&resolve(from)?, &resolve(to)?),
        Change::Rename(from, to) => {
            let to = resolve(to)?;
            entries::add(logs, &to, Access::Rename);
            originals()?.before_renaming(&resolve(from)?, &to)
        }
    })
}

/// An absolute path with no link in it, except perhaps at its end.
fn resolve((folder, path): Name) -> Option<PathBuf> {
    // SAFETY: the C library is about to read the same string.
    let path = Path::new(OsStr::from_bytes(unsafe { sys::bytes(path as _) }));
    path.file_name()?;
    let path = match folder as i32 {
        _ if path.is_absolute() => path.into(),
        folder if folder == HERE as i32 => std::env::current_dir().ok()?.join(path),
        folder => fs::read_link(format!("/proc/self/fd/{folder}")).ok()?.join(path),
    };
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

/// What a link such as /dev/stdout leads to depends on the process.
fn followed(path: PathBuf) -> PathBuf {
    path.canonicalize().unwrap_or(path)
}
