//! Says whose time it is: puts the critical path and each idle GPU down to causes and lines.
//!
//! `piece` builds the labelled graphs, and `walk` follows a path through one. `path`, `idle`,
//! `gap_causes` and `chain` add up what that walk reports. `overview` is the pass over all pieces
//! that predictions and findings start from.

pub mod blocker;
pub mod chain;
pub mod functions;
pub mod gap_causes;
pub mod idle;
pub mod incident;
pub mod kernel_lines;
pub mod links;
pub mod occurrences;
pub mod overview;
pub mod partial_path;
pub mod path;
pub mod paths;
pub mod piece;
pub mod producers;
pub mod readbacks;
pub mod saved_loss;
pub mod serialization;
pub mod start_up;
pub mod totals;
pub mod walk;
