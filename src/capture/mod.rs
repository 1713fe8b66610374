//! Records a program. `tracer/` and `interposer/` are no modules of this crate: build.rs compiles
//! each into a library, which runs inside the user's process.

#[cfg(target_os = "linux")]
mod cpython;
pub mod spool;
#[cfg(target_os = "linux")]
pub mod supervisor;
#[cfg(target_os = "linux")]
pub mod symbols;
