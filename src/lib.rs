#![doc = include_str!("../docs/library.md")]
#![warn(missing_docs)]

mod analysis;
mod api;
mod causes;
mod check;
/// For the binary alone, and no part of the library.
#[doc(hidden)]
pub mod cli;
mod diff;
mod doctor;
mod export;
mod graph;
mod hang;
mod import;
mod progress;
mod quantile;
mod ranks;
#[cfg(target_os = "linux")]
mod record;
mod replay;
mod report;
mod rulebook;
mod scratch;
mod search;
mod spool;
mod sqlite;
mod stats;
mod store;
#[cfg(target_os = "linux")]
mod symbols;
mod trace;
#[cfg(target_os = "linux")]
mod trial;
mod units;

pub use api::{Error, Rules, Scope, Trace};
pub use causes::{Cause, Confidence};
pub use check::Status;
pub use report::Quality;
pub use report::crash::Crash;
pub use report::finding::{Finding, Part};
pub use report::hang::results::Hang;
pub use report::prediction::Estimate;
pub use report::ruling::{Check, Place, Ruling};
pub use report::steps::{Requests, Steps};
pub use report::summary::Report;
pub use trace::Filter;
