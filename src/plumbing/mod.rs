//! Small helpers that know nothing of CUDA.

pub mod paths;
pub mod progress;
pub mod quantile;
pub mod ratio;
pub mod scratch;
pub mod search;
pub mod sqlite;
pub mod text;
pub mod units;
