//! What the host can be doing while the GPU waits.

use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    DataLoading,
    Gil,
    GarbageCollection,
    Compiling,
    Autotuning,
    Io,
    Sleeping,
    CpuStarved,
    Computing,
    Mpi,
}

impl Reason {
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it is a fault by itself. Every program computes and sleeps; that may cost time only
    /// because an earlier wait left the GPU with nothing queued.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Computing | Self::Sleeping)
    }

    /// Whether it strikes whichever line happens to run, so that one change cures all of them.
    pub fn is_global(self) -> bool {
        matches!(self, Self::Gil | Self::GarbageCollection | Self::CpuStarved)
    }
}
