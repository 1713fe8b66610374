//! Starts a program with the tracer injected, and watches it.

mod assertion;
#[cfg(target_arch = "x86_64")]
pub mod attach;
mod bounded;
mod deadlock;
mod environment;
mod maps;
mod naming;
mod processes;
mod ring;
mod sampler;
mod signals;
mod silence;
mod spool;
mod untraced;
mod watch;

pub use bounded::{Exit, Runner};
pub use environment::{has_driver, is_mpi_job, other_injection, rank};
pub use naming::Naming;
pub use processes::{spools, start_time};
pub use ring::Reaper;
pub use sampler::{LAG as SAMPLE_LAG, Sampler};
pub use signals::pass_on_sigpipe;
pub use spool::{Options, PRELOAD, Spool, allows_execution, preloads};
pub use watch::{Ended, Event, Keeper, Watch, supervise};
