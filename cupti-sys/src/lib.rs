//! The CUPTI, CUDA driver and NVTX types that cuwhy's tracer uses. Nothing is linked: each
//! function appears as a pointer type, `NAME_fn`, to be looked up at run time.
//!
//! Records are the versions of CUPTI 11.8, which later versions only extend. To regenerate
//! `bindings.rs`, with libclang and rustfmt installed, name the folders that hold the CUDA 13
//! headers of CUPTI, the runtime (with `crt/`) and NVTX:
//!
//! ```sh
//! cargo run -p cuwhy-cupti-sys --features regenerate --example regenerate -- INCLUDE_DIR...
//! ```

#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]

mod bindings;

pub use bindings::*;

/// Where this crate's source is, for a build script that compiles it again for another target.
pub const SOURCE_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
