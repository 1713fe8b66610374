//! What every reader gives.

use std::path::PathBuf;

use crate::trace::{Ns, Trace};

/// One of the traces in a source.
#[derive(Debug)]
pub struct Capture {
    /// `open` takes it. A reader gives only what tells it from the others in its file.
    pub name: PathBuf,
    pub trace: Trace,
    /// The trace's time 0 on the wall clock, where the source says.
    pub began: Option<Ns>,
}

impl From<Trace> for Capture {
    fn from(trace: Trace) -> Self {
        Self { name: PathBuf::new(), trace, began: None }
    }
}
