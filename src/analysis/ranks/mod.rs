//! Merges the summaries of a job's ranks: who holds it up, why it hangs, and which causes they share.
//!
//! `windows` sorts the summaries by rank and time, and `groups` completes their communicators.
//! `matching` finds the calls that are one collective. If the ranks disagree, `desync` says how.
//! Otherwise `graph` puts them on one clock, and `timing` asks `stragglers` and `traffic` what slows
//! them down. Where nothing can be matched, `lag` compares durations.

pub mod desync;
pub mod excess;
pub mod graph;
mod groups;
mod job;
mod lag;
pub mod matching;
mod rank;
mod stats;
pub mod stragglers;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod timing;
pub mod traffic;
mod windows;

pub use job::{Job, SharedCause};
pub use rank::{Lag, Measure, Rank};
pub use summary::{MERGED_FORMAT, REPORT_FORMAT, Summary, VERSION, has_format};
