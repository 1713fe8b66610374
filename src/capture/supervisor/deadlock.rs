//! The evidence that nothing can end a silence. Without it, a program may only be waiting its turn.

use rustc_hash::FxHashSet;

use super::processes;
use super::sampler::{Look, Owner, Waker};
use crate::trace::Awaiting;

/// `fork` copies a lock as it is, but only the thread that forks. Python's idle helpers, such as a
/// queue's feeder, hold none.
pub fn mark_inherited(process: &mut [Look]) {
    let may_hold = |it: &&mut Look| {
        it.owner == Owner::Program
            && (it.thread.site.is_some() || it.thread.waits_for != Awaiting::Thread)
    };
    if let [only] = &mut Vec::from_iter(process.iter_mut().filter(may_hold))[..]
        && only.thread.waits_for == Awaiting::Lock
    {
        (only.thread.waits_for, only.is_deadlocked) = (Awaiting::InheritedLock, true);
    }
}

/// The thread that fed the GPU, which comes first, is in a deadlock or waits for the program while
/// a part of that is. Other threads may go on, as a heartbeat does.
pub fn waits_for_deadlock(looks: &[Look]) -> bool {
    let is_inherited = looks.iter().any(|it| it.thread.waits_for == Awaiting::InheritedLock);
    match looks[0].thread.waits_for {
        _ if looks[0].is_deadlocked => true,
        _ if looks[0].waker == Some(Waker::Clock) => false,
        // A server's next request may well be served by other threads.
        _ if looks.iter().any(|it| it.listens) && !is_inherited => false,
        Awaiting::Lock | Awaiting::Thread | Awaiting::Process | Awaiting::Time => {
            looks.iter().any(|it| it.is_deadlocked)
        }
        _ => false,
    }
}

/// Every thread waits, with no time limit, for what only another of them can do.
pub fn all_wait_for_each_other(looks: &[Look], family: &FxHashSet<u32>) -> bool {
    let mut pipes = Vec::new();
    for look in looks.iter().filter(|it| it.owner != Owner::Cuda) {
        match &look.waker {
            Some(Waker::Thread | Waker::Relative) => {}
            Some(Waker::Pipes(own)) => pipes.extend(own),
            _ => return false,
        }
    }
    !family.iter().any(|&pid| processes::awaits_signals(pid))
        && !processes::shares_a_pipe(family, &pipes)
}
