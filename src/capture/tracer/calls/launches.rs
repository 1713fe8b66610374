//! The kernels that a thread launches, counted to decide which launches get a stack.

use crate::handles::Context;
use crate::sys::FastMap;
use crate::tracer::{TABLE_LIMIT, Tracer};

/// In each stream, a kernel's first launches get a stack, and then one in so many. The number is
/// prime, so that a loop's sites take turns.
const FIRST_LAUNCHES: u32 = 64;
const LAUNCH_SAMPLE: u32 = 61;
/// A launch after a pause this long gets a stack too, since the pause is blamed on its line.
const PAUSE_NS: u64 = 50_000;

/// The address of the kernel's name, the stream's handle, and the context's handle and number.
pub type LaunchKey = (usize, usize, usize, u32);

#[derive(Default)]
pub struct Launches {
    pub(super) generation: u32,
    kernels: Vec<LaunchEntry>,
    /// Into `kernels`.
    indexes: FastMap<LaunchKey, usize>,
    last: usize,
    /// A launch that begins after this time does not just continue a run of submissions.
    pub(super) run_lasts_until: u64,
}

struct LaunchEntry {
    key: LaunchKey,
    kernel: LaunchedKernel,
    /// What was launched after it the last time. In a loop it will be again, and trying it first
    /// costs less than to look the key up.
    next: usize,
}

/// A kernel in one stream, as one thread launches it.
#[derive(Clone, Copy, Default)]
pub struct LaunchedKernel {
    pub name: u32,
    pub earlier: u32,
    pub(super) context: u32,
    /// Unknown until the driver has accepted the handle.
    pub(super) stream: Option<u64>,
}

impl LaunchedKernel {
    #[inline]
    pub fn wants_stack(&self, tracer: &Tracer) -> bool {
        self.earlier < FIRST_LAUNCHES
            || self.earlier.is_multiple_of(LAUNCH_SAMPLE)
            || tracer.settings.launches_block
    }

    /// Returns the kernel as it was before this launch.
    #[inline]
    pub(super) fn count(&mut self) -> Self {
        std::mem::replace(self, Self { earlier: self.earlier.wrapping_add(1), ..*self })
    }
}

impl Launches {
    /// For a launch that goes the long way.
    pub(super) fn count(
        &mut self,
        generation: u32,
        key: LaunchKey,
        name: impl FnOnce() -> u32,
        context: Context,
        stream: Option<u64>,
    ) -> LaunchedKernel {
        if generation != self.generation || self.kernels.len() > TABLE_LIMIT {
            (self.generation, self.last) = (generation, 0);
            self.kernels.clear();
            self.indexes.clear();
        }
        let index = *self.indexes.entry(key).or_insert_with(|| {
            let name = name();
            self.kernels.push(LaunchEntry {
                key,
                kernel: LaunchedKernel { name, ..LaunchedKernel::default() },
                next: 0,
            });
            self.kernels.len() - 1
        });
        let kernel = &mut self.kernels[index].kernel;
        (kernel.context, kernel.stream) = (context.id, stream);
        kernel.count()
    }

    #[inline(always)]
    pub(super) fn find(&mut self, key: LaunchKey) -> Option<&mut LaunchedKernel> {
        let expected = self.kernels.get(self.last)?.next;
        self.last =
            if self.kernels.get(expected)?.key == key { expected } else { self.look_up(key)? };
        Some(&mut self.kernels.get_mut(self.last)?.kernel)
    }

    #[inline(never)]
    fn look_up(&mut self, key: LaunchKey) -> Option<usize> {
        let index = *self.indexes.get(&key)?;
        self.kernels[self.last].next = index;
        Some(index)
    }

    /// A wait ends the run at once: the launch after it is the first that can stick.
    #[inline]
    pub(super) fn note_return(&mut self, end: u64, has_waited: bool) {
        self.run_lasts_until = if has_waited { 0 } else { end + PAUSE_NS };
    }

    #[inline]
    pub(super) fn begins_run(&self, start: u64) -> bool {
        start > self.run_lasts_until
    }
}
