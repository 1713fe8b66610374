//! What the doctor measured on one machine, with no judgement in it. This is the stored format.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::formats::Source;
use crate::trace::Ns;

pub const FORMAT: u32 = 1;
const MARK: &str = "\"cuwhy_doctor\"";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Checkup {
    /// The format's version. It comes first, so that a file can be recognised by its head.
    pub cuwhy_doctor: u32,
    pub machine: Machine,
    pub gpu: Option<Gpu>,
    pub timings: Timings,
    pub tracing: Option<Tracing>,
    /// What ended the measurements early.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Machine {
    pub os: String,
    pub is_wsl: bool,
    pub driver_version: Option<String>,
    /// The newest CUDA that the driver supports.
    pub cuda_version: Option<String>,
    pub gpu_count: u32,
    /// The variables that steer CUDA.
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Gpu {
    pub number: u32,
    pub name: String,
    pub pci_bus_id: Option<String>,
    pub compute_capability: (u32, u32),
    pub sm_count: u32,
    pub copy_engines: u32,
    pub is_integrated: bool,
    /// WDDM, TCC or MCDM; only Windows has one.
    pub driver_model: Option<String>,
    pub uses_mig: bool,
    /// Drivers before CUDA 12.3 do not say.
    pub uses_mps: Option<bool>,
}

/// Each is `None` if the measurements ended before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Timings {
    pub latency: Option<Latency>,
    pub pinned: Option<Bandwidth>,
    pub pageable: Option<Bandwidth>,
    pub kernel_kernel: Option<TwoStreams>,
    pub copy_kernel: Option<TwoStreams>,
    pub upload_download: Option<TwoStreams>,
    pub pipeline: Option<Pipeline>,
    pub streams: Option<Streams>,
}

impl Timings {
    pub fn are_complete(&self) -> bool {
        [self.pinned, self.pageable].iter().all(Option::is_some)
            && [self.kernel_kernel, self.copy_kernel, self.upload_download]
                .iter()
                .all(Option::is_some)
            && self.latency.is_some()
            && self.pipeline.is_some()
            && self.streams.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Latency {
    /// How long the kernels of this test ran.
    pub kernel_ns: Ns,
    /// How long their launch calls took.
    pub call_ns: Ns,
    /// From the start of a launch call until the host saw the kernel run; `None` if kernels did
    /// not start until the host waited for them.
    pub start_ns: Option<Ns>,
    /// From a kernel's end until the wait for it returned; `None` if that could not be seen.
    pub wake_up_ns: Option<Ns>,
}

impl Latency {
    pub fn launches_block(&self) -> bool {
        self.call_ns >= self.kernel_ns
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Bandwidth {
    pub bytes: u64,
    pub upload_ns: Ns,
    pub download_ns: Ns,
}

impl Bandwidth {
    /// In bytes per nanosecond, which is GB/s.
    pub fn upload_rate(&self) -> f64 {
        self.bytes as f64 / self.upload_ns.max(1) as f64
    }

    /// In bytes per nanosecond, which is GB/s.
    pub fn download_rate(&self) -> f64 {
        self.bytes as f64 / self.download_ns.max(1) as f64
    }
}

/// Two pieces of work, timed alone and then together in two streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Pair"))]
pub struct TwoStreams {
    pub first_ns: Ns,
    pub second_ns: Ns,
    pub together_ns: Ns,
}

impl TwoStreams {
    /// The share of the shorter piece that the longer one hid, from 0 to 1.
    pub fn overlap(&self) -> f64 {
        let saved = self.first_ns as f64 + self.second_ns as f64 - self.together_ns as f64;
        (saved / self.first_ns.min(self.second_ns).max(1) as f64).clamp(0.0, 1.0)
    }
}

/// The same chunks, each uploaded, worked on and downloaded, in one stream and in three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pipeline {
    pub one_stream_ns: Ns,
    /// Issued as upload, kernel, download of one chunk, then of the next.
    pub by_chunk_ns: Ns,
    /// Issued as three uploads, three kernels, three downloads.
    pub by_stage_ns: Ns,
}

impl Pipeline {
    pub fn by_chunk_speedup(&self) -> f64 {
        self.one_stream_ns as f64 / self.by_chunk_ns.max(1) as f64
    }

    pub fn by_stage_speedup(&self) -> f64 {
        self.one_stream_ns as f64 / self.by_stage_ns.max(1) as f64
    }
}

/// How many of `tried` streams ran at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Streams {
    pub tried: u32,
    /// With one kernel in each.
    pub single: u32,
    /// With a second kernel queued behind each, which holds up streams that share its queue.
    pub chained: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Tracing {
    Works {
        libcupti: String,
    },
    /// The reason may go on with a sentence of advice.
    Fails {
        reason: String,
    },
    /// Recording needs Linux.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Failure {
    NoDriver,
    NoSuchGpu {
        number: u32,
    },
    /// A driver call returned an error, such as `CUDA_ERROR_NO_DEVICE`.
    Driver {
        step: String,
        error: String,
    },
    TimedOut {
        step: String,
    },
    Crashed {
        step: String,
        how: String,
    },
}

impl Checkup {
    /// Whether the file starts as `doctor --json` output does.
    pub fn is_stored_in(path: &Path) -> bool {
        path.is_file() && Source::at(path).text(256).is_ok_and(|text| text.contains(MARK))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&Source::at(path).text(1 << 20)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The measured rates of pinned uploads and downloads, in bytes per second.
    pub fn pinned_rates(&self) -> Result<(f64, f64)> {
        let pinned = self.timings.pinned.context("that doctor run measured no pinned copies")?;
        Ok((pinned.upload_rate() * 1e9, pinned.download_rate() * 1e9))
    }

    pub fn parse(text: &str) -> Result<Self> {
        ensure!(text.contains(MARK), "it is not the output of `cuwhy doctor --json`");
        let value: serde_json::Value = serde_json::from_str(text)?;
        match value["cuwhy_doctor"].as_u64() {
            Some(format) if format > FORMAT.into() => {
                bail!("a newer cuwhy wrote it (format {format}; this one reads {FORMAT})")
            }
            _ => Ok(serde_json::from_value(value)?),
        }
    }
}
