//! Replays a run with fixes made, and says what they gain.

pub mod confidence;
pub mod gain;
pub mod overtaking;
pub mod pace;
pub mod relay;
pub mod replays;
pub mod untraced;
pub mod whatif;
