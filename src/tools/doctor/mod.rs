//! Tests whether a machine can overlap work and be traced. Measuring (`examine`) and judging
//! (`judge`) are apart, so that a checkup can be sent back, compared and tested without a GPU.

mod checkup;
mod child;
mod compare;
mod driver;
mod examine;
mod experiments;
pub mod probe;
#[cfg(target_os = "linux")]
mod tracing;
mod verdict;

pub use checkup::Checkup;
pub use compare::{Change, Comparison, compare};
pub use examine::examine;
pub use verdict::{DoctorVerdict, Grade, judge};

#[cfg(test)]
mod tests;
