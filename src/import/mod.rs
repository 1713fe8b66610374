//! Reads every kind of source into a trace.

use std::path::Path;

use anyhow::{Result, bail};

use crate::trace::Trace;

pub fn open(path: &Path) -> Result<Trace> {
    bail!("{}: no reader for this kind of file", path.display())
}
