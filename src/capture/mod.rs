//! Records a program. `tracer/`, `interposer/` and `journal/` are no modules of this crate: build.rs
//! compiles each into a library, which runs inside the user's process. So does the Python in `switches/`.

#[cfg(target_os = "linux")]
mod cpython;
pub mod spool;
#[cfg(target_os = "linux")]
pub mod supervisor;
#[cfg(target_os = "linux")]
pub mod symbols;
