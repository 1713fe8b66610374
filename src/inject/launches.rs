//! The short way for a launch like an earlier one. Launches come by the hundred thousand a second,
//! so they decide what tracing costs.

use cupti_sys::CUpti_CallbackData;

use crate::format::{self, Outcome, slot};
use crate::functions::Function;
use crate::spool::Place;
use crate::sys::FastMap;
use crate::thread::Log;
use crate::tracer::TABLE_LIMIT;

/// In each stream, a kernel's first launches get a stack, and then one in so many. The number is
/// prime, so that a loop's sites take turns.
const FIRST_LAUNCHES: u32 = 64;
const LAUNCH_SAMPLE: u32 = 61;

/// The address of the kernel's name, the stream's handle and the context's uid.
pub type Key = (usize, usize, u32);

#[derive(Default)]
pub struct Launches {
    known: FastMap<Key, Known>,
    /// That of the handles when they were looked up.
    generation: u32,
    /// The launch that the thread is in, if it took the short way; a full disk leaves it no place.
    open: Option<Option<Place>>,
}

#[derive(Default)]
pub struct Known {
    pub kernel: u32,
    pub context: u32,
    /// Zero until it is known.
    pub stream: u64,
    pub count: u32,
}

impl Known {
    #[inline]
    pub fn is_due_for_stack(&self) -> bool {
        self.count < FIRST_LAUNCHES || self.count.is_multiple_of(LAUNCH_SAMPLE)
    }
}

impl Launches {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// For a launch that takes the long way, which fills it in.
    pub fn entry(&mut self, key: Key, generation: u32) -> &mut Known {
        if generation != self.generation || self.known.len() > TABLE_LIMIT {
            self.generation = generation;
            self.known.clear();
        }
        self.known.entry(key).or_default()
    }

    /// Returns false if the launch has to take the long way.
    #[inline]
    pub fn enter(
        &mut self,
        log: &mut Log,
        (key, generation): (Key, u32),
        function: &Function,
        data: &CUpti_CallbackData,
    ) -> bool {
        let known = self.known.get_mut(&key).filter(|_| generation == self.generation);
        let Some(known) = known.filter(|it| it.stream != 0 && !it.is_due_for_stack()) else {
            return false;
        };
        known.count = known.count.wrapping_add(1);
        let call = format::Call {
            outcome: Outcome { stream: known.stream, ..Outcome::default() },
            start: log.now(),
            function: function.text,
            correlation: data.correlationId,
            context: known.context,
            kernel: known.kernel,
            ..Default::default()
        };
        self.open = Some(log.append(&call, log.lasts(false)));
        log.mark(slot::OPEN, call.start);
        true
    }

    /// Returns false if the launch took the long way.
    #[inline]
    pub fn exit(&mut self, log: &Log, status: u32) -> bool {
        let Some(place) = self.open.take() else { return false };
        let end = log.now();
        if let Some(place) = place {
            place.set_status(status);
            place.set_end(end);
        }
        log.mark(slot::RETURNED, end);
        log.mark(slot::OPEN, 0);
        true
    }
}
