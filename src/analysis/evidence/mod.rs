//! What the rules of causes work from: the lines, losses and host activity behind a graph.

pub mod activity;
pub mod background;
mod backward;
pub mod blame;
pub mod case;
pub mod closing;
mod context;
pub mod culprit;
pub mod gpu_use;
pub mod habits;
pub mod host;
pub mod labels;
pub mod loss;
pub mod obstacles;
pub mod sites;
pub mod workers;
