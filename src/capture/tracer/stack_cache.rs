//! The native stacks from which a thread has called CUDA, so that each is unwound only once. The
//! tracer and the interposer both compile this file, and keep their own data with each stack.

use crate::sys::FastMap;
use crate::unwind::Unwound;

/// The cache is emptied at this size.
const MOST_STACKS: usize = 4096;
/// Bounds the search among the stacks that have one stack pointer.
const MOST_PER_DEPTH: usize = 64;

pub struct StackCache<T> {
    stacks: Vec<CachedStack<T>>,
    /// Indexes into `stacks` by stack pointer, the most recently searched for first.
    by_depth: FastMap<usize, Vec<usize>>,
    /// The stack that was last found or added.
    last: usize,
}

pub struct CachedStack<T> {
    pub frames: Unwound,
    pub data: T,
    depth: usize,
    /// The stack that came after this one the last time. In a loop it will again.
    next: usize,
}

impl<T> Default for StackCache<T> {
    fn default() -> Self {
        Self { stacks: Vec::new(), by_depth: FastMap::default(), last: 0 }
    }
}

impl<T> StackCache<T> {
    /// Whether the thread's stack is a known one, which is then `last`. `depth` is the address of
    /// a local variable of the caller.
    #[inline]
    pub fn find(&mut self, depth: usize) -> bool {
        let Some(expected) = self.stacks.get(self.last).map(|stack| stack.next) else {
            return false;
        };
        let stack = &self.stacks[expected];
        if stack.depth == depth && stack.frames.is_current() {
            self.last = expected;
            return true;
        }
        let Some(candidates) = self.by_depth.get_mut(&depth) else { return false };
        let is_current = |&index: &usize| self.stacks[index].frames.is_current();
        let Some(position) = candidates.iter().position(is_current) else { return false };
        candidates[..=position].rotate_right(1);
        let found = candidates[0];
        self.move_to(found);
        true
    }

    /// Adds the thread's stack, which is then `last`.
    pub fn add(&mut self, depth: usize, frames: Unwound, data: T) {
        if self.is_full() {
            *self = Self::default();
        }
        let index = self.stacks.len();
        if frames.can_be_recognised() {
            let candidates = self.by_depth.entry(depth).or_default();
            candidates.truncate(MOST_PER_DEPTH - 1);
            candidates.insert(0, index);
        }
        self.stacks.push(CachedStack { frames, data, depth, next: 0 });
        self.move_to(index);
    }

    /// The next `add` then empties it, and gives out the same indexes again.
    pub fn is_full(&self) -> bool {
        self.stacks.len() >= MOST_STACKS
    }

    #[inline]
    pub fn last(&mut self) -> Option<&mut CachedStack<T>> {
        self.stacks.get_mut(self.last)
    }

    #[inline]
    pub fn last_index(&self) -> usize {
        self.last
    }

    fn move_to(&mut self, index: usize) {
        self.stacks[self.last].next = index;
        self.last = index;
    }
}
