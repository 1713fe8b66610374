//! The Python module that runs inside a PyTorch program: its files, its plan and its log.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::switches::values::{FirstValues, Quantity, Sample};
use crate::analysis::libraries::switch::Switch;
use crate::tools::trial_outcome::SourceEdit;
use crate::trace::Ns;

pub const SEARCH_PATH: &str = "PYTHONPATH";
const PLAN: &str = "python.plan";
const EVENTS: &str = "python.events";

macro_rules! sources {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../capture/switches/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = &sources!(
    "sitecustomize.py"
    "cuwhy_try/__init__.py"
    "cuwhy_try/errors.py"
    "cuwhy_try/models.py"
    "cuwhy_try/patching.py"
    "cuwhy_try/protocol.py"
    "cuwhy_try/seeds.py"
    "cuwhy_try/steps.py"
    "cuwhy_try/values.py"
    "cuwhy_try/switches/__init__.py"
    "cuwhy_try/switches/calls.py"
    "cuwhy_try/switches/compiling.py"
    "cuwhy_try/switches/layout.py"
    "cuwhy_try/switches/loaders.py"
    "cuwhy_try/switches/optimizers.py"
    "cuwhy_try/switches/settings.py"
    "cuwhy_try/switches/switch.py"
);

/// Returns the search path on which Python finds the module first, and then all that it found before.
pub fn unpack(own: &Path) -> io::Result<OsString> {
    // By this name a recording knows that its frames are not the user's.
    let folder = own.join("site-packages");
    fs::create_dir_all(folder.join("cuwhy_try/switches"))?;
    SOURCES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
    let inherited = std::env::var_os(SEARCH_PATH).filter(|it| !it.is_empty());
    Ok(Vec::from_iter([folder.into()].into_iter().chain(inherited)).join(":".as_ref()))
}

/// `Plan` in protocol.py describes the fields.
#[derive(Default, Serialize)]
pub struct PythonPlan {
    pub switches: Vec<Switch>,
    pub window: Option<[u64; 2]>,
    pub stop_after: Option<u64>,
    pub stops_when_steady: bool,
    pub is_first: bool,
    pub fixes_seeds: bool,
    pub notes_values: bool,
    pub aligns_random: bool,
}

impl PythonPlan {
    pub fn write(&self, logs: &Path) -> Result<()> {
        Ok(fs::write(logs.join(PLAN), serde_json::to_vec(self)?)?)
    }
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Event {
    Loaded,
    Unsupported { text: String },
    Step { number: u64, is_of_optimizer: bool },
    Stopped,
    Time { ns: Ns },
    Values { quantity: Quantity, rank: u32, tensors: Vec<Sample> },
    WorkerSeed { worker: u32, state: u32 },
    DrawsRandom,
    Edit(SourceEdit),
    Effect { switch: Switch, why_none: Option<String>, remark: Option<String> },
    Error { text: String },
}

#[derive(Clone, Default)]
pub struct Effect {
    /// Completes "it had no effect: …".
    pub why_none: Option<String>,
    pub remark: Option<String>,
}

#[derive(Clone, Default)]
pub struct PythonLog {
    /// Some process imported torch.
    pub has_torch: bool,
    pub unsupported: Option<String>,
    /// In the process that took most.
    pub steps: u64,
    /// Otherwise a step is a call of a model.
    pub has_optimizer: bool,
    pub is_stopped: bool,
    /// Of the slowest process.
    pub time: Option<Ns>,
    pub values: FirstValues,
    /// A model draws random numbers, as dropout does.
    pub draws_random: bool,
    pub edits: Vec<SourceEdit>,
    pub effects: BTreeMap<Switch, Effect>,
    /// The first exception that ended a process.
    pub error: Option<String>,
}

impl PythonLog {
    pub fn read(logs: &Path) -> io::Result<Self> {
        let mut log = Self::default();
        let events = match File::open(logs.join(EVENTS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(log),
            events => BufReader::new(events?),
        };
        for line in events.split(b'\n') {
            // A process that was killed may leave half a line.
            if let Ok(event) = serde_json::from_slice(&line?) {
                log.add(event);
            }
        }
        Ok(log)
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Loaded => self.has_torch = true,
            Event::Unsupported { text } => self.unsupported = Some(text),
            Event::Step { number, is_of_optimizer } => {
                self.steps = self.steps.max(number);
                self.has_optimizer |= is_of_optimizer;
            }
            Event::Stopped => self.is_stopped = true,
            Event::Time { ns } => self.time = self.time.max(Some(ns)),
            Event::Values { quantity, rank, tensors } => self.values.add(quantity, rank, tensors),
            Event::WorkerSeed { worker, state } => self.values.add_worker_seed(worker, state),
            Event::DrawsRandom => self.draws_random = true,
            // Every rank makes the same edits.
            Event::Edit(edit) if self.edits.contains(&edit) => {}
            Event::Edit(edit) => self.edits.push(edit),
            Event::Effect { switch, why_none, remark } => {
                // An effect in one process is enough.
                if self.effects.get(&switch).is_none_or(|known| known.why_none.is_some()) {
                    self.effects.insert(switch, Effect { why_none, remark });
                }
            }
            Event::Error { text } => _ = self.error.get_or_insert(text),
        }
    }
}
