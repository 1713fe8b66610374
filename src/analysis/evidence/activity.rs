//! What a thread does outside CUDA.

use super::sites::SiteId;
use crate::analysis::libraries::signs::Signs;
use crate::analysis::reason::Reason;
use crate::trace::StackId;

/// One thing that the host does, and that one change would cure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostTask {
    pub reason: Option<Reason>,
    /// The line or the whole function that does it. A reason that strikes any line has none.
    pub place: Option<SiteId>,
}

/// What a thread did for some time.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadActivity {
    pub task: HostTask,
    /// The line to change; without one, that of the call after the pause is shown.
    pub site: Option<SiteId>,
    pub stack: Option<StackId>,
    /// The signs of that stack, or of an annotation.
    pub signs: Signs,
}
