//! cuwhy's own SQLite format. The `raw_` tables mirror the trace model and may change with the
//! format version; the views in views.sql are the public face, described in docs/sql.md.

mod cell;
mod read;
mod stacks;
mod tables;
#[cfg(test)]
mod tests;
mod write;

pub use read::{is_ours, read};
pub use write::{write, write_with};

/// "cuwy", in the place that SQLite keeps for naming a file's format.
const APPLICATION_ID: i64 = 0x6375_7779;

/// Raise it when an older cuwhy would misread a file, and keep a fixture of each version. A new
/// optional column needs no new version: readers take a missing column for NULL.
const FORMAT_VERSION: i64 = 2;
