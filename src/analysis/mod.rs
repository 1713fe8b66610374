//! What every command needs to know of a trace before it asks why time was lost.

pub mod names;
pub mod rounds;
pub mod signs;
