//! Makes text safe for a terminal, and fits it into columns.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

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
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    const UNITS: [&str; 10] = ["ns", "µs", "ms", "s", "B", "KiB", "MiB", "GiB", "MB/s", "GB/s"];
    let starts_with_unit = |text: &str| {
        UNITS.contains(&text.split([' ', ',', '.', ';', ':', ')']).next().unwrap_or(""))
    };
    // No path is this long, but a generated name can fill the screen.
    const LONGEST_WORD: usize = 256;
    const SHORTENED_WORD: usize = 48;
    let shortened = |word| {
        truncate(word, if str::len(word) > LONGEST_WORD { SHORTENED_WORD } else { usize::MAX })
    };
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

#[test]
fn wrapping_keeps_a_number_with_its_unit_and_splits_only_long_words() {
    assert_eq!(wrap("it took 12.5 ms, twice", 13), ["it took", "12.5 ms,", "twice"]);
    assert_eq!(wrap("a wait × 99", 9), ["a wait", "× 99"]);
    assert_eq!(wrap("abcdefgh ij", 5), ["abcde", "fgh", "ij"]);
    assert_eq!(wrap(&format!("in {} twice", "k".repeat(4000)), 80).len(), 1);
    assert_eq!(wrap("日本語の名前", 5), ["日本", "語の", "名前"]);
}
