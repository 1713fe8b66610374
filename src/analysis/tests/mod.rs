//! Tests on small traces and generated programs. Real recordings are in tests/cli/causes.rs.

mod advice;
mod bounds;
mod callbacks;
mod calls;
mod damage;
mod headroom;
mod host;
mod lines;
mod ordering;
mod peers;
mod pieces;
mod programs;
mod properties;
mod queues;
mod repeats;
mod rounds;
mod servers;
mod situations;
mod teardown;
mod verdicts;
