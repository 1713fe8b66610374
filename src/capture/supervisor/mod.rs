//! Starts a program with the tracer injected, and watches it.

mod assertion;
mod bounded;
mod deadlock;
mod environment;
mod keeper; // CALLERS: move to cli/run
mod maps;
mod naming;
mod processes;
mod ring;
mod sampler;
mod signals;
mod silence;
mod spool;
mod steps; // CALLERS: move to cli/run
mod untraced;
mod watch;

pub use bounded::Exit as Ending; // CALLERS
pub use bounded::Runner;
pub use environment::{has_driver, is_mpi_job, other_injection, rank};
pub use keeper::{Keeping, News, Status}; // CALLERS
pub use naming::Naming;
pub use processes::spools;
pub use ring::Reaper;
pub use sampler::{LAG as SAMPLE_LAG, Sampler};
pub use signals::pass_on_sigpipe;
pub use spool::{Options, PRELOAD, Spool, allows_execution, preloads};
pub use watch::{Ended, Event, Keeper, Watch, supervise};
