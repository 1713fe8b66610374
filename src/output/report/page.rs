//! Text for a terminal: headings, wrapped paragraphs and tables, free of control characters.

use std::borrow::Cow;
use std::io::IsTerminal;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Table;

/// The width of prose, and of tables unless the terminal is wider.
pub const WIDTH: usize = 80;
const MAX_TABLE_WIDTH: usize = 160;

/// Text being laid out. Everything put on it is sanitised.
#[derive(Clone, Debug, Default)]
pub struct Page {
    text: String,
    is_styled: bool,
    terminal_width: usize,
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
            text: String::new(),
            is_styled: !no_color && !is_dumb,
            terminal_width: comfy_table::Table::new().width().map_or(0, usize::from),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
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
        let last_fact = text.rsplit_once(" · ").filter(|_| text.width() > WIDTH);
        let parts = last_fact.map_or(vec![&*text], |(first, last)| vec![first, last]);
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

    fn styled_line(&mut self, code: &str, text: &str) {
        if self.is_styled {
            self.text.push_str(&format!("\x1b[{code}m{}\x1b[0m\n", text.trim_end()));
        } else {
            self.line(text);
        }
    }
}

/// Replaces whatever could steer a terminal or reorder a line.
pub fn sanitise(text: &str) -> Cow<'_, str> {
    let steers = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let safe = |character| match character {
        '\n' | '\r' | '\t' => ' ',
        _ if steers(character) => char::REPLACEMENT_CHARACTER,
        _ => character,
    };
    text.chars().map(safe).collect()
}

/// Cuts `text` to `width` columns, in the middle, since names often differ only at their ends.
pub fn truncate(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return Cow::Borrowed(text);
    }
    let head = prefix(text, width.saturating_sub(1) * 3 / 5);
    let backwards = String::from_iter(text.chars().rev());
    let tail = prefix(&backwards, width.saturating_sub(head.width() + 1)).len();
    format!("{head}…{}", &text[text.len() - tail..]).into()
}

fn prefix(text: &str, width: usize) -> &str {
    let mut used = 0;
    let overflow = text.char_indices().find(|(_, character)| {
        used += character.width().unwrap_or(0);
        used > width
    });
    &text[..overflow.map_or(text.len(), |(at, _)| at)]
}

/// Breaks at spaces, but not between a number and its unit, and inside a word only if it must.
pub(super) fn wrap(text: &str, width: usize) -> Vec<String> {
    const UNITS: [&str; 10] = ["ns", "µs", "ms", "s", "B", "KiB", "MiB", "GiB", "MB/s", "GB/s"];
    let starts_with_unit = |text: &str| {
        UNITS.contains(&text.split([' ', ',', '.', ';', ':', ')']).next().unwrap_or(""))
    };
    // No path is this long, but a generated name can fill the screen.
    const LONGEST_WORD: usize = 256;
    let shortened =
        |word| truncate(word, if str::len(word) > LONGEST_WORD { 48 } else { usize::MAX });
    let text = Vec::from_iter(text.split(' ').map(shortened)).join(" ");
    let mut lines = Vec::new();
    let mut rest = text.trim_end();
    loop {
        let fits = prefix(rest, width.max(2)).len();
        if fits == rest.len() {
            lines.push(rest.to_owned());
            return lines;
        }
        let spaces = (1..=fits).rev().filter(|&at| rest.as_bytes()[at] == b' ');
        let parts = |&at: &usize| !starts_with_unit(&rest[at + 1..]) && !rest[..at].ends_with(" ×");
        let end = spaces.into_iter().find(parts).unwrap_or(fits);
        lines.push(rest[..end].trim_end().to_owned());
        rest = rest[end..].trim_start();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_keeps_a_number_with_its_unit_and_splits_only_long_words() {
        assert_eq!(wrap("it took 12.5 ms, twice", 13), ["it took", "12.5 ms,", "twice"]);
        assert_eq!(wrap("a wait × 99", 9), ["a wait", "× 99"]);
        assert_eq!(wrap("abcdefgh ij", 5), ["abcde", "fgh", "ij"]);
        assert_eq!(wrap(&format!("in {} twice", "k".repeat(4000)), 80).len(), 1);
        assert_eq!(wrap("日本語の名前", 5), ["日本", "語の", "名前"]);
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        let mut page = Page::default();
        page.heading("a\x1b[2Jb\u{9b}");
        page.hanging("1  ", "c\r\nd\u{202e}");
        assert_eq!(page.as_str(), "a�[2Jb�\n1  c  d�\n");
    }
}
