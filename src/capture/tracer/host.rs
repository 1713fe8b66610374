//! The Python package loads this library into its own process, the host, to record blocks of code.
//! A process that `cuwhy attach` enters is a host too.
//!
//! It hands the settings over directly, since the environment would carry them to child processes.
//! The driver and NVTX find the library through their own variables alone, so a child may still
//! load it. There it stays dormant.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::{modules, variables};

/// Never freed, and behind no lock that a fork could leave held.
static HOST: AtomicPtr<Host> = AtomicPtr::new(null_mut());

pub struct Host {
    pid: u32,
    /// CUDA started before the library was loaded.
    pub is_late: bool,
    /// Each is `NAME=value` and a NUL.
    variables: Box<[u8]>,
}

pub fn adopt(variables: &[u8], is_late: bool) {
    let host = Host { pid: std::process::id(), is_late, variables: variables.into() };
    HOST.store(Box::into_raw(Box::new(host)), Release);
}

pub fn current() -> Option<&'static Host> {
    // SAFETY: null or a leaked host.
    unsafe { HOST.load(Acquire).as_ref() }
}

/// The program may have streams and memory that the tracer has not seen made.
pub fn is_late() -> bool {
    current().is_some_and(|host| host.is_late)
}

/// Whether this is a child of a host, forked or started anew, that is to be left alone.
pub fn is_dormant() -> bool {
    match current() {
        Some(host) => host.pid != std::process::id(),
        None => modules::own_path().is_some_and(|path| {
            path.parent().is_some_and(|folder| folder.ends_with(variables::HOSTED))
        }),
    }
}

impl Host {
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let mut all = self.variables.split(|&byte| byte == 0);
        let value =
            all.find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(OsStr::from_bytes(value).into())
    }
}
