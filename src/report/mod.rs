//! Tables, JSON and CSV.

pub mod doctor;
mod page;
mod table;

use std::io::{self, Write};

pub use page::{Page, WIDTH, sanitise, truncate};
use serde::Serialize;
use serde_json::{Map, Value};
pub use table::{Column, Table, markdown};

/// One part of a command's output, in both of its forms.
pub trait Section {
    /// Adds nothing if there is nothing to say.
    fn text(&self, page: &mut Page);

    /// An object, whose fields become fields of the command's one JSON object.
    fn json(&self) -> Value;
}

pub fn write_text(
    out: &mut dyn Write,
    mut page: Page,
    sections: &[&dyn Section],
) -> io::Result<()> {
    sections.iter().for_each(|section| section.text(&mut page));
    writeln!(out, "{}", page.as_str().trim_end_matches('\n'))
}

pub fn merge_json(sections: &[&dyn Section]) -> Value {
    let fields = sections.iter().flat_map(|section| match section.json() {
        Value::Object(fields) => fields,
        _ => Map::new(),
    });
    Value::Object(fields.collect())
}

pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
