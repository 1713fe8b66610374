//! Words and files for the results: text, JSON and CSV in `report`, and the rest in `export`.

pub mod export;
pub mod report;
