#![doc = include_str!("../docs/library.md")]
#![warn(missing_docs)]

mod analysis;
mod api;
mod capture;
/// For the binary alone, and no part of the library.
#[doc(hidden)]
pub mod cli;
mod formats;
mod output;
mod plumbing;
mod tools;
mod trace;

pub use analysis::cause::Cause;
pub use analysis::prediction::confidence::Confidence;
pub use api::{Error, Rules, Scope, Trace};
pub use output::report::Quality;
pub use output::report::crash::Crash;
pub use output::report::finding::{Finding, Part};
pub use output::report::hang::results::Hang;
pub use output::report::headroom::Headroom;
pub use output::report::prediction::Estimate;
pub use output::report::ruling::{Check, Place, Ruling};
pub use output::report::steps::{Requests, Steps};
pub use output::report::summary::Report;
pub use tools::check::Status;
pub use trace::Filter;
