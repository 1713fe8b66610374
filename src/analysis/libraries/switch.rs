//! The settings of PyTorch that `cuwhy try` changes from outside. A tip or a cure names those that
//! follow its advice.

use strum::{EnumString, IntoStaticStr, VariantNames};

// The Python module in `capture/switches` knows each by the same name.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    EnumString,
    IntoStaticStr,
    VariantNames,
    serde::Serialize,
    serde::Deserialize,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Switch {
    Workers,
    PersistentWorkers,
    PinMemory,
    Fused,
    Foreach,
    Tf32,
    ChannelsLast,
    CudnnBenchmark,
    NoCudnnBenchmark,
    GcFreeze,
    NoValidateArgs,
    NoEmptyCache,
    Compile,
    CompileGraphs,
}

/// Ways to follow one piece of advice, the best first. The next is tried if one cannot be made.
pub type Switches = &'static [Switch];

impl Switch {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn compiles(self) -> bool {
        matches!(self, Self::Compile | Self::CompileGraphs)
    }

    /// It computes with fewer digits, where other switches at most round in another order.
    pub fn lowers_precision(self) -> bool {
        self == Self::Tf32
    }

    /// Dropout then draws another mask from the same seed.
    pub fn reorders_random_numbers(self) -> bool {
        self == Self::ChannelsLast || self.compiles()
    }
}
