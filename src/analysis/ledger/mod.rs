//! A rank's ledger: an entry for each of its collectives, with what the rank did before it.
//! A summary carries the ledger, so that each rank can be analysed on its own node.

mod build;
mod costs;
mod dependencies;
mod final_state;
mod messages;
mod model;
mod stored;
mod version_1;

pub use build::build;
pub use messages::{Cost, Group};
pub use model::{End, Entry, FinalState, Ledger, Signature, State};
pub use stored::{decode, encode};
