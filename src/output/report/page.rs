//! Text for a terminal: headings, wrapped paragraphs and tables, free of control characters.

use std::io::IsTerminal;

use unicode_width::UnicodeWidthStr;

use super::Table;
use crate::plumbing::text::{sanitise, wrap};

/// The width of prose, and of tables unless the terminal is wider.
pub const WIDTH: usize = 80;
const MAX_TABLE_WIDTH: usize = 160;
const SCREEN_LINES: usize = 40;

/// Text being laid out. Everything put on it is sanitised.
#[derive(Clone, Debug, Default)]
pub struct Page {
    text: String,
    is_styled: bool,
    terminal_width: usize,
    /// How many more lines details may take, if there is a limit.
    room: Option<usize>,
    lacks_details: bool,
}

impl Page {
    /// A page to be written to `stream`: styled if that is a terminal and NO_COLOR is not set.
    pub fn for_stream(stream: &impl IsTerminal) -> Self {
        if !stream.is_terminal() {
            return Self::default();
        }
        let no_color = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let is_dumb = std::env::var_os("TERM").is_none_or(|term| term == "dumb");
        Self {
            is_styled: !no_color && !is_dumb,
            terminal_width: comfy_table::Table::new().width().map_or(0, usize::from),
            ..Self::default()
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Keeps what `add` writes only if the page then fits one screen, with two lines to spare.
    pub fn if_it_fits(&mut self, add: impl FnOnce(&mut Self)) -> bool {
        let mut longer = self.clone();
        add(&mut longer);
        let fits = longer.length() + 2 <= SCREEN_LINES;
        if fits {
            *self = longer;
        }
        fits
    }

    /// Keeps as many of the [`detail`](Self::detail)s that `add` writes as fit one screen beside the
    /// rest, and ends with `note` if that is not all.
    pub fn within_screen(&mut self, note: &str, add: impl Fn(&mut Self)) {
        let mut least = Self { room: Some(0), ..self.clone() };
        add(&mut least);
        self.room = Some(SCREEN_LINES.saturating_sub(least.length() + 2));
        add(self);
        self.room = None;
        if self.lacks_details {
            self.blank();
            self.line(note);
        }
    }

    /// What `add` writes may be left out of a brief report.
    pub fn detail(&mut self, add: impl FnOnce(&mut Self)) {
        let Some(room) = self.room else { return add(self) };
        let mut longer = self.clone();
        add(&mut longer);
        match room.checked_sub(longer.length() - self.length()) {
            Some(room) => *self = Self { room: Some(room), ..longer },
            None => self.lacks_details = true,
        }
    }

    fn length(&self) -> usize {
        self.text.trim_end().lines().count()
    }

    pub fn table_width(&self) -> usize {
        self.terminal_width.clamp(WIDTH, MAX_TABLE_WIDTH)
    }

    /// One line, as it is.
    pub fn line(&mut self, text: &str) {
        self.text.push_str(sanitise(text).trim_end());
        self.text.push('\n');
    }

    /// An empty line, but never two, and none at the top.
    pub fn blank(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// A bold paragraph after an empty line. A row of facts is broken between two of them.
    pub fn heading(&mut self, text: &str) {
        self.blank();
        let text = sanitise(text);
        let parts = match text.rsplit_once(" · ") {
            Some((first, last)) if text.width() > WIDTH => vec![first, last],
            _ => vec![&*text],
        };
        for line in parts.into_iter().flat_map(|part| wrap(part, WIDTH)) {
            self.styled_line("1", &line);
        }
    }

    pub fn paragraph(&mut self, text: &str) {
        self.hanging("", text);
    }

    /// A paragraph that starts with `lead`, and whose later lines are indented as far.
    pub fn hanging(&mut self, lead: &str, text: &str) {
        let indent = " ".repeat(lead.width());
        let lines = wrap(&sanitise(text), WIDTH.saturating_sub(indent.len()).max(WIDTH / 4));
        for (number, line) in lines.iter().enumerate() {
            self.line(&format!("{}{line}", if number == 0 { lead } else { &indent }));
        }
    }

    pub fn table(&mut self, table: &Table) {
        for (number, line) in table.lines(self.table_width()).iter().enumerate() {
            if number == 0 { self.styled_line("2", line) } else { self.line(line) }
        }
    }

    /// Says how many rows `--top` left out, if any.
    pub fn more(&mut self, shown: usize, total: usize) {
        if total > shown {
            self.line(&format!("… and {} more (see --top)", total - shown));
        }
    }

    /// Says how many rows only the JSON has, if any.
    pub fn more_in_json(&mut self, shown: usize, total: usize) {
        if total > shown {
            self.line(&format!("… and {} more (see --json)", total - shown));
        }
    }

    fn styled_line(&mut self, code: &str, text: &str) {
        if self.is_styled {
            self.text.push_str(&format!("\x1b[{code}m{}\x1b[0m\n", text.trim_end()));
        } else {
            self.line(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        let mut page = Page::default();
        page.heading("a\x1b[2Jb\u{9b}");
        page.hanging("1  ", "c\r\nd\u{202e}");
        assert_eq!(page.as_str(), "a�[2Jb�\n1  c  d�\n");
    }
}
