//! What the host can be doing while the GPU waits.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    pub const ALL: [Self; 10] = {
        use Reason::*;
        [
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
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::DataLoading => "data-loading",
            Self::Gil => "gil",
            Self::GarbageCollection => "garbage-collection",
            Self::Compiling => "compiling",
            Self::Autotuning => "autotuning",
            Self::Io => "io",
            Self::Sleeping => "sleeping",
            Self::CpuStarved => "cpu-starved",
            Self::Computing => "computing",
            Self::Mpi => "mpi",
        }
    }

    /// Whether it is a fault by itself. Any program computes and sleeps, and there the fault may
    /// as well be a wait that keeps the GPU from working meanwhile.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Computing | Self::Sleeping)
    }

    /// Whether it strikes whichever line happens to run, so that one change cures all of them.
    pub fn is_global(self) -> bool {
        matches!(self, Self::Gil | Self::GarbageCollection | Self::CpuStarved)
    }
}
