//! What the tracer, its supervisor and the importer agree on. The tracer is a crate without
//! dependencies, and compiles `format` and `variables` for itself, as the interposer does
//! `trial`.

#[macro_use]
pub mod decode;

pub mod folder;
pub mod format;
pub mod headers;
mod process;
mod ranks;
pub mod samples;
pub mod supervision;
#[allow(dead_code, reason = "reading a plan is the interposer's half")]
pub mod trial;
#[cfg(target_os = "linux")]
pub mod variables;
