//! Paths as the user would write them.

use std::path::{Path, PathBuf};

/// From the working folder, if it lies in that.
pub fn from_here(path: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).to_owned()
}
