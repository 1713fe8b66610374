//! Tables that fit the page.

use comfy_table::{CellAlignment, presets};
use unicode_width::UnicodeWidthStr;

use crate::plumbing::text::{sanitise, truncate, wrap};

/// A column's heading, and how its cells are laid out.
#[derive(Clone, Copy, Debug)]
pub enum Column<'a> {
    Left(&'a str),
    /// For numbers, which are never cut.
    Right(&'a str),
    /// Cut with an ellipsis where the table is too wide.
    Name(&'a str),
    /// Wrapped where the table is too wide.
    Prose(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    Left,
    Right,
    Name,
    Prose,
}

/// A column whose cells are all empty is left out.
#[derive(Clone, Debug)]
pub struct Table {
    layouts: Vec<Layout>,
    /// The headings first.
    rows: Vec<Vec<String>>,
}

const GUTTER: usize = 2;
const MIN_SHRUNK_WIDTH: usize = 8;

impl Table {
    pub fn new<'a>(columns: impl IntoIterator<Item = Column<'a>>) -> Self {
        let split = |column| match column {
            Column::Left(heading) => (Layout::Left, heading),
            Column::Right(heading) => (Layout::Right, heading),
            Column::Name(heading) => (Layout::Name, heading),
            Column::Prose(heading) => (Layout::Prose, heading),
        };
        let (layouts, headings): (_, Vec<&str>) = columns.into_iter().map(split).unzip();
        let mut table = Self { layouts, rows: Vec::new() };
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut row = Vec::from_iter(cells.into_iter().map(|cell| sanitise(cell.as_ref()).into()));
        row.resize(self.layouts.len(), String::new());
        self.rows.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// The same table as GitHub-flavoured Markdown, with nothing cut.
    pub fn markdown(&self) -> String {
        let columns = self.columns_in_use();
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let row = |row: &Vec<String>| line(columns.iter().map(|&at| markdown(&row[at])).collect());
        let rule =
            |&at: &usize| if self.layouts[at] == Layout::Right { "--:" } else { "---" }.into();
        let mut lines = Vec::from_iter(self.rows.iter().map(row));
        lines.insert(1, line(columns.iter().map(rule).collect()));
        lines.concat()
    }

    pub(super) fn lines(&self, page_width: usize) -> Vec<String> {
        let columns = self.columns_in_use();
        let widths = self.fit(&columns, page_width);
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).force_no_tty();
        for row in &self.rows {
            table.add_row(columns.iter().zip(&widths).map(|(&at, &width)| {
                match self.layouts[at] {
                    Layout::Prose => wrap(&row[at], width).join("\n"),
                    _ => truncate(&row[at], width).into_owned(),
                }
            }));
        }
        for (position, (column, &at)) in table.column_iter_mut().zip(&columns).enumerate() {
            column.set_padding((if position == 0 { 0 } else { GUTTER as u16 }, 0));
            if self.layouts[at] == Layout::Right {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.lines().collect()
    }

    fn columns_in_use(&self) -> Vec<usize> {
        let in_use = |at: usize| self.rows[1..].iter().any(|row| !row[at].is_empty());
        (0..self.layouts.len()).filter(|&at| self.is_empty() || in_use(at)).collect()
    }

    /// Prose keeps room for its longest `FILE:LINE`, which a terminal can open only if it is whole.
    fn narrowest(&self, column: usize) -> usize {
        if self.layouts[column] != Layout::Prose {
            return MIN_SHRUNK_WIDTH;
        }
        let is_location = |word: &&str| {
            word.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok())
        };
        let words = self.rows.iter().flat_map(|row| row[column].split(' '));
        words.filter(is_location).map(|word| word.width()).fold(MIN_SHRUNK_WIDTH, usize::max)
    }

    /// Takes from the widest of the columns that may shrink, and then from other text.
    fn fit(&self, columns: &[usize], page_width: usize) -> Vec<usize> {
        let natural = |&at: &usize| self.rows.iter().map(|row| row[at].width()).max().unwrap_or(0);
        let mut widths = Vec::from_iter(columns.iter().map(|at| natural(at).min(page_width)));
        let room = page_width.saturating_sub(GUTTER * columns.len().saturating_sub(1));
        let narrowest = Vec::from_iter((0..self.layouts.len()).map(|at| self.narrowest(at)));
        for shrinking in [&[Layout::Name, Layout::Prose][..], &[Layout::Left]] {
            while widths.iter().sum::<usize>() > room {
                let candidates = widths.iter_mut().zip(columns).filter(|(width, at)| {
                    shrinking.contains(&self.layouts[**at]) && **width > narrowest[**at]
                });
                let Some(widest) = candidates.map(|(width, _)| width).max() else { break };
                *widest -= 1;
            }
        }
        widths
    }
}

/// Text that Markdown shows as it is.
pub fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in sanitise(text).chars() {
        if "\\`*_[]<>|&~#$!@".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::Column::*;
    use super::*;

    fn sample() -> Table {
        let mut table = Table::new([Right("n"), Left("unused"), Name("name"), Prose("why")]);
        table.row(["12345", "", "a_very_long|kernel_name", "one two three four"]);
        table
    }

    #[test]
    fn names_are_cut_and_prose_is_wrapped_but_numbers_stay() {
        let lines = sample().lines(29);
        let lines = Vec::from_iter(lines.iter().map(|line| line.trim_end()));
        let expected = [
            "    n  name        why",
            "12345  a_ver…name  one two",
            "                   three four",
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn a_location_is_never_broken() {
        let mut table = Table::new([Name("name"), Prose("where")]);
        table.row(["a_very_long_kernel_name", "at prompt_encoder.py:88 twice"]);
        assert!(table.lines(34).iter().any(|line| line.contains("prompt_encoder.py:88")));
    }

    #[test]
    fn markdown_cells_stay_text() {
        let expected = "| n | name | why |\n| --: | --- | --- |\n\
            | 12345 | a\\_very\\_long\\|kernel\\_name | one two three four |\n";
        assert_eq!(sample().markdown(), expected);
    }
}
