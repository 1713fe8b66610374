//! The library that runs inside the traced program. It appends records to the spool, never
//! analyses them, and lets no panic out.
//!
//! This is the root of a crate of its own, which build.rs compiles with std and cupti-sys alone.

#![cfg(target_os = "linux")]

#[macro_use]
mod encode;

mod activity;
mod background;
mod buffers;
mod calls;
mod clock;
mod contexts;
mod cupti;
mod devices;
mod exchanges;
#[path = "../spool/format.rs"]
mod format;
mod functions;
mod guest;
mod handles;
mod host;
mod imports;
mod kineto;
mod locate;
mod modules;
mod mpi;
mod nvtx;
mod parameters;
mod polls;
mod python;
mod session;
mod settings;
mod spool;
mod stack_cache;
mod stacks;
mod sys;
mod thread;
mod tracer;
mod untraced;
mod unwind;
#[path = "../spool/variables.rs"]
mod variables;

use std::ffi::{CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicI32;

use cupti_sys::{NvtxGetExportTableFunc_t, nvtxExtModuleInfo_t};
use sys::guarded;

/// Called by the CUDA driver as it starts.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    unless_dormant(session::start);
    1
}

/// Called by the Python package first of all.
///
/// # Safety
/// `variables` points to `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn CuwhyAdopt(variables: *const u8, length: usize, is_late: c_int) {
    // SAFETY: the caller's promise.
    guarded(|| host::adopt(unsafe { std::slice::from_raw_parts(variables, length) }, is_late != 0));
}

/// Called by the Python package before a block, if CUDA has started. It gives null, or the reason
/// why nothing can be recorded, which is never freed.
#[unsafe(no_mangle)]
extern "C" fn CuwhyJoin() -> *const c_char {
    let reason = guarded(|| CString::new(session::join().err()?).ok());
    reason.map_or(std::ptr::null(), |reason| reason.into_raw())
}

/// Called by the Python package around a block. It returns once that has taken effect, and at the
/// end once the GPU has finished.
#[unsafe(no_mangle)]
extern "C" fn CuwhyRecord(is_on: c_int) {
    if is_on == 0 {
        guarded(contexts::wait_for_all);
    }
    guarded(|| tracer::obtain().map(|tracer| background::order_recording(tracer, is_on != 0)));
}

/// Called on the thread that `cuwhy attach` has started. It returns once cuwhy has gone.
///
/// # Safety
/// `spool` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn CuwhyAttach(
    spool: *const c_char,
    wait: extern "C" fn(),
    waits_left: &'static AtomicI32,
) {
    // SAFETY: the caller's promise. It is copied, since the next attach writes its own there.
    let spool = OsStr::from_bytes(unsafe { sys::bytes(spool) }).to_owned();
    guarded(|| guest::stay(spool.as_ref(), guest::Gate { wait, waits_left }));
}

/// Called by each copy of NVTX in the process, perhaps before CUDA starts.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(exports: NvtxGetExportTableFunc_t) -> c_int {
    unless_dormant(|| nvtx::hook(exports));
    1
}

/// Likewise, for each of its extensions that is used.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtxExtension(extension: Option<&nvtxExtModuleInfo_t>) -> c_int {
    unless_dormant(|| extension.map(nvtx::payloads::hook));
    1
}

fn unless_dormant<T>(body: impl FnOnce() -> T) {
    guarded(|| (!host::is_dormant()).then(body));
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

/// Under `LD_PRELOAD`, makes the driver and NVTX find the library too.
extern "C" fn on_load() {
    guarded(|| {
        let Some(library) = modules::own_path() else { return };
        let name = library.file_name().unwrap_or_default().to_string_lossy();
        if !std::env::var("LD_PRELOAD").is_ok_and(|preloaded| preloaded.contains(&*name)) {
            return;
        }
        for variable in [variables::CUDA_INJECTION, variables::NVTX_INJECTION] {
            if std::env::var_os(variable).is_none() {
                // SAFETY: a preloaded library starts before the program has a second thread.
                unsafe { std::env::set_var(variable, &library) };
            }
        }
    });
}

/// AddressSanitizer refuses to start behind a preloaded library, although this one replaces none
/// of its functions. A program's own definition comes first.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
