//! Long listings as CSV or JSON, written row by row.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::ser::{Serialize, Serializer};
use serde_json::Value;

use super::sanitise;

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    Unknown,
    Integer(i128),
    Text(Cow<'a, str>),
}

macro_rules! integer_cells {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Cell<'_> {
            fn from(value: $integer) -> Self {
                Self::Integer(value as i128)
            }
        }
    )*};
}

integer_cells!(u16, u32, u64, usize, i64);

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<Cow<'a, str>> for Cell<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        Self::Text(text)
    }
}

impl From<String> for Cell<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

/// One table, whose field names are its CSV headings and its JSON keys.
pub struct Rows<'a, const N: usize> {
    fields: [&'static str; N],
    rows: Box<dyn Iterator<Item = [Cell<'a>; N]> + 'a>,
}

impl<'a, const N: usize> Rows<'a, N> {
    pub fn new(fields: [&'static str; N], rows: impl Iterator<Item = [Cell<'a>; N]> + 'a) -> Self {
        Self { fields, rows: Box::new(rows) }
    }

    pub fn chain(self, more: Self) -> Self {
        Self::new(self.fields, self.rows.chain(more.rows))
    }

    pub fn write_csv(self, out: &mut dyn Write) -> io::Result<()> {
        // The crate's own conversion would hide a closed pipe.
        let plain = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(self.fields).map_err(plain)?;
        for row in self.rows {
            csv.serialize(&row.map(inert)[..]).map_err(plain)?;
        }
        csv.flush()
    }

    /// The object `head` with the rows as one more field, `key`, a row to a line.
    pub fn write_json(self, out: &mut dyn Write, head: &Value, key: &str) -> io::Result<()> {
        writeln!(out, "{{")?;
        for (name, value) in head.as_object().into_iter().flatten() {
            let value = serde_json::to_string_pretty(value)?.replace('\n', "\n  ");
            writeln!(out, "  \"{name}\": {value},")?;
        }
        write!(out, "  \"{key}\": [")?;
        let mut line = Vec::new();
        for (number, row) in self.rows.enumerate() {
            line.clear();
            line.extend_from_slice(if number == 0 { b"\n    " } else { b",\n    " });
            serde_json::to_writer(&mut line, &Object(&self.fields, &row))?;
            out.write_all(&line)?;
        }
        writeln!(out, "\n  ]\n}}")
    }

    pub fn into_json(self) -> Value {
        self.rows.map(|row| serde_json::json!(Object(&self.fields, &row))).collect()
    }
}

struct Object<'a>(&'a [&'static str], &'a [Cell<'a>]);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1))
    }
}

/// A spreadsheet would run text that starts like a formula.
fn inert(cell: Cell<'_>) -> Cell<'_> {
    let Cell::Text(text) = cell else { return cell };
    let text = match sanitise(&text) {
        Cow::Owned(safe) => safe.into(),
        Cow::Borrowed(_) => text,
    };
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Rows<'static, 3> {
        let rows = [[(-1_i64).into(), "=cmd(\"a\",\nb)".into(), Cell::Unknown]];
        Rows::new(["n", "name", "bytes"], rows.into_iter())
    }

    #[test]
    fn csv_holds_no_formula_and_json_holds_the_exact_text() {
        let (mut csv, mut json) = (Vec::new(), Vec::new());
        sample().write_csv(&mut csv).unwrap();
        assert_eq!(csv, b"n,name,bytes\n-1,\"'=cmd(\"\"a\"\", b)\",\n");
        sample().write_json(&mut json, &serde_json::json!({"head": [1]}), "rows").unwrap();
        let row = serde_json::json!({"n": -1, "name": "=cmd(\"a\",\nb)", "bytes": null});
        let expected = serde_json::json!({"head": [1], "rows": [row]});
        assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), expected);
        assert_eq!(sample().into_json(), expected["rows"]);
    }
}
