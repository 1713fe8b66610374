//! cuwhy's own SQLite format.
