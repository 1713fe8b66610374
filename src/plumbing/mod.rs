//! Small helpers that know nothing of CUDA.

pub mod progress;
pub mod quantile;
#[allow(dead_code)] // CALLERS
pub mod ratio;
pub mod scratch;
pub mod search;
pub mod sqlite;
pub mod units;
