//! Says whose time it is: puts the critical path and each idle GPU down to causes and lines.

pub mod analysis;
pub mod census;
pub mod chain;
pub mod idle;
pub mod incident;
pub mod links;
pub mod occurrences;
pub mod path;
pub mod piece;
pub mod producers;
pub mod readbacks;
pub mod route;
pub mod serialization;
pub mod start_up;
pub mod stream_gaps;
pub mod survey;
