//! Ranks the fixes, and draws the verdict.
//!
//! `ranking` chooses the `candidates` to replay, with the help of `joining` and `splitting`. Each
//! that is left becomes a `finding`, with a `part` for each cause. `diagnosis` puts all together.

pub mod candidates;
pub mod diagnosis;
pub mod finding;
pub mod hints;
pub mod joining;
mod operators;
pub mod part;
pub mod plan;
mod ranking;
pub mod slow_steps;
pub mod splitting;
pub mod tail;
mod tensor_loops;
pub mod verdict;
pub mod whatif;
