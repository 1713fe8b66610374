//! One file for each cause: its evidence, its edit to the graph, its advice and its explanation.

pub mod fix;
pub mod labelling;
mod prelude;
pub mod reasons;
pub mod rule;

pub mod alloc_free;
pub mod blocking_copy;
pub mod copy_engine;
pub mod dispatch;
pub mod driver_lock;
pub mod event_wait;
pub mod explicit_sync;
pub mod gpu_full;
pub mod host_function;
pub mod host_work;
pub mod late_start;
pub mod launch_blocking;
pub mod launch_bound;
pub mod launch_queue_full;
pub mod legacy_stream;
pub mod module_load;
pub mod no_request;
pub mod one_stream;
pub mod other_context;
pub mod pageable_copy;
pub mod profiler;
pub mod reconfiguration;
pub mod repeated_copy;
pub mod shared_queue;
pub mod small_readback;
pub mod unexplained;
pub mod unified_memory;
pub mod wake_up;

use self::rule::{Explanation, Remedy, Rule};
use crate::analysis::cause::{Cause, with_causes};

macro_rules! table {
    ($($variant:ident $module:ident $name:literal,)*) => { [$(&$module::RULE),*] };
}
static RULES: [&Rule; Cause::ALL.len()] = with_causes!(table);

impl Cause {
    pub(crate) fn rule(self) -> &'static Rule {
        RULES[self as usize]
    }

    /// A clause that says what goes wrong.
    pub(crate) fn summary(self) -> &'static str {
        self.rule().summary
    }

    pub(crate) fn explanation(self) -> &'static Explanation {
        &self.rule().explanation
    }

    pub(crate) fn remedy(self) -> Remedy {
        self.rule().remedy
    }

    /// Whether a fix is known, so that a gain can be predicted.
    pub(crate) fn has_fix(self) -> bool {
        self.rule().edit.is_some()
    }
}
