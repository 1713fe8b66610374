//! The ways in which a busy GPU wastes time.

use strum::{EnumIter, IntoStaticStr};

/// As reports and `check --deny` name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum HeadroomKind {
    NoTensorCores,
    DoublePrecision,
    Unaligned,
    Layout,
    Unfused,
    SmallGrid,
    DeviceCopies,
}

impl HeadroomKind {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Finer than a kind: each has one fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumIter)]
pub enum Waste {
    NoTf32,
    /// The GPU's tensor cores take only 16-bit numbers.
    NoHalves,
    Doubles,
    OddSizes,
    ChannelsFirst,
    SpelledAttention,
    SpelledOptimizer,
    SeparateKernels,
    SmallGrid,
    Memsets,
    DeviceCopies,
}

impl Waste {
    pub fn kind(self) -> HeadroomKind {
        match self {
            Self::NoTf32 | Self::NoHalves => HeadroomKind::NoTensorCores,
            Self::Doubles => HeadroomKind::DoublePrecision,
            Self::OddSizes => HeadroomKind::Unaligned,
            Self::ChannelsFirst => HeadroomKind::Layout,
            Self::SpelledAttention | Self::SpelledOptimizer | Self::SeparateKernels => {
                HeadroomKind::Unfused
            }
            Self::SmallGrid => HeadroomKind::SmallGrid,
            Self::Memsets | Self::DeviceCopies => HeadroomKind::DeviceCopies,
        }
    }
}
