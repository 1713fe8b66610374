//! What `check`, `diff`, `doctor` and `try` do with an analysis.

pub mod check;
pub mod diff;
pub mod doctor;
#[cfg(target_os = "linux")]
pub mod trial;
pub mod trial_outcome;
