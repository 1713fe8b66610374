//! What the commands print. A file holds one subject: its text as a `Section`, and its JSON and CSV
//! in `results!` and `row!`.

#[macro_use]
mod results;

pub mod accounts;
pub mod brief;
pub mod chain;
mod check;
pub mod crash;
pub mod diff;
mod difference;
pub mod doctor;
pub mod explanation;
pub mod finding;
pub mod findings;
pub mod gaps;
pub mod hang;
pub mod headroom;
pub mod incident;
pub mod kernels;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod look;
pub mod ops;
pub mod overlap;
mod page;
pub mod prediction;
mod quality;
pub mod ranks;
pub mod rows;
pub mod ruling;
mod sarif;
#[cfg(test)]
mod schema;
pub mod steps;
pub mod story;
pub mod summary;
pub mod switches;
mod table;
mod timeline;
pub mod trials;
mod usage;
pub mod verdict;
pub mod waits;
mod work;

use std::io::{self, Write};

pub use page::{Page, WIDTH};
pub use quality::{DataQuality, Quality, why_no_gpu_records};
use results::each;
use serde::Serialize;
pub use table::{Column, Table, markdown};
pub use usage::{Headline, UsageTables, with_share};

pub use crate::plumbing::text::{sanitise, truncate};

/// One part of a command's output.
pub trait Section {
    /// Adds nothing if there is nothing to say.
    fn text(&self, page: &mut Page);
}

pub fn write_text(
    out: &mut dyn Write,
    mut page: Page,
    sections: &[&dyn Section],
) -> io::Result<()> {
    sections.iter().for_each(|section| section.text(&mut page));
    writeln!(out, "{}", page.as_str().trim_end_matches('\n'))
}

pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
