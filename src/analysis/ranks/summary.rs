//! What is merged of each rank. It is built from a trace, or read from the output of
//! `report --json`, whose keys its fields are named after.
//!
//! Causes are kept by name: a summary may come from a release that has others than `Cause`.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize};

use crate::analysis::ledger::{self, Ledger};
use crate::formats::{Capture, Source};
use crate::trace::Ns;

/// The `format` field of one trace's report, and of the report on several.
pub const REPORT_FORMAT: &str = "cuwhy-report";
pub const MERGED_FORMAT: &str = "cuwhy-ranks";
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Summary {
    /// The file name of the trace that it was made from.
    pub trace: Option<String>,
    pub origin: RankOrigin,
    #[serde(default)]
    pub capture: Provenance,
    pub range: Option<String>,
    pub start_ns: Option<Ns>,
    pub span_ns: Ns,
    pub devices: Vec<GpuTimes>,
    #[serde(default)]
    pub findings: Vec<RankFinding>,
    pub hang: Option<HangOrCrash>,
    pub crash: Option<HangOrCrash>,
    pub quality: Completeness,
    #[serde(default, deserialize_with = "ledger")]
    pub ledger: Option<Ledger>,
}

fn ledger<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Ledger>, D::Error> {
    let text = Option::<String>::deserialize(field)?;
    text.map(|text| ledger::decode(&text).map_err(serde::de::Error::custom)).transpose()
}

/// A rank's own account of its hang or its crash.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HangOrCrash {
    pub summary: String,
    pub causes: Vec<String>,
    pub stalled_ns: Ns,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct RankOrigin {
    pub rank: Option<u32>,
}

// What tells the windows of one process from the ranks of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Provenance {
    pub pid: Option<u32>,
    // The trace's time 0 on the wall clock.
    pub zero_ns: Option<Ns>,
    /// It is one of several traces in a file.
    #[serde(skip)]
    pub shares_file: bool,
}

impl Provenance {
    pub fn of(Capture { trace, began, .. }: &Capture) -> Self {
        Self {
            pid: trace.processes.first().map(|process| process.pid).filter(|&pid| pid != 0),
            zero_ns: began.or(trace.recording.as_ref().and_then(|recording| recording.zero)),
            shares_file: false,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct GpuTimes {
    pub busy_ns: Ns,
    pub idle_ns: Ns,
    pub collective_only_ns: Ns,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct RankFinding {
    pub causes: Vec<String>,
    pub gain_ns: Ns,
    pub site: Option<String>,
    #[serde(default)]
    pub parts: Vec<RankFix>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RankFix {
    pub cause: String,
    pub reason: Option<String>,
    pub fix: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Completeness {
    pub complete: bool,
    #[serde(default)]
    pub counters: std::collections::BTreeMap<String, u64>,
}

impl Summary {
    pub fn read(source: &Source) -> Result<Self> {
        const LONGEST: u64 = 1 << 30;
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let read = || -> Result<Self> {
            let text = &source.text(LONGEST)?;
            let Versioned { version } = serde_json::from_str(text)?;
            ensure!(version <= VERSION, "a newer cuwhy wrote it (version {version})");
            let summary: Self = serde_json::from_str(text)?;
            // Two times must add up without overflow.
            let is_possible = |ns: Ns| (0..=Ns::MAX / 2).contains(&ns);
            ensure!(summary.times().all(is_possible), "it holds impossible times");
            Ok(summary)
        };
        read().with_context(|| format!("cannot read the summary {}", source.name.display()))
    }

    pub fn has_gpu_records(&self) -> bool {
        !self.devices.is_empty()
    }

    /// A figure's mean over the rank's GPUs.
    pub fn per_gpu(&self, figure: impl Fn(&GpuTimes) -> Ns) -> Ns {
        let total: i128 = self.devices.iter().map(|gpu| i128::from(figure(gpu))).sum();
        (total / self.devices.len().max(1) as i128) as Ns
    }

    /// The time spent in collective kernels alone, or in MPI.
    pub fn communication_ns(&self) -> Ns {
        let in_mpi = self.ledger.as_ref().map_or(0, |ledger| ledger.mpi_ns);
        self.per_gpu(|gpu| gpu.collective_only_ns).max(in_mpi)
    }

    fn times(&self) -> impl Iterator<Item = Ns> + '_ {
        let gpus =
            self.devices.iter().flat_map(|gpu| [gpu.busy_ns, gpu.idle_ns, gpu.collective_only_ns]);
        gpus.chain([self.span_ns])
    }
}

/// Whether a file is JSON that cuwhy wrote in the given format.
pub fn has_format(source: &Source, format: &str) -> bool {
    // Far more than the first field needs, in case a tool has sorted the keys.
    const HEAD: u64 = 1 << 18;
    let text = source.text(HEAD).unwrap_or_default();
    let is_value = |(at, key): (usize, &str)| {
        let value = text[at + key.len()..].trim_start_matches([' ', ':', '"']);
        value.strip_prefix(format).is_some_and(|rest| rest.starts_with('"'))
    };
    text.trim_start().starts_with('{') && text.match_indices("\"format\"").any(is_value)
}
