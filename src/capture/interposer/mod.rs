//! The library that `cuwhy try` preloads. It stands between a program and the CUDA driver, times a
//! part of the run, applies fixes at given call sites, and notes what the program computed.
//!
//! This is the root of a crate of its own, which build.rs compiles with std alone.

#![cfg(target_os = "linux")]

#[macro_use]
mod driver;
#[macro_use]
mod hooks;

mod barrier;
mod batches;
mod call;
mod checksums;
mod clock;
mod functions;
#[allow(dead_code, reason = "shared with the tracer")]
#[path = "../tracer/modules.rs"]
mod modules;
mod pinning;
mod pool;
#[expect(dead_code, reason = "shared with the supervisor")]
#[path = "../spool/trial.rs"]
mod protocol;
#[expect(dead_code, reason = "shared with the tracer")]
#[path = "../tracer/python.rs"]
mod python;
mod run;
mod sites;
#[expect(dead_code, reason = "shared with the tracer")]
#[path = "../tracer/stack_cache.rs"]
mod stack_cache;
#[expect(dead_code, reason = "shared with the tracer")]
#[path = "../tracer/sys.rs"]
mod sys;
#[path = "../tracer/unwind.rs"]
mod unwind;
mod waits;

use sys::guarded;
