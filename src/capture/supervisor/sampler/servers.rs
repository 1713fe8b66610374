//! A Python server's other threads. One of them takes the requests in, and only its samples show that
//! the thread which calls CUDA waits for the outside and not for a slow producer.

use std::collections::BTreeSet;

use super::interpreter::Interpreter;
use super::log::SampleLog;
use crate::capture::supervisor::processes;
use crate::trace::{MILLISECOND, Ns};

/// A thread must live this long to be sampled, which leaves out those made for one connection.
const SEARCH_PERIOD: Ns = 200 * MILLISECOND;

#[derive(Default)]
pub struct ServerThreads {
    searched: Ns,
    has_listener: bool,
    last_seen: BTreeSet<u32>,
    /// None, unless a thread of the process has been seen to listen.
    pub lasting: BTreeSet<u32>,
}

impl ServerThreads {
    pub fn update(
        &mut self,
        now: Ns,
        pid: u32,
        interpreter: &mut Interpreter,
        log: &mut SampleLog,
    ) {
        if now - self.searched < SEARCH_PERIOD {
            return;
        }
        self.searched = now;
        let states = interpreter.states();
        self.has_listener = self.has_listener
            || states.len() > 1
                && states.iter().any(|&state| interpreter.frames.listens(state, log));
        if !self.has_listener {
            return;
        }
        // From 3.11 on, a thread's state has its id.
        let alive = BTreeSet::from_iter(
            processes::threads(pid).filter(|&tid| interpreter.thread(tid.into()).is_some()),
        );
        self.lasting = &alive & &self.last_seen;
        self.last_seen = alive;
    }
}
