//! Files for other viewers: the HTML timeline, Perfetto's format, and SQLite with the analysis.

pub mod html;
mod labels;
pub mod perfetto;
mod redact;
pub mod sqlite;
mod subject;
#[cfg(test)]
mod tests;
mod tracks;

pub use redact::redact;
pub use subject::Subject;
