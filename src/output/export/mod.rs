//! Files for other viewers: HTML timelines, Perfetto's format, and SQLite or Parquet with the analysis.

mod aliases;
pub mod html;
pub mod job;
mod labels;
pub mod leftovers;
pub mod parquet;
pub mod perfetto;
mod redact;
pub mod sqlite;
mod subject;
#[cfg(test)]
mod tests;
mod tracks;

pub use redact::redact;
pub use subject::Subject;
