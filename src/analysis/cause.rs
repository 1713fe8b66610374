//! The list of causes.

use std::fmt;
use std::str::FromStr;

use strum::IntoEnumIterator;

use super::headroom::HeadroomKind;
use super::reason::Reason;

/// A name that is more like a cause's than this, in thousandths, is taken for a misspelling.
const MISSPELT: i32 = 750;

/// Gives another macro each cause with its file in causes/ and its name. Where several causes fit,
/// the earlier wins.
macro_rules! with_causes {
    ($then:ident) => {
        $then! {
            RepeatedCopy repeated_copy "repeated-copy",
            PageableCopy pageable_copy "pageable-copy",
            SmallReadback small_readback "small-readback",
            BlockingCopy blocking_copy "blocking-copy",
            ExplicitSync explicit_sync "explicit-sync",
            Profiler profiler "profiler",
            DriverLock driver_lock "driver-lock",
            Reconfiguration reconfiguration "reconfiguration",
            ModuleLoad module_load "module-load",
            AllocFree alloc_free "alloc-free",
            LaunchQueueFull launch_queue_full "launch-queue-full",
            LaunchBlocking launch_blocking "launch-blocking",
            HostFunction host_function "host-function",
            LegacyStream legacy_stream "legacy-stream",
            EventWait event_wait "event-wait",
            OneStream one_stream "one-stream",
            CopyEngine copy_engine "copy-engine",
            GpuFull gpu_full "gpu-full",
            OtherContext other_context "other-context",
            UnifiedMemory unified_memory "unified-memory",
            WakeUp wake_up "wake-up",
            SharedQueue shared_queue "shared-queue",
            LateStart late_start "late-start",
            NoRequest no_request "no-request",
            HostWork host_work "host-work",
            LaunchBound launch_bound "launch-bound",
            Dispatch dispatch "dispatch",
            Unexplained unexplained "unexplained",
        }
    };
}
pub(crate) use with_causes;

macro_rules! declare {
    ($($variant:ident $module:ident $name:literal,)*) => {
        /// Why time was lost. docs/causes.md describes each. Their order may change between releases.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[non_exhaustive]
        pub enum Cause { $(#[doc = $name] #[serde(rename = $name)] $variant),* }

        impl Cause {
            pub(crate) const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// As reports and `--fix` spell it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }
    };
}
with_causes!(declare);

/// One value for each cause.
pub type PerCause<T> = [T; Cause::ALL.len()];

impl Cause {
    /// `a + b`.
    pub(crate) fn join(causes: &[Self]) -> String {
        Vec::from_iter(causes.iter().map(|cause| cause.name())).join(" + ")
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Cause {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let likeness = |cause: &Self| (strsim::jaro_winkler(text, cause.name()) * 1000.0) as i32;
        match Self::ALL.into_iter().max_by_key(likeness) {
            Some(cause) if cause.name() == text => Ok(cause),
            _ if Reason::ALL.iter().any(|reason| reason.name() == text) => {
                Err(format!("{text} is no cause but a reason for one; name host-work"))
            }
            _ if HeadroomKind::iter().any(|kind| kind.name() == text) => Err(format!(
                "{text} is no cause but a kind of headroom, whose gain `cuwhy report` gives"
            )),
            Some(cause) if likeness(&cause) > MISSPELT => {
                Err(format!("no cause is named {text:?}; did you mean {cause}?"))
            }
            _ => Err(format!("no cause is named {text:?}; `cuwhy explain` lists them")),
        }
    }
}
