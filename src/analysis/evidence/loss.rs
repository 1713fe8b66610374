//! The ways in which a node loses time.

use crate::analysis::cause::Cause;
use crate::analysis::graph::{Dependency, EdgeId, NodeId};
use crate::plumbing::ratio::Ratio;
use crate::trace::{Interval, MICROSECOND, Ns, ThreadId};

/// Host pauses and calls up to this long are the ordinary cost of launching.
pub const SHORT_PAUSE: Ns = 50 * MICROSECOND;

/// A long time between two calls of a thread.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub thread: ThreadId,
    pub interval: Interval,
}

/// Time that one cause cost one node.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub cause: Cause,
    pub node: NodeId,
    pub kind: LossKind,
    pub interval: Interval,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossKind {
    /// It waited for the edge's source.
    Held(EdgeId),
    /// The pause or latency between the edge's source and the node.
    Gap(EdgeId),
    /// Its own duration.
    Cost,
    Stall,
}

/// Whether an edge of this kind is a wait that a fix could remove, or only takes time itself.
pub fn is_hold(kind: Dependency) -> bool {
    use Dependency::*;
    !matches!(kind, Pause | Handoff | SameCall | Submit | Stream | Graph | Data | Member | Peer)
}

/// A cause claims some time only if its evidence accounts for most of it. What merely overlaps a
/// wait is not its cause.
pub fn is_most(part: Ns, whole: Ns) -> bool {
    Ratio::HALF.is_exceeded(part, whole)
}
