//! What differs between the machines and settings of two runs.

use std::collections::{BTreeMap, BTreeSet};

use super::side::DiffSide;
use crate::plumbing::units;
use crate::trace::{Device, Platform, Trace};

#[derive(Clone, Debug, PartialEq)]
pub struct MachineDifference {
    pub what: String,
    pub values: [String; 2],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machines {
    pub differences: Vec<MachineDifference>,
    /// What at least one of the traces does not record.
    pub not_compared: Vec<&'static str>,
}

impl Machines {
    pub fn compare(runs: [&DiffSide; 2]) -> Self {
        let mut machines = Self::default();
        // Each profiler has its own words for the same system.
        let is_one_recorder = runs[0].trace.origin.recorder == runs[1].trace.origin.recorder;
        for ((what, a), (_, b)) in facts(runs[0]).into_iter().zip(facts(runs[1])) {
            match (a, b) {
                (Some(a), Some(b)) if what != "OS" || is_one_recorder => machines.add(what, [a, b]),
                _ => machines.not_compared.push(what),
            }
        }
        let [Some(a), Some(b)] = runs.map(|run| variables(run.trace)) else {
            machines.not_compared.push("CUDA variables");
            return machines;
        };
        for name in BTreeSet::from_iter(a.keys().chain(b.keys())) {
            machines.add(name, [&a, &b].map(|set| set.get(name).map_or("(unset)".into(), listed)));
        }
        machines
    }

    fn add(&mut self, what: &str, values: [String; 2]) {
        if values[0] != values[1] {
            self.differences.push(MachineDifference { what: what.into(), values });
        }
    }
}

fn facts(run: &DiffSide) -> [(&'static str, Option<String>); 10] {
    let origin = &run.trace.origin;
    let of_gpus = |fact: fn(&Device) -> Option<String>| {
        let values = run.usage.devices.iter().map(|gpu| fact(&run.trace.devices[gpu.id]));
        values
            .collect::<Option<BTreeSet<_>>>()
            .filter(|set| !set.is_empty())
            .map(|set| listed(&set))
    };
    let platform = match origin.platform {
        Platform::Unknown => None,
        Platform::Linux => Some("Linux".into()),
        Platform::Windows => Some("Windows".into()),
        Platform::Wsl => Some("WSL".into()),
    };
    let recorder = [Some(origin.recorder.name()), origin.recorder_version.as_deref()];
    [
        ("GPU", of_gpus(|gpu| gpu.name.clone())),
        ("GPUs used", Some(run.usage.devices.len().to_string())),
        ("SMs", of_gpus(|gpu| gpu.sm_count.map(|count| count.to_string()))),
        ("copy engines", of_gpus(|gpu| gpu.copy_engines.map(|count| count.to_string()))),
        ("GPU memory", of_gpus(|gpu| gpu.memory_bytes.map(units::bytes))),
        ("platform", platform),
        ("OS", origin.os.clone()),
        ("driver", origin.driver_version.clone()),
        ("CUDA", origin.cuda_version.clone()),
        ("recorded by", Some(Vec::from_iter(recorder.into_iter().flatten()).join(" "))),
    ]
}

/// Each variable's values among the processes. Those that inject a profiler are left out.
fn variables(trace: &Trace) -> Option<BTreeMap<&str, BTreeSet<String>>> {
    let mut environments =
        trace.processes.iter().filter_map(|it| it.environment.as_ref()).peekable();
    environments.peek()?;
    let mut variables: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (name, value) in environments.flatten().filter(|(name, _)| !name.contains("INJECTION")) {
        variables.entry(name.as_str()).or_default().insert(value.clone());
    }
    Some(variables)
}

fn listed(values: &BTreeSet<String>) -> String {
    Vec::from_iter(values.iter().map(String::as_str)).join(", ")
}
