//! Names the causes of lost time and ranks them by what their fixes would gain.

mod analysis;
mod case;
mod cause;
mod chain;
mod findings;
mod fix;
mod idle;
mod labels;
mod narrate;
mod path;
mod ranking;
mod readbacks;
mod rule;
mod rules;
mod serialization;
mod sites;
#[cfg(test)]
mod tests;
mod verdict;

pub use analysis::{Analysis, Link};
pub use case::PinnedRates;
pub use cause::Cause;
pub use chain::{Chain, Step};
pub use findings::{Diagnosis, Finding, Instance, Part};
pub use idle::IdleSlice;
pub use path::{Activity, CriticalPath};
pub use ranking::Related;
pub use readbacks::Readbacks;
pub use serialization::Serialization;
