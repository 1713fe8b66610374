//! What a frame, a kernel or a range is, by its name.

pub mod names;
pub mod signs;
