//! Ranks the fixes, and draws the verdict.

pub mod diagnosis;
pub mod part;
pub mod ranking;
pub mod slow_steps;
pub mod splitting;
pub mod tail;
pub mod verdict;
