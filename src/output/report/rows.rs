//! Long listings as CSV or JSON, written row by row.

use std::borrow::Cow;
use std::io::{self, Write};

use rayon::prelude::*;
use serde::Serialize;

use super::sanitise;

/// One core turns so many rows into text at a time.
const BATCH: usize = 1024;

/// See `row!`.
pub trait Row: Serialize + Sync {
    const FIELDS: &'static [&'static str];

    fn cells(&self) -> impl Serialize;
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    Unknown,
    Integer(i128),
    Text(Cow<'a, str>),
}

pub trait Field {
    fn cell(&self) -> Cell<'_>;
}

macro_rules! fields {
    ($cell:expr => $($type:ty),*) => {$(
        impl Field for $type {
            fn cell(&self) -> Cell<'_> {
                $cell(self)
            }
        }
    )*};
}

fields!(|&number| Cell::Integer(number as i128) => u16, u32, u64, usize, i64);
fields!(inert => &str, Cow<'_, str>, String);

impl<T: Field> Field for Option<T> {
    fn cell(&self) -> Cell<'_> {
        self.as_ref().map_or(Cell::Unknown, T::cell)
    }
}

/// A spreadsheet would run text that starts like a formula.
fn inert(text: &str) -> Cell<'_> {
    let text = sanitise(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    Cell::Text(if is_formula { format!("'{text}").into() } else { text })
}

pub fn write_csv<R: Row>(out: &mut dyn Write, rows: impl Iterator<Item = R>) -> io::Result<()> {
    writeln!(out, "{}", R::FIELDS.join(","))?;
    write_batches(out, rows, |_, rows, text| {
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(text);
        rows.iter().try_for_each(|row| csv.serialize(row.cells()))?;
        csv.flush()
    })
}

/// `head` ends with an empty list, which is filled with the rows, one to a line.
pub fn write_json(
    out: &mut dyn Write,
    head: &impl Serialize,
    rows: impl Iterator<Item = impl Row>,
) -> io::Result<()> {
    write!(out, "{}", serde_json::to_string_pretty(head)?.trim_end_matches([']', '\n', '}']))?;
    write_batches(out, rows, |first, rows, text| {
        for (row, number) in rows.iter().zip(first..) {
            text.extend_from_slice(if number == 0 { b"\n    " } else { b",\n    " });
            serde_json::to_writer(&mut *text, row)?;
        }
        Ok(())
    })?;
    writeln!(out, "\n  ]\n}}")
}

/// Has all cores turn rows into text. `render` is also given the number of its first row.
fn write_batches<R: Row>(
    out: &mut dyn Write,
    mut rows: impl Iterator<Item = R>,
    render: impl Fn(usize, &[R], &mut Vec<u8>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let (mut texts, mut written) = (vec![Vec::new(); 4 * rayon::current_num_threads()], 0);
    loop {
        let next = Vec::from_iter(rows.by_ref().take(BATCH * texts.len()));
        if next.is_empty() {
            return Ok(());
        }
        let batches = next.par_chunks(BATCH).zip(&mut texts).enumerate();
        batches.try_for_each(|(at, (rows, text))| render(written + at * BATCH, rows, text))?;
        for text in &mut texts {
            out.write_all(text)?;
            text.clear();
        }
        written += next.len();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn csv_holds_no_formula_and_json_holds_the_exact_text() {
        const NAME: &str = "=cmd(\"a\",\nb)";
        row! { struct Sample() { n: i64 = -1, name: &'static str = NAME, bytes: Option<u64> = None, } }
        let (mut csv, mut json) = (Vec::new(), Vec::new());
        write_csv(&mut csv, [Sample::new()].into_iter()).unwrap();
        assert_eq!(csv, b"n,name,bytes\n-1,\"'=cmd(\"\"a\"\", b)\",\n");
        write_json(&mut json, &json!({"head": [1], "rows": []}), [Sample::new()].into_iter())
            .unwrap();
        let expected = json!({"head": [1], "rows": [{"n": -1, "name": NAME, "bytes": null}]});
        assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), expected);
    }
}
