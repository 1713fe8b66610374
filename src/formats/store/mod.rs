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
