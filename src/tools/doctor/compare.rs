//! Compares the checkups of two machines, for `cuwhy diff`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::checkup::{Checkup, Tracing};
use super::verdict::{Grade, judge};
use crate::trace::{MICROSECOND, Ns};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Comparison {
    /// One sentence on what sets the two apart.
    pub headline: String,
    /// What differs between the machines.
    pub machine: Vec<Fact>,
    pub measurements: Vec<Measurement>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Fact {
    pub name: String,
    pub a: Option<String>,
    pub b: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Measurement {
    pub name: &'static str,
    pub unit: &'static str,
    pub a: Option<f64>,
    pub b: Option<f64>,
    /// How B stands to A; `None` if either lacks the figure.
    pub change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Better,
    Worse,
    WithinNoise,
}

// How much two measurements of one machine may differ.
/// In percentage points, since an overlap may be near zero.
const OVERLAP_NOISE: f64 = 20.0;
/// As a share of the larger figure.
const NOISE: f64 = 0.2;
/// Latencies vary more, and the shortest by some microseconds.
const LATENCY_NOISE: f64 = 0.3;
const LEAST_LATENCY_NOISE_US: f64 = 8.0;
/// Pageable copies depend on where the operating system happens to put the pages.
const PAGEABLE_NOISE: f64 = 0.5;

struct Metric {
    name: &'static str,
    unit: &'static str,
    read: fn(&Checkup) -> Option<f64>,
}

fn microseconds(time: Ns) -> f64 {
    time as f64 / MICROSECOND as f64
}

#[rustfmt::skip]
const METRICS: [Metric; 13] = [
    Metric { name: "kernel/kernel overlap", unit: "%", read: |c| Some(c.timings.kernel_kernel?.overlap() * 100.0) },
    Metric { name: "copy/kernel overlap", unit: "%", read: |c| Some(c.timings.copy_kernel?.overlap() * 100.0) },
    Metric { name: "upload/download overlap", unit: "%", read: |c| Some(c.timings.upload_download?.overlap() * 100.0) },
    Metric { name: "pipeline speed-up by chunk", unit: "×", read: |c| Some(c.timings.pipeline?.by_chunk_speedup()) },
    Metric { name: "pipeline speed-up by stage", unit: "×", read: |c| Some(c.timings.pipeline?.by_stage_speedup()) },
    Metric { name: "busy streams at once", unit: "", read: |c| Some(c.timings.streams?.chained.into()) },
    Metric { name: "pinned upload", unit: "GB/s", read: |c| Some(c.timings.pinned?.upload_rate()) },
    Metric { name: "pinned download", unit: "GB/s", read: |c| Some(c.timings.pinned?.download_rate()) },
    Metric { name: "pageable upload", unit: "GB/s", read: |c| Some(c.timings.pageable?.upload_rate()) },
    Metric { name: "pageable download", unit: "GB/s", read: |c| Some(c.timings.pageable?.download_rate()) },
    Metric { name: "launch call", unit: "µs", read: |c| Some(microseconds(c.timings.latency?.call_ns)) },
    Metric { name: "launch to start", unit: "µs", read: |c| c.timings.latency?.start_ns.map(microseconds) },
    Metric { name: "wake-up", unit: "µs", read: |c| c.timings.latency?.wake_up_ns.map(microseconds) },
];

impl Metric {
    fn compare(&self, a: &Checkup, b: &Checkup) -> Measurement {
        let (a, b) = ((self.read)(a), (self.read)(b));
        let change = a.zip(b).map(|(a, b)| {
            let noise = match self.unit {
                "%" => OVERLAP_NOISE,
                "µs" => (LATENCY_NOISE * a.max(b)).max(LEAST_LATENCY_NOISE_US),
                _ if self.name.starts_with("pageable") => PAGEABLE_NOISE * a.max(b),
                _ => NOISE * a.max(b),
            };
            let more_is_better = self.unit != "µs";
            match (a - b).abs() <= noise {
                true => Change::WithinNoise,
                false if (b > a) == more_is_better => Change::Better,
                false => Change::Worse,
            }
        });
        Measurement { name: self.name, unit: self.unit, a, b, change }
    }
}

impl Measurement {
    pub fn show(&self, value: Option<f64>) -> String {
        match (value, self.unit) {
            (None, _) => "-".to_owned(),
            (Some(value), "%" | "") => format!("{value:.0}{}", self.unit),
            (Some(value), "×") => format!("{value:.1}×"),
            (Some(value), unit) => format!("{value:.1} {unit}"),
        }
    }
}

fn facts(checkup: &Checkup) -> Vec<(&'static str, Option<String>)> {
    let (machine, gpu) = (&checkup.machine, checkup.gpu.as_ref());
    let yes_or_no = |is_so: bool| if is_so { "yes" } else { "no" }.to_owned();
    let libcupti = match &checkup.tracing {
        Some(Tracing::Works { libcupti }) => Some(libcupti.clone()),
        _ => None,
    };
    vec![
        ("GPU", gpu.map(|gpu| gpu.name.clone())),
        ("SMs", gpu.map(|gpu| gpu.sm_count.to_string())),
        ("copy engines", gpu.map(|gpu| gpu.copy_engines.to_string())),
        ("driver", machine.driver_version.clone()),
        ("CUDA", machine.cuda_version.clone()),
        ("OS", Some(machine.os.clone())),
        ("WSL", Some(yes_or_no(machine.is_wsl))),
        ("driver model", gpu.and_then(|gpu| gpu.driver_model.clone())),
        ("MIG", gpu.map(|gpu| yes_or_no(gpu.uses_mig))),
        ("MPS", gpu.and_then(|gpu| gpu.uses_mps.map(yes_or_no))),
        ("traces with", libcupti),
    ]
}

pub fn compare(a: &Checkup, b: &Checkup) -> Comparison {
    let pairs = facts(a).into_iter().zip(facts(b));
    let mut machine: Vec<_> =
        pairs.map(|((name, a), (_, b))| Fact { name: name.to_owned(), a, b }).collect();
    let (in_a, in_b) = (&a.machine.environment, &b.machine.environment);
    machine.extend(in_a.keys().chain(in_b.keys()).collect::<BTreeSet<_>>().into_iter().map(
        |name| Fact { name: name.clone(), a: in_a.get(name).cloned(), b: in_b.get(name).cloned() },
    ));
    machine.retain(|fact| fact.a != fact.b);
    let measurements: Vec<_> = METRICS.iter().map(|metric| metric.compare(a, b)).collect();
    Comparison { headline: headline(a, b, &measurements), machine, measurements }
}

fn headline(a: &Checkup, b: &Checkup, measurements: &[Measurement]) -> String {
    let (a, b) = (judge(a), judge(b));
    for status in [Grade::Fail, Grade::Warn] {
        for (label, this, other) in [("B", &b, &a), ("A", &a, &b)] {
            let is_shared =
                |name| other.checks.iter().any(|c| c.name == name && c.status >= status);
            let own = this.checks.iter().find(|c| c.status == status && !is_shared(c.name));
            if let Some(check) = own {
                return format!("Only on {label}, {}.", check.finding);
            }
        }
    }
    // An overlap may be zero.
    const SMALLEST: f64 = 0.1;
    let ratio = |row: &Measurement| {
        row.a.zip(row.b).map_or(1.0, |(a, b)| a.max(b) / a.min(b).max(SMALLEST))
    };
    let largest = measurements
        .iter()
        .filter(|row| matches!(row.change, Some(Change::Better | Change::Worse)))
        .max_by(|x, y| ratio(x).total_cmp(&ratio(y)));
    match largest {
        Some(row) => format!(
            "The largest difference is {}: {} on A, {} on B.",
            row.name,
            row.show(row.a),
            row.show(row.b)
        ),
        None if measurements.iter().all(|row| row.change.is_none()) => {
            "Neither machine could be tested.".to_owned()
        }
        None => "The two machines measure the same, within noise.".to_owned(),
    }
}
