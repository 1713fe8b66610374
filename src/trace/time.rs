//! Times and stretches of time.

pub use crate::plumbing::units::{MICROSECOND, MILLISECOND, Ns, SECOND};

/// The half-open stretch `start..end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Interval {
    pub start: Ns,
    pub end: Ns,
}

impl Interval {
    pub fn new(start: Ns, end: Ns) -> Self {
        Self { start, end }
    }

    pub fn duration(self) -> Ns {
        (self.end - self.start).max(0)
    }

    /// A clock can read both ends, their difference from any other such time cannot overflow, and
    /// it lasts a year at most.
    pub fn is_possible(self) -> bool {
        let is_readable = |time: Ns| (-1 << 60..1 << 62).contains(&time);
        is_readable(self.start)
            && is_readable(self.end)
            && (0..=366 * 24 * 3600 * SECOND).contains(&(self.end - self.start))
    }

    /// The time that both cover; its duration is zero if there is none.
    pub fn intersection(self, other: Self) -> Self {
        Self::new(self.start.max(other.start), self.end.min(other.end))
    }

    /// From the earlier start to the later end.
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }
}
