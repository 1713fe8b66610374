//! How the run went, which only cuwhy's own recordings know. Stored as one JSON value.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Ns;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    pub command: Vec<String>,
    pub ending: Ending,
    /// The stall that the run never came out of.
    pub stall: Option<Stall>,
    /// GPU records were left out on purpose.
    pub hangs_only: bool,
    /// Why something went unrecorded and what to do about it, in sentences.
    pub problems: Vec<String>,
    /// What else shaped the recording, such as `--delay`, in sentences.
    pub limits: Vec<String>,
    /// The libcupti that was used.
    pub cupti: Option<String>,
    /// When the program was started. That is before the tracer was loaded, so it is negative.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Ns>,
    /// The silence outside CUDA in which the run was ended, or still is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silence: Option<Silence>,
    /// As a shell gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<u8>,
    /// The driver's last message about a failed `assert` in a kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assertion: Option<String>,
    /// Where the threads stood during the stall of a job's ranks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<ThreadDump>,
    /// The trace's time 0 in Unix time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zero: Option<Ns>,
    /// The digest of each of the user's source files, by path. It is empty where the file is not
    /// known to be the one that ran.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, String>,
}

/// Why a recording holds only a part of its run. It is stored as a sentence among the `limits`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    /// The only one that nobody chose.
    UpToSizeLimit,
    Window,
    ChosenByProgram,
    ChosenByFlags,
}

impl Portion {
    /// How its sentence begins. Stored traces are known by these words, so they cannot change.
    pub fn words(self) -> &'static str {
        match self {
            Self::UpToSizeLimit => "The recording reached its size limit",
            Self::Window => "This is a window of a longer run",
            Self::ChosenByProgram => "The program calls cudaProfilerStart",
            Self::ChosenByFlags => "Only a part of the run was recorded",
        }
    }

    pub fn told_by(sentence: &str) -> Option<Self> {
        let all = [Self::UpToSizeLimit, Self::Window, Self::ChosenByProgram, Self::ChosenByFlags];
        all.into_iter().find(|portion| sentence.starts_with(portion.words()))
    }
}

impl Recording {
    /// Each process can have its own.
    pub fn portions(&self) -> impl Iterator<Item = Portion> {
        self.limits.iter().filter_map(|sentence| Portion::told_by(sentence))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Ending {
    /// Every process closed its spool.
    #[default]
    Finished,
    /// A process died without closing its spool; `how` says in words what is known.
    Cut { how: String },
    /// The spool was read while the program was still running.
    Running,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stall {
    /// The last sign of progress.
    pub since: Ns,
    /// The last moment at which the stall was seen to last.
    pub until: Ns,
    /// CUPTI's flush was blocked, so operations that finished may be missing.
    pub flush_is_blocked: bool,
    /// Threads wait in MPI, and none in CUDA.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_mpi: bool,
}

/// No thread is in a CUDA call, and none gets anywhere.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Silence {
    /// Since the last sign of progress in CUDA.
    pub duration: Ns,
    /// There is evidence that nothing can end it.
    pub is_hang: bool,
    /// The one that fed the GPU comes first.
    pub threads: Vec<ThreadDump>,
}

/// Where a thread stands. Its process need not be in the trace, so its frames are words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadDump {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub waits_for: Awaiting,
    /// The user's innermost line.
    pub site: Option<String>,
    /// Innermost first.
    pub frames: Vec<String>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Awaiting {
    /// In a forked process, no thread of which can hold it.
    InheritedLock,
    Lock,
    Gil,
    /// A condition, a queue or a join.
    Thread,
    /// A child, or a pipe between the program's own processes.
    Process,
    /// A file, a terminal or the network.
    Io,
    /// A sleep, or a wait with a time limit.
    Time,
    /// It runs.
    Nothing,
    #[default]
    Unknown,
    /// A signal, a file lock, or another service of the system.
    Outside,
}
