//! cuwhy's own SQLite format.

mod database;

pub use database::{Database, NULL};
