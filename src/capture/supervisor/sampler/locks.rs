//! Which of a process's threads wait for each other's locks.

use super::memory::RemoteMemory;
use crate::capture::cpython::Memory;

/// A lock that a thread waits for with no time limit.
#[derive(Clone, Copy)]
pub struct AwaitedLock {
    pub address: u64,
    is_pythons: bool,
}

pub struct LockUser {
    pub tid: u32,
    pub awaits: Option<AwaitedLock>,
    /// The objects that its open `with` blocks keep.
    pub held: Vec<u64>,
}

impl AwaitedLock {
    pub fn new(memory: RemoteMemory, futex: u64, stack_pointer: u64, is_pythons: bool) -> Self {
        /// Since Python 3.13 a thread parks on a semaphore on its own stack, which follows the
        /// address of the lock.
        const PARKED_WITHIN: u64 = 4096;
        let is_parked = is_pythons && futex.wrapping_sub(stack_pointer) < PARKED_WITHIN;
        let parked_for = is_parked.then(|| memory.word(futex - 8)).flatten();
        Self { address: parked_for.unwrap_or(futex), is_pythons }
    }

    /// `header` is the size of a Python object's header.
    fn is_held_by(self, thread: &LockUser, memory: RemoteMemory, header: u64) -> bool {
        /// In the C library's mutex, the owner follows the futex and a count.
        const OWNER: u64 = 8;
        if !self.is_pythons {
            return memory.int(self.address.wrapping_add(OWNER)) == Some(thread.tid as i32);
        }
        // Python's locks have no owner. But an open `with` block keeps the lock's bound `__exit__`
        // in its frame, and since 3.14 the lock itself.
        let field = |object: u64, offset| memory.word(object.checked_add(header + offset)?);
        let is_this = |object: u64| {
            object.wrapping_add(header) == self.address || field(object, 0) == Some(self.address)
        };
        thread.held.iter().any(|&object| is_this(object) || field(object, 8).is_some_and(is_this))
    }
}

/// For each thread, whether it waits for a lock whose holder waits likewise, and so on for ever.
pub fn deadlocked(threads: &[LockUser], memory: RemoteMemory, header: u64) -> Vec<bool> {
    let holders = |lock: AwaitedLock| {
        Vec::from_iter(
            (0..threads.len()).filter(|&at| lock.is_held_by(&threads[at], memory, header)),
        )
    };
    let holders =
        Vec::from_iter(threads.iter().map(|thread| thread.awaits.map(holders).unwrap_or_default()));
    let mut is_stuck = Vec::from_iter(holders.iter().map(|all| !all.is_empty()));
    let is_freed = |at: usize, is_stuck: &[bool]| {
        is_stuck[at] && holders[at].iter().any(|&holder| !is_stuck[holder])
    };
    while let Some(freed) = (0..threads.len()).find(|&at| is_freed(at, &is_stuck)) {
        is_stuck[freed] = false;
    }
    is_stuck
}
