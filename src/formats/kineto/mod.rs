//! The events of PyTorch's profiler, from its Kineto and Cuspy backends.

mod backward;
mod collectives;
mod kinds;
pub mod merged;
mod python;
mod records;
#[cfg(test)]
mod tests;
mod threads;

pub use self::kinds::memory;
pub use self::records::KinetoReader;
