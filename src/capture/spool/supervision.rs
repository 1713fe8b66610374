//! The supervisor's file in a spool.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::folder::{SUPERVISION_FILE, untraced_files};
use crate::trace::{Interval, Ns, Silence, Stall, ThreadDump};

/// What `cuwhy run` knows and the processes do not.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Supervision {
    pub command: Vec<String>,
    pub hangs_only: bool,
    pub rank: Option<u32>,
    /// `stall` is the supervisor's last word. Without it, the processes' headers decide.
    pub has_verdict: bool,
    /// On the processes' own clock.
    pub stall: Option<Stall>,
    pub silence: Option<Silence>,
    /// Where the threads of a job's ranks stood during the stall.
    pub threads: Vec<ThreadDump>,
    pub exit_status: Option<u8>,
    pub assertion: Option<String>,
    /// How the program died, if it did not exit.
    pub death: Option<String>,
    /// The supervisor saw every process end.
    pub is_over: bool,
    /// When the program was started, in Unix time.
    pub started: Option<Ns>,
    /// What the sampler was not allowed to see, in sentences.
    pub limits: Vec<String>,
    /// How many processes wrote a file.
    pub process_count: usize,
    /// A name for each process that started CUDA and could write none.
    pub untraced: BTreeSet<String>,
    /// How much a flight recorder keeps.
    pub keep: Option<Ns>,
    /// The part to read, on the processes' clock. One that ends before `Ns::MAX` has no ending.
    #[serde(skip)]
    pub window: Option<Interval>,
    /// Native frames and samples are not wanted: finding their symbols takes too long.
    #[serde(skip)]
    pub skips_symbols: bool,
}

impl Supervision {
    /// A full disk or a death can leave it half written, and the processes' files do without it.
    pub fn read(folder: &Path) -> Self {
        let text = std::fs::read(folder.join(SUPERVISION_FILE)).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    /// For a part of a run that goes on.
    pub fn of_window(&self, window: Interval) -> Self {
        let Self { command, rank, .. } = self.clone();
        Self { command, rank, has_verdict: true, window: Some(window), ..Self::default() }
    }

    /// Adds the untraced processes that could at least leave their name in the spool.
    pub fn find_untraced(&mut self, folder: &Path) {
        let files = untraced_files(folder).unwrap_or_default();
        let names = files.iter().filter_map(|file| Some(file.file_name()?.to_str()?.to_owned()));
        self.untraced.extend(names);
    }
}
