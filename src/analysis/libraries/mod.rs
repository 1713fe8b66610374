//! The one place that knows libraries by name. `known` has a table for each, `table` says what goes
//! into one, and the other files answer questions from all tables at once: whose frame this is, what
//! a kernel does, how to word a fix. The rest of the analysis sees only the answers, as `tags`.

pub mod backward;
pub mod callee;
pub mod collectives;
pub mod communicators;
pub mod exchanges;
mod finish;
pub mod frames;
mod frameworks;
pub mod installed;
pub mod kernels;
pub mod known;
mod labels;
pub mod names;
pub mod operators;
pub mod signs;
pub mod switch;
pub mod symbols;
pub mod table;
pub mod tags;
