//! Works out from a trace what repeats, who waited for whom, why, and what a fix would gain.

pub mod attribution;
pub mod cause;
pub mod causes;
pub mod evidence;
pub mod findings;
pub mod graph;
pub mod hang;
pub mod ledger;
pub mod libraries;
pub mod prediction;
pub mod ranks;
pub mod reason;
pub mod replay;
pub mod rounds;
pub mod rulebook;
pub mod stats;
#[cfg(test)]
mod tests;
