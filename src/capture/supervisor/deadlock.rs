//! The evidence that nothing can end a silence. Without it, a program may only be waiting its turn.

use rustc_hash::FxHashSet;

use super::processes;
use super::sampler::{DumpedThread, ThreadOwner, Waker};
use crate::trace::Awaiting;

/// `fork` copies a lock as it is, but only the thread that forks. Python's idle helpers, such as a
/// queue's feeder, hold none.
pub fn mark_inherited(process: &mut [DumpedThread]) {
    let may_hold = |dumped: &&mut DumpedThread| {
        dumped.owner == ThreadOwner::Program
            && (dumped.thread.site.is_some() || dumped.thread.waits_for != Awaiting::Thread)
    };
    if let [only] = &mut Vec::from_iter(process.iter_mut().filter(may_hold))[..]
        && only.thread.waits_for == Awaiting::Lock
    {
        (only.thread.waits_for, only.is_deadlocked) = (Awaiting::InheritedLock, true);
    }
}

/// The thread that fed the GPU, which comes first, is in a deadlock or waits for the program while
/// a part of that is. Other threads may go on, as a heartbeat does.
pub fn waits_for_deadlock(threads: &[DumpedThread]) -> bool {
    let is_inherited =
        threads.iter().any(|dumped| dumped.thread.waits_for == Awaiting::InheritedLock);
    match threads[0].thread.waits_for {
        _ if threads[0].is_deadlocked => true,
        _ if threads[0].waker == Some(Waker::Clock) => false,
        // A server's next request may well be served by other threads.
        _ if threads.iter().any(|dumped| dumped.listens) && !is_inherited => false,
        Awaiting::Lock | Awaiting::Thread | Awaiting::Process | Awaiting::Time => {
            threads.iter().any(|dumped| dumped.is_deadlocked)
        }
        _ => false,
    }
}

/// Every thread waits, with no time limit, for what only another of them can do.
pub fn all_wait_for_each_other(threads: &[DumpedThread], family: &FxHashSet<u32>) -> bool {
    let mut pipes = Vec::new();
    for dumped in threads.iter().filter(|dumped| dumped.owner != ThreadOwner::Cuda) {
        match &dumped.waker {
            Some(Waker::Thread | Waker::Relative) => {}
            Some(Waker::Pipes(own)) => pipes.extend(own),
            _ => return false,
        }
    }
    !family.iter().any(|&pid| processes::awaits_signals(pid))
        && !processes::shares_a_pipe(family, &pipes)
}
