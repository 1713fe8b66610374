//! Replays a run with fixes made, and says what they gain.
//!
//! A `scenario` names the fixes. `pass` replays it piece by piece, and `probes` reads the times off
//! the result. `replays` gathers many scenarios into few passes, and `gain` compares their times.

pub mod confidence;
pub mod gain;
pub mod handover;
pub mod overtaking;
pub mod pass;
pub mod probes;
pub mod replays;
pub mod scenario;
pub mod untraced;
